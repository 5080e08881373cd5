"""Some tables and a JSON header as one ZIP file, whose checksums show any damage."""

import json
import zlib
from collections.abc import Mapping
from io import BytesIO
from typing import Any
from zipfile import BadZipFile, ZipFile

import polars as pl

from pr_metrics.tally import Tally

_HEADER = "header.json"


class DamagedError(Exception):
    pass


def pack(header: Mapping[str, Any], tables: Tally) -> bytes:
    buffer = BytesIO()
    with ZipFile(buffer, "w") as bundle:
        bundle.writestr(_HEADER, json.dumps({**header, "tables": list(tables)}))
        for name, table in tables.items():
            content = BytesIO()
            table.write_ipc_stream(content, compression="lz4")
            bundle.writestr(f"{name}.arrows", content.getbuffer())
    return buffer.getvalue()


def unpack(data: bytes) -> tuple[dict[str, Any], Tally]:
    try:
        with ZipFile(BytesIO(data)) as bundle:
            header = json.loads(bundle.read(_HEADER))
            names = header.pop("tables")
            return header, {n: pl.read_ipc_stream(bundle.read(f"{n}.arrows")) for n in names}
    except (BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError, zlib.error) as error:
        raise DamagedError(str(error)) from None
