"""How the workers of a cluster hand each other rows that have ids or text.

The rows pass through the cache's folder, which must hold neither. So each parcel is encrypted with
a key of its own, and that key travels only with the jobs.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import polars as pl

from pr_metrics import storage
from pr_metrics.count.kept import is_within_reach
from pr_metrics.count.row_files import write_row_file
from pr_metrics.errors import DamagedError
from pr_metrics.plumbing.arrays import Array

_NONCE = bytes(12)
"""No key is used twice, so this need not change."""
_WORKER = "__worker"


@dataclass(frozen=True)
class Parcel:
    file: str
    start: int
    size: int
    height: int
    key: bytes = field(repr=False)

    def opened(self) -> pl.DataFrame:
        from cryptography.exceptions import InvalidTag

        try:
            with storage.open_input(self.file) as file:
                sealed = file.read_at(self.size, self.start)
            return pl.read_ipc_stream(_cipher(self.key).decrypt(_NONCE, sealed, None))
        except (OSError, InvalidTag):
            raise DamagedError("a parcel of rows is gone, or has changed") from None


@dataclass(frozen=True)
class Post:
    """Writes into `folder`, under names that start with `prefix`."""

    folder: str
    prefix: str

    @contextmanager
    def new_file(self) -> Iterator[str]:
        """Yield a name to write under. Where that fails, one worker must do all the work."""
        if not is_within_reach(self.folder):
            raise DamagedError("this worker does not see the folder")
        try:
            yield f"{self.prefix}.{os.urandom(8).hex()}"
        except (OSError, OverflowError) as error:
            raise DamagedError(str(error)) from None

    def send(self, frames: Sequence[pl.DataFrame], shrinks: bool = False) -> list[Parcel]:
        """`shrinks` compresses the frames, which pays only where their texts repeat."""
        parcels = list[Parcel]()
        form: dict[str, Any] = {"compat_level": pl.CompatLevel.oldest()}
        form = {"compression": "lz4"} if shrinks else form

        def write(file: IO[bytes]) -> dict[str, Any]:
            location = storage.join(self.folder, name)
            for frame in frames:
                key, plain = os.urandom(16), frame.write_ipc_stream(None, **form).getbuffer()
                start, size = file.tell(), file.write(_cipher(key).encrypt(_NONCE, plain, None))
                parcels.append(Parcel(location, start, size, frame.height, key))
            return {}

        with self.new_file() as name:
            write_row_file(self.folder, name, sum(one.estimated_size() for one in frames), write)
        return parcels

    def deal(self, frame: pl.DataFrame, workers: Array, shrinks: bool = False) -> dict[int, Parcel]:
        """Make a parcel for each of the rows' `workers`. The rows keep their order."""
        marked = frame.with_columns(pl.Series(_WORKER, workers.astype(np.uint16)))
        own = marked.partition_by(_WORKER, include_key=False, as_dict=True)
        parcels = self.send([*own.values()], shrinks)
        return {worker: parcel for (worker,), parcel in zip(own, parcels, strict=True)}


def _cipher(key: bytes) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)
