"""Files of rows in the cache: blocks, between a bundle of the file's name and one about them."""

from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np
import polars as pl

from pr_metrics import storage
from pr_metrics.errors import DamagedError
from pr_metrics.storage.blocks import FRAME, Columns, layout_of, read_block, write_block
from pr_metrics.tally.bundle import constants_of, pack, read_header, with_constants
from pr_metrics.tally.tables import Tally

_PLAIN = pl.Float32, pl.Float64, pl.Int64, pl.Enum
"""Columns of these types are written as they lie in memory, unless they have nulls."""


def write_row_file(
    folder: str, name: str, size: float, write_blocks: Callable[[IO[bytes]], Mapping[str, Any]]
) -> None:
    """`write_blocks` returns what the last bundle says. `size` is about how much it writes."""

    def write(file: IO[bytes]) -> None:
        file.write(pack({"name": name}, {}))
        file.write(pack({"name": name, **write_blocks(file)}, {}))

    storage.write_spare(storage.join(folder, name), write, size)


def write_tables(folder: str, name: str, header: Mapping[str, Any], tables: Tally) -> None:
    def write_blocks(file: IO[bytes]) -> dict[str, Any]:
        return {**header, "blocks": {key: _write(file, table) for key, table in tables.items()}}

    write_row_file(folder, name, sum(t.estimated_size() for t in tables.values()), write_blocks)


def read_tables(data: memoryview) -> tuple[dict[str, Any], Tally]:
    """Undo `write_tables`, or raise DamagedError."""
    import pyarrow as pa

    header = read_header(pa.BufferReader(data))
    if (blocks := header.pop("blocks", None)) is None:
        raise DamagedError("the file is not whole")
    return header, {name: _read(data, **about) for name, about in blocks.items()}


def _write(file: IO[bytes], table: pl.DataFrame) -> dict[str, Any]:
    constants = constants_of(table)
    columns = [column for column in table if constants[column.name] is None]
    # The prefix keeps a column's name apart from FRAME.
    rows: Columns = {
        f"_{column.name}": column.to_physical().to_numpy()
        for column in columns
        if column.dtype in _PLAIN and not column.has_nulls()
    }
    if others := [column for column in columns if f"_{column.name}" not in rows]:
        rows[FRAME] = pl.DataFrame(others)
    has_text = any(column.dtype in (pl.String, pl.List) for column in others)
    names = {
        column.name: column.dtype.categories.to_list()
        for column in columns
        if isinstance(column.dtype, pl.Enum) and f"_{column.name}" in rows
    }
    block = [*write_block(file, rows, layout := layout_of(rows), has_text), table.height]
    return {"block": block, "layout": layout, "names": names, "constants": constants}


def _read(
    data: memoryview, block: list[int], layout: list[Any], names: dict[str, Any], constants: Any
) -> pl.DataFrame:
    start, size, checksum, height = block
    rows = read_block(data[start : start + size], layout, checksum, height)
    columns = rows.pop(FRAME).get_columns() if FRAME in rows else []
    for key, numbers in rows.items():
        column = pl.Series(key[1:], np.require(numbers, requirements="A"))
        if (texts := names.get(column.name)) is not None:
            column = pl.Series(column.name, texts, pl.Enum(texts)).gather(column)
        columns.append(column)
    return with_constants(pl.DataFrame(columns), constants)
