"""Adds up the rows of a table that have the same keys."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
import polars as pl

from pr_metrics.plumbing.arrays import CHUNK, Array

_FEW_ROWS = 50_000


def summed(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum all other columns. The rows come in no particular order."""
    if table.height <= _FEW_ROWS:
        return table.group_by(keys).sum()
    # Most keys have one value, and hashing them would double the time.
    same = {key: pl.lit(table[key][0], table[key].dtype) for key in keys if is_one(table[key])}
    rows, varying = table.drop(same), [key for key in keys if key not in same]
    if not varying:
        found = rows.sum()
    elif (found := _in_arrays(rows, varying)) is None:  # type: ignore[assignment]
        found = rows.lazy().group_by(varying).sum().collect(engine="streaming")
    return found.with_columns(**same).select(table.columns)


def is_one(column: pl.Series) -> bool:
    """Tell whether every row holds the same value."""
    if not len(column) or column.has_nulls() or column[0] != column[-1]:
        return False
    codes = column.to_physical()
    return codes.min() == codes.max()


def _in_arrays(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame | None:
    """Give each combination of keys a place, which beats hashing. None means they are too many."""
    is_plain = (table[key].dtype in (pl.Categorical, pl.Boolean, pl.Float64) for key in keys)
    if not all(is_plain) or any(column.has_nulls() for column in table):
        return None
    distinct = [_distinct(table[key]) for key in keys]
    if (size := prod(map(len, distinct))) > 2 * table.height:
        return None
    finders, is_used = [*map(_finder, distinct)], np.zeros(size, bool)
    sums = {c.name: np.zeros(size, c.clear().to_numpy().dtype) for c in table.drop(keys)}
    for rows in table.iter_slices(CHUNK):
        places = np.zeros(rows.height, np.int64)
        for values, find in zip(distinct, finders, strict=True):
            places *= len(values)
            places += find(rows[values.name].to_physical().to_numpy())
        is_used[places] = True
        for name, own in sums.items():
            np.add.at(own, places, rows[name].to_numpy())
    used = np.flatnonzero(is_used)
    codes = np.unravel_index(used, [*map(len, distinct)])
    columns = [values[at] for values, at in zip(distinct, codes, strict=True)]
    return pl.DataFrame([*columns, *(pl.Series(name, own[used]) for name, own in sums.items())])


def _distinct(column: pl.Series) -> pl.Series:
    """List a column's values in the order of their codes."""
    if column.dtype == pl.Float64:
        return column.unique().sort()
    codes = column.to_physical().to_numpy().view(np.uint8 if column.dtype == pl.Boolean else "u4")
    rows = np.full(int(codes.max()) + 1, -1, np.int32)
    rows[codes] = np.arange(len(codes), dtype=np.int32)
    return column[rows[rows >= 0]]


def _finder(rising: pl.Series) -> Callable[[Array], Array]:
    """Make the function that finds the place of each value among the distinct ones."""
    known = rising.to_physical().to_numpy()
    if rising.dtype == pl.Float64:
        return known.searchsorted
    by_code = np.zeros(int(known[-1]) + 1, np.int64)
    by_code[known.astype(np.intp)] = np.arange(len(known))
    return by_code.take
