"""Counts a classifier's rows, and looks at the counts for typical mistakes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.config.limits import enforce
from pr_metrics.config.plan import Plan, class_key
from pr_metrics.count.costs import as_costs
from pr_metrics.count.counter import Pass, TaskCounter
from pr_metrics.count.decide import Decision, as_sets, decide, reached
from pr_metrics.count.decisions import CERTAIN, count_decisions
from pr_metrics.count.ledger import COUNTED, overall
from pr_metrics.count.marks import count_marks, line_up
from pr_metrics.count.means import RowValues, count_probabilities, losses
from pr_metrics.count.mistakes import find_mistakes
from pr_metrics.count.outcomes import of_many_classes
from pr_metrics.count.pairs import count_paired
from pr_metrics.count.part import Tables, count_part
from pr_metrics.count.scores import count_scores, truth_of
from pr_metrics.count.searched import Outcomes, count_searched, searched_columns
from pr_metrics.count.tabulate import Groups
from pr_metrics.errors import shareable
from pr_metrics.metrics.measures import TaskMeasurer
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.convert import Output, Rows
from pr_metrics.rows.findings import Findings
from pr_metrics.tally.slices import in_natural_order
from pr_metrics.tally.tables import Tally, models_in
from pr_metrics.tasks.classifier import suspicions
from pr_metrics.tasks.classifier.passes import classifier_passes, needs_passes, search_passes


class ClassifierCounter(TaskCounter):
    lists_mistakes = True

    def __init__(self, measurer: TaskMeasurer) -> None:
        self._measurer = measurer

    def count(self, plan: Plan, part: Part, by_file: bool) -> Tally:
        return count_part(plan, part, by_file, self._count_batch)

    def _count_batch(
        self, rows: Rows, slicings: Sequence[Groups], files: pl.Series, plan: Plan
    ) -> Tables:
        searched = {} if rows.is_lost else searched_columns(rows, plan)
        for name, output in rows.outputs.items():
            if searched:
                # The last key is the slice.
                unsliced = replace(slicings[0], keys=slicings[0].keys[:-1]).of_model(name)
                yield from count_searched(unsliced, searched, self.outcomes(rows, name, plan))
            groups = [slicing.of_model(name) for slicing in slicings]
            yield from self.count_with_mistakes(rows, name, groups, files, plan)
            for column, cost in rows.costs.items():
                decision = decide(output, plan.model(name), plan)
                priced = [grouped.weighed(cost) for grouped in groups]
                yield from as_costs(self.count_model(rows, output, decision, priced, plan), column)
            yield from count_probabilities(rows, output, groups, plan)
            if plan.baseline in rows.outputs and name != plan.baseline:
                yield from count_paired(rows, name, groups, plan)

    def count_with_mistakes(
        self, rows: Rows, model: str, groups: Sequence[Groups], files: pl.Series, plan: Plan
    ) -> Tables:
        decision = decide(rows.outputs[model], plan.model(model), plan)
        yield from self.count_model(rows, rows.outputs[model], decision, groups, plan)
        if decision is not None and self.lists_mistakes:
            yield "mistakes", find_mistakes(rows, model, decision, plan, files)

    def count_model(
        self,
        rows: Rows,
        output: Output,
        decision: Decision | None,
        groups: Sequence[Groups],
        plan: Plan,
    ) -> Tables:
        """Count one model's scores and its decision, once for each slicing in `groups`."""
        if output.scores is not None:
            truth, levels = truth_of(rows, output.scores, plan), reached(output.scores, plan)
            yield from (
                ("scores", count_scores(grouped, truth, levels, plan)) for grouped in groups
            )
        if isinstance(rows.label, Coded) and isinstance(decision, Coded):
            sure = CERTAIN if output.confidence is None else reached(output.confidence, plan)
            for grouped in groups:
                yield "decisions", count_decisions(grouped, rows.label, decision, sure)
        elif decision is not None:
            marks = line_up([as_sets(rows.label), as_sets(decision)], rows.unknown)
            for grouped in groups:
                yield from (("marks", count_marks(grouped, marks)), ("totals", grouped.tabulate()))

    def outcomes(self, rows: Rows, model: str, plan: Plan) -> Iterator[Outcomes]:
        """Say what became of each row at the model's decision, for `explain`."""
        if (decision := decide(rows.outputs[model], plan.model(model), plan)) is not None:
            yield from of_many_classes(rows, decision, plan)

    def settle_classes(self, plan: Plan, tally: Tally, findings: Findings) -> tuple[str, ...]:
        if plan.classes:
            return plan.classes
        columns = (("decisions", "label"), ("decisions", "prediction"), ("marks", "class"))
        found = (
            tally[table][key].unique().drop_nulls() for table, key in columns if table in tally
        )
        classes = {name for names in found for name in names}
        enforce(plan, "classes", len(classes), "classes")
        if not classes and "marks" in tally:
            message = "no row has or is given any class. Check the columns, or set classes."
            findings.add("any_class", shareable(message), column=plan.columns.label)
        return tuple(in_natural_order(classes))

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:
        labels = self.seen_labels(plan, tally)
        suspicions.about_labels(plan, labels, findings)
        for model in models_in(tally):
            suspicions.about_scores(plan, tally, model, findings)
            suspicions.about_forms(plan, tally, model, findings)
            if plan.model(model).prediction:
                given = self.seen_predictions(tally, model)
                suspicions.about_predictions(plan, model, labels, given, findings)

    def seen_labels(self, plan: Plan, tally: Tally) -> dict[str, int]:
        """Count the rows of each class that some counted row has."""
        counted = overall(tally, plan).filter(pl.col("fate").is_in(COUNTED))
        return suspicions.rows_by_class(counted, "label")

    def seen_predictions(self, tally: Tally, model: str) -> set[str]:
        """Return the classes that `model` predicts for some row."""
        given = tally["decisions"].filter(pl.col("model") == model)["prediction"]
        return set(map(class_key, given.unique().drop_nulls()))

    def passes_read_rows(self, plan: Plan) -> bool:
        return needs_passes(plan)

    def passes(self, plan: Plan, tally: Tally) -> Iterator[Pass]:
        yield from classifier_passes(plan, tally, self.row_values)
        yield from search_passes(plan, tally, self.outcomes, self._measurer)

    def row_values(self, rows: Rows, model: str, plan: Plan) -> Iterator[RowValues]:
        """Yield the means over rows that the counts alone cannot test."""
        if plan.columns.group:
            yield from losses(rows, rows.outputs[model], plan)
