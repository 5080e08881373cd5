"""The measures of matched things: a classifier's, without true negatives, and tested by unit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.count.scores import SCORES
from pr_metrics.formulas.catalog import Metric
from pr_metrics.metrics import units
from pr_metrics.metrics.averages import Averaging
from pr_metrics.metrics.classification import Classification
from pr_metrics.metrics.counts import Axes, Counts, from_marks, from_scores
from pr_metrics.metrics.estimates import ModelEstimates, Samples
from pr_metrics.metrics.grid import MetricGrid
from pr_metrics.metrics.measures import Cut, TaskMeasurer
from pr_metrics.passes.curves import CURVES
from pr_metrics.plumbing.arrays import Array
from pr_metrics.tally import slices
from pr_metrics.tally.tables import Tally
from pr_metrics.tasks.matching.counting import CONFUSED, MISTAKE_KINDS, UNPLACED
from pr_metrics.tasks.matching.matched import IS_SIZED, SIZE
from pr_metrics.tasks.matching.mistakes import KINDS
from pr_metrics.uncertainty.intervals import EVIDENCE
from pr_metrics.uncertainty.spreads import SPREADS
from pr_metrics.uncertainty.unseen import unweighted


def has_scores(tally: Tally) -> bool:
    """Tell whether every prediction in the tally came with a score."""
    return not (SCORES.of(tally)["reached"] == np.inf).any()


class _Grid(MetricGrid):
    def measured_on(self, metric: Metric, slice_rows: Array) -> Array:
        things = metric.denominator(self.averaging.counts.rows)
        return self.on_every_average(things, (things * self.averaging.included).sum(axis=1))


class _Estimates(ModelEstimates):
    interpolates_precision = True

    def __init__(
        self, plan: Plan, tally: Tally, model: str, axes: Axes, samples: Samples | None
    ) -> None:
        super().__init__(plan, tally, model, axes, samples)
        self.is_scored = has_scores(self.tally)
        # A model may have no things at all.
        self.tally = {name: tally[name].clear() for name in ("marks", "scores")} | self.tally

    def grid(self, thresholds: Array | None) -> MetricGrid | None:
        plan, axes = self._plan, self._axes
        if thresholds is None:
            cells = from_marks(self.tally["marks"], self.tally["totals"], axes).rows
        elif self.is_scored:
            cells = from_scores(self.tally["scores"], axes, thresholds, plan.rule, False).rows
        else:
            return None
        cells = {**cells, "tn": np.full(cells["tp"].shape, np.nan)}
        # As with exclusive classes, one that a slice neither has nor predicts is in no average.
        averaging = Averaging(
            Counts(cells, cells, cells, unweighted(cells)),
            np.array(plan.kept_classes, bool),
            exclusive=True,
            multilabel=False,
            zero_division=plan.report.zero_division,
        )
        return _Grid(averaging, axes, thresholds, plan.rule, None, None)

    def values(self, metric: Metric, cut: Cut, fills: bool = True) -> Array:
        if metric.needs == "counts":
            return super().values(metric, cut, fills)
        grid = self.any_grid
        values = grid.laid_out(CURVES.of(self.tally).filter(metric=metric.name), ["value"])["value"]
        per_class = values[:, : self._axes.shape[1]]
        macro, weighted = replace(grid.averaging, zero_division="skip").means(per_class)
        return grid.joined(per_class, [macro * np.nan, macro, weighted])

    def evidence(self, metric: Metric, cut: Cut, values: Array) -> dict[str, Array]:
        found = dict.fromkeys((*EVIDENCE, units.FEW_GROUPS), self._nothing())
        grid = self.at(cut)
        spread = grid and units.spread_of(SPREADS, self.tally, grid, metric, cut.threshold, "group")
        if not (grid and spread):
            return found
        spread = {
            name: np.where(spread["units"] > 0, sums, np.nan) for name, sums in spread.items()
        }
        if metric.needs == "counts":
            found |= grid.evidence(metric, values)
        # Where the counts give no evidence to start from, the spread does, with one more unit.
        return found | units.by_group(
            metric, values, units.by_row(metric, values, found, spread), spread
        )


class MatchMeasures(Classification):
    estimates_of = _Estimates

    def __init__(self, measurer: TaskMeasurer, plan: Plan, tally: Tally) -> None:
        super().__init__(measurer, plan, _with_own_matchings(tally))

    def estimates(self, model: str, metric: Metric, cut: Cut) -> pl.DataFrame:
        """Also `doubt`: why a row cannot be trusted, or null."""
        doubt, unit = pl.lit(None, pl.String), self.plan.spec.unit
        unplaced = UNPLACED.of(self.tally).filter(model=model, slice=slices.OVERALL)
        for column, count in sorted(unplaced.group_by("column").agg(pl.sum("rows")).rows()):
            reason = (
                f"the {column} of {count:,} {unit}{'s' * (count != 1)} is unknown, so this slice "
                f"may be incomplete. Give both tables that column."
            )
            is_sliced = pl.col("slice_by").list.contains(pl.lit(column))
            doubt = pl.when(is_sliced).then(pl.lit(reason)).otherwise(doubt)
        return super().estimates(model, metric, cut).with_columns(doubt=doubt)

    def pieces(self) -> Iterator[tuple[str, pl.DataFrame]]:
        for name, piece in super().pieces():
            yield name, self._with_pairs(piece) if name == "confusion" else piece
        sums = {cell: pl.col("rows").filter(pl.col("cell") == cell).sum() for cell in ("fp", "fn")}
        keys = ["model", "key", "class", "kind"]
        table = MISTAKE_KINDS.of(self.tally).rename({"slice": "key"}).group_by(keys).agg(**sums)
        places = self._slices.with_row_index("place")
        orders = {"model": self.models, "class": self._classes, "kind": KINDS}
        table = table.with_columns(
            pl.col(name).cast(pl.String).cast(pl.Enum(order)) for name, order in orders.items()
        )
        table = table.join(places, on="key").sort("model", "place", "class", "kind")
        yield "mistakes", table.drop("key", "place")

    def _with_pairs(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Join each miss for a wrong class with its false alarm, into one cell of two classes."""
        pairs = CONFUSED.of(self.tally).rename({"slice": "key", "rows": "count"})
        pairs = pairs.join(self._slices, on="key").select(cells.columns).cast(cells.schema)
        pairs = pairs.join(cells, on=["model", "slice"], how="semi")
        apart = (
            pairs.with_columns(-pl.col("count"), pl.lit(None, cells[side].dtype).alias(side))
            for side in ("label", "prediction")
        )
        keys = [name for name in cells.columns if name != "count"]
        sums = pl.concat([cells, pairs, *apart]).group_by(keys, maintain_order=True).sum()
        sums = sums.with_row_index("at").sort(
            pl.col("at").min().over("model", "slice"), "label", "prediction", nulls_last=True
        )
        return sums.filter(pl.col("count") > 0).select(cells.columns) if pairs.height else cells


def _with_own_matchings(tally: Tally) -> Tally:
    """Keep the matching of its size for a slice by size, and that of all things for the others."""
    return {
        name: table.filter(pl.col(IS_SIZED).fill_null(False) == _by_size(table)).drop(IS_SIZED)
        if IS_SIZED in table.columns
        else table
        for name, table in tally.items()
    }


def _by_size(table: pl.DataFrame) -> pl.Expr:
    keys = slices.decode(table["slice"]).filter(pl.col("slice_by").list.contains(SIZE))["key"]
    return pl.col("slice").is_in(keys.implode())
