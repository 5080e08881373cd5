"""The one sort of whole numbers, keys for what is not a whole number, and a search among steps.

Each loop here only does what a call of numpy does, so a small table uses that call.
"""

from typing import Any

import numpy as np

from pr_metrics.plumbing.arrays import Array, run_starts
from pr_metrics.plumbing.loops import loop

_MOST_BUCKETS, _FEW_BUCKETS = 2**18, 2**9
_SMALL_BUCKET = 24
_GUIDES = 2**12


def in_order(keys: Array) -> tuple[Array, Array]:
    """Return the Int64 `keys` in rising order, and where each stood. Equal keys keep their order.

    >>> [side.tolist() for side in in_order(np.array([7, -2, 7, 0]))]
    [[-2, 0, 7, 7], [1, 3, 0, 2]]
    """
    keys, count = keys.astype(np.int64, copy=False), len(keys)
    # A few keys tell most that are out of order, so that those do not pay for this test.
    if all((some[1:] >= some[:-1]).all() for some in (keys[:: count // 64 + 1], keys)):
        return keys, np.arange(count, dtype=np.uint32)
    ordered, order = np.empty((2, count), np.int64), np.empty((2, count), np.uint32)
    ends = np.empty(_MOST_BUCKETS + 1, np.uint32)
    waiting = np.empty((count // _SMALL_BUCKET + 1, 2), np.int64)
    if _sort.run_if_compiled(keys, ordered, order, ends, waiting):
        return ordered[0], order[0]
    order = np.argsort(keys, kind="stable").astype(np.uint32)
    return keys[order], order


def numbered(keys: Array) -> tuple[Array, Array]:
    """Return the distinct Int64 keys in rising order, and each key's place among them."""
    ordered, order = in_order(keys)
    starts, places = run_starts(ordered), np.empty(len(keys), np.int64)
    places[order] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return ordered[starts[:-1]], places


def repeats_in(keys: Array) -> Array:
    """List each of some 64-bit keys once for each time that it comes again."""
    ordered = in_order(keys.view(np.int64))[0]
    return ordered[1:][ordered[1:] == ordered[:-1]]


def has_repeat(keys: Array) -> bool:
    return len(repeats_in(keys)) > 0


def steps_reached(values: Array, steps: Array) -> Array:
    """Count, for each of the `values`, the rising `steps` that are not above it.

    >>> steps_reached(np.array([0.1, 0.5, 0.9]), np.array([0.5, 0.8])).tolist()
    [0, 1, 2]
    """
    flat, steps = values.ravel(), steps.astype(np.float64)
    counts = np.empty(len(flat), np.min_scalar_type(len(steps)))
    if not _count_steps.run_if_compiled(flat, steps, *guide_to(steps, flat[:_GUIDES]), counts):
        counts[:] = np.searchsorted(steps, flat, "right")
    return counts.reshape(values.shape)


def key_of_scores(scores: Array) -> Array:
    """Return whole numbers that are in the same order as the scores, and equal where those are."""
    keys = np.add(scores, 0.0, dtype=np.float64).view(np.int64)
    if keys.min(initial=0) < 0:
        keys ^= (keys >> 63) & np.int64(2**63 - 1)
    return keys


def guide_to(steps: Array, usual: Array) -> tuple[Array, float, float]:
    """Cut the range of some `usual` values evenly, and count the rising `steps` below each cut.

    Returns those counts, the start of the range, and the number of cuts in a length of 1.
    """
    low, high = float(usual.min(initial=np.inf)), float(usual.max(initial=-np.inf))
    scale = _GUIDES / (high - low) if 1e-300 < high - low < np.inf else np.nan
    with np.errstate(all="ignore"):
        cuts = np.fmin(np.maximum((steps - low) * scale + 1, 0), _GUIDES + 2).astype(np.intp)
    return np.bincount(cuts + 1, minlength=_GUIDES + 4).cumsum().astype(np.uint32), low, scale


def steps_below(value: Any, steps: Array, guide: Array, low: float, scale: float) -> Any:
    """Count the steps that are not above `value`, searching only among those of its own cut."""
    # The same arithmetic as in `guide_to`. It never falls as the value rises, and NaN comes last.
    place = (value - low) * scale + 1
    cut = np.uint32(max(place, 0.0) if place < _GUIDES + 2 else _GUIDES + 2)
    first, end = np.int64(guide[cut]), np.int64(guide[cut + np.uint32(1)])
    while first < end:
        middle = (first + end) >> 1
        first, end = (first, middle) if value < steps[middle] else (middle + 1, end)
    return first


@loop(microseconds=0.08)
def _count_steps(
    values: Array, steps: Array, guide: Array, low: float, scale: float, counts: Array
) -> None:
    for at in range(len(values)):
        counts[at] = steps_below(np.float64(values[at]), steps, guide, low, scale)


@loop(microseconds=0.1)
def _sort(keys: Array, ordered: Array, order: Array, ends: Array, waiting: Array) -> None:
    """Deal the keys into buckets of equal width, and large buckets again. Then mend the rest.

    The second rows of `ordered` and `order` hold a bucket while it is dealt again.
    """
    into, into_order, spare, spare_order = ordered[0], order[0], ordered[1], order[1]
    left = _deal(keys, None, into, into_order, 0, ends, waiting, 0) if len(keys) else 0
    while left:
        left -= 1
        start, size, differs = waiting[left, 0], waiting[left, 1], 0
        bucket, places = into[start : start + size], into_order[start : start + size]
        for at in range(len(bucket)):
            spare[at], spare_order[at] = bucket[at], places[at]
            differs |= bucket[at] ^ bucket[0]
        if differs:
            left = _deal(spare[:size], spare_order, into, into_order, start, ends, waiting, left)
    for end in range(1, len(keys)):
        key = into[end]
        if key < into[end - 1]:
            place, at = into_order[end], end
            while at > 0 and key < into[at - 1]:
                into[at], into_order[at] = into[at - 1], into_order[at - 1]
                at -= 1
            into[at], into_order[at] = key, place


def _deal(
    keys: Array,
    places: Array | None,
    into: Array,
    into_order: Array,
    start: Any,
    ends: Array,
    waiting: Array,
    left: int,
) -> int:
    """Write the keys by bucket from `start` on, and add the large buckets to those `waiting`."""
    low = high = keys[0]
    for at in range(len(keys)):
        low, high = min(low, keys[at]), max(high, keys[at])
    width, shift = np.uint64(high - low), np.uint64(0)
    # Many keys are first dealt into a few buckets, each of which fits in the processor's cache.
    most = 2 * len(keys) if len(keys) <= _MOST_BUCKETS // 2 else _FEW_BUCKETS
    while width >> shift >= np.uint64(most):
        shift += np.uint64(1)
    buckets = np.int64(width >> shift) + 1
    for bucket in range(buckets):
        ends[bucket] = 0
    for at in range(len(keys)):
        ends[np.uint64(keys[at] - low) >> shift] += 1
    for bucket in range(buckets):
        size = np.int64(ends[bucket])
        if size > _SMALL_BUCKET and shift:
            waiting[left, 0], waiting[left, 1] = start, size
            left += 1
        ends[bucket] = start
        start += size
    for at in range(len(keys)):
        own = np.uint64(keys[at] - low) >> shift
        into[ends[own]], into_order[ends[own]] = keys[at], at if places is None else places[at]
        ends[own] += 1
    return left
