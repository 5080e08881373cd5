"""The one form in which rows lie in a file: blocks of arrays, each block with a checksum."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import polars as pl
from xxhash import xxh3_64

from pr_metrics.errors import DamagedError

Columns = dict[str, Any]
"""Arrays of equal length. FRAME may hold a frame of any other columns."""
FRAME = "frame"

Layout = Sequence[Sequence[Any]]
"""The name, the type and the further axes of each array of a block."""


def layout_of(rows: Columns) -> Layout:
    # With the widest type first, every array of a block is aligned.
    names = sorted(set(rows) - {FRAME}, key=lambda name: (-rows[name].itemsize, name))
    return [[name, rows[name].dtype.str, rows[name].shape[1:]] for name in names]


def write_block(file: IO[bytes], rows: Columns, layout: Layout, shrinks: bool = False) -> list[int]:
    """Return the block's start, its size and its checksum. `shrinks` compresses its frame."""
    pieces = [np.ascontiguousarray(rows[name]).data for name, *_ in layout]
    if FRAME in rows:
        compression: Any = "lz4" if shrinks else "uncompressed"
        pieces.append(rows[FRAME].write_ipc_stream(None, compression=compression).getbuffer())
    size = sum(piece.nbytes for piece in pieces)
    start = file.tell() + file.write(bytes(-file.tell() % 8))
    file.writelines(pieces)
    return [start, size, _checksum(pieces)]


def read_block(data: memoryview, layout: Layout, checksum: int, height: int) -> Columns:
    """Check a block, and return its arrays without a copy."""
    if _checksum([data]) != checksum:
        raise DamagedError("a block of rows has changed")
    rows: Columns = {}
    for name, kind, axes in layout:
        rows[name] = np.ndarray((height, *axes), kind, data)
        data = data[rows[name].nbytes :]
    return rows | ({FRAME: pl.read_ipc_stream(bytes(data))} if len(data) else {})


def _checksum(pieces: Sequence[memoryview]) -> int:
    hashed = xxh3_64()
    for piece in pieces:
        hashed.update(piece)
    # An Int64 must hold it.
    return hashed.intdigest() >> 1
