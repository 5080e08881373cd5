"""Brings the results of each query together, wherever they lie."""

from collections.abc import Generator, Iterable, Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from pr_metrics.plumbing.arrays import Array, run_starts
from pr_metrics.storage.blocks import FRAME
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, SortedRows, stretches
from pr_metrics.tasks.retrieval.queries import QUERY
from pr_metrics.tasks.retrieval.results import GROUP

_ROWS_AT_ONCE = 2**18
"""So that the arrays of one step stay in the processor's cache."""


class ScatteredError(Exception):
    """A query came again after it was ranked, so the results must be read another way."""


def as_they_come(frames: Iterable[pl.DataFrame]) -> Generator[pl.DataFrame, None, None]:
    """Whole queries, with no more in memory than a batch. Most runs are written query by query."""
    unfinished: dict[int, pl.DataFrame] = {}
    finished: dict[int, set[int]] = {}
    for frame in frames:
        group = frame[GROUP][0]
        if group in unfinished:
            frame = pl.concat([unfinished[group], frame], how="vertical_relaxed", rechunk=False)
        numbers = frame[QUERY].to_numpy()
        starts = run_starts(numbers)
        heads = set(np.unique(numbers[starts[:-1]]).tolist())
        if not heads.isdisjoint(finished.setdefault(group, set())):
            raise ScatteredError
        finished[group] |= heads - {int(numbers[-1])}
        goes_on = numbers == numbers[-1]
        unfinished[group] = frame[np.flatnonzero(goes_on)]
        if len(heads) > 1:
            is_tidy = len(heads) == len(starts) - 1
            yield frame.head(starts[-2]) if is_tidy else frame.filter(~goes_on)
    yield from unfinished.values()


def sorted_by_query(
    frames: Iterable[pl.DataFrame], memory_mb: float
) -> Generator[pl.DataFrame, None, None]:
    rows = SortedRows(Shelf(memory_mb / 2))
    for frame in frames:
        rows.add({KEY: frame[QUERY].to_numpy().astype(np.int64), FRAME: frame})
    yield from (stretch[FRAME] for stretch in stretches(rows.runs(), rows=_ROWS_AT_ONCE))


def pieces(bucket: pl.DataFrame) -> Iterator[slice | Array]:
    """The places of some rows at a time: whole queries, each together, of one group of models."""
    keys, group = bucket[QUERY].to_numpy(), bucket[GROUP].to_numpy()
    if group.min() < group.max():
        keys = (group.astype(np.int64) << 32) | keys
    starts, order = run_starts(keys), None
    heads = np.sort(keys[starts[:-1]])
    if (heads[1:] == heads[:-1]).any() or (group[1:] < group[:-1]).any():
        order = pl.Series(keys).arg_sort().to_numpy()
        starts, group = run_starts(keys[order]), group[order]
    edges = starts[np.searchsorted(starts, np.arange(0, bucket.height, _ROWS_AT_ONCE))]
    for first, last in pairwise(np.union1d(edges, run_starts(group)).tolist()):
        yield slice(first, last) if order is None else order[first:last]
