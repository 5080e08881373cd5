"""Gives a number to each curve of a sweep: one for every slice and class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pr_metrics.config.plan import Plan
from pr_metrics.formulas.catalog import Metric
from pr_metrics.passes.slicing import SLICES, Reported, SliceNumbers
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.loops import loop
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.sorted_rows import KEY


@dataclass(frozen=True)
class View:
    """The curves of one slicing: one for each slice and class, or with the classes pooled."""

    reported: Reported
    first: int
    width: int
    """How many curves each slice has."""
    is_pooled: bool

    @property
    def curves(self) -> slice:
        return slice(self.first, self.first + len(self.reported.keys) * self.width)


class CurveNumbers:
    """Numbers the curves of all views together."""

    def __init__(self, plan: Plan, slices: SliceNumbers, models: Sequence[str]) -> None:
        self.others = len(models) - 1
        self.metrics = [entry for entry in plan.report.entries if entry.area]
        self.budgets = plan.needs.ranks
        self.is_binary = plan.spec.score_of == "the positive class"
        width = 1 if self.is_binary else len(plan.classes or ())
        self.views: list[View] = []
        self.size = 0
        for is_pooled in (False, True) if self.metrics and not self.is_binary else (False,):
            for reported in slices.reported:
                self.views.append(View(reported, self.size, 1 if is_pooled else width, is_pooled))
                self.size = self.views[-1].curves.stop
        self._roots = np.array([view.reported.root for view in self.views])
        self._of_slice = np.zeros((len(self.views), max(slices.sizes)), np.int64)
        self._of_class = np.zeros((len(self.views), width), np.int64)
        for at, view in enumerate(self.views):
            parents = view.reported.parents
            self._of_slice[at, : len(parents)] = view.first + parents * view.width
            is_ignored = view.is_pooled and ~np.array(plan.kept_classes)
            self._of_class[at] = np.where(is_ignored, -self.size, np.arange(width) % view.width)

    def curves_of(self, rows: Columns) -> Array:
        """Return each row's curve in each view. It is negative where the class is not pooled."""
        curves = np.empty((len(rows[KEY]), len(self.views)), np.int32)
        tables = self._roots, self._of_slice, self._of_class
        _find_curves(rows[SLICES], rows.get("place"), *tables, curves, items=curves.size)
        return curves

    def first_class(self, entry: Metric) -> int:
        """Return 0 where the negative class has an area of its own."""
        return 0 if self.is_binary and entry.area and not entry.area.is_symmetric else 1


@loop(microseconds=2)
def _find_curves(
    slices: Array, place: Array | None, roots: Array, of_slice: Array, of_class: Array, into: Array
) -> None:
    for view in range(len(roots)):
        root = np.uint64(roots[view])
        for row in range(len(slices)):
            own = 0 if place is None else of_class[view, place[row]]
            into[row, view] = of_slice[view, slices[row, root]] + own
