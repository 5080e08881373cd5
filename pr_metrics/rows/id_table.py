"""A table whose rows are looked up by id, and which waits on disk where memory is short.

The rows stay in the order in which they came. A hash table of slots finds them: each slot holds
half of an id's hash, and the number of a row. Rows that agree in that half are chained as
candidates, and comparing the ids themselves decides.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.columns.ids import id_hash, ids_like, same_kind
from pr_metrics.plumbing.arrays import MIXER, Array, in_chunks
from pr_metrics.plumbing.loops import loop
from pr_metrics.plumbing.sorting import in_order
from pr_metrics.storage.shelf import Pile, Shelf

ID, NUMBER = "__id", "__number"
_ROWS_AT_ONCE, _AHEAD = 2**20, 2**8


class IdTable:
    """Add frames that have the column ID, call `finish`, and then look rows up."""

    def __init__(self, memory_mb: float) -> None:
        self._shelf, self._piles = Shelf(memory_mb), list[Pile]()
        self._starts = [0]
        self._hashes: list[Array] = []
        self._empties: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        self._hashes.append(_mixed(frame[ID]))
        self._starts.append(self._starts[-1] + frame.height)
        self._empties.append(frame.schema.to_frame())
        self._piles.append(self._shelf.put(Pile(frame.rechunk())))

    def finish(self) -> None:
        count = self._starts[-1]
        self._slots, self._next = (
            np.zeros(count * 3 // 2 + 1, np.uint64),
            np.zeros(count, np.uint32),
        )
        for start in reversed(self._starts[:-1]):
            _probe(self._hashes.pop(), self._slots, self._next[start:], start)
        self._is_kept, self._is_whole = np.ones(count, bool), len(self._piles) == 1
        self._empty = pl.concat(same_kind(self._empties, ID), how="vertical_relaxed")

    def possible_repeats(self) -> Iterator[pl.DataFrame]:
        """Yield the rows whose id may occur twice, with NUMBER. One id's rows come together."""
        for slots in in_chunks(self._slots, _ROWS_AT_ONCE) if self._next.any() else ():
            numbers = np.empty(len(self._next), np.int64)
            if count := _list_chains(slots, self._next, numbers):
                numbers = np.sort(numbers[:count])
                pieces = same_kind([self._empty, *(rows for _, rows in self._rows(numbers))], ID)
                yield pl.concat(pieces, how="vertical_relaxed").with_columns(
                    pl.Series(NUMBER, numbers)
                )

    def remove(self, numbers: Array) -> None:
        """Keep these rows from being found."""
        self._is_kept[numbers] = False
        self._is_whole &= not len(numbers)

    def pieces(self) -> Iterator[pl.DataFrame]:
        """Yield all rows that were not removed, without their ids."""
        for pile, (start, stop) in zip(self._piles, pairwise(self._starts), strict=True):
            yield pile.take(np.flatnonzero(self._is_kept[start:stop]), without=[ID])

    def find(self, ids: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
        """Tell which of `ids` the table has, and return the row of each, or else nulls."""
        # Taking rows from several chunks is twenty times slower.
        ids = ids.rechunk()
        _probe(_mixed(ids), self._slots, from_one := np.empty(len(ids), np.uint32), -1)
        asking, numbers = np.arange(len(ids)), np.subtract(from_one, 1, dtype=np.int64)
        if self._is_whole and len(numbers) and numbers.min() >= 0:
            # Most often every id is there, and its first candidate is the right one.
            rows = self._piles[0].take(numbers)
            if (is_same := (ids_like(ids, rows[ID]) == rows[ID]).fill_null(False)).all():
                return is_same, rows.drop(ID)
        matches, places = [self._empty.drop(ID)], np.full(len(ids), -1, np.int32)
        count = 0
        while len(stays := np.flatnonzero(numbers >= 0)):
            asking, numbers = asking.take(stays), numbers.take(stays)
            chosen = np.flatnonzero(self._is_kept.take(numbers))
            for own, rows in self._rows(numbers.take(chosen)):
                asked = asking.take(chosen[own])
                is_same = (ids_like(ids.gather(asked), rows[ID]) == rows[ID]).fill_null(False)
                matches.append(rows.drop(ID).filter(is_same))
                places[asked[is_same.to_numpy()]] = np.arange(count, count + matches[-1].height)
                count += matches[-1].height
            goes_on = np.flatnonzero(places.take(asking) < 0)
            asking, numbers = asking[goes_on], self._next[numbers[goes_on]].astype(np.int64) - 1
        found = pl.Series(places >= 0)
        table = pl.concat(matches, how="vertical_relaxed", rechunk=True)
        return found, table.select(pl.all().gather(pl.when(found).then(pl.Series(places))))

    def _rows(self, numbers: Array) -> Iterator[tuple[Array | slice, pl.DataFrame]]:
        """Yield, for each pile, which of the `numbers` lie in it, and those rows."""
        if len(self._piles) == 1:
            yield slice(None), self._piles[0].take(numbers)
            return
        rising, order = in_order(numbers)
        for place, (start, stop) in enumerate(pairwise(np.searchsorted(rising, self._starts))):
            if start < stop:
                own = rising[start:stop] - self._starts[place]
                yield order[start:stop], self._piles[place].take(own)


def _mixed(ids: pl.Series) -> Array:
    """Hash the ids so that the upper bits differ, which those of small numbers do not."""
    return id_hash(ids).fill_null(0).to_numpy().view(np.uint64) * MIXER


def _slot_of(hash_: Any, slots: Array) -> Any:
    """Find the slot that holds this hash, or else the free one where it belongs."""
    half, size, at = np.uint64(32), np.uint64(len(slots)), _home_of(hash_, slots)
    while slots[at] and slots[at] >> half != _tag(hash_) >> half:
        at = at + np.uint64(1) if at + np.uint64(1) < size else np.uint64(0)
    return at


def _home_of(hash_: Any, slots: Array) -> Any:
    return (hash_ >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)


def _tag(hash_: Any) -> Any:
    return (hash_ ^ hash_ >> np.uint64(32)) << np.uint64(32)


def _row_of(slot: Any) -> Any:
    """Slots and chains count the rows from 1, so that 0 means none."""
    return np.int64(slot & np.uint64(2**32 - 1)) - 1


@loop(microseconds=5)
def _probe(hashes: Array, slots: Array, found: Array, first_row: int) -> int:
    """Note the row that each hash's slot names. Unless `first_row` is -1, then enter its own."""
    fetched = np.uint64(0)
    for at in range(len(hashes)):
        if at % _AHEAD == 0:
            # The processor waits only once for slots that are read together.
            for ahead in range(at, min(at + _AHEAD, len(hashes))):
                fetched |= slots[_home_of(hashes[ahead], slots)]
        slot = _slot_of(hashes[at], slots)
        found[at] = slots[slot] & np.uint64(2**32 - 1)
        if first_row >= 0:
            slots[slot] = _tag(hashes[at]) | np.uint64(first_row + at + 1)
    # The compiler would drop a reading whose result is never used.
    return int(fetched > 0)


@loop(microseconds=1)
def _list_chains(slots: Array, following: Array, rows: Array) -> int:
    count = 0
    for slot in slots:
        row = _row_of(slot)
        if row >= 0 and following[row]:
            while row >= 0:
                rows[count], row = row, np.int64(following[row]) - 1
                count += 1
    return count
