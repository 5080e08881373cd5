"""A mean or the worst of several datasets, for gates and comparisons to ask as they ask one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from pr_metrics.config.gates import Method
from pr_metrics.formulas.catalog import Metric
from pr_metrics.metrics.combination import Combination
from pr_metrics.metrics.comparison import Estimator
from pr_metrics.metrics.measures import ROW_KEYS, Cut
from pr_metrics.metrics.paired import ALONE, UNPAIRED
from pr_metrics.metrics.units import FEW_GROUPS
from pr_metrics.tally.slices import SLICE_KEYS
from pr_metrics.uncertainty import combined
from pr_metrics.uncertainty.bias import BIAS
from pr_metrics.uncertainty.intervals import EVIDENCE, SPREAD, TAIL, unpaired

Tables = dict[str, pl.DataFrame | None]


@dataclass
class Combined:
    datasets: Mapping[str, Estimator]
    method: Method
    weights: Mapping[str, float] | None
    models: list[str]
    baseline: str | None = None
    """The model that the others are paired with."""
    limit: str | None = None
    """The kind of limit that the values are held against."""
    known: dict[tuple[object, ...], Tables] = field(default_factory=dict)
    """The datasets' own tables, which several methods may share."""

    def estimates(self, model: str, metric: Metric, cut: Cut) -> pl.DataFrame:
        keys, rows = [*ROW_KEYS, *SLICE_KEYS], self._rows(model, metric, cut)
        combination = Combination(keys, {"value": metric}, [self.method], self.weights, self.limit)
        combination.add(rows)
        table, rows = combination.table(self.method), rows.drop_nulls("value")
        bias = pl.col(f"^{BIAS}$")
        limits = rows.group_by(ROW_KEYS).agg(
            pl.col(f"^{FEW_GROUPS}$").min(),
            bias.filter("contends").max() if self.method == "worst" else bias.dot("share"),
        )
        table = table.join(limits, ROW_KEYS, "left", nulls_equal=True, maintain_order="left")
        return combined.evidence(table, rows, metric, ROW_KEYS, self.method == "worst")

    def paired(self, model: str, metric: Metric, cut: Cut, scale: float) -> pl.DataFrame | None:
        if (key := (model, metric.name, cut, scale)) not in self.known:
            own = self.datasets.items()
            self.known[key] = {name: of.paired(model, metric, cut, scale) for name, of in own}
        tables = {name: table for name, table in self.known[key].items() if table is not None}
        if not self.baseline or len(tables) < len(self.datasets):
            return None
        keys, pairs = ["dataset", *ROW_KEYS], _stacked(tables)
        rows = self._rows(model, metric, cut).drop_nulls("value").select(*keys, "share", "contends")
        rows = rows.join(pairs, keys, "left", nulls_equal=True)
        if self.method != "worst":
            return combined.paired_mean(rows, ROW_KEYS, ALONE)
        theirs = self._rows(self.baseline, metric, cut).select(*keys, theirs="contends")
        rows = rows.join(theirs, keys, "left", nulls_equal=True)
        rows = rows.filter(pl.col("contends") | pl.col("theirs"))
        # The rows are paired only where one dataset is clearly the worst for both models.
        alone = rows.filter(pl.len().over(ROW_KEYS) == 1).with_columns(share=1.0)
        found = combined.paired_mean(alone, ROW_KEYS, ALONE)
        apart = self._unpaired(model, self.baseline, metric, cut, scale)
        return pl.concat(
            [found, apart.join(found, ROW_KEYS, "anti", nulls_equal=True)], how="diagonal_relaxed"
        )

    def _unpaired(
        self, model: str, baseline: str, metric: Metric, cut: Cut, scale: float
    ) -> pl.DataFrame:
        own, other = (self.estimates(name, metric, cut) for name in (model, baseline))
        both = own.join(other, ROW_KEYS, nulls_equal=True)
        sides = [{n: both[n + end].to_numpy() for n in EVIDENCE} for end in ("", "_right")]
        spread = unpaired(metric, sides[0], sides[1], scale)
        numbers = (pl.Series(name, spread[name], nan_to_null=True) for name in (*SPREAD, *TAIL))
        fewest = pl.min_horizontal(pl.lit(None, pl.Float64), pl.col(f"^{FEW_GROUPS}.*$"))
        return both.select(*ROW_KEYS, *numbers, fewest.alias(FEW_GROUPS), **{UNPAIRED: True})

    def _rows(self, model: str, metric: Metric, cut: Cut) -> pl.DataFrame:
        """Put the datasets' estimates end to end, with what `uncertainty.combined` needs."""
        if (key := (model, metric.name, cut)) not in self.known:
            having = {name: of for name, of in self.datasets.items() if model in of.models}
            self.known[key] = {n: of.estimates(model, metric, cut) for n, of in having.items()}
        rows = _stacked({n: table for n, table in self.known[key].items() if table is not None})
        weight = pl.col("dataset").replace_strict(self.weights) if self.weights else pl.col("rows")
        weight = (weight if self.method == "weighted" else 1) * pl.col("value").is_not_null()
        rows = rows.with_columns(share=weight.cast(pl.Float64) / weight.sum().over(ROW_KEYS))
        is_lowest = {"min": True, "max": False}.get(self.limit or "", metric.higher_is_better)
        return combined.with_variance(rows, metric, ROW_KEYS, 1 if is_lowest else -1)


def _stacked(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    whole = pl.concat(tables.values(), how="diagonal_relaxed")
    places = np.repeat(np.arange(len(tables)), [*map(len, tables.values())])
    return whole.hstack([pl.Series("dataset", [*tables])[places]])
