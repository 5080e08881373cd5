"""The measures of every task that sorts rows into classes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.config.limits import enforce_report_size
from pr_metrics.config.plan import Plan
from pr_metrics.formulas.catalog import Metric, combine
from pr_metrics.formulas.kinds import CELLS
from pr_metrics.metrics.confusion import confusion
from pr_metrics.metrics.counts import Axes
from pr_metrics.metrics.curves import calibration
from pr_metrics.metrics.estimates import ModelEstimates, Samples
from pr_metrics.metrics.grid import MetricGrid
from pr_metrics.metrics.layout import Layout
from pr_metrics.metrics.measures import Cut, TaskMeasurer
from pr_metrics.metrics.paired import ALONE
from pr_metrics.metrics.thresholds import best, chosen_among
from pr_metrics.metrics.traffic import STRATA, strata_of_classes
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.jobs import in_threads
from pr_metrics.tally import slices
from pr_metrics.tally.tables import Tally, counts_in, models_in
from pr_metrics.uncertainty.bias import BIAS
from pr_metrics.uncertainty.spreads import SPREADS
from pr_metrics.uncertainty.unseen import weighing_of

_ROWS_AT_ONCE = 2**16
"""Of the report, so that what is computed on the way stays in the processor's cache."""
_ROWS_KEPT = 200
_EVERY_SLICE = slice(None)
_ENDS = ("low", "high")


