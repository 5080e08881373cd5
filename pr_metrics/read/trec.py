"""TREC runs (query, Q0, item, rank, score, run name) and qrels (query, 0, item, grade)."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv

from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import UnreadableError
from pr_metrics.read.cells import CellReader
from pr_metrics.read.files import Source
from pr_metrics.read.headers import ROW
from pr_metrics.read.lines import arrow_input, blocks, excerpt, numbered_lines

_RUN = ("query", "Q0", "item", "rank", "score", "run name")
_QRELS = ("query", "iteration", "item", "label")
_TO_SPACES = bytes.maketrans(b"\t\v\f", b"   ")


def header(source: Source, options: ReadOptions, wanted: Sequence[str]) -> list[str]:
    return ["query", "item", "label" if "label" in wanted else "score"]


def read(
    source: Source, options: ReadOptions, wanted: Sequence[str], numeric: Collection[str]
) -> Iterator[pl.DataFrame]:
    names = header(source, options, wanted)
    fields = _QRELS if "label" in wanted else _RUN
    cells = CellReader(options, names[2:])
    first = 1
    for block in blocks(source.path, options.encoding):
        block, count = _single_spaced(block)
        batch = _regular_lines(block, fields, names)
        if batch is not None and batch.height == count:
            batch = batch.with_columns(pl.int_range(first, first + count).alias(ROW))
        else:
            batch = _any_lines(block, first, fields)
            batch = batch.with_columns(cells.clean(batch.select(names[2], ROW)))
        first += count
        yield from batch.select(*(name for name in names if name in wanted), ROW).iter_slices(
            500_000
        )


def _single_spaced(block: bytes) -> tuple[bytes, int]:
    """The block with one space between fields and none at a line's start, and its line count."""
    if b"\t" in block or b"\v" in block or b"\f" in block:
        block = block.translate(_TO_SPACES)
    codes = np.frombuffer(block, np.uint8)
    spaces, ends = codes == ord(" "), codes == ord("\n")
    count = int(np.count_nonzero(ends))
    ends |= spaces
    spaces[1:] &= ends[:-1]
    return (codes[~spaces].tobytes() if spaces.any() else block), count


def _regular_lines(block: bytes, fields: Sequence[str], names: list[str]) -> pl.DataFrame | None:
    """The fast way. None where a line is a comment, has other fields, or holds no number."""
    types = dict(zip(names, (pa.string(), pa.string(), pa.float64()), strict=True))
    try:
        table = csv.read_csv(
            arrow_input(block),
            csv.ReadOptions(column_names=fields),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(
                include_columns=names, column_types=types, null_values=[], check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    batch = pl.DataFrame(table)
    return None if b"#" in block and batch["query"].str.starts_with("#").any() else batch


def _any_lines(block: bytes, first: int, fields: Sequence[str]) -> pl.DataFrame:
    text = pl.col("text")
    lines = numbered_lines(block, first).filter(text != "", ~text.str.starts_with("#"))
    words = lines["text"].str.strip_chars_end(" ").str.splitn(" ", len(fields) + 1).struct.unnest()
    words.columns = [*fields, "rest"]
    wrong = words[fields[-1]].is_null()
    if fields == _QRELS:
        # A run given in their place would have its ranks read as grades.
        wrong |= words["rest"].str.contains(r"^[-+]?\.?[0-9]").fill_null(False)
    else:
        # An item with a space in it would have its rank read as its score.
        wrong |= words["rest"].is_not_null() & ~words["rank"].str.contains("^[0-9]+$")
    if wrong.any():
        found, line = lines.filter(wrong).row(0)
        kind = "qrels" if fields == _QRELS else "a run"
        raise UnreadableError(
            f"Line {line} is {excerpt(found)}, but a line of {kind} has {len(fields)} fields: "
            f"{', '.join(fields)}. Repair it, or check the dataset's `path`, `truth` and `format`."
        )
    return words.with_columns(lines["line"].alias(ROW))
