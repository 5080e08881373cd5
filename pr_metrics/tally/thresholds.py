"""Thresholds: decimal grids, and how many of them each score reaches."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

import numpy as np

from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.sorting import steps_reached

Rule = Literal[">=", ">", "<=", "<"]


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


def meets(scores: Array, thresholds: float | Sequence[float] | Array, rule: Rule) -> Array:
    """`score RULE threshold`, in the scores' own precision."""
    compare = {">=": np.greater_equal, ">": np.greater, "<=": np.less_equal, "<": np.less}[rule]
    return compare(scores, _narrow(thresholds, scores.dtype))


def levels(thresholds: Sequence[float], rule: Rule) -> Array:
    """What `count_reached` counts stand for: minus infinity, then each oriented threshold."""
    return np.concatenate([[-np.inf], np.sort(oriented(np.array(thresholds, float), rule)) + 0.0])


def count_reached(scores: Array, thresholds: tuple[float, ...], rule: Rule) -> Array:
    """For each finite score, the number of `thresholds` that it meets.

    >>> count_reached(np.array([0.1, 0.5, 0.9]), (0.5, 0.8), ">=").tolist()
    [0, 1, 2]
    """
    return steps_reached(oriented(scores, rule), least_scores(thresholds, rule, scores.dtype))


def least_scores(thresholds: Sequence[float], rule: Rule, dtype: np.dtype) -> Array:
    """List, rising, the least oriented score of this type that meets each threshold."""
    steps = _narrow(levels(thresholds, rule)[1:], dtype).astype(np.float64)
    return np.nextafter(steps, np.inf) if is_strict(rule) else steps


def _narrow(thresholds: float | Sequence[float] | Array, dtype: np.dtype) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(thresholds, float).astype(dtype)


def interval_names(edges: Sequence[float]) -> list[str]:
    """The ranges that `edges` cut the numbers into, each closed on the left."""
    texts = [repr(edge + 0.0).removesuffix(".0") for edge in edges]
    starts = ["(-inf", *(f"[{text}" for text in texts)]
    return [f"{start}, {end})" for start, end in zip(starts, [*texts, "inf"], strict=True)]
