"""The multilabel task: a row has any number of classes, and each is decided on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from pr_metrics.columns.coded import ClassSets
from pr_metrics.columns.values import to_list, to_text
from pr_metrics.columns.vectors import ROWS_LOOKED_AT, are_vectors
from pr_metrics.config.data import Model
from pr_metrics.config.gates import Gate
from pr_metrics.config.plan import Plan, class_key
from pr_metrics.config.task_spec import TaskSpec
from pr_metrics.count.decide import Decision, as_sets, reached, worst_scores
from pr_metrics.count.marks import count_marks, line_up
from pr_metrics.count.means import RowValues
from pr_metrics.count.part import Tables
from pr_metrics.count.scores import count_scores, truth_of
from pr_metrics.count.tabulate import Groups
from pr_metrics.metrics.classification import Classification
from pr_metrics.metrics.measures import Measures
from pr_metrics.metrics.sampled import with_sampled_labels
from pr_metrics.rows.convert import Converter, Field, Output, Rows
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.wanted import all_models, label_columns
from pr_metrics.sources.batches import Wanted
from pr_metrics.tally.tables import Tally
from pr_metrics.tasks.classifier import SCORED_KEYS
from pr_metrics.tasks.classifier.counter import ClassifierCounter
from pr_metrics.tasks.classifier.measurer import ClassifierMeasurer
from pr_metrics.tasks.classifier.reader import ClassifierReader
from pr_metrics.tasks.classifier.rules import ClassifierRules
from pr_metrics.tasks.classifier.suspicions import about_joined_classes, rows_by_class
from pr_metrics.tasks.multilabel.samples import (
    decision_shapes,
    samples_average,
    threshold_shapes,
    values_within_rows,
)
from pr_metrics.tasks.task import Task


def _predicted(converter: Converter, name: str) -> ClassSets:
    """Read lists of classes or, beside labels that are vectors, vectors in the same order."""
    plan, written = converter.plan, converter.frame[name]
    classes = plan.classes or ()
    first_rows = to_list(written.drop_nulls().head(ROWS_LOOKED_AT), False, plan.read.list_separator)
    if not (isinstance(plan.columns.labels, str) and are_vectors(first_rows, len(classes))):
        return converter.class_sets(name, "prediction")
    flags = converter.flags(name, "")
    if plan.null_label == "skip":
        # That setting lets a null cell through, but only a label may be unknown.
        whole = pl.Series(np.where((flags < 0).any(axis=1), np.nan, 0.0), nan_to_null=True)
        converter.fields.append(Field(name, "key", whole, written))
    return ClassSets.of_matrix(flags > 0, classes)


_SPEC = TaskSpec(
    name="multilabel",
    keys=SCORED_KEYS | {"labels"},
    output_forms=("scores", "prediction", "scores and prediction"),
    averages=("micro", "macro", "weighted", "samples"),
    average_of_rows="samples",
    usual_cut=0.5,
)


class MultilabelRules(ClassifierRules):
    def holding_problem(self, gate: Gate) -> str | None:
        average = gate.average or (None if gate.class_ else _SPEC.average_for(gate.entry))
        return "the samples average" if average == "samples" else super().holding_problem(gate)


class MultilabelReader(ClassifierReader):
    def wanted(self, plan: Plan, wanted: Wanted) -> Wanted:
        # Lists may be saved as text, which must be parsed before it is coded.
        lists = {*label_columns(plan), *(model.prediction for model in all_models(plan))}
        return replace(wanted, coded=wanted.coded - lists)

    def convert_labels(self, converter: Converter, prefix: str) -> Rows:
        columns, classes = converter.plan.columns, converter.plan.classes or ()
        if not columns.labels:
            return Rows(converter.frame, converter.class_sets(f"{prefix}{columns.label}", "label"))
        flags = converter.flags(columns.labels, prefix)
        unknown = ClassSets.of_matrix(flags < 0, classes) if (flags < 0).any() else None
        return Rows(converter.frame, ClassSets.of_matrix(flags > 0, classes), unknown=unknown)

    def convert_output(self, converter: Converter, model: Model) -> Output:
        return Output(
            converter.class_scores(model.scores) if model.scores else None,
            _predicted(converter, model.prediction) if model.prediction else None,
        )

    def worst_output(self, rows: Rows, batch: Rows, model: Model, plan: Plan) -> Output:
        classes = plan.classes or as_sets(batch.label).items.values.drop_nulls().unique().to_list()
        truth = as_sets(rows.label).to_matrix(rows.height, classes)
        return Output(
            worst_scores(truth, plan) if model.scores else None,
            ClassSets.of_matrix(~truth, classes) if model.prediction else None,
        )

    def plain_labels(self, labels: pl.Series, plan: Plan) -> pl.Series:
        is_flag = isinstance(plan.columns.labels, dict)
        return to_text(labels) if is_flag else to_list(labels, False, plan.read.list_separator)


class MultilabelCounter(ClassifierCounter):
    def count_model(
        self,
        rows: Rows,
        output: Output,
        decision: Decision | None,
        groups: Sequence[Groups],
        plan: Plan,
    ) -> Tables:
        yield from (("totals", grouped.tabulate()) for grouped in groups)
        if output.scores is not None:
            truth, levels = truth_of(rows, output.scores, plan), reached(output.scores, plan)
            for grouped in groups:
                yield "scores", count_scores(grouped, truth, levels, plan)
                yield "shapes", threshold_shapes(grouped, truth, levels, plan)
        if decision is not None:
            marks = line_up([as_sets(rows.label), as_sets(decision)], rows.unknown)
            for grouped in groups:
                yield "marks", count_marks(grouped, marks)
                yield "shapes", decision_shapes(grouped, marks, plan)

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:
        super().suspect(plan, tally, findings)
        about_joined_classes(plan, tally, self.seen_labels(plan, tally), findings)

    def seen_labels(self, plan: Plan, tally: Tally) -> dict[str, int]:
        table = tally["scores"] if "scores" in tally else tally["marks"]
        return rows_by_class(table.filter("truth"), "class", len(plan.needs.slicings))

    def seen_predictions(self, tally: Tally, model: str) -> set[str]:
        marks = tally["marks"].filter(pl.col("model") == model, "predicted")
        return set(map(class_key, marks["class"].unique()))

    def row_values(self, rows: Rows, model: str, plan: Plan) -> Iterator[RowValues]:
        yield from super().row_values(rows, model, plan)
        yield from values_within_rows(rows, model, plan)


class MultilabelMeasurer(ClassifierMeasurer):
    def measure(self, plan: Plan, tally: Tally) -> Measures:
        return with_sampled_labels(Classification(self, plan, tally, samples_average))


TASK = Task(
    _SPEC,
    MultilabelRules(),
    MultilabelReader(),
    MultilabelCounter(MultilabelMeasurer()),
    MultilabelMeasurer(),
)
