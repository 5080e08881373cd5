"""The arithmetic of COCO's curves, one piece of the ranking at a time.

A peak is a hit whose precision no later hit exceeds. Each hit counts with the precision of the next
peak. So a piece needs only a few numbers for each curve from the other pieces, and any worker can
measure it. Those arrays go by class, by curve of that class, and by least overlap.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.loops import loop
from pr_metrics.storage.blocks import Columns

METRICS = ("average_precision", "coco_ap", "coco_ar")
COCO_LEVELS = tuple(np.linspace(0.5, 0.95, 10).tolist())
"""The least overlaps of the bits from 1 on. Bit 0 is that of the config's `iou`."""
_LEVELS = 1 + len(COCO_LEVELS)
_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Piece:
    """Some neighbours in the ranking. A point of a curve is its hits and its flagged rows."""

    classes: slice
    support: Array
    """Each curve's true things."""
    end: Array
    """The point at which the piece ends."""
    next_peak: Array
    """The first peak after the piece."""
    last_peak: Array
    """The hits at the last peak before the piece."""
    later: Array
    """The `slopes` of all later pieces together."""

    @classmethod
    def alone(cls, classes: slice, of_class: int, curves: Array, rows: Columns) -> "Piece":
        """Count the rows as if no others were. `curves` has each row's curve in each slicing."""
        size = (classes.stop - classes.start) * of_class

        def counted(which: Any) -> Array:
            return np.bincount(curves[:, which].ravel(), minlength=size).reshape(-1, of_class)

        def by_level(bits: Array) -> Array:
            at = np.flatnonzero(bits)
            return np.stack([counted(at[bits[at] >> bit & 1 > 0]) for bit in range(_LEVELS)], -1)

        flagged = counted(slice(None))[..., None] - by_level(rows["excused"])
        end = np.stack([by_level(rows["hit"]), flagged], -1)
        none = np.zeros_like(end)
        return cls(classes, counted(rows["is_true"]), end, none, none[..., 0], none * 0.0)


@dataclass(frozen=True)
class Walk:
    """What the hits of one piece come to."""

    first_peak: Array
    last_peak: Array
    sums: Array
    """The precision at the 101 recalls, and the precision of every hit."""
    slopes: Array
    """How much that of every hit falls by a false alarm above it, and rises by a hit."""


def joined_up(
    pieces: Sequence[Piece], walk: Callable[[Sequence[Piece]], Sequence[Walk]]
) -> list[Piece]:
    """Tell each piece what it must know of the others. `walk` runs `measure` on every piece."""
    support = _in_all(pieces, [piece.support for piece in pieces])
    ends = [piece.end for piece in pieces]
    pieces = [
        replace(piece, support=support[piece.classes], end=piece.end + start)
        for piece, start in zip(pieces, _before(pieces, ends, np.add), strict=True)
    ]
    if len(pieces) < 2:
        return pieces
    peaks = _after(pieces, [own.first_peak for own in walk(pieces)], _higher)
    pieces = [replace(piece, next_peak=peak) for piece, peak in zip(pieces, peaks, strict=True)]
    walks = walk(pieces)
    lasts = _before(pieces, [own.last_peak for own in walks], np.maximum)
    slopes = _after(pieces, [own.slopes for own in walks], np.add)
    return [
        replace(piece, last_peak=last, later=later)
        for piece, last, later in zip(pieces, lasts, slopes, strict=True)
    ]


def measure(piece: Piece, curves: Array, rows: Columns, influences: Array | None = None) -> Walk:
    """Walk over a piece's rows, and add their `influences` on the first two METRICS if wanted.

    An influence is the area's derivative by a row's weight, with the peaks where they are.
    """
    point, peak = (_flat(own).copy() for own in (piece.end, piece.next_peak))
    last, (sums, slopes) = np.zeros(point.shape[:2], np.int64), np.zeros((2, *point.shape))
    bits, support = (rows["hit"], rows["excused"]), piece.support.ravel()
    is_peak, own = np.zeros(curves.shape, rows["hit"].dtype), np.zeros((*curves.shape, 2))
    alarms = np.zeros(len(support), np.int64)
    for of_slicing in zip(curves, is_peak, own if influences is None else influences, strict=True):
        _walk_up(*of_slicing, *bits, support, _RECALLS, alarms, point, peak, last, sums, slopes)
    if influences is not None:
        earlier = _flat(piece.last_peak).copy()
        right, flagged = peak[..., 0], np.maximum(peak[..., 1], 1)
        of_peak = np.stack([right, flagged - right], -1) / flagged[..., None] ** 2.0
        left = slopes + _flat(piece.later) + (point[..., 0] - earlier)[..., None] * of_peak
        for of_slicing in zip(curves, is_peak, influences, strict=True):
            _walk_down(*of_slicing, *bits, alarms, point, earlier, left)
        influences /= np.maximum(support, 1)[curves][..., None] * [1, len(COCO_LEVELS)]
    shape = piece.support.shape
    return Walk(*(own.reshape(*shape, *own.shape[1:]) for own in (peak, last, sums, slopes)))


