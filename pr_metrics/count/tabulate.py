"""The one counting kernel: sums per combination of coded keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded, constant, without_unused
from pr_metrics.config.limits import enforce, enforce_report_size
from pr_metrics.config.plan import Plan
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.loops import loop
from pr_metrics.tally import slices


def flags(name: str, values: Array) -> Coded:
    return Coded(values.view(np.uint8), pl.Series(name, [False, True]))


def texts(name: str, coded: Coded) -> Coded:
    return Coded(coded.codes, coded.values.cast(pl.Categorical).alias(name))


def counts(name: str, values: Array) -> Coded:
    return Coded(values, pl.Series(name, range(int(values.max(initial=0)) + 1), pl.Int32))


@dataclass(frozen=True)
class Groups:
    """The keys that every table of a batch starts with, and the rows' weights."""

    height: int
    keys: tuple[Coded, ...]
    weight: Array | None

    @property
    def size(self) -> int:
        """The number of combinations of the keys."""
        return prod(_sizes(self.keys))

    def places(self) -> Array:
        """Number each row's combination of the keys."""
        return _pack([key.codes for key in self.keys], _sizes(self.keys), (self.height,))

    def take(self, rows: Array) -> "Groups":
        keys = tuple(key if len(key.values) == 1 else key.take(rows) for key in self.keys)
        return Groups(len(rows), keys, None if self.weight is None else self.weight[rows])

    def of_model(self, name: str) -> "Groups":
        return Groups(self.height, (texts("model", constant(name)), *self.keys), self.weight)

    def also_by(self, key: Coded) -> "Groups":
        """Add a key before the last one, which is the slice."""
        return Groups(self.height, (*self.keys[:-1], key, self.keys[-1]), self.weight)

    def weighed(self, factor: Array) -> "Groups":
        return Groups(
            self.height, self.keys, factor if self.weight is None else factor * self.weight
        )

    def tabulate(
        self, *keys: Coded, width: int | None = None, sums: Mapping[str, Array] | None = None
    ) -> pl.DataFrame:
        """Count the rows for each combination of keys, with their weights and any other `sums`.

        With `width`, the codes of `keys`, and the `sums`, are matrices of rows by classes.
        """
        own, weight, shape = (
            list(self.keys),
            self.weight,
            (self.height,) if width is None else (self.height, width),
        )
        if width is not None:
            own = [Coded(key.codes[:, None], key.values) for key in self.keys]
            weight = None if weight is None else weight[:, None]
        weights = {} if weight is None else {"weight": weight, "weight_squared": weight * weight}
        flat = {
            n: np.broadcast_to(v, shape).ravel() for n, v in {**weights, **(sums or {})}.items()
        }
        return _tabulate([*own, *keys], flat, shape)


def slice_keys(columns: Mapping[str, Coded], height: int, plan: Plan) -> list[Coded]:
    """Give each row its slice, once for each counted slicing."""
    keys = []
    for slicing in plan.needs.slicings:
        keys.append(slice_key(slicing, [columns[name] for name in slicing], height))
        if (count := len(keys[-1].values)) > 2**10:
            enforce(plan, "slices", count, f"slices by {', '.join(slicing)}")
            enforce_report_size(plan, count, len(plan.classes or ()), len(plan.needs.thresholds))
    return keys


