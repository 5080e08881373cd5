"""The binary task: one score says how likely a row is of the positive class.

No one file need show both classes, so they are counted as NEGATIVE and POSITIVE, and get their
own names back in the reports.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.columns.values import is_list
from pr_metrics.config.data import Model
from pr_metrics.config.messages import Problem
from pr_metrics.config.model import Config
from pr_metrics.config.plan import Plan, class_key
from pr_metrics.config.resolve import setting
from pr_metrics.config.task_spec import TaskSpec
from pr_metrics.count.decide import NEGATIVE, POSITIVE, Decision, as_sets, decide, worst_scores
from pr_metrics.count.mistakes import find_mistakes
from pr_metrics.count.outcomes import of_two_classes
from pr_metrics.count.outputs import SPELLINGS
from pr_metrics.count.part import Tables
from pr_metrics.count.searched import SEARCHED, Outcomes, tables_of
from pr_metrics.count.tabulate import Groups
from pr_metrics.errors import UnreadableError, shareable
from pr_metrics.formulas.targets import Target
from pr_metrics.metrics.confusion import binary_decisions
from pr_metrics.metrics.measures import Measures
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.convert import Converter, Output, Rows, as_written
from pr_metrics.rows.findings import Findings
from pr_metrics.tally.slices import container
from pr_metrics.tally.spelling import canonical
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.tasks.binary.classes import has_strays, two_classes
from pr_metrics.tasks.binary.confidence import about_confidence
from pr_metrics.tasks.binary.flagged import about_flagged_rows
from pr_metrics.tasks.binary.searched import from_decisions
from pr_metrics.tasks.binary.walk import walked
from pr_metrics.tasks.classifier import SCORED_KEYS
from pr_metrics.tasks.classifier.counter import ClassifierCounter
from pr_metrics.tasks.classifier.measurer import ClassifierMeasurer
from pr_metrics.tasks.classifier.reader import ClassifierReader
from pr_metrics.tasks.classifier.rules import ClassifierRules
from pr_metrics.tasks.task import Task

_SPEC = TaskSpec(
    name="binary",
    keys=SCORED_KEYS | {"positive_label", "class_weights", "confidence", "estimate"},
    output_forms=("score", "prediction", "score and prediction"),
    score_of="the positive class",
    class_roles=(NEGATIVE, POSITIVE),
    usual_average=None,
    usual_cut=0.5,
)


class BinaryRules(ClassifierRules):
    class_scores = "score"

    def dataset_problems(self, config: Config, name: str) -> Iterator[Problem]:
        yield from super().dataset_problems(config, name)
        dataset = config.datasets[name]
        if not (classes := setting(config, dataset, "classes")):
            return
        if len(classes) != 2:
            yield ("classes",), f"a binary task has two classes; found {len(classes)}."
        is_plain = set(map(canonical, classes)) in ({"0", "1"}, {"true", "false"})
        if setting(config, dataset, "positive_label") is None and not is_plain:
            yield ("classes",), "say which of these the score is for: set positive_label."

    def complete_plan(self, plan: Plan) -> Plan:
        # The decision is read off the scores table, so its threshold is counted too.
        models = [*plan.models.values(), plan.default_model]
        cuts = {cut for model in models for cut in plan.cuts(model) or ()}
        thresholds = tuple(sorted({*plan.needs.thresholds, *cuts}))
        # So are the search's counts, where the searched columns are crossed anyway.
        is_crossed = container(plan.report.explain, plan.needs.slicings) is not None
        searched = () if is_crossed else plan.needs.searched
        needs = {"thresholds": thresholds, "searched": searched, "searched_classes": ()}
        return plan.replace(needs=plan.needs.model_copy(update=needs))


class BinaryReader(ClassifierReader):
    def convert_labels(self, converter: Converter, prefix: str) -> Rows:
        spelt = converter.classes(
            converter.frame[f"{prefix}{converter.plan.columns.label}"], "label"
        )
        return Rows(converter.frame, _by_role(spelt, converter.plan), spelt)

    def convert_output(self, converter: Converter, model: Model) -> Output:
        output = Output()
        positive = converter.plan.scored_classes
        if model.score and (own := converter.keyed(model.score, positive, only=False)) is not None:
            output.scores = own[:, 0]
        elif model.score and is_list(converter.frame[model.score]):
            both = converter.matrix(model.score)
            output.scores = np.ascontiguousarray(both[:, _positive_place(converter.plan, model)])
        elif model.score:
            output.scores = converter.numbers(model.score, "score")
        if model.prediction:
            output.spelt = converter.classes(converter.frame[model.prediction], "prediction")
            output.prediction = _by_role(output.spelt, converter.plan)
        if model.confidence and output.scores is not None and isinstance(output.prediction, Coded):
            output.scores = _positive_scores(output.scores, output.prediction)
        return output

    def worst_output(self, rows: Rows, batch: Rows, model: Model, plan: Plan) -> Output:
        is_true = as_sets(rows.label).to_matrix(rows.height, [POSITIVE])[:, 0]
        opposite = Coded.of(is_true.view(np.uint8), [POSITIVE, NEGATIVE])
        scores = worst_scores(is_true, plan) if model.score else None
        return Output(scores, opposite if model.prediction else None)


class BinaryCounter(ClassifierCounter):
    def count_with_mistakes(
        self, rows: Rows, model: str, groups: Sequence[Groups], files: pl.Series, plan: Plan
    ) -> Tables:
        if not (found := walked(rows, model, groups, plan)):
            yield from super().count_with_mistakes(rows, model, groups, files, plan)
            return
        scores, near = found
        yield from (("scores", table) for table in scores)
        yield from self.count_model(
            rows, replace(rows.outputs[model], scores=None), None, groups, plan
        )
        if decision := decide(near.outputs[model], plan.model(model), plan):
            yield "mistakes", find_mistakes(near, model, decision, plan, files)

    def count_model(
        self,
        rows: Rows,
        output: Output,
        decision: Decision | None,
        groups: Sequence[Groups],
        plan: Plan,
    ) -> Tables:
        # A cut of the scores is not counted: `complete_tally` reads it off the scores table.
        return super().count_model(rows, output, output.prediction, groups, plan)

    def outcomes(self, rows: Rows, model: str, plan: Plan) -> Iterator[Outcomes]:
        decision = decide(rows.outputs[model], plan.model(model), plan)
        if isinstance(rows.label, Coded) and isinstance(decision, Coded):
            yield of_two_classes(rows.label, decision)

    def settle_classes(self, plan: Plan, tally: Tally, findings: Findings) -> tuple[str, ...]:
        return two_classes(plan, tally, findings)

    def must_recount(self, plan: Plan, tally: Tally, classes: tuple[str, ...]) -> bool:
        return has_strays(plan, tally, classes)

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:
        super().suspect(plan, tally, findings)
        positive = plan.positive_class or ""
        if class_key(positive) not in self.seen_labels(plan, tally):
            message = f"no row has the positive label {positive!r}. Check positive_label."
            findings.warn("positive_label_absent", shareable(message), plan.columns.label)
        about_flagged_rows(plan, self._measurer.complete_tally(plan, tally), findings)
        about_confidence(plan, tally, self.seen_labels(plan, tally), findings)

    def seen_predictions(self, tally: Tally, model: str) -> set[str]:
        return set(map(class_key, SPELLINGS.of(tally).filter(model=model)["name"].unique()))


class BinaryMeasurer(ClassifierMeasurer):
    searched_cells = ("tp", "fp", "fn", "tn")

    def complete_tally(self, plan: Plan, tally: Tally) -> Tally:
        scored = tally["scores"].group_by("model") if "scores" in tally else ()
        decided = [
            {"decisions": binary_decisions(scores, cut, plan.rule)}
            for (model,), scores in scored
            for cut in plan.cuts(plan.model(model)) or ()
        ]
        tally, names = stack([tally, *decided]), plan.report.explain
        if not (
            names and "decisions" in tally and (cross := container(names, plan.needs.slicings))
        ):
            return tally
        by_model = tally["decisions"].group_by("model")
        return tally | stack(from_decisions(own, model, names, cross) for (model,), own in by_model)

    def searched_cells_of(self, measures: Measures, model: str, target: Target) -> Tally:
        tally = tables_of(measures.tally, model)
        if target.class_ is not None and target.class_ == measures.plan.positive_class:
            return tally
        opposite = dict(zip(self.searched_cells, self.searched_cells[::-1], strict=True))
        own = tally[SEARCHED.name]
        other = own.with_columns(
            pl.col("cell").cast(pl.String).replace(opposite).cast(pl.Categorical)
        )
        return tally | {SEARCHED.name: other if target.class_ else pl.concat([own, other])}


def _by_role(classes: Coded, plan: Plan) -> Coded:
    return classes.renamed(
        lambda name: None if name is None else POSITIVE if plan.is_positive(name) else NEGATIVE
    )


def _positive_scores(confidence: Array, prediction: Coded) -> Array:
    """The score of the positive class. A row that predicts nothing has 0."""
    confidence = as_written(confidence)
    # Without rounding, 1 - 0.9 would miss the threshold 0.1.
    against = np.round(1 - confidence, 15)
    said = prediction.look_up({POSITIVE: 1, NEGATIVE: 0, None: -1}.get, np.int8)
    return np.select([said == 1, said == 0], [confidence, against], 0)


def _positive_place(plan: Plan, model: Model) -> int:
    """Find where the positive class stands in a vector of two scores."""
    for place, name in enumerate(plan.classes or ("0", "1")):
        if plan.is_positive(name):
            return place
    raise UnreadableError(
        shareable("it holds vectors. Set classes to say their order."), "type", model.score
    )


TASK = Task(_SPEC, BinaryRules(), BinaryReader(), BinaryCounter(BinaryMeasurer()), BinaryMeasurer())
