"""One classifier's values and tests at any cut, as arrays of slices by report rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.count.sampled import SAMPLED
from pr_metrics.formulas.catalog import Metric, combine
from pr_metrics.formulas.kinds import CELLS
from pr_metrics.metrics import units
from pr_metrics.metrics.averages import Averaging
from pr_metrics.metrics.confusion import binary_decisions, decided_at
from pr_metrics.metrics.counts import (
    Axes,
    Counts,
    dense,
    from_budgets,
    from_decisions,
    from_marks,
    from_scores,
)
from pr_metrics.metrics.curves import mean_evidence, paired_means, score_values
from pr_metrics.metrics.grid import MetricGrid
from pr_metrics.metrics.measures import Cut
from pr_metrics.metrics.paired import ALONE, paired_columns
from pr_metrics.passes.curves import BUDGETS
from pr_metrics.plumbing.arrays import Array
from pr_metrics.tally.tables import Tally, of_model
from pr_metrics.uncertainty.bias import effective_positives, of_precision
from pr_metrics.uncertainty.intervals import EVIDENCE, SPREAD, TAIL, as_proportion, interval_of
from pr_metrics.uncertainty.spreads import PAIR_SPREADS, SPREADS

Columns = dict[str, Array]
Samples = Callable[[Tally, MetricGrid, Metric], Array]
"""Computes the mean over rows, in a task that has that average."""


class ModelEstimates:
    interpolates_precision = False

    def __init__(
        self, plan: Plan, tally: Tally, model: str, axes: Axes, samples: Samples | None
    ) -> None:
        self._plan, self._axes, self._form = plan, axes, plan.model(model)
        self.tally = of_model(tally, model)
        if plan.labelled and (sampled := SAMPLED.of(self.tally))["unlabelled"].sum():
            cuts = {*(plan.cuts(self._form) or ())}
            self._axes = axes.with_unlabelled(sampled, cuts.pop() if len(cuts) == 1 else None)
        self._no_marks = tally["marks"].clear() if "marks" in tally else None
        self._scores_one_class = plan.spec.score_of == "the positive class"
        self._samples = samples and partial(samples, self.tally)
        self.is_scored = bool(self._form.score or self._form.scores)
        self._grids: dict[Cut, MetricGrid | None] = {}

    def at(self, cut: Cut) -> MetricGrid | None:
        """Return the cells at one cut, or None where the model has none there."""
        if cut not in self._grids:
            thresholds = None if cut.threshold is None else np.array([cut.threshold])
            self._grids[cut] = self._within_budget(cut.k) if cut.k else self.grid(thresholds)
        return self._grids[cut]

    @cached_property
    def any_grid(self) -> MetricGrid:
        """A grid for what does not depend on the cut."""
        if grid := self.at(Cut()) or self.at(Cut(0.0)):
            return grid
        raise LookupError("the tally has no counts of a model")

    @cached_property
    def slice_rows(self) -> Array:
        if (totals := self.tally.get("totals")) is not None:
            places = [self._axes.slice_of(totals)]
            return dense(places, self._axes.shape[:1], totals["rows"].to_numpy())
        return combine(self.any_grid.averaging.counts.rows, dict.fromkeys(CELLS, 1))[:, 0, 0]

    def values(self, metric: Metric, cut: Cut, fills: bool = True) -> Array:
        """Without `fills`, undefined values take no part in averages, whatever `zero_division`."""
        grid = self.at(cut) if metric.needs == "counts" else self.any_grid
        if grid is None or not (metric.needs == "counts" or self.is_scored):
            return self._nothing()
        if not fills:
            grid = replace(grid, averaging=replace(grid.averaging, zero_division="skip"))
        is_of_cells = metric.needs == "counts"
        return grid.values(metric) if is_of_cells else score_values(self.tally, grid, metric)

    def evidence(self, metric: Metric, cut: Cut, values: Array) -> dict[str, Array]:
        """Return the `EVIDENCE` of the `values`, and `FEW_GROUPS`. NaN means no test."""
        none = dict.fromkeys((*EVIDENCE, units.FEW_GROUPS), self._nothing())
        if not metric.has_test or cut.k:
            return none
        found = none
        if metric.row_mean:
            found = none | mean_evidence(self.tally, self.any_grid, metric)
        elif metric.needs == "counts" and (grid := self.at(cut)):
            found = none | grid.evidence(metric, values)
        spread = partial(units.spread_of, SPREADS, self.tally, self.any_grid, metric, cut.threshold)
        if of_rows := spread("row"):
            found |= units.by_row(metric, values, found, of_rows)
            if metric.area and (counts := self.any_grid.averaging.counts).is_weighted:
                found = self._with_unseen_positive(metric, values, found, of_rows, counts)
        if not self._plan.is_grouped:
            return found
        of_groups = spread("group")
        return units.by_group(metric, values, found, of_groups) if of_groups else none

    def _with_unseen_positive(
        self, metric: Metric, values: Array, found: Columns, spread: Columns, counts: Counts
    ) -> Columns:
        """An area must also allow for a heavy row of the class among the lowest scores."""
        support, heavy = counts.weight["tp"] + counts.weight["fn"], counts.typical["fn"]
        steps = heavy / (support + heavy) * (0.5 if metric.area and metric.area.is_symmetric else 1)
        step = self.any_grid.on_every_average(steps, steps.max(axis=1) / steps.shape[1])
        wider = as_proportion(metric, values, spread["variance"], step)
        is_wider = wider["hits"] < found["hits"]
        return found | {name: np.where(is_wider, wider[name], found[name]) for name in wider}

    def bias(self, metric: Metric, values: Array) -> Array:
        """Estimate how much too high the `values` tend to be. The averages keep their classes'."""
        if not metric.is_mean_precision:
            return np.zeros(values.shape)
        averaging, classes = self.any_grid.averaging, self._axes.shape[1]
        cells = averaging.counts.weight, averaging.counts.squares
        excess = partial(of_precision, is_interpolated=self.interpolates_precision)
        per_class = excess(values[:, :classes], effective_positives(*cells))
        micro = excess(values[:, classes], effective_positives(*map(averaging.summed, cells)))
        means = replace(averaging, exclusive=False).means(per_class, fills=False)
        return np.nan_to_num(self.any_grid.joined(per_class, [micro, *means]))

    def interval(self, metric: Metric, cut: Cut) -> tuple[Array, Array]:
        values = self.values(metric, cut)
        evidence = self.evidence(metric, cut, values)
        values = np.where(np.isnan(evidence[units.FEW_GROUPS]), values, np.nan)
        low, high = interval_of(metric, values, evidence)
        return np.maximum(low - self.bias(metric, values), metric.range[0]), high

    def paired(
        self, baseline: "ModelEstimates", metric: Metric, cut: Cut, scale: float
    ) -> dict[str, Array] | None:
        """Test the difference on the same rows. None means that the rows were not paired."""
        none = dict.fromkeys((*SPREAD, *TAIL, *ALONE, units.FEW_GROUPS), self._nothing())
        if not metric.has_test or cut.k or "abstained" in metric.hits:
            return None
        found = None
        if metric.row_mean and "products" in self.tally:
            found = none | paired_means(self.tally, baseline.tally, self.any_grid, metric, scale)
        elif metric.needs == "counts" and (
            cells := self._paired_cells(baseline, metric, cut, scale)
        ):
            found = none | cells | {"freedom": np.full(cells["step"].shape, np.inf)}
        spread = partial(
            units.spread_of, PAIR_SPREADS, self.tally, self.any_grid, metric, cut.threshold
        )
        if of_rows := spread("row"):
            found = units.paired_by_row(metric, found or none, of_rows, scale)
        if not self._plan.is_grouped:
            return found
        of_groups = spread("group")
        return of_groups and units.paired_by_group(metric, found or none, of_groups, scale)

    def _paired_cells(
        self, baseline: "ModelEstimates", metric: Metric, cut: Cut, scale: float
    ) -> dict[str, Array] | None:
        pairs, before, after = self.tally.get("pairs"), baseline.at(cut), self.at(cut)
        if pairs is not None:
            pairs = pairs.filter(pl.col("threshold").eq_missing(cut.threshold))
        if pairs is None or not (pairs.height and before and after):
            return None
        found = paired_columns(
            pairs, self._axes, metric, (before.averaging, after.averaging), scale
        )
        classes = self._axes.shape[1]
        return {
            name: after.joined(array[:, :classes, None], list(array[:, classes:].T[..., None]))
            for name, array in found.items()
        }

    def _nothing(self) -> Array:
        return self.any_grid.joined(np.array(np.nan))

    def grid(self, thresholds: Array | None) -> MetricGrid | None:
        """Return the cells at the decision or at thresholds, if the model has them."""
        plan, tables, binary = self._plan, self.tally, self._scores_one_class
        decisions, exclusive = tables.get("decisions"), True
        has_marks = bool(self._form.prediction) or self._form.decide_at is not None
        if thresholds is None and decisions is not None:
            counts = from_decisions(decisions, self._axes)
        elif thresholds is None and "totals" in tables and has_marks:
            marks = tables.get("marks", self._no_marks)
            assert marks is not None
            counts, exclusive = from_marks(marks, tables["totals"], self._axes), False
        elif thresholds is None or not self.is_scored:
            return None
        elif "scores" in tables:
            counts = from_scores(tables["scores"], self._axes, thresholds, plan.rule, binary)
            exclusive, decisions = binary, None
            if binary and len(thresholds) == 1:
                decisions = binary_decisions(tables["scores"], thresholds[0], plan.rule)
        else:
            confident = tables["decisions"]
            counts = from_decisions(confident, self._axes, thresholds, plan.rule)
            decisions = None
            if len(thresholds) == 1:
                decisions = decided_at(confident, thresholds[0], plan.rule)
        kept, fill = np.array(plan.kept_classes, bool), plan.report.zero_division
        averaging = Averaging(counts, kept, exclusive, bool(self._samples), fill)
        return MetricGrid(averaging, self._axes, thresholds, plan.rule, self._samples, decisions)

    def _within_budget(self, k: int) -> MetricGrid | None:
        if (budgets := BUDGETS.of(self.tally).filter(k=k)).is_empty():
            return None
        grid, binary = self.any_grid, self._scores_one_class
        flagged = grid.laid_out(budgets.with_columns(average=pl.lit(None, pl.String)), ["tp", "fp"])
        counts = from_budgets(flagged, grid.averaging.counts, binary)
        averaging = replace(grid.averaging, counts=counts, exclusive=binary)
        return MetricGrid(averaging, self._axes, None, grid.rule, None, None)
