"""What gates, comparisons and aggregates may ask of one dataset, whatever its task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.formulas.catalog import Metric, metric
from pr_metrics.formulas.targets import Target
from pr_metrics.plumbing.arrays import Array
from pr_metrics.tally.slices import reslice
from pr_metrics.tally.tables import Tally, stack

ROW_KEYS = ("key", "class", "average")
"""Identify a row of estimates. `key` is the slice's key in the tally."""


@dataclass(frozen=True)
class Cut:
    """Where a metric is taken. With nothing set, at the decision."""

    threshold: float | None = None
    k: int | None = None
    tolerance: float | None = None


class Measures(Protocol):
    measurer: "TaskMeasurer"
    plan: Plan
    tally: Tally
    """Keyed by the reported slices, so that stacking the tallies of datasets pools them."""
    models: list[str]

    def pieces(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Derive the report tables, with every key but `dataset`, and yield them by name.

        A table may come in several pieces, each of which has whole slices.
        """

    def estimates(self, model: str, metric: Metric, cut: Cut) -> pl.DataFrame:
        """One row for each class and average of each slice that the model has.

        The columns are `ROW_KEYS`, the report's slice keys, `value` (null where undefined),
        `measured_on` (unweighted rows in the metric's denominator), `support` and `rows` as in
        the report, and `uncertainty.EVIDENCE`, which is null where there is no test.
        A column `doubt` may say why a gate must not trust a row.
        """

    def strata(self, model: str, metric: Metric, cut: Cut, average: str | None) -> pl.DataFrame:
        """The `traffic.STRATA` of a ratio of sums, with the report's slice keys.

        They are those of the classes' own values, or else those that make up the `average`.
        """

    def paired(self, model: str, metric: Metric, cut: Cut, scale: float) -> pl.DataFrame | None:
        """About `value - scale * baseline's value`, on the rows that both models saw.

        The columns are `ROW_KEYS`, `uncertainty.SPREAD` (null where there is no test),
        `only_model_right` and `only_baseline_right`. None where the rows were not paired.
        """


def whole_tables(measures: Measures) -> dict[str, pl.DataFrame]:
    return stack({name: piece} for name, piece in measures.pieces())


class TaskMeasurer(ABC):
    """The part of a task that wraps its tallies, and knows what can be asked of them."""

    searched_cells: tuple[str, ...] = ("tp", "fp", "fn")
    """The cells that the task counts for `explain`."""

    def rolled_up(self, plan: Plan, tally: Tally) -> Measures:
        """Roll a dataset's merged tally up into the reported slices, and wrap it."""
        complete = self.complete_tally(plan, tally)
        return self.measure(plan, reslice(complete, plan.needs.slicings, plan.report.slicings))

    def complete_tally(self, plan: Plan, tally: Tally) -> Tally:
        """Add the tables that follow from the counted ones."""
        return tally

    @abstractmethod
    def measure(self, plan: Plan, tally: Tally) -> Measures:
        """Wrap a tally that is keyed by the reported slices."""

    @abstractmethod
    def thresholds(self, plan: Plan, tally: Tally) -> Array:
        """The configured thresholds in rising order, or the distinct scores for `all`."""

    def with_lost(self, own: Tally, lost: Tally) -> Tally:
        """Put the tables that were made again with the lost rows in the place of their `own`."""
        return own | lost

    def pool(self, tallies: Mapping[str, Tally]) -> list[Tally]:
        """Prepare the tallies of several datasets for being stacked into one."""
        return list(tallies.values())

    @abstractmethod
    def different_rows(self, measures: Measures, model: str, for_drop: bool) -> str | None:
        """Say how the rows of `model` differ from its baseline's, if that bears on the check."""

    def search_targets(self, plan: Plan) -> list[Target]:
        """List what `changes` splits. `weak_slices` searches the first two."""
        owner = plan.positive_class, None if plan.positive_class else "micro"
        return [Target(metric(name), *owner) for name in ("recall", "precision", "f1")]

    def target_of(self, plan: Plan, check: Mapping[str, Any]) -> Target | None:
        """The target that a check is about, or the nearest one that the search has counts for."""
        entry = metric(check["metric"], plan.report.custom)
        is_counted = entry.hits and {*entry.hits, *entry.misses} <= set(self.searched_cells)
        if not is_counted:
            return None
        named = set(plan.needs.searched_classes)
        has_own = plan.spec.class_roles or named & {"*", check["class"]}
        if check["class"] is None or not has_own:
            return Target(entry, None, "micro")
        return Target(entry, check["class"])

    @abstractmethod
    def searched_tally(self, measures: Measures, model: str, target: Target) -> Tally:
        """Return tables as `count.searched` makes them, with the cells of just this target.

        Rows are taken as independent. A task that takes `columns.group` adds `searched_groups`.
        """
