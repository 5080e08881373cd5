"""Finds where each box stands in its curves. Each worker takes one range of classes and scores.

A curve is one model's predictions of one class in one slice, by falling score. Ties go by the
image's id, and then by the order in the file, as in COCO's evaluation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pr_metrics.passes.slicing import SLICES, Reported
from pr_metrics.passes.units import MODEL
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.loops import loop
from pr_metrics.plumbing.sorting import in_order, key_of_scores, numbered
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRows, SortedRun, stretches
from pr_metrics.tasks.detection.image_order import ImageOrder, partition_of
from pr_metrics.tasks.matching.kept import UNIT
from pr_metrics.tasks.matching.matched import TRUE

_SCORE_BITS = 40
"""A key is a class, and then so many of the highest bits of a falling score."""


@dataclass(frozen=True)
class Curves:
    """Numbers the curves of one slicing: by slice, then by row of the report, then by model."""

    reported: Reported
    width: int
    models: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.reported.keys), self.width, self.models

    def places(self, rows: Columns) -> Array:
        return np.asarray(self.reported.of(rows) * self.width + rows["class"], np.int64)


@dataclass
class Ranked:
    """What one range holds of the curves of one slicing."""

    sizes: Array
    """For each curve: its rows, its marked rows and its true things."""
    marked: list[Columns]
    """The rows that hit or are excused at some least overlap, with their places in the range."""


def arrange(frame: pl.DataFrame, classes: Array) -> Columns:
    numbers = frame.select(UNIT, "id", "rank", pl.col("order", "hit", "excused").fill_null(0))
    # A missed thing has no score, and comes last.
    doubt = key_of_scores(-frame["score"].fill_null(-np.inf).to_numpy())
    coarse = (doubt >> 64 - _SCORE_BITS) + 2 ** (_SCORE_BITS - 1)
    return {column.name: column.to_numpy() for column in numbers} | {
        KEY: classes.astype(np.int64) << _SCORE_BITS | coarse,
        "doubt": doubt,
        "is_true": frame["truth"].to_numpy() == TRUE,
    }


def rank_range(
    slicings: Sequence[Curves],
    images: ImageOrder,
    runs: Sequence[SortedRun],
    shelf: Shelf,
    numbered_range: tuple[int, Range],
) -> tuple[list[Ranked], list[SortedRun]]:
    """Also returns the rows by unit, each with the marked rows `above` it within the range."""
    origin, within = numbered_range
    found = [Ranked(np.zeros((np.prod(curves.shape), 3), np.int64), []) for curves in slicings]
    by_unit = SortedRows(shelf)
    for rows in stretches(runs, within):
        rows = rows | {"class": (rows[KEY] >> _SCORE_BITS).astype(np.uint32)}
        order = _in_order_of_curves(rows, rows["rank"])
        if _partitions_tie(rows, order):
            order = _in_order_of_curves(rows, images.ranks(pl.Series(rows["id"])))
        is_marked = (rows["hit"] | rows["excused"]) > 0
        at = order[is_marked[order]]
        ranks, above = np.empty(len(order), np.int64), np.empty((len(slicings), len(order)), "u4")
        for curves, own, its in zip(slicings, found, above, strict=True):
            curve = curves.places(rows) * curves.models + rows[MODEL]
            _rank(order, curve, is_marked, rows["is_true"], own.sizes, ranks, its)
            marked = {name: rows[name][at] for name in ("hit", "excused")}
            places = {"curve": curve[at], "rank": ranks[at], "above": its[at]}
            own.marked.append(marked | {n: one.astype(np.uint32) for n, one in places.items()})
        by_unit.add(
            {name: rows[name] for name in ("class", MODEL, SLICES, "is_true")}
            | {KEY: rows[UNIT], "above": above.T, "is_marked": is_marked}
            | {"origin": np.full(len(order), origin, np.uint16)}
        )
    return found, by_unit.runs()


@loop(microseconds=1.5)
def _rank(
    order: Array,
    curves: Array,
    is_marked: Array,
    is_true: Array,
    sizes: Array,
    ranks: Array,
    above: Array,
) -> None:
    for row in order:
        curve = curves[row]
        ranks[row], above[row] = sizes[curve, 0] + 1, sizes[curve, 1]
        sizes[curve, 0] += 1
        sizes[curve, 1] += is_marked[row]
        sizes[curve, 2] += is_true[row]


def _partitions_tie(rows: Columns, at: Array) -> bool:
    """Whether two neighbours in the order `at` have one score but lie in different partitions."""
    partitions = partition_of(rows["rank"])
    if partitions.min() == partitions.max():
        return False
    doubt = rows["doubt"][at]
    after = np.flatnonzero(
        (doubt[1:] == doubt[:-1]) & (doubt[1:] != key_of_scores(np.array([np.inf])))
    )
    this, other = at[after], at[after + 1]
    is_one_curve = (rows[KEY][this] == rows[KEY][other]) & (rows[MODEL][this] == rows[MODEL][other])
    return bool((is_one_curve & (partitions[this] != partitions[other])).any())


def _in_order_of_curves(rows: Columns, images: Array) -> Array:
    """Sort by class, model, falling score, image and place in the file, the last one first."""
    at = in_order(numbered(images)[1] << 32 | rows["order"])[1]
    owners = rows["class"].astype(np.int64) * (int(rows[MODEL].max()) + 1) + rows[MODEL]
    for keys in (rows["doubt"], owners):
        at = at.take(in_order(keys.take(at))[1])
    return at
