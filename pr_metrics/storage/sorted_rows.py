"""The one store for rows that must be brought together. It returns them by range of a key.

Rows are sorted a batch at a time, into runs. A run lies in memory, or in blocks in a file. To read
a range, each run is gone through once, so memory holds one block of each run and one stretch.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import IO, Any, Self

import numpy as np
import polars as pl

from pr_metrics import storage
from pr_metrics.errors import DamagedError
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.sorting import in_order
from pr_metrics.storage.blocks import FRAME, Columns, Layout, layout_of, read_block, write_block
from pr_metrics.storage.shelf import Shelf, Spill

KEY = "key"
"""The array of Int64 by which rows are sorted."""

Range = tuple[int | None, int | None]
"""The lowest key, and the first one beyond. None leaves that side open."""

_RUN_ROWS, _STRETCH_ROWS = 2**18, 2**16
_BLOCK_BYTES, _BLOCKS_OF_RUN = (2**15, 2**17), 32
"""A reader holds one block of each run, so a short run has small blocks, within these limits."""
_MARK_EVERY = 2**9
_MOST_RUNS = 512
_REMOTE_BLOCKS = 8
"""How many blocks one request fetches from a bucket."""


@dataclass(frozen=True)
class Blocks:
    """Where a run lies in a file."""

    file: str | Spill
    layout: Layout
    index: Array
    """For each block its start, its size, its checksum, its rows, and its first and last key."""

    def read(self, within: Range) -> Iterator[Columns]:
        low, high = within
        index = self.index if low is None else self.index[self.index[:, 5] >= low]
        index = index if high is None else index[index[:, 4] < high]
        step = _REMOTE_BLOCKS if isinstance(self.file, str) and storage.is_remote(self.file) else 1
        for at in range(0, len(index), step):
            blocks = index[at : at + step, :4].tolist()
            first, end = blocks[0][0], blocks[-1][0] + blocks[-1][1]
            data = memoryview(self._bytes(first, end - first))
            for start, size, checksum, rows in blocks:
                yield read_block(data[start - first :][:size], self.layout, checksum, rows)

    def _bytes(self, start: int, size: int) -> bytes:
        if isinstance(self.file, Spill):
            return self.file.read(start, size)
        try:
            with storage.open_input(self.file) as file:
                return bytes(file.read_at(size, start))
        except OSError as error:
            raise DamagedError(str(error)) from None


@dataclass(frozen=True)
class SortedRun:
    """Some rows in the order of their keys. Unless it was spilled, it can be pickled."""

    rows: Columns | Blocks
    height: int
    marks: Array
    """Every so manyth key, from which ranges of like size follow."""
    about: Mapping[str, Any] = field(default_factory=dict)
    """What its maker says about it, in a form that JSON can hold."""
    convert: Callable[[Columns], Columns] | None = None
    """Is applied to the rows as they are read. It leaves the keys as they are."""

    @classmethod
    def of(cls, rows: Columns, about: Mapping[str, Any] | None = None) -> "SortedRun":
        keys, order = in_order(rows[KEY])
        others = taken({name: column for name, column in rows.items() if name != KEY}, order)
        return cls({KEY: keys} | others, len(keys), keys[::_MARK_EVERY].copy(), about or {})

    @property
    def size(self) -> int:
        """The bytes that it holds in memory."""
        columns = self.rows.items() if isinstance(self.rows, dict) else ()
        return int(sum(c.estimated_size() if name == FRAME else c.nbytes for name, c in columns))

    def read(self, within: Range = (None, None)) -> Iterator[Columns]:
        """Yield the rows within a range, in order and in pieces that are not empty."""
        pieces: Iterator[Columns]
        if isinstance(self.rows, Blocks):
            pieces = self.rows.read(within)
        else:
            pieces = _in_pieces(self.rows, _STRETCH_ROWS)
        for rows in pieces:
            start, stop = (None if end is None else rows[KEY].searchsorted(end) for end in within)
            if len((rows := _cut(rows, start, stop))[KEY]):
                yield self.convert(rows) if self.convert else rows

    def written(self, file: IO[bytes], known_as: str | Spill) -> Self:
        """Write the run at the file's position, and return it as it lies there."""
        assert isinstance(self.rows, dict)
        block_bytes = int(np.clip(self.size // _BLOCKS_OF_RUN, *_BLOCK_BYTES))
        layout, step = layout_of(self.rows), block_bytes * self.height // max(self.size, 1)
        index = [
            (*write_block(file, rows, layout), len(rows[KEY]), rows[KEY][0], rows[KEY][-1])
            for rows in _in_pieces(self.rows, max(step, 1))
        ]
        return replace(
            self, rows=Blocks(known_as, layout, np.array(index, np.int64).reshape(-1, 6))
        )


class SortedRows:
    """Gathers rows that come in small batches into runs.

    >>> rows = SortedRows(Shelf(memory_mb=0))
    >>> rows.add({"key": np.array([5, 1, 3]), "weight": np.array([0.5, 0.1, 0.3])})
    >>> [stretch["weight"].tolist() for stretch in stretches(rows.runs(), within=(2, None))]
    [[0.3, 0.5]]
    """

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._waiting: list[Columns] = []
        self._height = 0
        self._runs: list[SortedRun] = []

    def add(self, rows: Columns) -> None:
        self._waiting.append(rows)
        self._height += len(rows[KEY])
        if self._height >= _RUN_ROWS:
            self.runs()

    def runs(self) -> list[SortedRun]:
        if self._height:
            self._runs.append(self._shelf.put(SortedRun.of(joined(self._waiting))))
        self._waiting, self._height = [], 0
        return self._runs


def stretches(
    runs: Sequence[SortedRun],
    within: Range = (None, None),
    rows: int = 0,
    split: Collection[int] = (),
) -> Iterator[Columns]:
    """Yield the rows within a range, about `rows` at a time, with rising keys.

    Equal keys are never in two stretches, except that each key in `split` fills stretches of its
    own. Within a stretch the rows are not yet sorted.
    """
    while len(runs) > _MOST_RUNS:
        some = (runs[at : at + _MOST_RUNS] for at in range(0, len(runs), _MOST_RUNS))
        runs = [_merged(group, within, split) for group in some]
    step, after_split = _marks_in_stretch(runs, rows), {key + 1 for key in split}
    edges = sorted({*_marks(runs, within)[step::step].tolist(), *split, *after_split})
    # A run is opened only once its first key is reached.
    unopened = sorted((run for run in runs if run.height), key=lambda run: run.marks[0])[::-1]
    heads: dict[Iterator[Columns], Columns | None] = {}
    for edge in [*edges, None]:
        while unopened and (edge is None or unopened[-1].marks[0] < edge):
            reader = unopened.pop().read(within)
            heads[reader] = next(reader, None)
        pieces, height = [], 0
        for reader, head in heads.items():
            while head and (edge is None or head[KEY][-1] < edge):
                pieces.append(head)
                if edge in after_split and (height := height + len(head[KEY])) > _STRETCH_ROWS:
                    yield joined(pieces)
                    pieces, height = [], 0
                head = next(reader, None)
            if head and (stop := head[KEY].searchsorted(edge)):
                pieces.append(_cut(head, None, stop))
                head = _cut(head, stop, None)
            heads[reader] = head
        if pieces:
            # Popped, so that neither the pieces nor their copy is held while the caller works.
            pieces[:] = [joined(pieces)]
            yield pieces.pop()


def crowded_keys(runs: Sequence[SortedRun], within: Range) -> set[int]:
    """Find the keys that have more rows than a stretch should hold."""
    keys, counts = np.unique(_marks(runs, within), return_counts=True)
    return set(keys[counts > 2 * _marks_in_stretch(runs)].tolist())


def _marks_in_stretch(runs: Sequence[SortedRun], rows: int = 0) -> int:
    """More runs make longer stretches, so that the cuts stay few beside the rows."""
    return max((rows or _STRETCH_ROWS) // _MARK_EVERY, min(len(runs), _MOST_RUNS), 1)


def like_ranges(marks: Array, count: int) -> list[Range]:
    """Cut all keys into at most `count` ranges, each with about as many of the `marks`."""
    at = np.arange(1, count if len(marks) else 0) * len(marks) // count
    edges = [None, *np.unique(np.sort(marks)[at]).tolist(), None]
    return list(pairwise(edges))


def taken(rows: Columns, at: Array) -> Columns:
    at = at.astype(np.intp, copy=False)
    return {
        name: column[at] if name == FRAME else column.take(at, axis=0)
        for name, column in rows.items()
    }


def joined(pieces: Sequence[Columns]) -> Columns:
    if len(pieces) == 1:
        return pieces[0]
    return {
        name: pl.concat([piece[name] for piece in pieces], how="diagonal_relaxed", rechunk=True)
        if name == FRAME
        else np.concatenate([piece[name] for piece in pieces])
        for name in pieces[0]
    }


def _merged(runs: Sequence[SortedRun], within: Range, split: Collection[int]) -> SortedRun:
    """Make one spilled run of many. Its stretches keep their own layouts, so they are chained."""
    shelf = Shelf(0)
    parts = [shelf.put(SortedRun.of(rows)) for rows in stretches(runs, within, split=split)]
    return _Chain({}, sum(part.height for part in parts), _marks(parts, within), parts=parts)


@dataclass(frozen=True)
class _Chain(SortedRun):
    parts: Sequence[SortedRun] = ()

    def read(self, within: Range = (None, None)) -> Iterator[Columns]:
        return (rows for part in self.parts for rows in part.read(within))


def _marks(runs: Sequence[SortedRun], within: Range) -> Array:
    marks = np.sort(np.concatenate([np.zeros(0, np.int64), *(run.marks for run in runs)]))
    start, stop = (None if end is None else marks.searchsorted(end) for end in within)
    return marks[start:stop]


def _in_pieces(rows: Columns, size: int) -> Iterator[Columns]:
    return (_cut(rows, start, start + size) for start in range(0, len(rows[KEY]), size))


def _cut(rows: Columns, start: Any, stop: Any) -> Columns:
    return {name: column[start:stop] for name, column in rows.items()}
