"""The arithmetic of COCO's curves, for many curves that lie end to end."""

from collections.abc import Sequence

import numpy as np

from pr_metrics.plumbing.arrays import Array, divide

METRICS = ("average_precision", "coco_ap", "coco_ar")
COCO_LEVELS = tuple(np.linspace(0.5, 0.95, 10).tolist())
"""The least overlaps of the bits from 1 on. Bit 0 is that of the config's `iou`."""
_RECALLS = np.linspace(0, 1, 101)


def measure_curves(
    curve: Array, rank: Array, hit: Array, excused: Array, support: Array
) -> tuple[Array, Array, Array]:
    """Measure curves from their marked rows, which hit or are excused at some least overlap.

    All other predictions are false alarms, and count only through the `rank` of the marked ones.
    `support` has each curve's true things. Every result has the METRICS last:

    - each curve's value;
    - its whole area, of which one more true thing takes its share until it is found;
    - for each marked row, the influence of a false alarm just above it, and then its own.
    """
    curves, count = _Curves(curve, rank, hit, excused, support), len(support)
    recalled = np.bitwise_count(hit >> 1) / len(COCO_LEVELS) / np.maximum(support, 1)[curve]
    recall = np.bincount(curve, recalled, count)
    of_recall = recall, recall, np.column_stack([np.zeros(len(curve)), recalled])
    found = curves.precision([0]), curves.precision(range(1, 11)), of_recall
    values, areas, influences = (np.stack(side, axis=-1) for side in zip(*found, strict=True))
    return values, areas, influences


class _Curves:
    def __init__(
        self, curve: Array, rank: Array, hit: Array, excused: Array, support: Array
    ) -> None:
        self._curve, self._rank, self._hit, self._excused = curve, rank, hit, excused
        self._support = support
        edges = np.searchsorted(curve, np.arange(len(support) + 1))
        self._first, self._end = edges[curve], edges[curve + 1]

    def precision(self, bits: Sequence[int]) -> tuple[Array, Array, Array]:
        """Average over `bits`: the value at 101 recalls, the whole area, and the influences.

        An influence is the area's derivative by a row's weight, with the peaks where they are.
        """
        count, marked = len(self._support), len(self._curve)
        value, area = np.zeros(count), np.zeros(count)
        of_false, of_marked = np.zeros(marked), np.zeros(marked)
        for bit in bits:
            is_hit, is_excused = (one >> bit & 1 > 0 for one in (self._hit, self._excused))
            at = np.flatnonzero(is_hit)
            right, curve = self._so_far(is_hit)[at], self._curve[at]
            flagged, support = (self._rank - self._so_far(is_excused))[at], self._support[curve]
            precision = right / flagged
            peak = _peaks(precision, curve)
            reached, before = (
                np.searchsorted(_RECALLS, hits / support, "right") for hits in (right, right - 1)
            )
            points = reached - before * (right > 1)
            value += np.bincount(curve, points * precision[peak], count) / len(_RECALLS)
            width = np.bincount(peak, minlength=len(at)) / support
            area += np.bincount(curve, width * precision, count)
            falls, rises = (
                self._from_here(at, width * side / flagged) for side in (precision, 1 - precision)
            )
            rises[at] += precision[peak] / support
            of_marked += np.where(is_hit, rises, -falls * ~is_excused)
            of_false -= falls
        influence = np.column_stack([of_false, of_marked])
        return divide(value, len(bits)), area / len(bits), influence / len(bits)

    def _so_far(self, flags: Array) -> Array:
        sums = np.append(0, np.cumsum(flags))
        return sums[1:] - sums[self._first]

    def _from_here(self, at: Array, values: Array) -> Array:
        """Sum, for each marked row, the `values` of the rows `at` from there to its curve's end."""
        sums = np.zeros(len(self._curve) + 1)
        sums[at + 1] = values
        sums = np.cumsum(sums)
        return sums[self._end] - sums[:-1]


def _peaks(precision: Array, curve: Array) -> Array:
    """Find for each hit the place of the highest precision from there on, within its curve."""
    lowered = precision - 2 * curve
    peaks = np.flatnonzero(lowered == np.maximum.accumulate(lowered[::-1])[::-1])
    return peaks[np.searchsorted(peaks, np.arange(len(precision)))]
