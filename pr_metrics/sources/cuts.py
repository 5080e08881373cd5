"""Finds where a large text file can be cut at a line's end, so that workers can share it.

A cut is only a guess. Each reader checks that its piece reads as it would within the whole file,
and else raises DamagedError. The file is then read whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pr_metrics import storage
from pr_metrics.plumbing.arrays import CHUNK
from pr_metrics.sources.files import compression_of
from pr_metrics.sources.lines import BLOCK_BYTES, GZIP
from pr_metrics.sources.source import Source


@dataclass(frozen=True)
class Survey:
    """What some bytes of a file hold."""

    lines: int
    quotes: int
    first_ends: dict[int, tuple[int, int]]
    """After an even (0) and an odd (1) number of quotes: the lines up to the first line's end, and
    the byte after it."""


def can_be_cut(source: Source, encoding: str) -> bool:
    if source.format not in ("csv", "ndjson", "trec") or compression_of(source.path):
        return False
    try:
        return b'\n"'.decode(encoding) == '\n"' and storage.read_start(source.path)[:2] != GZIP
    except (LookupError, ValueError, OSError):
        return False


def survey(source: Source, within: tuple[int, int]) -> Survey:
    lines = quotes = 0
    first_ends: dict[int, tuple[int, int]] = {}
    with storage.named_failures(source.path), storage.open_input(source.path) as file:
        file.seek(within[0])
        step = BLOCK_BYTES if storage.is_remote(source.path) else CHUNK
        for start in range(*within, step):
            codes = np.frombuffer(file.read(min(step, within[1] - start)), np.uint8)
            is_end = codes == ord("\n")
            is_quote = codes == ord('"') if source.format == "csv" else is_end[:0]
            if start == within[0]:
                ends = np.flatnonzero(is_end)
                odd = np.flatnonzero(is_quote).searchsorted(ends) % 2
                for parity, at in zip(*np.unique(odd, return_index=True), strict=True):
                    first_ends[int(parity)] = int(at) + 1, start + int(ends[at]) + 1
            lines += int(np.count_nonzero(is_end))
            quotes += int(np.count_nonzero(is_quote))
    return Survey(lines, quotes, first_ends)


def with_cuts(source: Source, surveys: Sequence[Survey]) -> Source:
    """Cut near the start of each of the `surveys` but the first, outside of any quotes."""
    cuts, lines, quotes = {0: 0}, 0, 0
    for number, own in enumerate(surveys):
        if number and (end := own.first_ends.get(quotes % 2)) and end[1] < source.size:
            cuts[lines + end[0]] = end[1]
        lines, quotes = lines + own.lines, quotes + own.quotes
    return replace(source, cuts=cuts | {lines + 1: source.size}) if len(cuts) > 1 else source
