"""Ids as keys. The id 7 is one id, whether a file holds it as a number or as text."""

from collections.abc import Sequence

import polars as pl

from pr_metrics.columns.values import to_text
from pr_metrics.errors import UnreadableError

_LONGEST_NUMBER = len(str(-(2**63)))


def as_ids(column: pl.Series) -> pl.Series:
    """Convert ids to Int64, which sorts and joins fastest, or to text if that would lose any."""
    if column.dtype.is_integer():
        numbers = column.cast(pl.Int64, strict=False)
        if numbers.null_count() == column.null_count():
            return numbers
    text = _as_text(column)
    if _as_numbers(text.head(8)).null_count() == text.head(8).null_count():
        numbers = _as_numbers(text)
        if numbers.null_count() == text.null_count():
            return numbers
    return text


def ids_like(column: pl.Series, other: pl.Series) -> pl.Series:
    """Convert `column` to the type of the ids `other`. An id that does not fit becomes null."""
    ids = as_ids(column)
    if ids.dtype == other.dtype:
        return ids
    return _as_numbers(ids) if other.dtype == pl.Int64 else ids.cast(pl.String)


def runs_of(column: pl.Series) -> pl.DataFrame:
    """List each run of one `id` with its `rows`. A query's or an image's mostly stand together."""
    runs = (column if column.dtype.is_integer() else _as_text(column)).rle().struct.unnest()
    return pl.DataFrame({"id": runs["value"], "rows": runs["len"]})


def same_kind(frames: Sequence[pl.DataFrame], name: str) -> list[pl.DataFrame]:
    if all(frame.schema[name] == pl.Int64 for frame in frames):
        return list(frames)
    return [frame.with_columns(pl.col(name).cast(pl.String)) for frame in frames]


def id_hash(ids: pl.Series) -> pl.Series:
    """Return an Int64 that is equal for equal ids, whether they are numbers or text."""
    if ids.dtype == pl.Int64:
        return ids
    hashes = ids.hash().reinterpret(signed=True)
    may_be_number = (ids.str.len_bytes() <= _LONGEST_NUMBER).any()
    return _as_numbers(ids).fill_null(hashes) if may_be_number else hashes


def concealed(column: pl.Series) -> pl.Series:
    """Hash ids or groups for the cache. Unlike `id_hash`, this leaves no number as it is."""
    return id_hash(as_ids(column)).hash().reinterpret(signed=True)


def _as_text(column: pl.Series) -> pl.Series:
    try:
        return to_text(column)
    except UnreadableError:
        if column.dtype != pl.Binary:
            raise
        # Raw bytes, such as a hash's, need not be UTF-8.
        return column.bin.encode("hex")


def _as_numbers(text: pl.Series) -> pl.Series:
    """Parse texts that spell a number in the usual way. Others, such as 007, become null."""
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() == len(numbers):
        return numbers
    return pl.select(pl.when(numbers.cast(pl.String) == text).then(numbers)).to_series()
