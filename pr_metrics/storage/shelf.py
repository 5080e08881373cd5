"""The one place where rows wait: in memory while there is room, and then in a temporary file."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedWriter
from threading import Lock
from typing import IO, Any, Protocol, Self, TypeVar

import polars as pl

from pr_metrics.plumbing.arrays import Array
from pr_metrics.storage import WRITE_BUFFER
from pr_metrics.storage.scratch import scratch_file, writing_scratch

_VIEW_BYTES = 16
"""What polars needs for each text, besides the size that it reports."""


class Spill:
    """A temporary file that threads share."""

    def __init__(self) -> None:
        self._file, self._lock = scratch_file(buffering=0), Lock()

    @contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        with self._lock:
            self._file.seek(0, 2)
            buffered: Any = BufferedWriter(self._file, WRITE_BUFFER)
            try:
                yield buffered
            finally:
                buffered.detach()

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def mapped(self) -> mmap.mmap:
        """Map the file anew, so that its pages stay in our memory only while they are used."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)


class Item(Protocol):
    @property
    def size(self) -> int:
        """The bytes that it holds in memory."""

    def written(self, file: IO[bytes], known_as: Spill) -> Self:
        """Write the item at the file's position, and return it as it lies there."""


AnyItem = TypeVar("AnyItem", bound=Item)


class Shelf:
    """Holds sorted runs, which are read in order, and piles, which are read at any place."""

    def __init__(self, memory_mb: float) -> None:
        self._room = memory_mb * 2**20
        self._spill: Spill | None = None
        self._lock = Lock()

    def put(self, item: AnyItem) -> AnyItem:
        with writing_scratch():
            with self._lock:
                self._room -= item.size
                if self._room >= 0:
                    return item
                spill = self._spill = self._spill or Spill()
            with spill.appending() as file:
                return item.written(file, spill)


@dataclass(frozen=True)
class Pile:
    """Rows in the order in which they came, from which any can be taken.

    >>> pile = Shelf(memory_mb=0).put(Pile(pl.DataFrame({"name": ["a", "b", "c"]})))
    >>> pile.take([2, 0])["name"].to_list()
    ['c', 'a']
    """

    rows: pl.DataFrame | tuple[Spill, slice]
    """A frame of one chunk, or the part of a file that it lies in."""

    @property
    def size(self) -> int:
        if isinstance(self.rows, tuple):
            return 0
        return int(self.rows.estimated_size()) + _VIEW_BYTES * self.rows.height

    def written(self, file: IO[bytes], known_as: Spill) -> "Pile":
        assert isinstance(self.rows, pl.DataFrame)
        start = file.tell() + file.write(bytes(-file.tell() % 8))
        data = self.rows.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
        file.write(data.getbuffer())
        return Pile((known_as, slice(start, file.tell())))

    def take(self, places: Array, without: Sequence[str] = ()) -> pl.DataFrame:
        import pyarrow as pa

        if isinstance(self.rows, pl.DataFrame):
            return self.rows.drop(without)[places]
        spill, part = self.rows
        table = pa.ipc.open_stream(pa.py_buffer(spill.mapped())[part]).read_all()
        return pl.DataFrame(table.drop_columns(without).take(places))
