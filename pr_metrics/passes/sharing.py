"""How a pass shares its work out, among threads or among the workers of a cluster.

First each kept piece of rows is sorted by the pass's key. That is cached beside the piece, so a
night sorts only its new files. Then each worker takes one range of the keys from all runs.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, TypeVar

import numpy as np

from pr_metrics import storage
from pr_metrics.config.plan import Plan, digest
from pr_metrics.count.row_files import write_row_file
from pr_metrics.errors import DamagedError
from pr_metrics.passes.post import Post
from pr_metrics.plumbing.jobs import Workers
from pr_metrics.rows.arrival import Part
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.deleting import delete_files
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Blocks, Range, SortedRun, like_ranges
from pr_metrics.tally.bundle import hash_in_use, read_header

S = TypeVar("S")
T = TypeVar("T")

Arranged = Iterable[tuple[str, Columns, Mapping[str, Any]]]
"""Rows with a KEY, each under the name of the runs that they join, and with the run's `about`."""
Arrange = Callable[[Any, int], Arranged]
"""Takes a batch, and a number that no other batch has."""

LEAST_SHARE = 2**17
"""Fewer rows than this are not worth a job of their own."""
_LEAST_CACHED = 2**14


@dataclass(frozen=True)
class BatchSource:
    """What one job reads."""

    read: Callable[[], Iterable[Any]]
    piece: str | None = None
    """The name of the kept piece that they come from."""
    files: tuple[str, ...] = ()


def batches_of(
    parts: Sequence[Part], read: Callable[[Sequence[Part]], Iterable[Any]]
) -> list[BatchSource]:
    """List each kept piece of the `parts` by itself, and then the parts that were not kept."""
    found = []
    for part in parts:
        sources = {source.path: source for source in part.sources}
        for name, paths in (part.kept or {}).items():
            files = tuple(sorted(paths))
            own = replace(part, sources=tuple(sources[path] for path in files), kept={name: paths})
            found.append(BatchSource(partial(read, [own]), name, files))
    return found + [BatchSource(partial(read, [part])) for part in parts if part.kept is None]


class Sharing:
    """The workers of one pass, and the place where they leave runs for each other."""

    def __init__(self, plan: Plan, parts: Sequence[Part], workers: Workers) -> None:
        self._workers, self._folder = workers, parts[0].keep_in or ""
        settings = plan.model_dump_json(exclude={"window", "as_of"})
        self._stamp = digest([settings, parts[0].with_lost, sorted(parts[0].factors.items())])
        # The rest of the memory is for the stretches and the sums.
        self.shelf = Shelf(plan.limits.memory_mb / 16)
        self.post, self.count = Post(self._folder, os.urandom(12).hex()), workers.count
        if workers.are_apart:
            self.shelf = _SharedShelf(self.post)

    def __enter__(self) -> "Sharing":
        return self

    def __exit__(self, *_: object) -> None:
        if self._workers.are_apart:
            prefix = self.post.prefix
            with suppress(OSError):
                delete_files(self._folder, self._folder, lambda file: file.name.startswith(prefix))

    def map(self, work: Callable[[S], T], items: Sequence[S]) -> list[T]:
        return _or_raised(self._workers.map(partial(_or_damage, hash_in_use(), work), items))

    def each(self, work: Callable[[S], T], items: Sequence[S]) -> list[T]:
        return _or_raised(self._workers.each(partial(_or_damage, hash_in_use(), work), items))

    def sorted_runs(
        self,
        step: object,
        sources: Sequence[BatchSource],
        arrange: Arrange,
        depends_on: object = None,
    ) -> dict[str, list[SortedRun]]:
        """Sort what `arrange` makes of each batch. `step` tells it from the pass's other sorts."""
        suffix = digest([self._workers.name, step])[:8]
        stamp = digest([self._stamp, depends_on])
        sort = partial(_sorted_runs, self._folder, suffix, stamp, arrange, self.shelf)
        runs = defaultdict(list)
        for found in self.each(sort, list(enumerate(sources))):
            for run in found:
                runs[run.about["name"]].append(run)
        return runs

    def in_groups(self, items: Sequence[S]) -> list[Sequence[S]]:
        return self._workers.in_groups(items)

    def shares(self, runs: Sequence[SortedRun]) -> int:
        return max(min(self._workers.count, sum(run.height for run in runs) // LEAST_SHARE), 1)

    def ranges(self, runs: Sequence[SortedRun]) -> list[Range]:
        marks = np.concatenate([np.zeros(0, np.int64), *(run.marks for run in runs)])
        return like_ranges(marks, self.shares(runs))


class _SharedShelf(Shelf):
    """Writes every run where the workers of a cluster can read it."""

    def __init__(self, post: Post) -> None:
        self._post = post

    def put(self, run: Any) -> Any:
        with self._post.new_file() as name:
            return _write(self._post.folder, name, "", [run])[0]


def _or_damage(our_hash: int, work: Callable[[S], Any], item: S) -> Any:
    """The pass then starts again from the files, so to a cluster this is no failed task."""
    if hash_in_use() != our_hash:
        return DamagedError("this worker hashes ids in another way, so equal ones would not meet")
    try:
        return work(item)
    except DamagedError as error:
        return error


def _or_raised(found: list[Any]) -> list[Any]:
    for result in found:
        if isinstance(result, DamagedError):
            raise result
    return found


def _sorted_runs(
    folder: str,
    suffix: str,
    stamp: str,
    arrange: Arrange,
    shelf: Shelf,
    numbered: tuple[int, BatchSource],
) -> list[SortedRun]:
    number, source = numbered
    runs = _arranged(source, number, arrange)
    if source.piece:
        name, own = f"{source.piece}.{suffix}", digest([stamp, source.files, hash_in_use()])
        if (cached := _read(folder, name, own)) is not None:
            return cached
        runs = iter(made := list(runs))
        if sum(run.height for run in made) >= _LEAST_CACHED:
            with suppress(OSError):
                return _write(folder, name, own, made)
    return list(map(shelf.put, runs))


def _arranged(source: BatchSource, number: int, arrange: Arrange) -> Iterator[SortedRun]:
    for count, batch in enumerate(source.read()):
        for name, rows, about in arrange(batch, int(digest([source.piece or number, count]), 16)):
            if len(rows[KEY]):
                yield SortedRun.of(rows, {**about, "name": name})


def _write(folder: str, name: str, stamp: str, runs: Sequence[SortedRun]) -> list[SortedRun]:
    written = list[SortedRun]()

    def write_blocks(file: IO[bytes]) -> dict[str, Any]:
        written[:] = [run.written(file, storage.join(folder, name)) for run in runs]
        described = [
            [run.rows.layout, run.rows.index.tolist(), run.height, run.marks.tolist(), run.about]
            for run in written
            if isinstance(run.rows, Blocks)
        ]
        return {"stamp": stamp, "runs": described}

    write_row_file(folder, name, sum(run.size for run in runs), write_blocks)
    return written


def _read(folder: str, name: str, stamp: str) -> list[SortedRun] | None:
    location = storage.join(folder, name)
    with suppress(OSError, DamagedError), storage.open_input(location) as file:
        header = read_header(file)
        if (header["name"], header.get("stamp")) == (name, stamp):
            return [
                SortedRun(Blocks(location, layout, np.array(index)), height, np.array(marks), about)
                for layout, index, height, marks, about in header["runs"]
            ]
    return None
