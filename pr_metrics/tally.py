"""The tally: plain tables whose columns add up, and their one merge.

| table | keys, besides model and slice |
|---|---|
| scores | class, truth, reached: the strictest threshold met, times the rule's direction |
| decisions | label, prediction, reached (by its confidence) |
| marks | class, truth, predicted; one class against the rest, true negatives left out |
| shapes | reached, and how many classes of a row are true, predicted, right and unknown |
| pairs | threshold, class, label, and the decisions of baseline and candidate |
| relevance | side (label or prediction), the least tolerance that the row is within |
| totals | none |

Tables without a slice (findings, facts, days, set_aside) are about files. They are only
stacked, as is `curves`, which holds finished values.
"""

from collections.abc import Iterable
from io import BytesIO
from typing import Any, cast

import numpy as np
import polars as pl

Tally = dict[str, pl.DataFrame]

SUMS = ("rows", "weight", "weight_squared")
"""Where rows have no weights, a table has `rows` alone until `with_weights`."""

_MERGE_AT = 3_000_000
_FEW_ROWS = 50_000
_CELLS_PER_ROW = 4


def is_counted(name: str, table: pl.DataFrame) -> bool:
    return "slice" in table.columns and name != "curves"


def stack(tallies: Iterable[Tally]) -> Tally:
    """The tables of all `tallies`, end to end."""
    pieces: dict[str, list[pl.DataFrame]] = {}
    for tally in tallies:
        for name, table in tally.items():
            pieces.setdefault(name, []).append(table)
    return {
        name: pl.concat(tables, how="diagonal_relaxed", rechunk=False)
        for name, tables in pieces.items()
    }


def merge(tallies: Iterable[Tally], keep_files: bool = False) -> Tally:
    """Concatenate, group, sum. Memory follows the result, however many tallies there are."""
    waiting: list[Tally] = []
    size, limit = 0, _MERGE_AT
    for tally in tallies:
        waiting.append(tally)
        size += _size(tally)
        if size > limit:
            waiting = [_sum(stack(waiting), keep_files)]
            size = _size(waiting[0])
            limit = max(_MERGE_AT, 4 * size)
    if len(waiting) == 1 and keep_files:
        return waiting[0]
    return _sum(stack(waiting), keep_files)


def _size(tally: Tally) -> int:
    return sum(table.height for table in tally.values())


def _sum(tally: Tally, keep_files: bool) -> Tally:
    return {
        name: _summed(table if keep_files else table.drop("file", strict=False))
        if is_counted(name, table)
        else table
        for name, table in tally.items()
    }


def _summed(table: pl.DataFrame) -> pl.DataFrame:
    """Where the keys span few cells, counting into an array is several times as fast as hashing."""
    keys = [column for column in table.columns if column not in SUMS]
    if table.height <= _FEW_ROWS:
        return table.group_by(keys).sum()
    cells, size = np.zeros(table.height, np.int64), 1
    for key in keys:
        places, width = _places(table[key])
        if not 0 < (size := size * width) <= _CELLS_PER_ROW * table.height:
            return table.group_by(keys).sum()
        if places is not None:
            cells *= width
            cells += places
    example = np.full(size, -1, np.int32)
    example[cells] = np.arange(table.height, dtype=np.int32)
    used = np.flatnonzero(example >= 0)
    sums = (
        pl.Series(name, np.bincount(cells, table[name].to_numpy(), size)[used]).cast(kind)
        for name, kind in table.schema.items()
        if name in SUMS
    )
    return table.select(keys)[example[used]].with_columns(sums)


def _places(column: pl.Series) -> tuple[Any, int]:
    """Each row's place among a number of values. That is 0 where numbering them is not cheap."""
    numbers = column.to_physical()
    if numbers.has_nulls() or not (numbers.dtype.is_numeric() or numbers.dtype == pl.Boolean):
        return None, int(numbers.null_count() == len(numbers))
    if numbers.dtype.is_float():
        values = numbers.unique().sort()
        return values.search_sorted(numbers).to_numpy(), len(values)
    low, high = (int(cast(int, end)) for end in (numbers.min(), numbers.max()))
    return (numbers.cast(pl.Int64) - low).to_numpy() if high > low else None, high - low + 1


def with_weights(table: pl.DataFrame) -> pl.DataFrame:
    """`table` with all of `SUMS`: an unweighted row weighs 1."""
    if "weight" in table.columns:
        return table
    rows = pl.col("rows").cast(pl.Float64)
    return table.with_columns(weight=rows, weight_squared=rows)


def of_model(tally: Tally, model: str) -> Tally:
    """The tables that hold rows of `model`, cut down to those."""
    tables = {
        name: table.filter(pl.col("model") == model)
        for name, table in tally.items()
        if "model" in table.columns
    }
    return {name: table for name, table in tables.items() if table.height}


def models_in(tally: Tally, order: Iterable[str] = ()) -> list[str]:
    """The models that have counts: those in `order` first."""
    counted = (table for name, table in tally.items() if is_counted(name, table))
    found = {model for table in counted for model in table["model"].unique()}
    return list(dict.fromkeys([*(name for name in order if name in found), *sorted(found)]))


def to_parquet(table: pl.DataFrame) -> bytes:
    buffer = BytesIO()
    table.write_parquet(buffer, compression="snappy")
    return buffer.getvalue()