def slice_key(slicing: Sequence[str], columns: Sequence[Coded], height: int) -> Coded:
    """The crossed columns as one key, whose values are the tally's slice keys."""
    codes: Array = np.zeros(1, np.uint8)
    places: list[Array] = []
    size = 1
    for column in columns:
        width = len(column.values)
        if not is_dense(size * width, height):
            wide = codes.astype(np.int64) * width + column.codes
            used, codes = np.unique(wide, return_inverse=True)
        else:
            codes = _pack([codes, column.codes], [size, width], (height,))
            used = np.arange(size * width)
            if size > 1 and size * width > 2**10:
                kept = without_unused(Coded(codes, pl.Series(used)))
                codes, used = kept.codes, kept.values.to_numpy()
        places = [*(place[used // width] for place in places), used % width]
        size = len(used)
    values = [column.values[at] for column, at in zip(columns, places, strict=True)]
    return Coded(codes, slices.encode(tuple(slicing), values))


def _pack(codes: Sequence[Array], sizes: Sequence[int], shape: tuple[int, ...]) -> Array:
    """One integer for each combination, in the narrowest type that holds it."""
    total = prod(sizes)
    dtype = np.min_scalar_type(total) if total < 2**32 else np.dtype(np.int64)
    varying = [(code, size) for code, size in zip(codes, sizes, strict=True) if size > 1]
    if not varying:
        return np.zeros(shape, dtype)
    packed = np.broadcast_to(varying[0][0], shape).astype(dtype, order="C")
    for code, size in varying[1:]:
        packed *= size
        np.add(packed, code, out=packed, dtype=dtype, casting="unsafe")
    return packed


def is_dense(cells: int, rows: int) -> bool:
    """Tell whether an array with a place for each cell is worth making, to count so many rows."""
    return cells <= max(4 * rows, 2**16)


def table_of_cells(keys: Sequence[Coded], rows: Array, sums: Mapping[str, Array]) -> pl.DataFrame:
    """Make a table from arrays with a place for each combination of the keys' values."""
    cells = np.flatnonzero(rows > 0)
    # Of no rows at all, bincount gives integers.
    found = {name: values[cells].astype(float) for name, values in sums.items()}
    table = pl.DataFrame({"rows": rows[cells].astype(np.int64, copy=False), **found})
    return _with_keys(table, keys, _unpack(cells.astype(np.uint32), _sizes(keys)))


def _sizes(keys: Sequence[Coded]) -> list[int]:
    return [max(len(key.values), 1) for key in keys]


def _tabulate(keys: list[Coded], weights: dict[str, Array], shape: tuple[int, ...]) -> pl.DataFrame:
    sizes = _sizes(keys)
    if is_dense(size := prod(sizes), prod(shape)):
        packed = _pack([key.codes for key in keys], sizes, shape).ravel()
        sums = {name: np.bincount(packed, values, size) for name, values in weights.items()}
        return table_of_cells(keys, _bincount(packed, size), sums)
    if not weights and prod(sizes) < 2**62:
        cells, rows = np.unique(
            _pack([key.codes for key in keys], sizes, shape), return_counts=True
        )
        table, places = pl.DataFrame({"rows": rows}), _unpack(cells, sizes)
    else:
        varying = {
            str(index): np.broadcast_to(key.codes, shape).astype(np.uint32).ravel()
            for index, key in enumerate(keys)
            if sizes[index] > 1
        }
        grouped = pl.DataFrame(varying | weights).group_by(list(varying))
        table = grouped.agg(pl.len().cast(pl.Int64).alias("rows"), *map(pl.sum, weights))
        places = [table.get_column(str(index), default=None) for index in range(len(keys))]
        table = table.drop(list(varying))
    return _with_keys(table, keys, places)


def _with_keys(
    table: pl.DataFrame, keys: Sequence[Coded], places: Sequence[pl.Series | None]
) -> pl.DataFrame:
    columns = [
        key.values[at] if at is not None else _repeated(key.values, table.height)
        for key, at in zip(keys, places, strict=True)
    ]
    return pl.DataFrame([*columns, *table])


def _repeated(only: pl.Series, times: int) -> pl.Series:
    return only.new_from_index(0, times) if times else only.clear()


def _bincount(packed: Array, size: int) -> Array:
    if size <= 4:
        return np.array([np.count_nonzero(packed == cell) for cell in range(size)], np.int64)
    rows = np.zeros(size, np.int64)
    return rows if _count.run_if_compiled(packed, rows) else np.bincount(packed, minlength=size)


@loop(microseconds=0.03)
def _count(cells: Array, rows: Array) -> None:
    """Unlike bincount, this does not first copy the cells into wide numbers."""
    for at in range(len(cells)):
        rows[cells[at]] += 1


def _unpack(cells: Array, sizes: Sequence[int]) -> list[pl.Series | None]:
    places: list[pl.Series | None] = []
    for size in reversed(sizes):
        if size == 1:
            places.append(None)
        else:
            rest = cells // size
            places.append(pl.Series(cells - rest * size))
            cells = rest
    return places[::-1]
