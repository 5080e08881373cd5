"""What each row adds to an exact area, in the form that the tests by unit take."""

from collections.abc import Iterator, Sequence

import numpy as np

from pr_metrics.config.plan import Plan
from pr_metrics.passes.curve_numbers import CurveNumbers, View
from pr_metrics.passes.sweep import Areas
from pr_metrics.passes.units import MODEL, Ratio, Terms
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.storage.blocks import Columns
from pr_metrics.uncertainty.spreads import report_rows


class AreaTerms:
    """Turns the rows' influences into terms of ratios, for each class and for the averages.

    The top of a ratio is the influence, and its bottom is the row's share of the class.
    """

    def __init__(
        self,
        plan: Plan,
        numbering: CurveNumbers,
        models: Sequence[str],
        areas: Sequence[Sequence[Areas]],
        totals: Sequence[Array],
    ) -> None:
        self._plan, self._numbering, self._models = plan, numbering, models
        self._areas, self._totals = areas, totals
        owners = report_rows(plan.class_names or plan.classes or ())
        self._classes = len(owners) - 3
        reported = [view.reported for view in numbering.views if not view.is_pooled]
        self.ratios = [
            Ratio(entry.name, None, slicing, owners)
            for entry in numbering.metrics
            for slicing in reported
        ]

    def __call__(self, rows: Columns) -> Iterator[Terms]:
        curves, numbering = self._numbering.curves_of(rows), self._numbering
        weights = rows.get("weight", np.ones(len(curves)))
        slicings = len(self.ratios) // len(numbering.metrics)
        for model in np.unique(rows[MODEL]).tolist():
            totals, is_own = self._totals[model], rows[MODEL] == model
            for column, view in enumerate(numbering.views):
                at = np.flatnonzero(is_own & (curves[:, column] >= 0))
                curve, truth, weight = curves[at, column], rows["truth"][at], weights[at]
                for metric, areas in enumerate(self._areas[model]):
                    first = numbering.first_class(numbering.metrics[metric])
                    for own in range(first, 2):
                        influence = rows[f"influences {metric}"][at, column, own - first]
                        influence = influence + areas.offsets[rows["origin"][at], curve, own, truth]
                        move = np.nan_to_num(divide(weight * influence, totals[curve, own]))
                        share = weight * (areas.scarce_side[curve, own] == truth)
                        share = np.nan_to_num(divide(share, totals[curve, truth]))
                        classes = (own,) if first == 0 or not numbering.is_binary else (0, 1)
                        for places, top, bottom in self._in_report(
                            view, areas, first, totals, classes, (curve, truth, weight, move, share)
                        ):
                            ratio = metric * slicings + column % slicings
                            yield Terms(ratio, self._models[model], at, places, top, bottom)

    def _in_report(
        self,
        view: View,
        areas: Areas,
        first: int,
        totals: Array,
        classes: Sequence[int],
        rows: tuple[Array, ...],
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the places in the report that the rows bear on, with their tops and bottoms."""
        (curve, truth, weight, move, share), count = rows, self._classes
        slices, place = np.divmod(curve - view.first, view.width)
        start = slices * (count + 3)
        if view.is_pooled:
            yield start + count, move, share
            return
        is_binary = self._numbering.is_binary
        values = areas.values[view.curves][:, [first, 1] if is_binary else [1]]
        support = totals[view.curves][:, [0, 1] if is_binary else [1]]
        macro, weighted, shift = self._averages(
            values.reshape(-1, count), support.reshape(-1, count)
        )
        for own in classes:
            at = slices, np.full(len(curve), own) if is_binary else place
            if self._plan.columns.group:
                yield start + at[1], move, share
            yield start + count + 1, move * macro[at], share * macro[at]
            # A row of a class also shifts the weights of the weighted average.
            top = move * weighted[at] + weight * (truth == own) * shift[at]
            yield start + count + 2, top, share * weighted[at]

    def _averages(self, values: Array, support: Array) -> list[Array]:
        """Find each class's share of macro and of weighted, and what a row of it shifts."""
        is_defined, fill = ~np.isnan(values), self._plan.report.zero_division
        counted = np.array(self._plan.kept_classes) & (is_defined | (fill != "skip"))
        values = np.where(is_defined, values, 0 if fill == "skip" else fill)
        total = (support * counted).sum(axis=1, keepdims=True)
        macro = divide(counted, counted.sum(axis=1, keepdims=True))
        weighted = divide(support * counted, total)
        shift = divide((values - (values * weighted).sum(axis=1, keepdims=True)) * counted, total)
        return [np.nan_to_num(side) for side in (macro * is_defined, weighted * is_defined, shift)]
