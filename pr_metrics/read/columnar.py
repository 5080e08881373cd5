"""Parquet and Arrow IPC files, and tables in memory."""

from collections.abc import Iterator, Sequence
from io import BytesIO

import polars as pl

from pr_metrics import storage
from pr_metrics.read.files import Source
from pr_metrics.read.headers import ROW, match_columns

Span = tuple[int, int]
"""The first row, counted from 0, and the row after the last."""

_MOST_ROWS_AT_ONCE = 4_000_000


def header(source: Source) -> list[str]:
    if _is_remote_parquet(source):
        return list(_parquet_file(source).schema_arrow.names)
    return _scan(source).collect_schema().names()


def row_groups(source: Source) -> list[int]:
    """The rows in each stretch of the file that can be read by itself."""
    if source.format != "parquet" or source.frame is not None:
        return [_scan(source).select(pl.len()).collect().item()]
    metadata = _parquet_file(source).metadata
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def read(
    source: Source, columns: dict[str, str], span: Span | None, batch_rows: int
) -> Iterator[pl.DataFrame]:
    """`columns` maps each wanted name to the file's."""
    groups = row_groups(source)
    start, stop = span or (0, sum(groups))
    selection = [pl.col(literal(name)).alias(wanted) for wanted, name in columns.items()]
    in_file = source.format == "parquet" and source.frame is None
    if _is_remote_parquet(source) or (in_file and max(groups, default=0) > 2 * batch_rows):
        frames = _stream(source, groups, sorted(set(columns.values())), start, stop, batch_rows)
    else:
        scan = _scan(source).select(literal(name) for name in set(columns.values()))
        steps = range(start, stop, batch_rows)
        frames = (scan.slice(at, min(batch_rows, stop - at)).collect() for at in steps)
    for frame in frames:
        yield frame.select(selection).with_row_index(ROW, (start + 1) % 2**32)
        start += frame.height


def read_together(sources: Sequence[Source], wanted: Sequence[str], file: str) -> pl.DataFrame:
    """Many small local Parquet files in one scan. Raises where their schemas differ."""
    paths = [source.path for source in sources]
    scan = pl.scan_parquet(paths, glob=False, hive_partitioning=False, include_file_paths=file)
    columns = match_columns(scan.collect_schema().names(), wanted)
    frame = (
        scan.select(
            *(pl.col(literal(name)).alias(as_wanted) for as_wanted, name in columns.items()),
            pl.col(file).cast(pl.Enum(paths)).to_physical().cast(pl.UInt32),
        )
        .with_row_index(ROW, 1)
        .head(_MOST_ROWS_AT_ONCE)
        .collect()
    )
    if frame.height == _MOST_ROWS_AT_ONCE:
        raise pl.exceptions.ComputeError("too many rows to read at once")
    starts = pl.when(pl.col(file).ne_missing(pl.col(file).shift())).then(pl.col(ROW) - 1)
    return frame.with_columns(pl.col(ROW) - starts.forward_fill())


def literal(name: str) -> str:
    """polars takes `*` and `^...$` for patterns; a column of that name needs one that fits it."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return f"^{pl.escape_regex(name)}$"
    return name


def _is_remote_parquet(source: Source) -> bool:
    return source.format == "parquet" and storage.is_remote(source.path)


def _scan(source: Source) -> pl.LazyFrame:
    if source.frame is not None:
        return source.frame.lazy()
    if source.format == "parquet":
        return pl.scan_parquet(source.path, glob=False, hive_partitioning=False)
    if storage.is_remote(source.path):
        return pl.scan_ipc(BytesIO(storage.read_bytes(source.path)))
    return pl.scan_ipc(source.path, glob=False, hive_partitioning=False)


def _parquet_file(source: Source):  # type: ignore[no-untyped-def]
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        storage.open_input(source.path), buffer_size=2**22, pre_buffer=False
    )


def _stream(
    source: Source, groups: list[int], columns: list[str], start: int, stop: int, batch_rows: int
) -> Iterator[pl.DataFrame]:
    """polars decodes a row group whole; pyarrow goes through a huge one in flat memory."""
    chosen, at = [], 0
    for index, rows in enumerate(groups):
        if start <= at < stop:
            chosen.append(index)
        at += rows
    for batch in _parquet_file(source).iter_batches(batch_rows, chosen, columns):
        yield pl.DataFrame(batch)
