"""The regression task: numbers are cut into ranges, or judged where they matter."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.columns.values import to_number, widened
from pr_metrics.config.data import Dataset, Model
from pr_metrics.config.gate_rules import no_test_for
from pr_metrics.config.gates import Gate
from pr_metrics.config.messages import Problem
from pr_metrics.config.model import Config
from pr_metrics.config.plan import Plan
from pr_metrics.config.resolve import setting
from pr_metrics.config.task_spec import TaskSpec
from pr_metrics.count.decide import Decision
from pr_metrics.count.means import RowValues
from pr_metrics.count.part import Tables
from pr_metrics.count.searched import Outcomes
from pr_metrics.count.tabulate import Groups
from pr_metrics.formulas.catalog import Metric
from pr_metrics.formulas.targets import Target
from pr_metrics.metrics.classification import Classification
from pr_metrics.metrics.measures import Cut, Measures
from pr_metrics.metrics.traffic import strata_of_ratio
from pr_metrics.rows.convert import Converter, Output, Rows, ranges
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.wanted import all_models
from pr_metrics.sources.batches import Wanted
from pr_metrics.tally.tables import Tally
from pr_metrics.tally.thresholds import interval_names
from pr_metrics.tasks.classifier import KEYS
from pr_metrics.tasks.classifier.counter import ClassifierCounter
from pr_metrics.tasks.classifier.measurer import ClassifierMeasurer
from pr_metrics.tasks.classifier.reader import ClassifierReader
from pr_metrics.tasks.classifier.rules import ClassifierRules
from pr_metrics.tasks.regression import relevance
from pr_metrics.tasks.task import Task

_SPEC = TaskSpec(
    name="regression",
    keys=KEYS | {"intervals", "relevance", "class_weights"},
    output_forms=("prediction",),
)


class RegressionRules(ClassifierRules):
    def dataset_problems(self, config: Config, name: str) -> Iterator[Problem]:
        if not (config.intervals or config.relevance):
            yield ("task",), "regression needs intervals, relevance or both."
        unlabelled = setting(config, config.datasets[name], "unlabelled")
        if unlabelled is not None and not _is_number(unlabelled):
            yield ("unlabelled",), f"expected a number; found {unlabelled!r}."

    def gate_problems(
        self, config: Config, gate: Gate, datasets: list[Dataset]
    ) -> Iterator[tuple[str, str]]:
        if gate.tolerance is None and not config.intervals:
            yield "metric", "say at which tolerance, or set intervals."
            return
        yield from super().gate_problems(config, gate, datasets)
        is_tested = gate.evidence != "none" and gate.tolerance is not None
        if is_tested and gate.metric not in relevance.SIDES:
            yield no_test_for(f"{gate.metric} at a tolerance. Gate precision and recall")

    def complete_plan(self, plan: Plan) -> Plan:
        return (
            plan.replace(declared_classes=tuple(interval_names(plan.intervals)))
            if plan.intervals
            else plan
        )

    def holding_problem(self, gate: Gate) -> str | None:
        is_of_both_sides = gate.tolerance is not None and gate.metric not in relevance.SIDES
        return (
            f"{gate.metric} at a tolerance" if is_of_both_sides else super().holding_problem(gate)
        )


class RegressionReader(ClassifierReader):
    def wanted(self, plan: Plan, wanted: Wanted) -> Wanted:
        names = {plan.columns.label, *(model.prediction for model in all_models(plan))}
        numbers = {name for name in wanted.columns if name in names}
        return replace(wanted, numeric=wanted.numeric | numbers, coded=wanted.coded - numbers)

    def convert_labels(self, converter: Converter, prefix: str) -> Rows:
        plan = converter.plan
        value = converter.numbers(f"{prefix}{plan.columns.label}", "number")
        return Rows(converter.frame, ranges(value, plan.intervals or ()), label_value=value)

    def convert_output(self, converter: Converter, model: Model) -> Output:
        plan = converter.plan
        may_be_null = plan.bad_prediction == "abstain"
        value = converter.numbers(model.prediction or "", "binned" if may_be_null else "number")
        return Output(prediction=ranges(value, plan.intervals or ()), value=value)

    def worst_output(self, rows: Rows, batch: Rows, model: Model, plan: Plan) -> Output:
        output = super().worst_output(rows, batch, model, plan)
        if plan.relevance and rows.label_value is not None:
            # The most relevant value is a false event, unless it would be accurate.
            event = max(plan.relevance.points, key=lambda point: point[1])[0]
            is_off = np.abs(rows.label_value - event) > max(plan.needs.tolerances)
            output.value = np.where(is_off, event, np.nan)
        return output

    def plain_labels(self, labels: pl.Series, plan: Plan) -> pl.Series:
        return widened(to_number(labels))


class RegressionCounter(ClassifierCounter):
    lists_mistakes = False

    def count_model(
        self,
        rows: Rows,
        output: Output,
        decision: Decision | None,
        groups: Sequence[Groups],
        plan: Plan,
    ) -> Tables:
        yield from super().count_model(rows, output, decision, groups, plan)
        if plan.relevance and rows.label_value is not None and output.value is not None:
            given = rows.label_value, output.value, plan.relevance, plan.needs.tolerances
            yield from (
                ("relevance", relevance.count_relevance(grouped, *given)) for grouped in groups
            )

    def outcomes(self, rows: Rows, model: str, plan: Plan) -> Iterator[Outcomes]:
        if plan.intervals:
            yield from super().outcomes(rows, model, plan)
        value = rows.outputs[model].value
        if plan.relevance and rows.label_value is not None and value is not None:
            yield from relevance.outcomes(rows.label_value, value, plan.relevance)

    def row_values(self, rows: Rows, model: str, plan: Plan) -> Iterator[RowValues]:
        if plan.relevance and (value := rows.outputs[model].value) is not None:
            yield from relevance.ratios(rows, value, plan)

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:
        """Add no warning: ranges cannot be misspelt, and there are no scores."""


class RegressionMeasurer(ClassifierMeasurer):
    def search_targets(self, plan: Plan) -> list[Target]:
        if plan.relevance and not plan.intervals:
            return [
                relevance.target(name, plan.relevance.tolerances[0])
                for name in ("recall", "precision")
            ]
        return super().search_targets(plan)

    def target_of(self, plan: Plan, check: Mapping[str, Any]) -> Target | None:
        if check["tolerance"] is None or not plan.relevance:
            return super().target_of(plan, check)
        listed = plan.relevance.tolerances
        name = check["metric"] if check["metric"] in relevance.SIDES else "recall"
        return relevance.target(
            name, check["tolerance"] if check["tolerance"] in listed else listed[0]
        )

    def measure(self, plan: Plan, tally: Tally) -> Measures:
        return _Measures(self, plan, tally)


class _Measures(Classification):
    """The measures of the ranges as classes, and those at each tolerance."""

    def estimates(self, model: str, metric: Metric, cut: Cut) -> pl.DataFrame:
        if cut.tolerance is None:
            return super().estimates(model, metric, cut)
        return self._at_tolerances(model).estimates(metric, cut.tolerance)

    def strata(self, model: str, metric: Metric, cut: Cut, average: str | None) -> pl.DataFrame:
        if cut.tolerance is None:
            return super().strata(model, metric, cut, average)
        table = self.estimates(model, metric, cut)
        # The model chooses which events it predicts, but not which are true.
        sizes = ("rows", "rows") if metric.is_of_flagged else ("support", "measured_on")
        table = strata_of_ratio(table, size=pl.col(sizes[0]), rows=pl.col(sizes[1]))
        return table.filter(pl.col("rows") > 0)

    def _at_tolerances(self, model: str) -> relevance.AtTolerances:
        return relevance.AtTolerances(self.plan, self._of[model], self._slices)

    def _pieces_of(self, model: str) -> Iterator[tuple[str, pl.DataFrame]]:
        if self.plan.relevance:
            yield "relevance", self._at_tolerances(model).report()
        if self.plan.intervals:
            yield from super()._pieces_of(model)


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


TASK = Task(
    _SPEC,
    RegressionRules(),
    RegressionReader(),
    RegressionCounter(RegressionMeasurer()),
    RegressionMeasurer(),
)
