"""Thresholds: decimal grids, and how many of them each score reaches."""

from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Literal

import numpy as np

from pr_metrics.catalog import Array

Rule = Literal[">=", ">", "<=", "<"]

_FEW = 12


def grid_size(start: float, stop: float, step: float) -> int:
    return int((Decimal(repr(stop)) - Decimal(repr(start))) / Decimal(repr(step))) + 1


def grid(start: float, stop: float, step: float) -> tuple[float, ...]:
    """Decimal arithmetic, so that a step of 0.1 gives 0.3 and not 0.30000000000000004."""
    first, width = Decimal(repr(start)), Decimal(repr(step))
    return tuple(float(first + index * width) for index in range(grid_size(start, stop, step)))


def direction(rule: Rule) -> int:
    """Times this, a higher score or threshold is always the stricter one."""
    return 1 if rule.startswith(">") else -1


def is_strict(rule: Rule) -> bool:
    return not rule.endswith("=")


def oriented(values: Array, rule: Rule) -> Array:
    return values if direction(rule) > 0 else -values


def meets(scores: Array, thresholds: float | Sequence[float], rule: Rule) -> Array:
    """`score RULE threshold`, in the scores' own precision."""
    compare = {">=": np.greater_equal, ">": np.greater, "<=": np.less_equal, "<": np.less}[rule]
    return compare(scores, _narrow(thresholds, scores.dtype))


def levels(thresholds: Sequence[float], rule: Rule) -> Array:
    """What `count_reached` counts stand for: minus infinity, then each oriented threshold."""
    return np.concatenate([[-np.inf], np.sort(oriented(np.array(thresholds, float), rule)) + 0.0])


def count_reached(scores: Array, thresholds: tuple[float, ...], rule: Rule) -> Array:
    """For each finite score, the number of `thresholds` that it meets."""
    scores = oriented(scores, rule)
    steps, even, uneven = _split(thresholds, rule, scores.dtype)
    reaches = np.greater if is_strict(rule) else np.greater_equal
    if len(uneven) > _FEW:
        return np.searchsorted(steps, scores, side="left" if is_strict(rule) else "right")
    counts = np.zeros(scores.shape, np.uint16)
    if even:
        # Round to the nearest grid point, then compare with that one: far faster than a search.
        scale, first, last = even
        with np.errstate(over="ignore"):
            nearest = scores * scale
        np.rint(nearest, out=nearest)
        np.clip(nearest, first, last, out=nearest)
        above = reaches(scores, nearest / scale)
        if first:
            nearest -= first
        counts = nearest.astype(np.uint16)
        counts += above
    for threshold in uneven:
        counts += reaches(scores, threshold)
    return counts


def _narrow(thresholds: float | Sequence[float] | Array, dtype: np.dtype) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(thresholds, float).astype(dtype)


@lru_cache(maxsize=64)
def _split(
    thresholds: tuple[float, ...], rule: Rule, dtype: np.dtype
) -> tuple[Array, tuple[float, int, int] | None, Array]:
    """All thresholds; the run of them that is exactly first/scale .. last/scale; the others."""
    wide = levels(thresholds, rule)[1:]
    steps = _narrow(wide, dtype)
    if not _FEW < len(steps) < 2**15 or dtype.itemsize < 4:
        return steps, None, steps
    with np.errstate(all="ignore"):
        scale = float(f"{1 / np.median(np.diff(wide)):.6g}")
        points = np.rint(wide * scale)
        on_grid = (points.astype(dtype) / dtype.type(scale) == steps) & (np.abs(points) < 2**15)
    run = points[on_grid]
    if len(run) <= _FEW or (np.diff(run) != 1).any():
        return steps, None, steps
    return steps, (scale, int(run[0]), int(run[-1])), steps[~on_grid]


def interval_names(edges: Sequence[float]) -> list[str]:
    """The ranges that `edges` cut the numbers into, each closed on the left."""
    texts = [repr(edge + 0.0).removesuffix(".0") for edge in edges]
    starts = ["(-inf", *(f"[{text}" for text in texts)]
    return [f"{start}, {end})" for start, end in zip(starts, [*texts, "inf"], strict=True)]
