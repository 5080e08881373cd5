"""The queries of a dataset: a number for each, and the slice that it lies in."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.columns.headers import ROW
from pr_metrics.columns.ids import as_ids, runs_of
from pr_metrics.config.limits import enforce, enforce_names
from pr_metrics.config.plan import Plan
from pr_metrics.count.tabulate import slice_key
from pr_metrics.errors import shareable
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.findings import EXAMPLES, shown
from pr_metrics.rows.notes import Notes
from pr_metrics.sources.batches import FILE

QUERY, ITEM, GRADE = "query", "item", "grade"
_UNKNOWN = -1


def as_text(ids: pl.Series) -> pl.Series:
    """The id 7 is one id, as a number or as text."""
    return ids if ids.dtype == pl.String else as_ids(ids).cast(pl.String)


class Queries:
    """Numbers rise from 0 as queries are met."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._numbers: dict[str | None, int] = {}
        self._values: dict[str, dict[str | None, int]] = {
            name: {} for name in plan.grouping_columns
        }
        self._places = {name: np.zeros(0, np.int32) for name in plan.grouping_columns}

    def __len__(self) -> int:
        return len(self._numbers)

    def names(self) -> pl.Series:
        return pl.Series(QUERY, list(self._numbers), pl.String)

    def number(self, ids: pl.Series) -> Array:
        runs = runs_of(ids)
        distinct = runs["id"].unique(maintain_order=True)
        known = pl.Series(_numbered(distinct.cast(pl.String), self._numbers))
        numbers = runs["id"].replace_strict(distinct, known)
        return np.repeat(numbers.to_numpy(), runs["rows"].to_numpy())

    def place(
        self, frame: pl.DataFrame, numbers: Array, columns: Mapping[str, Coded], notes: Notes
    ) -> None:
        """Notes each query's slice values, and reports the rows that give it another."""
        for name, column in columns.items():
            values = _numbered(column.values, self._values[name])[column.codes]
            if name in self._plan.slice_columns:
                enforce_names(self._plan, "slices", column.values, f"values of {name!r}")
                enforce(self._plan, "slices", len(self._values[name]), f"values of {name!r}")
            places = self._grown(name)
            new = np.flatnonzero(places[numbers] == _UNKNOWN)[::-1]
            places[numbers[new]] = values[new]
            if len(rows := np.flatnonzero(places[numbers] != values)):
                cases = frame.select(FILE, ROW)[rows]
                self._report(
                    cases.with_columns(query=numbers[rows], value=values[rows]), name, notes
                )

    def known(self, ids: pl.Series) -> Array:
        """Look up the queries' numbers without adding any. An unknown query gets -1."""
        names = [None] * len(ids) if ids.dtype.is_nested() else as_text(ids).to_list()
        return np.array([self._numbers.get(name, _UNKNOWN) for name in names], np.int32)

    def slices_of(self, numbers: Array) -> tuple[dict[str, Coded], Array]:
        """Return the queries' values in each slice column, and which queries have them all."""
        columns, is_placed = {}, np.ones(len(numbers), bool)
        for name, values in self._values.items():
            places = np.append(self._grown(name), _UNKNOWN)[numbers]
            is_placed &= places != _UNKNOWN
            null = values.get(None, len(values))
            columns[name] = Coded.of(np.where(places == _UNKNOWN, null, places), [*values, None])
        return columns, is_placed

    def slices(self, count: int) -> pl.DataFrame:
        """List the first `count` queries, each with its slice in every counted slicing."""
        columns, _ = self.slices_of(np.arange(count))
        tables = []
        for slicing in self._plan.needs.slicings:
            key = slice_key(slicing, [columns[name] for name in slicing], count)
            keys = key.values.gather(np.broadcast_to(key.codes, count).astype(np.uint32))
            enforce(self._plan, "slices", keys.n_unique(), f"slices by {', '.join(slicing)}")
            tables.append(pl.DataFrame({QUERY: np.arange(count, dtype=np.int32), "slice": keys}))
        return pl.concat(tables)

    def unplaced(self, count: int) -> Iterator[tuple[str, Array]]:
        """Each slice column with those of the first `count` queries that no row gave a value."""
        for name in self._values:
            if len(numbers := np.flatnonzero(self._grown(name)[:count] == _UNKNOWN)):
                yield name, numbers.astype(np.int32)

    def _grown(self, name: str) -> Array:
        if lacking := len(self) - len(self._places[name]):
            self._places[name] = np.append(self._places[name], np.full(lacking, _UNKNOWN, np.int32))
        return self._places[name]

    def _report(self, cases: pl.DataFrame, name: str, notes: Notes) -> None:
        queries, values = list(self._numbers), list(self._values[name])
        for (index,), of_file in cases.group_by(FILE):
            firsts = of_file.unique(QUERY, keep="first", maintain_order=True).head(EXAMPLES)
            notes.findings.add(
                "one_slice_per_query",
                shareable(
                    "values differ within one query, and a query lies in one slice. "
                    "Correct them, or slice by a column that describes the query."
                ),
                file=notes.sources[index].path,
                column=name,
                failures=of_file.height,
                examples=[
                    f"{shown(values[value])} (row {row}; query {shown(queries[query])} also has "
                    f"{shown(values[self._places[name][query]])})"
                    for row, query, value in firsts.select(ROW, QUERY, "value").rows()
                ],
            )


def _numbered(names: pl.Series, known: dict[str | None, int]) -> Array:
    return np.array([known.setdefault(name, len(known)) for name in names.to_list()], np.int32)
