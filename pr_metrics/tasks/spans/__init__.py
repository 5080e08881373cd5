"""The spans task: each text has stretches of some classes, given as tags or as offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.columns.headers import FILE, ROW
from pr_metrics.columns.ids import as_ids
from pr_metrics.config.data import Dataset, Model
from pr_metrics.config.gate_rules import no_test_for
from pr_metrics.config.gates import Gate
from pr_metrics.config.messages import Problem
from pr_metrics.config.model import Config
from pr_metrics.config.plan import Plan
from pr_metrics.config.resolve import columns_of, has_model_rows
from pr_metrics.config.task_spec import TaskSpec
from pr_metrics.count.decide import worst_scores
from pr_metrics.count.kept import Keeper
from pr_metrics.count.ledger import Ledger, count_labels
from pr_metrics.count.mistakes import rows_of
from pr_metrics.count.outputs import OUTPUTS
from pr_metrics.errors import shareable
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.convert import Converter, Output, Rows
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.intake import valid_rows
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.wanted import all_models, wanted_predictions
from pr_metrics.sources.batches import Wanted
from pr_metrics.sources.source import Source
from pr_metrics.tally.tables import Tally, models_in, of_model
from pr_metrics.tasks.matching import KEYS
from pr_metrics.tasks.matching.counter import MatchingCounter
from pr_metrics.tasks.matching.matched import Matched, note_predictions
from pr_metrics.tasks.matching.measurer import MatchingMeasurer
from pr_metrics.tasks.matching.measures import has_scores
from pr_metrics.tasks.matching.rules import MatchingRules
from pr_metrics.tasks.spans.columns import SpanSets, convert, plain_lists
from pr_metrics.tasks.spans.offsets import common_shift
from pr_metrics.tasks.spans.texts import match_spans, units_of, with_texts
from pr_metrics.tasks.task import Task

_TEXTS_AT_ONCE = 2**16


_SPEC = TaskSpec(
    name="spans",
    keys=KEYS | {"id", "text", "scheme", "tags"},
    output_forms=("prediction",),
    formats={"conll": {name: name for name in ("label", "prediction", "text")}},
    score_of="each prediction",
    unit="text",
)


class SpansRules(MatchingRules):
    usual_iou = 1.0

    def dataset_problems(self, config: Config, name: str) -> Iterator[Problem]:
        yield from super().dataset_problems(config, name)
        if config.datasets[name].format == "conll" and config.datasets[name].truth:
            yield ("datasets", name, "truth"), "a CoNLL file holds the true tags too. Remove truth."

    def column_problems(self, config: Config, dataset: Dataset) -> Iterator[str]:
        columns = columns_of(config, dataset)
        if not columns.label:
            yield "give label, the column that holds the true tags or spans."
        if dataset.truth and dataset.truth.match == "id" and not columns.id:
            yield "a truth table is joined on id. Name that column, or set its match: position."

    def gate_problems(
        self, config: Config, gate: Gate, datasets: list[Dataset]
    ) -> Iterator[tuple[str, str]]:
        yield from super().gate_problems(config, gate, datasets)
        if gate.evidence != "none" and gate.compares and isinstance(config.baseline, str):
            apart = (dataset for dataset in datasets if has_model_rows(config, dataset))
            if not all(columns_of(config, dataset).id for dataset in apart):
                yield no_test_for("models whose rows cannot be paired. Set columns.id")

    def complete_plan(self, plan: Plan) -> Plan:
        return super().complete_plan(plan).replace(scheme=plan.scheme or "lenient")


class SpansReader(TaskReader):
    def wanted(self, plan: Plan, wanted: Wanted) -> Wanted:
        lists = {plan.columns.label, *(model.prediction for model in all_models(plan))}
        # A truth table is asked for no prediction, and for no text.
        has_text = plan.columns.text and (lists - {plan.columns.label}) & set(wanted.columns)
        columns = (*wanted.columns, plan.columns.text) if has_text else wanted.columns
        return replace(
            wanted,
            columns=tuple(dict.fromkeys(filter(None, columns))),
            coded=wanted.coded - lists,
            batch_rows=_TEXTS_AT_ONCE,
        )

    def convert_labels(self, converter: Converter, prefix: str) -> Rows:
        name = f"{prefix}{converter.plan.columns.label}"
        return Rows(converter.frame, convert(converter, name, "label"))

    def convert_output(self, converter: Converter, model: Model) -> Output:
        return Output(prediction=convert(converter, model.prediction or "", "prediction"))

    def plain_labels(self, labels: pl.Series, plan: Plan) -> pl.Series:
        return plain_lists(labels)

    def worst_output(self, rows: Rows, batch: Rows, model: Model, plan: Plan) -> Output:
        """Miss every span, and raise a false alarm of each class that the batch has."""
        assert isinstance(batch.label, SpanSets)
        classes = plan.classes or batch.label.items.values.drop_nulls().unique().to_list()
        row, class_ = np.divmod(np.arange(rows.height * len(classes)), max(len(classes), 1))
        nowhere, scores = np.tile([-2, -1], (len(row), 1)), worst_scores(row < 0, plan)
        return Output(prediction=SpanSets(row, Coded.of(class_, classes), nowhere, scores))


class SpansCounter(MatchingCounter):
    def pairs_models(self, plan: Plan) -> bool:
        return bool(plan.columns.id) or not plan.model_rows

    def count(self, plan: Plan, part: Part, by_file: bool) -> Tally:
        # Labels stay loaded while something refers to them, and they are needed twice.
        labels = part.truth and part.truth.labels(plan, part.reader)
        tally = super().count(plan, part, by_file)
        if part.truth and labels:
            tally |= count_labels(
                plan, part.reader, part.truth, [source.path for source in part.sources]
            )
        return tally

    def matched(
        self, plan: Plan, part: Part, notes: Notes, ledger: Ledger, keeper: Keeper
    ) -> Iterator[Matched]:
        for rows in valid_rows(plan, part, notes, keeper.keep_keys):
            units = units_of(rows, plan, ledger.files)
            if not rows.is_lost:
                ledger.enter_counted(rows, ledger.grouped(rows.frame, rows.slices))
                _warn_of_malformed(rows, plan, notes)
            for model in rows.outputs:
                matched = match_spans(rows, units, model, plan, ledger.files)
                if not rows.is_lost:
                    _warn_of_shifts(rows, model, plan, notes)
                    note_predictions(matched, units.file[matched.given.unit], notes)
                yield matched

    def look_up(
        self,
        plan: Plan,
        reader: TaskReader,
        source: Source,
        truth: Sequence[Source],
        mistakes: pl.DataFrame,
    ) -> pl.DataFrame:
        key, text = plan.columns.id, plan.columns.text
        if not (names := [name for name in (key, text) if name]):
            return mistakes
        rows = rows_of(source, wanted_predictions(plan, reader), names, mistakes["row"])
        mistakes = mistakes.with_columns(id=as_ids(rows[key]).cast(pl.String)) if key else mistakes
        return with_texts(mistakes, rows[text] if text else None)

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:
        super().suspect(plan, tally, findings)
        for model in models_in(tally):
            form = plan.model(model)
            if has_scores(of_model({"scores": tally["scores"]}, model)):
                continue
            if OUTPUTS.of(tally).filter(model=model).drop_nulls("low").height:
                message = "some spans have a score, and some have none. Give all of them one."
                findings.add("not_null", shareable(message), column=form.prediction)
            elif form.decide_at is not None:
                message = "decide_at needs a score to cut. Give each span one, or remove decide_at."
                findings.add("decide_at", shareable(message), column=form.prediction)


def _warn_of_shifts(rows: Rows, model: str, plan: Plan, notes: Notes) -> None:
    true, given = rows.label, rows.outputs[model].prediction
    assert isinstance(true, SpanSets) and isinstance(given, SpanSets)
    # Among tags, a span that is one token off is an ordinary mistake.
    if true.tags is not None or given.tags is not None:
        return
    if shift := common_shift(*(np.column_stack([s.rows, s.place]) for s in (true, given))):
        message = (
            f"more predicted spans {shift} a true one than fit one, so the offsets seem to be "
            "counted in two ways. Count both alike. If spans take in spaces, name columns.text."
        )
        path, column = notes.sources[rows.frame[FILE][0]].path, plan.model(model).prediction
        notes.findings.warn("shifted_offsets", shareable(message), column, file=path)


def _warn_of_malformed(rows: Rows, plan: Plan, notes: Notes) -> None:
    """True tags that make no span leave fewer spans to find, which flatters recall."""
    assert isinstance(rows.label, SpanSets)
    places = rows.frame.select(FILE, ROW)[rows.label.malformed]
    for (file,), own in places.group_by(FILE):
        notes.findings.warn(
            "malformed_tags",
            shareable(
                f"runs are no span in {plan.scheme}, and are not counted. "
                "Correct the true tags, or scheme."
            ),
            plan.columns.label,
            file=notes.sources[file].path,
            failures=own.height,
            examples=[f"row {number}" for number in own[ROW].unique(maintain_order=True).head(5)],
        )


TASK = Task(
    _SPEC, SpansRules(), SpansReader(), SpansCounter(MatchingMeasurer()), MatchingMeasurer()
)
