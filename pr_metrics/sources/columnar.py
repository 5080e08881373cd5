"""Parquet and Arrow IPC files, and tables in memory."""

from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from itertools import accumulate
from typing import Any

import polars as pl

from pr_metrics import storage
from pr_metrics.columns.headers import ROW, match_columns
from pr_metrics.sources.source import Source

Span = tuple[int, int]
"""The first row, counted from 0, and the row after the last. In a text file these are lines."""

Categories = Mapping[str, pl.Categorical]
"""For each wanted column, the Categorical type that it is given if it holds text."""

_SMALL_FILE = 2**18
_MOST_ROWS_AT_ONCE = 4_000_000


def header(source: Source) -> list[str]:
    if _is_remote_parquet(source):
        return list(_parquet_file(source).schema_arrow.names)
    if stream := _arrow_stream(source):
        return list(stream.schema.names)
    return _scan(source).collect_schema().names()


def row_groups(source: Source) -> list[int]:
    """Return the number of rows in each row group. A file of another format is one group."""
    if source.format != "parquet" or source.frame is not None:
        return [_scan(source).select(pl.len()).collect().item()]
    metadata = _parquet_file(source).metadata
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def read(
    source: Source, wanted: Sequence[str], span: Span | None, rows: int, categories: Categories
) -> Iterator[pl.DataFrame]:
    """Yield batches of at most `rows` rows, with the wanted columns that the file has."""
    is_large = source.format == "parquet" and source.frame is None and not is_small_parquet(source)
    sizes = row_groups(source) if is_large else []
    frames: Iterator[pl.DataFrame]
    if stream := _arrow_stream(source):
        batches = (pl.DataFrame(batch).lazy() for batch in stream)
        frames = (batch.select(_selected(batch, wanted, categories)).collect() for batch in batches)
    elif _is_remote_parquet(source) or max(sizes, default=0) > 2 * rows:
        first, last = span or (0, sum(sizes))
        starts = enumerate(accumulate(sizes[:-1], initial=0))
        groups = [index for index, start in starts if first <= start < last]
        frames = _streamed(source, wanted, groups, rows, categories)
    else:
        scan = _scan(source)
        span = span or (0, sum(sizes) or scan.select(pl.len()).collect().item())
        frames = _slices(scan.select(_selected(scan, wanted, categories)), span, rows)
    start = span[0] if span else 0
    for frame in frames:
        yield frame.with_row_index(ROW, (start + 1) % 2**32)
        start += frame.height


def is_small_parquet(source: Source) -> bool:
    in_file = source.frame is None and not storage.is_remote(source.path)
    return in_file and source.format == "parquet" and source.size <= _SMALL_FILE


def read_together(
    sources: Sequence[Source], wanted: Sequence[str], file: str, categories: Categories
) -> pl.DataFrame:
    """Read many small local Parquet files in one scan. Raises if their schemas differ."""
    paths = [source.path for source in sources]
    scan = pl.scan_parquet(paths, glob=False, hive_partitioning=False, include_file_paths=file)
    frame = (
        scan.select(
            *_selected(scan, wanted, categories),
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
    """Escape a column name that polars would take for a pattern, such as `*` or `^...$`."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return f"^{pl.escape_regex(name)}$"
    return name


def _matched(names: list[str], wanted: Sequence[str]) -> dict[str, str]:
    """Match the wanted columns. If none is there, take the first, so that the lack is noticed."""
    return match_columns(names, wanted) or {name: name for name in names[:1]}


def _selected(scan: pl.LazyFrame, wanted: Sequence[str], categories: Categories) -> list[pl.Expr]:
    """Select the wanted columns. A cast within the scan converts each distinct text only once."""
    schema, selected = scan.collect_schema(), []
    for alias, name in _matched(schema.names(), wanted).items():
        column = pl.col(literal(name))
        if alias in categories and schema[name] in (pl.String, pl.Categorical, pl.Enum):
            column = column.cast(categories[alias])
        selected.append(column.alias(alias))
    return selected


def _is_remote_parquet(source: Source) -> bool:
    return source.format == "parquet" and storage.is_remote(source.path)


def _arrow_stream(source: Source) -> Any:
    """Open an Arrow stream, which has no footer and so cannot be scanned. None for other files."""
    if source.format != "ipc":
        return None
    import pyarrow.ipc

    file = storage.open_input(source.path)
    is_stream = file.read(4) == b"\xff" * 4
    file.seek(0)
    return pyarrow.ipc.open_stream(file) if is_stream else None


def _scan(source: Source) -> pl.LazyFrame:
    if source.frame is not None:
        return source.frame.lazy()
    if source.format == "parquet":
        return pl.scan_parquet(source.path, glob=False, hive_partitioning=False)
    if storage.is_remote(source.path):
        return pl.scan_ipc(BytesIO(storage.read_bytes(source.path)))
    return pl.scan_ipc(source.path, glob=False, hive_partitioning=False)


def _slices(scan: pl.LazyFrame, span: Span, batch_rows: int) -> Iterator[pl.DataFrame]:
    for start in range(*span, batch_rows):
        rows = min(batch_rows, span[1] - start)
        frame = scan.slice(start, rows).collect()
        if frame.height != rows:
            raise ValueError(f"its footer promises {rows:,} rows, and {frame.height:,} are there")
        yield frame


def _parquet_file(source: Source, **options: Any) -> Any:
    import pyarrow.parquet

    file = storage.open_input(source.path)
    # In nanoseconds, which is the default, Spark's 9999-12-31 would overflow into the past.
    options |= {"coerce_int96_timestamp_unit": "us"}
    return pyarrow.parquet.ParquetFile(file, buffer_size=2**22, pre_buffer=False, **options)


def _streamed(
    source: Source, wanted: Sequence[str], groups: list[int], most: int, categories: Categories
) -> Iterator[pl.DataFrame]:
    """Read row groups piece by piece with pyarrow, since polars holds a whole one in memory."""
    plain = _parquet_file(source)
    columns = _matched(plain.schema_arrow.names, wanted)
    schema = pl.DataFrame(plain.schema_arrow.empty_table().select([*set(columns.values())])).schema
    texts = {name for name in schema if schema[name] in (pl.String, pl.Categorical)}
    texts -= {name for alias, name in columns.items() if alias not in categories}
    file = _parquet_file(source, metadata=plain.metadata, read_dictionary=list(texts))
    for batch in file.iter_batches(most, groups, schema.names()):
        yield pl.DataFrame(
            [
                pl.Series(alias, batch[name].dictionary, pl.String)
                .cast(categories[alias])
                .gather(pl.Series(batch[name].indices))
                if name in texts
                else pl.Series(alias, batch[name])
                for alias, name in columns.items()
            ]
        )
