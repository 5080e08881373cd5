"""Some tables and a JSON header as one ZIP file, whose checksums show any damage."""

import json
import struct
import zlib
from collections.abc import Mapping
from functools import cache
from io import BytesIO
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import polars as pl

from pr_metrics.errors import DamagedError
from pr_metrics.tally.sums import is_one
from pr_metrics.tally.tables import Tally

_HEADER = "header.json"
_SHARED = {str: pl.Categorical, int: pl.UInt32}
_FEW_ROWS = 1_000
_DAMAGE = (
    BadZipFile,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
    pl.exceptions.PolarsError,
)


def pack(header: Mapping[str, Any], tables: Tally) -> bytes:
    constants = {name: constants_of(table) for name, table in tables.items()}
    with ZipFile(buffer := BytesIO(), "w") as bundle:
        bundle.writestr(_HEADER, json.dumps({**header, "tables": constants}))
        for name, table in tables.items():
            varying = table[[key for key, value in constants[name].items() if value is None]]
            content = varying.write_ipc_stream(None, compression="lz4")
            bundle.writestr(f"{name}.arrows", content.getbuffer())
    return buffer.getvalue()


def unpack(data: bytes) -> tuple[dict[str, Any], Tally]:
    try:
        with ZipFile(BytesIO(data)) as bundle:
            header = json.loads(bundle.read(_HEADER))
            return header, {
                name: with_constants(pl.read_ipc_stream(bundle.read(f"{name}.arrows")), constants)
                for name, constants in header.pop("tables").items()
            }
    except _DAMAGE as error:
        raise DamagedError(str(error)) from None


def read_header(file: IO[bytes]) -> dict[str, Any]:
    """Read only the header of the bundle that a file ends with."""
    try:
        with ZipFile(file) as bundle:
            return dict(json.loads(bundle.read(_HEADER)))
    except _DAMAGE as error:
        raise DamagedError(str(error)) from None


@cache
def hash_in_use() -> int:
    """polars does not promise the same hashes on every machine, so a file of hashes shows this."""
    return int(pl.Series(["a text that is longer than sixteen bytes", "short"]).hash().sum())


def start_of_header(start: bytes) -> bytes | None:
    """Given the first bytes of a file, return those of its header, or None if it is no bundle."""
    # A ZIP file starts with 30 bytes about its first member, and then that member's name.
    is_bundle = start.startswith(b"PK\3\4") and start[30:].startswith(_HEADER.encode())
    return start[30 + len(_HEADER) :] if is_bundle else None


def constants_of(table: pl.DataFrame) -> dict[str, str | int | None]:
    """Map each column to the text or index that all its rows share, or to None."""
    kinds = _SHARED.values() if table.height > _FEW_ROWS else ()
    constants = {
        column.name: column[0] if column.dtype in kinds and is_one(column) else None
        for column in table
    }
    # One column must be written to give the table its height.
    return constants if None in constants.values() else dict.fromkeys(constants)


def with_constants(table: pl.DataFrame, constants: Mapping[str, str | int | None]) -> pl.DataFrame:
    return pl.DataFrame(
        [
            table[name]
            if value is None
            else pl.Series(name, [value], _SHARED[type(value)]).new_from_index(0, table.height)
            for name, value in constants.items()
        ]
    )
