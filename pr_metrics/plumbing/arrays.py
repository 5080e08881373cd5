"""Small helpers for numpy arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CHUNK = 2**18
"""How many values to work on at a time. More would not fit in the processor's cache."""
MIXER = np.uint64(0x9E3779B97F4A7C15)
"""Multiplying by this spreads whole numbers evenly over 64 bits, and keeps them distinct."""


def reuse_freed_memory() -> None:
    """Spare each new array the slow first touch of memory that comes fresh from the system.

    glibc reuses only blocks up to the size of the largest that it has seen freed, at most 32 MB.
    This frees such a block, without ever touching it.
    """
    np.empty(2**25 - 2**14, np.uint8)


def divide(top: Any, bottom: Any) -> Array:
    """Divide without a warning. 0 / 0 is NaN, which means undefined until a table is written."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(top, bottom)


def in_chunks(values: Array, size: int = CHUNK) -> Iterator[Array]:
    """Yield views of `values` that hold `size` items each."""
    return (values[start : start + size] for start in range(0, len(values), size))


def run_starts(*columns: Array) -> Array:
    """Find where each run of equal rows starts, and then where the last one ends."""
    changes = np.ones(len(columns[0]) + 1, bool)
    changes[1:-1] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        changes[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def spans(starts: Array, lengths: Array) -> Array:
    """List the places from each start on, for its length, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
