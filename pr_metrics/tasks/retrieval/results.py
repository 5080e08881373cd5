"""From a dataset's result files to checked rows, with the query as a number."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded, constant
from pr_metrics.columns.headers import ROW
from pr_metrics.columns.values import has_any, to_number
from pr_metrics.config.data import Model
from pr_metrics.config.limits import enforce
from pr_metrics.config.plan import Plan
from pr_metrics.count.decide import reached, worst_scores
from pr_metrics.count.ledger import Ledger
from pr_metrics.count.outputs import OUTPUTS
from pr_metrics.errors import UnreadableError, shareable
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.arrival import Part, model_batches, models_of_batch
from pr_metrics.rows.checks import check_fields
from pr_metrics.rows.convert import Converter, as_written
from pr_metrics.rows.intake import lost_by_model
from pr_metrics.rows.notes import Account, Fate, Notes
from pr_metrics.rows.own_schema import check_own_schema
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.truth_table import untyped_columns
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.schemas.predictions import Rules
from pr_metrics.sources.batches import FILE, Wanted
from pr_metrics.tally.thresholds import direction
from pr_metrics.tasks.retrieval.judgments import (
    Judgments,
    grades_of,
    is_relevant,
)
from pr_metrics.tasks.retrieval.queries import GRADE, ITEM, QUERY, Queries, as_text

_RANK = re.compile(r"(?<![a-z])(rank|position|pos|place)$", re.IGNORECASE)
_SURE_STEPS = 20

GROUP = "group"
"""Numbers the sets of models that share rows: one set in a wide table, else one per model."""


def score_column(place: int) -> str:
    """Of the model at `place` in its group."""
    return f"score {place}"


def reached_column(place: int) -> str:
    return f"reached {place}"


@dataclass
class _Converted:
    converter: Converter
    scores: list[Array]
    slices: dict[str, Coded]


class Results:
    """With `with_lost`, a result without a valid score stays, in its worst possible place."""

    def __init__(
        self,
        plan: Plan,
        queries: Queries,
        judgments: Judgments | None,
        with_lost: bool,
    ) -> None:
        if judgments and plan.columns.label in getattr(plan.user_schema, "columns", ()):
            # That column of the user's schema is checked on the judgments.
            plan = plan.replace(user_schema=plan.user_schema.remove_columns([plan.columns.label]))
        self._plan, self._queries, self._judgments = plan, queries, judgments
        self.groups: list[tuple[str, ...]] = []
        self.all_notes: list[Notes] = []
        self.ledgers: list[Ledger] = []
        self._with_lost = with_lost

    def read(self, parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
        """Query, item, GROUP, FILE, ROW, each model's scores, and the grade where it is here."""
        first_file = 0
        for part in parts:
            self.ledgers.append(ledger := Ledger(self._plan, part, by_file=False))
            self.all_notes.append(
                notes := Notes(part.sources, self._plan.set_aside, self._left_out(ledger))
            )
            for model, frame in model_batches(self._plan, part, self._wanted(part.reader), notes):
                try:
                    if (rows := self._checked(frame, model, notes)) is not None:
                        yield rows.with_columns(pl.col(FILE) + first_file) if first_file else rows
                except UnreadableError as error:
                    notes.refuse_batch(frame, error)
            first_file += len(part.sources)

    def _wanted(self, reader: TaskReader) -> Wanted:
        wanted, columns = wanted_predictions(self._plan, reader), self._plan.columns
        if not self._judgments:
            return wanted
        scores = [model.score for model in (*self._plan.models.values(), self._plan.default_model)]
        needed = {columns.query, columns.item, columns.model, wanted.time, *scores}
        return replace(wanted, optional=wanted.optional | (self._judgments.slice_columns - needed))

    def _checked(self, frame: pl.DataFrame, model: str | None, notes: Notes) -> pl.DataFrame | None:
        plan = self._plan
        models = models_of_batch(plan, model)
        if plan.null_label == "skip" and not self._judgments:
            labelled = has_any(frame, plan.label_columns)
            notes.leave_out(frame.filter(~labelled), model, "null_label")
            if not (frame := frame.filter(labelled)).height:
                return None
        converted = self._converted(frame, models)
        failures = list(check_fields(converted.converter.fields, Rules.of(plan)))
        if plan.user_schema is not None:
            untyped = untyped_columns(frame, notes)
            failures += check_own_schema(plan.user_schema, frame, untyped, plan.read.date_format)
        if failures:
            lost = lost_by_model(failures, models, frame.height)
            is_lost = np.any([*lost.values()], axis=0) & plan.set_aside
            good = notes.without(frame, failures, model, is_lost)
            if self._with_lost and is_lost.any():
                worst = self._worst(
                    frame.filter(is_lost), models, [m[is_lost] for m in lost.values()]
                )
                good = pl.concat([_with_numbers(good, models), worst], how="vertical_relaxed")
            if not (frame := good.sort(FILE, ROW)).height:
                return None
            converted = self._converted(frame, models)
        numbers = self._queries.number(frame[plan.columns.query or ""])
        self._queries.place(frame, numbers, converted.slices, notes)
        self._enter(frame, numbers, model)
        columns = {QUERY: numbers}
        for place, (name, scores) in enumerate(zip(models, converted.scores, strict=True)):
            ends = {k: ends.astype(float) for k, ends in notes.extremes(frame, scores).items()}
            notes.note_files(OUTPUTS, frame, model=name, **ends)
            columns[score_column(place)] = scores
            _look_for_ranks(frame, models[name].score or "", scores, numbers, plan, notes)
            if plan.needs.thresholds or plan.needs.every_score:
                # Now, since the next file's scores may have another precision.
                levels = reached(scores, plan)
                columns[reached_column(place)] = levels.values.to_numpy()[levels.codes]
        if not self._judgments:
            columns[GRADE] = grades_of(frame[plan.columns.label or ""])
        if tuple(models) not in self.groups:
            self.groups.append(tuple(models))
            enforce(plan, "models", len(self.groups), "models")
        group = self.groups.index(tuple(models))
        columns[GROUP] = np.full(frame.height, group, np.min_scalar_type(plan.limits.models))
        items = as_text(frame[plan.columns.item or ""]).alias(ITEM)
        return pl.DataFrame(columns).hstack([items, frame[FILE], frame[ROW]])

    def _converted(self, frame: pl.DataFrame, models: dict[str, Model]) -> _Converted:
        plan = self._plan
        converter = Converter(frame, plan)
        converter.key(plan.columns.query or "")
        converter.key(plan.columns.item or "")
        if not self._judgments:
            converter.numbers(plan.columns.label or "", "number")
        scores = [converter.numbers(model.score or "", "score") for model in models.values()]
        slices = {
            name: converter.slice(name)
            for name in plan.grouping_columns
            if name in frame.columns or isinstance(plan.bins.get(name), str)
        }
        return _Converted(converter, scores, slices)

    def _worst(
        self, frame: pl.DataFrame, models: dict[str, Model], lost: list[Array]
    ) -> pl.DataFrame:
        """Rank the lost results first if they are irrelevant, and last if they are relevant."""
        plan = self._plan
        if self._judgments:
            numbers = self._queries.number(frame[plan.columns.query or ""])
            found = pl.DataFrame({QUERY: numbers, ITEM: as_text(frame[plan.columns.item or ""])})
            found = found.join(
                self._judgments.table, on=[QUERY, ITEM], how="left", maintain_order="left"
            )
            grades = found[GRADE].to_numpy()
        else:
            grades = grades_of(frame[plan.columns.label or ""])
        worst = pl.Series(worst_scores(is_relevant(grades, plan), plan))
        return _with_numbers(frame, models).with_columns(
            pl.when(pl.Series(marks)).then(worst).otherwise(name).alias(name)
            for name, marks in {
                m.score or "": own for m, own in zip(models.values(), lost, strict=True)
            }.items()
        )

    def _enter(self, frame: pl.DataFrame, numbers: Array, model: str | None) -> None:
        """Enter valid results in the ledger, each in the slice of its query."""
        ledger, (slices, is_placed) = self.ledgers[-1], self._queries.slices_of(numbers)
        fate = constant("counted")
        if self._judgments and numbers.max() >= self._judgments.queries:
            codes = np.where(numbers < self._judgments.queries, 0, np.where(is_placed, 1, 2))
            fate = Coded.of(codes, ["counted", "unlabelled", "unplaced"])
        ledger.enter(frame, ledger.grouped(frame, slices), model, constant(None), fate)

    def _left_out(self, ledger: Ledger) -> Account:
        def enter(frame: pl.DataFrame, model: str | None, fate: Fate) -> None:
            slices = ledger.any_slices(frame)
            if self._judgments:
                known = self._queries.slices_of(
                    self._queries.known(frame[self._plan.columns.query or ""])
                )[0]
                slices |= {name: known[name] for name in self._judgments.slice_columns}
            ledger.enter(
                frame, ledger.grouped(frame, slices), model, constant(None), constant(fate)
            )

        return enter


