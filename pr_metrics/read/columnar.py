"""Parquet and Arrow IPC files, and tables in memory."""

from collections.abc import Iterator, Sequence, Set
from io import BytesIO
from typing import Any

import polars as pl

from pr_metrics import storage
from pr_metrics.read import dictionary
from pr_metrics.read.files import Source
from pr_metrics.read.headers import ROW, match_columns

Span = tuple[int, int]
"""The first row, counted from 0, and the row after the last."""

_SMALL_FILE = 2**18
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
    source: Source, columns: dict[str, str], span: Span | None, batch_rows: int, coded: Set[str]
) -> Iterator[pl.DataFrame]:
    """`columns` maps each wanted name to the file's. Those in `coded` may keep a dictionary."""
    names = sorted(set(columns.values()))
    if source.format == "parquet" and source.frame is None and not is_small_parquet(source):
        plain = {name for wanted, name in columns.items() if wanted not in coded}
        frames = _row_group_runs(source, names, set(names) - plain, span, batch_rows)
    else:
        scan = _scan(source).select(map(literal, names))
        frames = _slices(scan, span, batch_rows)
    start = span[0] if span else 0
    for frame in frames:
        named = pl.DataFrame([frame[name].alias(wanted) for wanted, name in columns.items()])
        yield named.with_row_index(ROW, (start + 1) % 2**32)
        start += frame.height


def is_small_parquet(source: Source) -> bool:
    in_file = source.frame is None and not storage.is_remote(source.path)
    return in_file and source.format == "parquet" and source.size <= _SMALL_FILE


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


def _slices(scan: pl.LazyFrame, span: Span | None, batch_rows: int) -> Iterator[pl.DataFrame]:
    start, stop = span or (0, scan.select(pl.len()).collect().item())
    for at in range(start, stop, batch_rows):
        yield scan.slice(at, min(batch_rows, stop - at)).collect()


def _parquet_file(source: Source, **options: Any) -> Any:
    import pyarrow.parquet

    file = storage.open_input(source.path)
    return pyarrow.parquet.ParquetFile(file, buffer_size=2**22, pre_buffer=False, **options)


def _row_group_runs(
    source: Source, names: list[str], coded: Set[str], span: Span | None, batch_rows: int
) -> Iterator[pl.DataFrame]:
    """polars decodes numbers fastest. pyarrow keeps dictionaries, and streams a huge row group."""
    import pyarrow as pa

    plain = _parquet_file(source)
    metadata, texts = plain.metadata, (pa.string(), pa.large_string(), pa.string_view())
    kinds = {
        field.name: field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        for field in plain.schema_arrow
    }
    kept = [name for name in names if name in coded and kinds[name] in texts]
    file = _parquet_file(source, metadata=metadata, read_dictionary=kept) if kept else plain
    others = [literal(name) for name in names if name not in kept]
    sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]

    def frame_of(table: Any) -> pl.DataFrame:
        own = [dictionary.from_arrow(name, table[name]) for name in kept]
        return pl.DataFrame([*own, *pl.DataFrame(table.drop_columns(kept))])

    for start, rows, groups in _runs(sizes, span, batch_rows):
        if rows > 2 * batch_rows or storage.is_remote(source.path):
            for batch in file.iter_batches(batch_rows, groups, names):
                yield frame_of(pa.table(batch))
            continue
        frame = _scan(source).slice(start, rows).select(others).collect()
        if kept:
            frame = frame_of(file.read_row_groups(groups, kept, use_threads=False)).hstack(frame)
        if frame.height != rows:
            raise ValueError(f"its footer promises {rows:,} rows, and {frame.height:,} are there")
        yield frame


def _runs(sizes: list[int], span: Span | None, most: int) -> Iterator[tuple[int, int, list[int]]]:
    """Row groups that make a batch together: their first row, their rows, and their numbers."""
    first, last = span or (0, sum(sizes))
    groups: list[int] = []
    start = at = 0
    for index, rows in enumerate(sizes):
        if groups and (at + rows - start > most or at >= last):
            yield start, at - start, groups
            groups = []
        if rows and first <= at < last:
            start = start if groups else at
            groups.append(index)
        at += rows
    if groups:
        yield start, at - start, groups