def values_of(pieces: Sequence[Piece], walks: Sequence[Walk]) -> tuple[Array, Array, Array]:
    """Return each curve's true things, and its values and whole areas with the METRICS last.

    One more true thing takes its share of the whole area, until it is found.
    """
    support, hits = (
        _in_all(pieces, found, np.maximum)
        for found in ([own.support for own in pieces], [own.end[..., 0] for own in pieces])
    )
    sums, true = _in_all(pieces, [own.sums for own in walks]), np.maximum(support, 1)[..., None]
    recall = hits[..., 1:].sum(axis=-1) / len(COCO_LEVELS) / true[..., 0]
    values, areas = (
        np.stack([own[..., 0], own[..., 1:].mean(axis=-1), recall], -1)
        for own in (sums[..., 0] / len(_RECALLS), sums[..., 1] / true)
    )
    return support, values, areas


def recalled(hit: Array) -> Array:
    """The share of COCO's least overlaps at which each row hits."""
    return np.bitwise_count(hit >> 1) / len(COCO_LEVELS)


@loop(microseconds=8)
def _walk_up(
    curves: Array,
    is_peak: Array,
    influences: Array,
    hit: Array,
    excused: Array,
    support: Array,
    recalls: Array,
    alarms: Array,
    point: Array,
    peak: Array,
    last: Array,
    sums: Array,
    slopes: Array,
) -> None:
    """Move `point` from the end to the start. `alarms` holds its step at all levels alike."""
    for row in range(len(curves) - 1, -1, -1):
        curve, hits, excuses = curves[row], np.int64(hit[row]), np.int64(excused[row])
        for level in range(_LEVELS if hits | excuses else 0):
            right, flagged = point[curve, level, 0], point[curve, level, 1] - alarms[curve]
            point[curve, level, 1] += excuses >> level & 1
            if hits >> level & 1:
                point[curve, level, 0] -= 1
                if right * peak[curve, level, 1] >= peak[curve, level, 0] * flagged:
                    peak[curve, level, 0], peak[curve, level, 1] = right, flagged
                    last[curve, level] = max(last[curve, level], right)
                    is_peak[row] |= 1 << level
                precision = peak[curve, level, 0] / peak[curve, level, 1]
                steps = _reached(right, support[curve], recalls)
                steps -= _reached(right - 1, support[curve], recalls)
                sums[curve, level, 0] += steps * precision
                sums[curve, level, 1] += precision
                slopes[curve, level, 0] += precision / peak[curve, level, 1]
                slopes[curve, level, 1] += (1 - precision) / peak[curve, level, 1]
                influences[row, min(level, 1)] += precision
        alarms[curve] += 1


def _reached(hits: Any, support: Any, recalls: Array) -> int:
    """Count the recalls that so many hits reach. Even the recall of 0 takes one hit."""
    count = int(hits * (len(recalls) - 1) // max(support, 1))
    while hits and count < len(recalls) and recalls[count] <= hits / support:
        count += 1
    return count


@loop(microseconds=8)
def _walk_down(
    curves: Array,
    is_peak: Array,
    influences: Array,
    hit: Array,
    excused: Array,
    alarms: Array,
    point: Array,
    last: Array,
    left: Array,
) -> None:
    """Move `point` back to the end. `left` holds the slopes of the peaks that are still to come."""
    for row in range(len(curves)):
        curve, hits, excuses = curves[row], np.int64(hit[row]), np.int64(excused[row])
        alarms[curve] -= 1
        for level in range(_LEVELS):
            if excuses >> level & 1:
                point[curve, level, 1] -= 1
            elif not hits >> level & 1:
                influences[row, min(level, 1)] -= left[curve, level, 0]
            else:
                influences[row, min(level, 1)] += left[curve, level, 1]
                point[curve, level, 0] += 1
                if is_peak[row] >> level & 1:
                    right, flagged = point[curve, level, 0], point[curve, level, 1] - alarms[curve]
                    width, last[curve, level] = right - last[curve, level], right
                    left[curve, level, 0] -= width * (right / flagged) / flagged
                    left[curve, level, 1] -= width * (1 - right / flagged) / flagged


def _flat(by_class: Array) -> Array:
    return by_class.reshape(-1, *by_class.shape[2:])


def _higher(point: Array, later: Array) -> Array:
    is_lower = point[..., :1] * later[..., 1:] < later[..., :1] * point[..., 1:]
    return np.where(is_lower | (point[..., :1] == 0), later, point)


def _in_all(pieces: Sequence[Piece], found: Sequence[Array], combine: Any = np.add) -> Array:
    whole = _nothing(pieces, found)
    for piece, own in zip(pieces, found, strict=True):
        whole[piece.classes] = combine(own, whole[piece.classes])
    return whole


def _before(pieces: Sequence[Piece], found: Sequence[Array], combine: Any) -> Iterator[Array]:
    """Combine, for each piece, what was `found` in the pieces before it."""
    so_far = _nothing(pieces, found)
    for piece, own in zip(pieces, found, strict=True):
        yield so_far[piece.classes].copy()
        so_far[piece.classes] = combine(own, so_far[piece.classes])


def _after(pieces: Sequence[Piece], found: Sequence[Array], combine: Any) -> list[Array]:
    return list(_before(pieces[::-1], found[::-1], combine))[::-1]


def _nothing(pieces: Sequence[Piece], found: Sequence[Array]) -> Array:
    classes = max(piece.classes.stop for piece in pieces)
    return np.zeros((classes, *found[0].shape[1:]), found[0].dtype)
