"""One file of a dataset, and how to tell whether it is still the version that was listed."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pr_metrics import storage
from pr_metrics.config.reading import Format
from pr_metrics.errors import StorageError, UnreadableError
from pr_metrics.sources.listing import stamp_of

if TYPE_CHECKING:
    import polars as pl

Keys = tuple[tuple[str, str | None], ...]

_LOGGED = ("delta", "iceberg")
"""These are read at the version that was listed."""


@dataclass(frozen=True)
class Source:
    """One file of a dataset, or one table in memory."""

    path: str
    format: Format
    size: int
    stamp: str
    """Changes whenever the content may have. In a cloud, a space and the version follow."""
    keys: Keys = ()
    """The hive keys on its path, as text."""
    model: str | None = None
    frame: "pl.DataFrame | pl.LazyFrame | None" = field(default=None, compare=False)
    columns: tuple[str, ...] = field(default=(), compare=False)
    """The columns of its Delta or Iceberg table. One that is younger than the file is null."""
    handle: Any = field(default=None, compare=False, repr=False)
    """What that table's library needs to read it."""
    rows: int | None = field(default=None, compare=False)
    """How many rows that table's log says it has, if it does."""
    is_stand_in: bool = False
    """Whether it has no rows, and stands for the predictions that a partition of labels lacks."""
    cuts: Mapping[int, int] = field(default_factory=dict, compare=False)
    """Where the pieces of a text file start, and the last ends: the byte after so many lines."""
    dealt: "Callable[[], Iterator[pl.DataFrame]] | None" = field(default=None, compare=False)
    """Yields one worker's rows in place of the file's, where a cluster has dealt those out."""

    @property
    def listed_stamp(self) -> str:
        """The stamp without the version, which is how stored runs know a file."""
        return self.stamp.partition(" ")[0]


def with_versions(sources: Sequence[Source]) -> list[Source]:
    """The sources, with the version of each remote file added to its stamp.

    A listing gives only sizes and whole seconds, which two versions can share. This costs a
    request for each file, so it is for the files that a run needs.
    """
    remote = [
        source
        for source in sources
        if storage.is_remote(source.path) and source.format not in _LOGGED
    ]
    with ThreadPoolExecutor(16) as pool:
        versions = dict(zip(remote, pool.map(_version, remote), strict=True))
    return [
        replace(source, stamp=f"{source.stamp} {versions[source]}")
        if source in versions
        else source
        for source in sources
    ]


@contextmanager
def unchanged(sources: Sequence[Source]) -> Iterator[None]:
    """Raises StorageError unless the files are the listed versions before and after the block."""
    _check(sources)
    try:
        yield
    except UnreadableError:
        # A file that was replaced halfway through looks damaged, although neither version is.
        _check(sources)
        raise
    _check(sources)


def _check(sources: Sequence[Source]) -> None:
    for source in sources:
        # A table in memory has no stamp.
        if not source.stamp or source.format in _LOGGED:
            continue
        listed, _, version = source.stamp.partition(" ")
        expected = version if storage.is_remote(source.path) else listed
        if expected and _version(source) != expected:
            raise StorageError(
                f"{source.path} changed while it was read. Run again when its writer is done."
            )


def _version(source: Source) -> str:
    try:
        with storage.named_failures(source.path):
            if not storage.is_remote(source.path):
                return stamp_of(os.stat(source.path))
            with storage.open_input(source.path) as file:
                about = file.metadata()
    except FileNotFoundError:
        raise StorageError(f"{source.path} vanished while it was read. Run again.") from None
    return b"-".join(
        about.get(name, b"") for name in ("ETag", "Last-Modified", "generation")
    ).decode()


@dataclass(frozen=True, eq=False)
class FileSet:
    """Files that are counted, and cached, only together."""

    sources: tuple[Source, ...]
    depends_on: object
    """What else changes their counts, besides the files and their labels."""


def file_sets(
    keys: Mapping[Source, Any], depends_on: Callable[[Any], object]
) -> dict[str, FileSet]:
    """Put the files with equal keys into a set, and return each file's set by its path."""
    together: dict[object, list[Source]] = {}
    for source, key in keys.items():
        together.setdefault(key, []).append(source)
    sets = (FileSet(tuple(files), depends_on(key)) for key, files in together.items())
    return {source.path: file_set for file_set in sets for source in file_set.sources}
