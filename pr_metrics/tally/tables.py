"""The tally: a few plain tables of counts, and the one way to merge them.

Each table is declared beside the code that makes it, with its columns and how it merges.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from typing import Any, Literal

import polars as pl

from pr_metrics.tally.sums import summed

Tally = dict[str, pl.DataFrame]

SUMS = {"rows": pl.Int64, "weight": pl.Float64, "weight_squared": pl.Float64}
"""What most tables add up. Where rows have no weights, a table has only `rows`."""
MODEL_AND_SLICE = {"model": pl.Categorical, "slice": pl.Categorical}

_MERGE_AT = 500_000


@dataclass(frozen=True)
class Table:
    """The declaration of one table of a tally. Creating it adds it to `TABLES`."""

    name: str
    keys: Mapping[str, Any]
    values: Mapping[str, Any] = field(default_factory=lambda: SUMS)
    merge: Literal["sum", "stack"] | Callable[[pl.DataFrame], pl.DataFrame] = "sum"
    """Whether rows with equal keys are added up or all kept; or a function that keeps the top."""
    about: Literal["counts", "rows", "results", "files"] = "counts"
    """The models' counts, and the account of the rows, are by counted slice and roll up into
    coarser slices. Results are final. The other tables describe files, and no run keeps them."""

    def __post_init__(self) -> None:
        TABLES[self.name] = self

    @property
    def schema(self) -> dict[str, Any]:
        return {**self.keys, **self.values}

    def of(self, tally: Tally) -> pl.DataFrame:
        """Return this table of `tally`. It is empty where the tally has none."""
        return tally[self.name] if self.name in tally else self._empty.clone()

    @cached_property
    def _empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)


TABLES: dict[str, Table] = {}

LOST = "lost_"
"""Stands before the name of a table that counts the rows which a model lost as its errors."""


def declaration(name: str) -> Table:
    return TABLES[name.removeprefix(LOST)]


def rolling_up(tally: Tally) -> Tally:
    """Return the tables whose slices can be added up into coarser ones."""
    return {n: table for n, table in tally.items() if declaration(n).about in ("counts", "rows")}


def as_lost(tally: Tally) -> Tally:
    """Rename the counts and results of `tally` with `LOST`, and leave its other tables out."""
    kept = (name for name in tally if TABLES[name].about in ("counts", "results"))
    return {LOST + name: tally[name] for name in kept}


def counts_in(tally: Tally) -> Tally:
    """Return the tables that hold the models' counts."""
    return {n: table for n, table in tally.items() if n in TABLES and TABLES[n].about == "counts"}


def stack(tallies: Iterable[Tally]) -> Tally:
    """Put the tables of the same name end to end, without adding anything up."""
    pieces: dict[str, list[pl.DataFrame]] = {}
    for tally in tallies:
        for name, table in tally.items():
            pieces.setdefault(name, []).append(table)
    return {
        name: pl.concat(tables, how="diagonal_relaxed", rechunk=False)
        for name, tables in pieces.items()
    }


def merge(tallies: Iterable[Tally], keep_files: bool = False) -> Tally:
    """Combine tallies into one, each table as it is declared.

    Memory follows the size of the result, however many tallies there are. With `keep_files`,
    the counts of different files stay apart.

    >>> errors = {"decisions": pl.DataFrame({"label": ["cat"], "prediction": ["dog"], "rows": [2]})}
    >>> merge([errors, errors])["decisions"].rows()
    [('cat', 'dog', 4)]
    """
    waiting: list[Tally] = []
    size, limit = 0, _MERGE_AT
    for tally in tallies:
        waiting.append(tally)
        size += _size(tally)
        if size > limit:
            waiting = [added_up(stack(waiting), keep_files)]
            size = _size(waiting[0])
            limit = max(_MERGE_AT, 4 * size)
    if len(waiting) == 1 and keep_files:
        return waiting[0]
    return added_up(stack(waiting), keep_files)


def _size(tally: Tally) -> int:
    return sum(table.height for table in tally.values())


def added_up(tally: Tally, keep_files: bool) -> Tally:
    """Combine the rows within each table that have the same keys, as `merge` does."""
    merged = dict(tally)
    for name, table in tally.items():
        declared = declaration(name)
        if declared.merge == "sum":
            rows = table if keep_files else table.drop("file", strict=False)
            merged[name] = summed(rows, [key for key in rows.columns if key not in declared.values])
        elif callable(declared.merge) and not keep_files:
            merged[name] = declared.merge(table)
    return merged


def with_weights(table: pl.DataFrame) -> pl.DataFrame:
    """Give an unweighted table the columns of weights, as if each row weighed 1."""
    if "weight" in table.columns or "rows" not in table.columns:
        return table
    rows = pl.col("rows").cast(pl.Float64)
    return table.with_columns(weight=rows, weight_squared=rows)


def of_model(tally: Tally, model: str) -> Tally:
    """Return the rows of `model`, leaving out the tables that have none."""
    tables = {
        name: table.filter(pl.col("model") == model)
        for name, table in tally.items()
        if name in TABLES and TABLES[name].about in ("counts", "results")
    }
    return {name: table for name, table in tables.items() if table.height}


def models_in(tally: Tally, order: Iterable[str] = ()) -> list[str]:
    """List the models that have counts, starting with those in `order`."""
    found = {model for table in counts_in(tally).values() for model in table["model"].unique()}
    return list(dict.fromkeys([*(name for name in order if name in found), *sorted(found)]))


def to_parquet(table: pl.DataFrame) -> bytes:
    buffer = BytesIO()
    table.write_parquet(buffer, compression="snappy")
    return buffer.getvalue()
