"""Text columns as small integers, which is the form that counting is fast on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.columns.values import to_text
from pr_metrics.plumbing.arrays import Array
from pr_metrics.tally.spelling import tidy

_OWN = "pr-metrics"
_LONG = 2**14


@dataclass(frozen=True)
class Coded:
    """Row i holds `values[codes[i]]`. A value may be listed twice, or be null."""

    codes: Array
    values: pl.Series

    @classmethod
    def of(cls, codes: Array, names: Sequence[str | None]) -> "Coded":
        return cls(codes, pl.Series(names, dtype=pl.String))

    def named(self, name: str) -> "Coded":
        return Coded(self.codes, self.values.alias(name))

    def renamed(self, rename: Callable[[Any], str | None]) -> "Coded":
        return Coded.of(self.codes, [rename(value) for value in self.values])

    def look_up(self, find: Callable[[Any], Any], dtype: type) -> Array:
        """Return `find(value)` for each row, calling it once for each distinct value."""
        table: Array = np.array([find(value) for value in self.values], dtype)
        # Where one value stands out, comparing with its code is quicker than looking up.
        if dtype is bool and table.sum() == 1:
            return self.codes == int(table.argmax())
        if dtype is bool and table.sum() == len(table) - 1:
            return self.codes != int(table.argmin())
        return table.take(self.codes)

    def take(self, rows: Array) -> "Coded":
        return Coded(self.codes[rows], self.values)

    def to_series(self) -> pl.Series:
        return self.values[np.ascontiguousarray(self.codes)]


@dataclass(frozen=True)
class ClassSets:
    """A set of classes for each row: `items[i]` belongs to row `rows[i]`."""

    rows: Array
    items: Coded

    @classmethod
    def of_matrix(cls, matrix: Array, classes: Sequence[str]) -> "ClassSets":
        rows, columns = np.nonzero(matrix)
        return cls(rows, Coded.of(columns, classes))

    @classmethod
    def of_lists(cls, lists: pl.Series) -> "ClassSets":
        lengths = lists.list.len().fill_null(0).to_numpy()
        items = lists.explode(empty_as_null=False, keep_nulls=False)
        return cls(np.repeat(np.arange(len(lists)), lengths), code(items))

    def positions(self, classes: Sequence[str]) -> Array:
        """Return each item's index in a flat matrix of rows by `classes`, if it has one."""
        index = {name: position for position, name in enumerate(classes)}
        columns = self.items.look_up(lambda name: index.get(name, -1), np.int64)
        return (self.rows * len(classes) + columns)[columns >= 0]

    def to_matrix(self, height: int, classes: Sequence[str]) -> Array:
        matrix = np.zeros(height * len(classes), bool)
        matrix[self.positions(classes)] = True
        return matrix.reshape(height, len(classes))

    def to_series(self, height: int) -> pl.Series:
        """Return each row's classes as a sorted list."""
        members = pl.DataFrame({"row": self.rows.astype(np.int64), "item": self.items.to_series()})
        lists = members.drop_nulls().group_by("row").agg(pl.col("item").unique().sort())
        rows = pl.DataFrame({"row": np.arange(height)})
        return rows.join(lists, on="row", how="left", maintain_order="left")["item"].fill_null([])


def constant(value: Any, dtype: Any = pl.String) -> Coded:
    """Return a column with one value, whose single code broadcasts to any number of rows."""
    return Coded(np.zeros(1, np.uint8), pl.Series([value], dtype=dtype))


def own_categories() -> pl.Categorical:
    """Return a Categorical type that no other column shares, so that its codes stay small."""
    # Narrower codes are quicker, but polars corrupts its memory when a scan runs out of them.
    return pl.Categorical(pl.Categories.random(_OWN))


def code(column: pl.Series, may_list_more: bool = False) -> Coded:
    """Code a column by its values as text. With `may_list_more`, some values may be unused."""
    dtype = column.dtype
    if isinstance(dtype, pl.Categorical) and dtype.categories.namespace() == _OWN:
        coded = _of_categories(column, dtype.categories.to_series())
        return coded if may_list_more else without_unused(coded)
    if isinstance(dtype, pl.Enum):
        return without_unused(_of_categories(column, dtype.categories))
    # All other columns of this type share their categories, which may be very many.
    if isinstance(dtype, pl.Categorical) and len(column) > _LONG:
        return without_unused(_of_categories(column, dtype.categories.to_series()))
    is_whole = dtype in (pl.Boolean, pl.Date) or dtype.is_integer()
    if is_whole and not column.has_nulls() and len(column) and (ranged := _code_range(column)):
        return ranged
    own = own_categories()
    return _of_categories(to_text(column).cast(own), own.categories.to_series())


def tidied(coded: Coded) -> Coded:
    """Make one value of those that differ only in padding or Unicode form."""
    texts = coded.values.cast(pl.String)
    if not texts.str.contains(r"[^!-~ ]|^ | $").any():
        return coded
    places: dict[str | None, int] = {}
    codes = [places.setdefault(text and tidy(text), len(places)) for text in texts]
    return Coded.of(np.array(codes, coded.codes.dtype).take(coded.codes), list(places))


def _of_categories(column: pl.Series, values: pl.Series) -> Coded:
    codes = column.to_physical()
    if codes.has_nulls():
        codes, values = codes.fill_null(len(values)), values.extend_constant(None, 1)
    chunks = [chunk.to_numpy() for chunk in codes.get_chunks()]
    narrow = np.min_scalar_type(len(values))
    return Coded(np.concatenate(chunks, dtype=narrow, casting="unsafe"), values)


def _code_range(column: pl.Series) -> Coded | None:
    numbers = column.cast(pl.UInt8) if column.dtype == pl.Boolean else column.to_physical()
    if numbers.dtype in (pl.Int128, pl.UInt128):
        return None
    codes = numbers.to_numpy()
    low, high = int(codes.min()), int(codes.max())
    if high - low >= 2**15:
        return None
    if low:
        codes = (codes.astype(np.int16) if codes.itemsize == 1 else codes) - low
    codes = codes.view(np.int64) if codes.dtype == np.uint64 else codes
    coded = Coded(codes, pl.Series(range(low, high + 1), dtype=numbers.dtype))
    if high - low > 1:
        coded = without_unused(coded)
    return Coded(coded.codes, to_text(coded.values.cast(column.dtype)))


def without_unused(coded: Coded) -> Coded:
    if len(coded.values) == 2 and coded.codes.any() and not coded.codes.all():
        return coded
    # A few rows usually show every value.
    for codes in (coded.codes[:_LONG], coded.codes):
        if (used := np.bincount(codes, minlength=len(coded.values)) > 0).all():
            return coded
    places = (np.cumsum(used) - 1).astype(np.min_scalar_type(used.sum()))
    return Coded(places.take(coded.codes), coded.values.filter(used))