def _look_for_ranks(
    frame: pl.DataFrame, column: str, scores: Array, queries: Array, plan: Plan, notes: Notes
) -> None:
    """Taken for a score, a rank puts the last result first.

    A score may well be n less the rank, so it takes the column's name, or ranks that rise by one.
    """
    scores, queries = scores[:1000], queries[:1000]
    if direction(plan.rule) < 0 or scores.min() not in (0, 1) or (scores % 1).any():
        return
    steps = np.diff(scores)[queries[1:] == queries[:-1]]
    rise = len(steps) >= _SURE_STEPS and (steps == 1).all() and scores.max() >= 3
    if rise or (_RANK.search(column) and scores.max() > 1):
        message = (
            "it looks like a rank, and the highest score comes first. If the lowest is the best, "
            'set rule: "<=".'
        )
        path = notes.sources[frame[FILE][0]].path
        notes.findings.warn("score_is_rank", shareable(message), column, file=path)


def _with_numbers(frame: pl.DataFrame, models: dict[str, Model]) -> pl.DataFrame:
    """Give the score columns one type, so that made-up scores can stand beside real ones."""
    names = {model.score or "" for model in models.values()}
    return frame.with_columns(
        pl.Series(n, as_written(to_number(frame[n]).to_numpy())) for n in names
    )