class Classification:
    """Implements `Measures`, by laying each model's arrays out as tables."""

    estimates_of = ModelEstimates

    def __init__(
        self, measurer: TaskMeasurer, plan: Plan, tally: Tally, samples: Samples | None = None
    ) -> None:
        self.measurer = measurer
        self.plan = plan
        self.tally = tally
        self.models = models_in(tally, plan.models)
        keys = (table["slice"].unique() for table in counts_in(tally).values())
        self._slices = slices.describe(pl.concat(keys), plan.report.slicings)
        self._classes = list(plan.classes or ())
        self._axes = Axes(
            self._slices["key"], list(plan.class_names) or self._classes, weighing_of(plan)
        )
        self._averages = plan.spec.averages
        self._known: dict[tuple[object, ...], pl.DataFrame | None] = {}
        self._of = {m: self.estimates_of(plan, tally, m, self._axes, samples) for m in self.models}

    def pieces(self) -> Iterator[tuple[str, pl.DataFrame]]:
        for model in self.models:
            for name, table in self._pieces_of(model):
                yield name, table.with_columns(model=pl.lit(model))

    def estimates(self, model: str, metric: Metric, cut: Cut) -> pl.DataFrame:
        return self._once(self._estimates, model, metric, cut)

    def paired(self, model: str, metric: Metric, cut: Cut, scale: float) -> pl.DataFrame | None:
        return self._once(self._paired, model, metric, cut, scale)

    def _once(self, make: Callable[..., Any], model: str, metric: Metric, *more: object) -> Any:
        """Gates, comparisons and aggregates ask for the same tables. Small ones are kept."""
        if (key := (make.__name__, model, metric.name, *more)) in self._known:
            return self._known[key]
        table = make(model, metric, *more)
        if table is None or table.height <= _ROWS_KEPT:
            self._known[key] = table
        return table

    def _estimates(self, model: str, metric: Metric, cut: Cut) -> pl.DataFrame:
        own = self._of[model]
        values, basis = own.values(metric, cut), own.at(cut) or own.any_grid
        columns = own.evidence(metric, cut, values)
        columns |= {BIAS: own.bias(metric, values)} if metric.is_mean_precision else {}
        if self.plan.report.zero_division != "skip":
            # An average of nothing but undefined values would be zero_division's own number.
            values = np.where(np.isnan(own.values(metric, cut, fills=False)), np.nan, values)
        # Within a budget, tied rows count in part.
        measured_on = np.ceil(basis.measured_on(metric, own.slice_rows) - 1e-9)
        columns |= {"value": values, "measured_on": measured_on, "support": basis.support()}
        if cut.k is None:
            return self._frame(own.slice_rows, columns).cast({"measured_on": pl.Int64})
        cells = basis.averaging.counts.weight
        size = combine(cells, dict.fromkeys(CELLS, 1))
        columns["size"] = basis.on_every_average(size, size.min(axis=1))
        doubt = pl.format(
            "its {} rows are all within the budget of {}, so the scores decide nothing. Lower k.",
            "rows",
            pl.lit(cut.k),
        )
        table = self._frame(own.slice_rows, columns).cast({"measured_on": pl.Int64})
        is_all_flagged = pl.col("size") <= cut.k
        return table.with_columns(doubt=pl.when(is_all_flagged).then(doubt)).drop("size")

    def strata(self, model: str, metric: Metric, cut: Cut, average: str | None) -> pl.DataFrame:
        own = self._of[model]
        if (grid := own.at(cut)) is None:
            return self._slices.clear().hstack(pl.DataFrame(schema=STRATA))
        table = strata_of_classes(grid, metric, bool(average), self._classes, own.slice_rows)
        return self._slices[table["at"]].hstack(table.drop("at"))

    def _paired(self, model: str, metric: Metric, cut: Cut, scale: float) -> pl.DataFrame | None:
        own, baseline = self._of[model], self._of.get(self.plan.baseline or "")
        if baseline is None or cut.tolerance is not None:
            return None
        if (columns := own.paired(baseline, metric, cut, scale)) is None:
            return None
        table = self._frame(own.slice_rows, columns).drop(*slices.SLICE_KEYS, "rows")
        return table.with_columns(pl.col(ALONE).cast(pl.Int64))

    def _pieces_of(self, model: str) -> Iterator[tuple[str, pl.DataFrame]]:
        own, report = self._of[model], self.plan.report
        among = chosen_among(self.plan, own.tally) if own.is_scored else np.array([])
        thresholds = np.union1d(among, report.gate_thresholds)
        enforce_report_size(self.plan, *self._axes.shape, len(thresholds))
        blocks = [
            ([Cut()], decision := own.at(Cut())),
            *(([Cut(k=k)], own.at(Cut(k=k))) for k in self.plan.needs.ranks),
            ([*map(Cut, thresholds.tolist())], own.grid(thresholds) if len(thresholds) else None),
        ]
        cuts = [cut for some, grid in blocks if grid for cut in some]
        work = partial(
            self._metrics_within,
            own,
            [(some, grid) for some, grid in blocks if grid],
            among,
            self._by_unit(own, cuts),
        )
        width = len(self._classes) + len(self._averages)
        step = max(_ROWS_AT_ONCE // (width * (len(cuts) + 1)), 1)
        parts = [slice(start, start + step) for start in range(0, len(own.slice_rows), step)]
        bests = []
        for table, *found in in_threads(work, parts):
            bests.append(found)
            yield "metrics", table
        best_f1, its_threshold = (
            np.concatenate(one)[..., None] for one in zip(*bests, strict=True)
        )
        columns = {"best_f1": best_f1, "best_f1_threshold": its_threshold}
        columns |= self._summary_columns(own)
        yield "summary", self._frame(own.slice_rows, columns).drop("key")
        if decision:
            yield "confusion", confusion(decision, self._slices, self._classes)
        if "bins" in own.tally and any(entry.of_bins for entry in report.entries):
            bins = self._frame(own.slice_rows, calibration(own.tally, own.any_grid))
            yield "calibration", bins.filter(pl.col("support") > 0).drop("key", "rows")

    def _by_unit(self, own: ModelEstimates, cuts: Sequence[Cut]) -> dict[tuple[str, int], Array]:
        """Find the ends of the intervals that a pass tested, by column and place among `cuts`."""
        tested = SPREADS.of(own.tally).select("metric", "threshold").unique().rows()
        return {
            (f"{entry.name}_{end}", cuts.index(Cut(threshold))): values
            for entry in self.plan.report.entries
            for name, threshold in tested
            if name == entry.name and entry.needs == "counts" and Cut(threshold) in cuts
            for end, values in zip(_ENDS, own.interval(entry, Cut(threshold)), strict=True)
        }

    def _metrics_within(
        self,
        own: ModelEstimates,
        blocks: Sequence[tuple[list[Cut], MetricGrid]],
        among: Array,
        by_unit: Mapping[tuple[str, int], Array],
        part: slice,
    ) -> tuple[pl.DataFrame, Array, Array]:
        """Make the table of some of the slices. Also return their best F1, and its threshold."""
        found = [self._metric_columns(grid.within(part), cuts) for cuts, grid in blocks]
        columns = {n: np.concatenate([one.pop(n) for one in found], -1) for n in list(found[0])}
        for (name, place), values in by_unit.items():
            ends = columns[name][..., place]
            np.copyto(ends, values[part, :, 0], where=np.isnan(ends))
        thresholds = columns["threshold"][0, 0]
        listed = np.isin(thresholds, among)
        table = self._frame(own.slice_rows, columns, part).drop("key")
        return table, *best(columns["f1"][..., listed], thresholds[listed])

    def _metric_columns(self, grid: MetricGrid, cuts: Sequence[Cut]) -> dict[str, Array]:
        columns = grid.cells() | {"support": grid.support()}
        shape = columns["support"].shape
        columns["threshold"] = np.broadcast_to(np.array([c.threshold for c in cuts], float), shape)
        if self.plan.needs.ranks:
            columns["k"] = np.broadcast_to(np.array([cut.k for cut in cuts], float), shape)
        is_by_row = not (self.plan.is_grouped or cuts[0].k)
        for entry in (entry for entry in self.plan.report.entries if entry.needs == "counts"):
            values = columns[entry.name] = grid.values(entry)
            if entry.name in self.plan.report.tested:
                evidence = grid.evidence(entry, values)
                columns |= {f"{entry.name} {name}": sums for name, sums in evidence.items()}
            if entry.has_test:
                ends = grid.interval(entry, values) if is_by_row else (values * np.nan,) * 2
                columns[f"{entry.name}_low"], columns[f"{entry.name}_high"] = ends
        return columns

    def _summary_columns(self, own: ModelEstimates) -> dict[str, Array]:
        columns = {"support": own.any_grid.support()}
        for entry in (entry for entry in self.plan.report.entries if entry.needs != "counts"):
            columns[entry.name] = own.values(entry, Cut())
            if entry.has_test:
                ends = own.interval(entry, Cut())
                columns[f"{entry.name}_low"], columns[f"{entry.name}_high"] = ends
            if entry.is_mean_precision:
                columns[f"{BIAS} {entry.name}"] = own.bias(entry, columns[entry.name])
        return columns

    def _frame(
        self, slice_rows: Array, columns: Mapping[str, Array], part: slice = _EVERY_SLICE
    ) -> pl.DataFrame:
        """The arrays as a table, less the slices that the model has no row in."""
        rows = slice_rows[part].astype(np.int64)
        described = self._slices[part].with_columns(rows=rows)
        table = Layout.of_all(described, self._classes, self._averages).table(columns)
        return table if rows.all() else table.filter(pl.col("rows") > 0)
