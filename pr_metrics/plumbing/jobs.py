"""What runs the work. The local pool, Prefect and Dask differ only in this."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from threading import current_thread
from typing import Any, Protocol, TypeVar

import polars as pl

from pr_metrics.plumbing.arrays import reuse_freed_memory

S = TypeVar("S")
T = TypeVar("T")

MOST_THREADS = 8
_POOL_NAME = "pr-metrics worker"


@dataclass(frozen=True, eq=False)
class Job:
    """Work that reads rows. It and its result can be pickled and run on any machine."""

    name: str
    work: Callable[[], Any]

    def __call__(self) -> Any:
        reuse_freed_memory()
        return self.work()


class Runner(Protocol):
    def processes(self) -> int:
        """How many processes the jobs are spread over."""

    def slots(self) -> int:
        """How many jobs can run at once."""

    def step(self, name: str, work: Callable[[], T]) -> T:
        """Runs one stage in this process."""

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Any]]:
        """Runs the jobs anywhere, and yields each with its result in any order."""

    def share(self, name: str, jobs: Sequence[Job]) -> list[Any]:
        """Runs the jobs anywhere, as one step, and returns their results in order."""


class LocalRunner:
    """Threads suffice, since polars and numpy release the interpreter's lock."""

    def processes(self) -> int:
        return 1

    def slots(self) -> int:
        return min(pl.thread_pool_size(), MOST_THREADS)

    def step(self, name: str, work: Callable[[], T]) -> T:
        return work()

    def share(self, name: str, jobs: Sequence[Job]) -> list[Any]:
        found = dict(self.map(jobs))
        return [found[job] for job in jobs]

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Any]]:
        threads = self.slots()
        waiting = iter(jobs)
        running: dict[Future[Any], Job] = {}
        with ThreadPoolExecutor(threads) as pool:
            while True:
                # Only a few are ahead at a time, so finished tallies cannot pile up.
                for job in islice(waiting, threads + 1 - len(running)):
                    running[pool.submit(job)] = job
                if not running:
                    return
                finished = wait(running, return_when=FIRST_COMPLETED).done.pop()
                yield running.pop(finished), finished.result()


@dataclass(frozen=True)
class Workers:
    """Who shares the work of one pass: the processes of a `runner`, or else our own threads."""

    name: str
    runner: Runner | None = None
    processes: int = 1

    @property
    def are_apart(self) -> bool:
        return self.runner is not None

    @property
    def count(self) -> int:
        return self.processes if self.runner else pl.thread_pool_size()

    def map(self, work: Callable[[S], T], items: Sequence[S]) -> list[T]:
        if self.runner is None:
            return list(in_threads(work, items))
        jobs = [
            Job(f"{self.name} {number}/{len(items)}", partial(work, item))
            for number, item in enumerate(items, 1)
        ]
        return self.runner.share(self.name, jobs)

    def each(self, work: Callable[[S], T], items: Sequence[S]) -> list[T]:
        """Do as `map` does, for items that are too many to be a job each."""
        found = self.map(partial(_for_each, work), self.in_groups(items))
        return [one for some in found for one in some]

    def in_groups(self, items: Sequence[S]) -> list[Sequence[S]]:
        """Deal `items` out in their order, into a few groups for each worker."""
        size = -(-len(items) // (self.count * (2 if self.are_apart else 8)))
        return [items[at : at + size] for at in range(0, len(items), size or 1)]


def _for_each(work: Callable[[S], T], items: Sequence[S]) -> list[T]:
    return [work(item) for item in items]


def in_threads(work: Callable[[S], T], items: Collection[S]) -> Iterator[T]:
    """Yield the results in order. Only a few are ahead at a time, so that they cannot pile up."""
    # A thread of the pool must not wait for the pool.
    if len(items) < 2 or current_thread().name.startswith(_POOL_NAME):
        yield from map(work, items)
        return
    threads = pl.thread_pool_size()
    running: deque[Future[T]] = deque()
    try:
        for item in items:
            running.append(_pool(threads, os.getpid()).submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait([future for future in running if not future.cancel()])


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """All steps share these threads, since memory that a thread frees serves only that thread."""
    return ThreadPoolExecutor(threads, _POOL_NAME)
