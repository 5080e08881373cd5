"""TREC runs (query, Q0, item, rank, score, run name) and qrels (query, 0, item, grade)."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import UnreadableError, shareable
from pr_metrics.sources.cells import CellReader
from pr_metrics.sources.columnar import Span
from pr_metrics.sources.lines import blocks, blocks_of_piece, numbered_lines
from pr_metrics.sources.source import Source

_RUN = ("query", "Q0", "item", "rank", "score", "run name")
_QRELS = ("query", "iteration", "item", "label")
_BEIR, _BEIR_HEADER = ("query", "item", "label"), b"query-id\tcorpus-id\tscore\n"
_TO_SPACES = bytes.maketrans(b"\t\v\f", b"   ")
_BYTES_AT_ONCE = 2**16


def header(source: Source, options: ReadOptions, wanted: Sequence[str]) -> list[str]:
    return ["query", "item", "label" if "label" in wanted else "score"]


def read(
    source: Source,
    options: ReadOptions,
    wanted: Sequence[str],
    numeric: Collection[str],
    span: Span | None = None,
) -> Iterator[pl.DataFrame]:
    names = header(source, options, wanted)
    fields: Sequence[str] = _QRELS if "label" in wanted else _RUN
    cells = CellReader(options, names[2:])
    first, stream = 1, blocks(source.path, options.encoding)
    start = list(islice(stream, 1))
    if fields == _QRELS and b"".join(start).startswith(_BEIR_HEADER):
        fields = _BEIR
    if span:
        cells.fix_marks()
        first, start, stream = span[0] + 1, [], blocks_of_piece(source, options.encoding, span)
    for block in chain(start, stream):
        if first == 1 and fields == _BEIR:
            block, first = block.removeprefix(_BEIR_HEADER), 2
            if not block:
                continue
        if (batch := _regular_lines(block, fields, names)) is None:
            block = _single_spaced(block)
            batch = _regular_lines(block, fields, names)
        if batch is not None:
            count = batch.height
            batch = batch.with_columns(pl.int_range(first, first + count).alias(ROW))
        else:
            count = block.count(b"\n")
            batch = _any_lines(block, first, fields)
            batch = batch.with_columns(cells.clean(batch.select(names[2], ROW)))
        first += count
        yield from batch.select(*(name for name in names if name in wanted), ROW).iter_slices(
            500_000
        )


def _single_spaced(block: bytes) -> bytes:
    """Return the block with one space between fields and none at the start of a line."""
    if b"\t" in block or b"\v" in block or b"\f" in block:
        block = block.translate(_TO_SPACES)
    codes = np.frombuffer(block, np.uint8)
    spaces, ends = codes == ord(" "), codes == ord("\n")
    ends |= spaces
    spaces[1:] &= ends[:-1]
    return codes[~spaces].tobytes() if spaces.any() else block


def _regular_lines(block: bytes, fields: Sequence[str], names: list[str]) -> pl.DataFrame | None:
    """Parse a block quickly. Return None if a line is a comment, or its fields do not fit."""
    if not (gaps := _single_gaps(block)):
        return None
    used = {*names, fields[-1]}
    try:
        batch = pl.read_csv(
            block,
            has_header=False,
            separator="\t" if b"\t" in block else " ",
            quote_char=None,
            schema=dict.fromkeys(fields, pl.String) | {names[2]: pl.Float64},
            columns=[place for place, name in enumerate(fields) if name in used],
        )
    # polars takes some first bytes for the mark of a compressed file.
    except (pl.exceptions.PolarsError, OSError):
        return None
    # No line lacks its last field, and all together have no more: so each has exactly its own.
    if batch[fields[-1]].has_nulls() or gaps != batch.height * len(fields):
        return None
    return None if b"#" in block and batch["query"].str.starts_with("#").any() else batch[names]


def _single_gaps(block: bytes) -> int:
    """Count the blanks and line ends. Return 0 if one comes first or follows another."""
    codes, count = np.frombuffer(block, np.uint8), 0
    for start in range(0, len(codes), _BYTES_AT_ONCE):
        gaps = codes[start : start + _BYTES_AT_ONCE + 1] <= ord(" ")
        if (gaps[1:] & gaps[:-1]).any():
            return 0
        count += int(np.count_nonzero(gaps[:_BYTES_AT_ONCE]))
    return count if codes[0] > ord(" ") else 0


def _any_lines(block: bytes, first: int, fields: Sequence[str]) -> pl.DataFrame:
    text = pl.col("text")
    lines = numbered_lines(block, first).filter(text != "", ~text.str.starts_with("#"))
    words = lines["text"].str.strip_chars_end(" ").str.splitn(" ", len(fields) + 1).struct.unnest()
    words.columns = [*fields, "rest"]
    wrong = words[fields[-1]].is_null()
    if fields == _BEIR:
        wrong |= words["rest"].is_not_null()
    elif fields == _QRELS:
        # A run given in their place would have its ranks read as grades.
        wrong |= words["rest"].str.contains(r"^[-+]?\.?[0-9]").fill_null(False)
    else:
        # An item with a space in it would have its rank read as its score.
        wrong |= words["rest"].is_not_null() & ~words["rank"].str.contains("^[0-9]+$")
    if wrong.any():
        _, line = lines.filter(wrong).row(0)
        kind = "a run" if fields == _RUN else "qrels"
        raise UnreadableError(
            shareable(
                f"Line {line} is no line of {kind}, which has {len(fields)} fields: "
                f"{', '.join(fields)}. Repair it, or check the dataset's `path`, `truth` and "
                "`format`."
            )
        )
    return words.with_columns(lines["line"].alias(ROW))
