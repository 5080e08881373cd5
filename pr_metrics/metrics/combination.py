"""The mean, the weighted mean or the worst of several datasets' values."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from pr_metrics.config.gates import Method
from pr_metrics.formulas.catalog import Metric
from pr_metrics.uncertainty.bias import BIAS
from pr_metrics.uncertainty.combined import widening

_ROWS_AT_ONCE = 2**18
_SIZES = ("support", "rows", "labels", "measured_on")
_ENDS = {"low": -1, "high": 1}
_Fold = tuple[Callable[..., pl.Expr], Callable[..., pl.Expr]]
"""What makes one value of a group of rows, and what makes one of two columns."""
_SUM: _Fold = pl.sum, pl.sum_horizontal
_WORST: dict[str, _Fold] = {"min": (pl.min, pl.min_horizontal), "max": (pl.max, pl.max_horizontal)}


class Combination:
    """Add each dataset's table, then ask for that of a method. Only running sums are held.

    A dataset without the class is passed over. One that has it, but no value, leaves none.
    """

    def __init__(
        self,
        keys: Sequence[str],
        values: Mapping[str, Metric],
        methods: Sequence[Method],
        weights: Mapping[str, float] | None,
        limit: str | None = None,
        datasets: int = 1,
    ) -> None:
        """Under a `limit` of min or max, the worst is the value that lies nearest to it."""
        self._widening = widening(datasets)
        self._folds = {
            f"{end}worst {name}": _WORST.get(limit or "")
            or _WORST["min" if entry.higher_is_better else "max"]
            for end in ("", "low ", "high ")
            for name, entry in values.items()
        }
        self._keys, self._values, self._weights = keys, values, weights
        self._means = [method for method in methods if method != "worst"]
        self._sums, self._waiting = pl.DataFrame(), list[pl.DataFrame]()

    def add(self, table: pl.DataFrame) -> None:
        """`table` has a column `dataset`. Its intervals are combined too."""
        if "rows" in table and "labels" not in table:
            table = table.with_columns(labels="rows")
        weight = (
            pl.col("dataset").replace_strict(self._weights) if self._weights else pl.col("rows")
        )
        columns = {name: pl.col(name) for name in (*_SIZES, "doubt") if name in table}
        for name in self._values:
            value = pl.col(name)
            columns[f"worst {name}"] = value
            columns[f"lacking {name}"] = (value.is_null() & (pl.col("support") > 0)).cast(int)
            ends = [end for end in _ENDS if f"{name}_{end}" in table]
            for end in ends:
                reach = pl.col(f"{name}_{end}") - value
                # The worst is as good as its best case only if every dataset is.
                is_best = (end == "high") == self._values[name].higher_is_better
                columns[f"{end} worst {name}"] = value + reach * (self._widening if is_best else 1)
                columns[f"{end} lacking {name}"] = (reach.is_null() & value.is_not_null()).cast(int)
            for method in self._means:
                share = (weight if method == "weighted" else pl.lit(1)).cast(pl.Float64)
                columns[f"top {method} {name}"] = value * share
                columns[f"bottom {method} {name}"] = share * value.is_not_null()
                own = {end: pl.col(f"{name}_{end}") for end in ends}
                if ends and (bias := f"{BIAS} {name}") in table:
                    # Every dataset has this excess, so unlike an error it does not average out.
                    own["low"] += pl.col(bias)
                    columns[f"low {BIAS} {method} {name}"] = share * pl.col(bias)
                for end in ends:
                    # Near 0 or 1 an interval is short on one side, but a mean of many is not.
                    half = (own["high"] - own["low"]) / 2
                    reach = pl.max_horizontal((own[end] - value).abs(), half)
                    columns[f"{end} {method} {name}"] = (share * reach) ** 2
        terms = table.select(*self._keys, **columns)
        if self._lines_up(terms):
            theirs = terms.drop(self._keys).rename(lambda name: f"{name} too")
            sums = (self._folded(name, pl.col(name), pl.col(f"{name} too")) for name in columns)
            self._sums = self._sums.hstack(theirs).select(*self._keys, *sums)
            return
        self._waiting.append(terms)
        if sum(map(len, self._waiting)) > (
            self._sums.height and max(_ROWS_AT_ONCE, self._sums.height)
        ):
            self._add_up()

    def table(self, method: Method) -> pl.DataFrame:
        self._add_up()
        sums = self._sums

        def combined(name: str) -> pl.Expr:
            mean = pl.col(f"top {method} {name}") / pl.col(f"bottom {method} {name}")
            value = pl.col(f"worst {name}") if method == "worst" else mean
            return pl.when(pl.col(f"lacking {name}") == 0).then(value).fill_nan(None).alias(name)

        def interval_end(name: str, end: str) -> pl.Expr:
            """Of a mean, by adding the datasets' own margins as errors add (Zou's MOVER)."""
            found = pl.col(f"{end} {method} {name}")
            if method != "worst":
                bias = pl.col(excess) if (excess := f"{end} {BIAS} {method} {name}") in sums else 0
                reach = (found.sqrt() + bias) / pl.col(f"bottom {method} {name}")
                found = combined(name) + reach * _ENDS[end]
            is_known = combined(name).is_not_null() & (pl.col(f"{end} lacking {name}") == 0)
            return (
                pl.when(is_known).then(found.clip(*self._values[name].range)).alias(f"{name}_{end}")
            )

        others = (name for name in (*_SIZES, "doubt") if name in sums)
        ends = (
            interval_end(name, end)
            for name in self._values
            for end in _ENDS
            if f"{end} worst {name}" in sums
        )
        return sums.select(*self._keys, *others, *map(combined, self._values), *ends)

    def _lines_up(self, terms: pl.DataFrame) -> bool:
        """Datasets mostly have the same rows in the same order, and then need no grouping."""
        is_alike = not self._waiting and terms.schema == self._sums.schema
        return is_alike and all(_are_equal(terms[key], self._sums[key]) for key in self._keys)

    def _add_up(self) -> None:
        if self._waiting:
            known = [self._sums] if self._sums.width else []
            stacked = pl.concat([*known, *self._waiting], how="diagonal_relaxed")
            sums = (self._folded(name) for name in stacked.columns if name not in self._keys)
            self._sums = stacked.group_by(self._keys, maintain_order=True).agg(sums)
            self._waiting = []

    def _folded(self, name: str, *pair: pl.Expr) -> pl.Expr:
        """Make one value of a `pair`, or else of a group of rows. Nulls are passed over."""
        if name == "doubt":
            return pl.coalesce(pair) if pair else pl.col(name).drop_nulls().first()
        of_group, of_pair = self._folds.get(name, _SUM)
        return of_pair(*pair) if pair else of_group(name)


def _are_equal(own: pl.Series, other: pl.Series) -> bool:
    if own.dtype != pl.List:
        return own.equals(other)
    # polars compares lists one by one, which takes far longer.
    return own.list.len().equals(other.list.len()) and own.explode().equals(other.explode())
