"""Finds where each box stands in its curves. Each worker takes one range of classes and scores.

A curve is one model's predictions of one class in one slice, by falling score. Ties go by the
image's id, and then by the order in the file, as in COCO's evaluation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.passes.sharing import Sharing
from pr_metrics.passes.slicing import SLICES, Reported
from pr_metrics.passes.units import MODEL
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.sorting import in_order, key_of_scores, numbered
from pr_metrics.rows.arrival import Part
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRun, stretches, taken
from pr_metrics.tasks.detection.curves import Piece
from pr_metrics.tasks.detection.image_order import ImageOrder, partition_of
from pr_metrics.tasks.matching.kept import UNIT
from pr_metrics.tasks.matching.matched import TRUE

_SCORE_BITS = 40
"""A key is a class, and then so many of the highest bits of a falling score."""


Ranked = tuple[Piece, SortedRun]
"""A piece of the ranking, with its rows in their order."""


@dataclass(frozen=True)
class Curves:
    """Numbers the curves of a class: by slicing, then by slice, then by model."""

    reported: Sequence[Reported]
    models: int

    @cached_property
    def starts(self) -> list[int]:
        """The first curve of each slicing, and then the number of all."""
        return [0, *accumulate(len(own.keys) * self.models for own in self.reported)]

    def of(self, rows: Columns) -> Array:
        """Number each row's curve in each slicing, from the class of the first row on."""
        first = (rows[KEY] - rows[KEY][0]) * self.starts[-1] + rows[MODEL]
        of_slicings = zip(self.reported, self.starts, strict=False)
        return np.stack([own.of(rows) * self.models + start + first for own, start in of_slicings])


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


def ranked(
    curves: Curves, runs: Sequence[SortedRun], plan: Plan, parts: Sequence[Part], sharing: Sharing
) -> list[Ranked]:
    """Put all rows in their order, in pieces. The KEY of their rows is the class."""
    work, ranges = partial(_rank_range, curves, runs, sharing.shelf), sharing.ranges(runs)
    found = dict(zip(ranges, sharing.map(partial(work, None), ranges), strict=True))
    if tied := [within for within, pieces in found.items() if pieces is None]:
        again = partial(work, ImageOrder(plan, parts, sharing))
        found |= zip(tied, sharing.map(again, tied), strict=True)
    return [piece for pieces in found.values() for piece in pieces or ()]


def _rank_range(
    curves: Curves,
    runs: Sequence[SortedRun],
    shelf: Shelf,
    images: ImageOrder | None,
    within: Range,
) -> list[Ranked] | None:
    """None means that a tie can only be settled with the order of all `images`."""
    found = []
    for rows in stretches(runs, within):
        rows = rows | {"class": rows[KEY] >> _SCORE_BITS}
        order = _in_order_of_curves(rows, images.ranks(rows["id"]) if images else rows["rank"])
        if not images and _partitions_tie(rows, order):
            return None
        kept = {name: rows[name] for name in (UNIT, MODEL, SLICES, "is_true", "hit", "excused")}
        rows = taken(kept | {KEY: rows["class"]}, order)
        classes = slice(int(rows[KEY][0]), int(rows[KEY][-1]) + 1)
        piece = Piece.alone(classes, curves.starts[-1], curves.of(rows), rows)
        found.append((piece, shelf.put(SortedRun(rows, len(order), rows[KEY][:1]))))
    return found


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
    owners = rows["class"] * (int(rows[MODEL].max()) + 1) + rows[MODEL]
    for keys in (rows["doubt"], owners):
        at = at.take(in_order(keys.take(at))[1])
    return at
