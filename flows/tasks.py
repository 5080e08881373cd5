"""The pipeline's steps and jobs as Prefect tasks, on threads or on Dask."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import polars as pl
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.states import Failed, State
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from pr_metrics.config.model import Config
from pr_metrics.errors import ConfigError, DataError
from pr_metrics.flows.cluster import Cluster
from pr_metrics.plumbing.jobs import MOST_THREADS, Job, Runner
from pr_metrics.plumbing.waiting import Watch
from pr_metrics.report.sharing import shared_sentence
from pr_metrics.tally.tables import Tally

T = TypeVar("T")

RETRY_SECONDS = [1.0, 5.0, 20.0]
WAITING_CANNOT_HELP = (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


class Sealed:
    """Hides a value from Prefect, which would search a task's inputs and keep its result.

    `take` empties the box, so that Prefect does not keep a large tally in memory.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def take(self) -> Any:
        value, self.value = self.value, None
        return value


def _is_storage_error(task: object, task_run: object, state: State) -> bool:
    return isinstance(state.data, OSError) and not isinstance(state.data, WAITING_CANNOT_HELP)


@task(
    name="count",
    task_run_name="{name}",
    retries=len(RETRY_SECONDS),
    retry_delay_seconds=RETRY_SECONDS,
    retry_condition_fn=_is_storage_error,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def perform(name: str, work: Sealed) -> Any:
    try:
        return Sealed(work.value())
    except OSError:
        raise
    except Exception as error:
        # Prefect would log the message of an error that is raised, and that may quote a row.
        log_where(error)
        return Failed(message=shared_sentence(error), data=error)


def _outcome(work: Sealed) -> Sealed | tuple[Exception, str]:
    """Return an error with its traceback, since Dask would log its message too."""
    try:
        return Sealed(work.value())
    except Exception as error:
        return error, "".join(traceback.format_tb(error.__traceback__))


def log_where(error: Exception, where: str = "") -> None:
    """Log the traceback of an unexpected error, without its message."""
    if not isinstance(error, ConfigError | DataError | OSError):
        where = where or "".join(traceback.format_tb(error.__traceback__))
        get_run_logger().error("Traceback of a %s:\n%s", type(error).__name__, where)


def run_step(name: str, work: Callable[[], T]) -> T:
    state = perform.with_options(name=name)(name, Sealed(work), return_state=True)
    outcome: Any = state.result()
    return outcome.take()


class Threads:
    """Runs jobs in this process."""

    def __init__(self) -> None:
        self._threads = min(pl.thread_pool_size(), MOST_THREADS)
        self.task_runner: TaskRunner[Any] = ThreadPoolTaskRunner(max_workers=self._threads)

    def slots(self) -> int:
        return self._threads

    def processes(self) -> int:
        return 1

    def watch(self) -> nullcontext[None]:
        return nullcontext()


class PrefectRunner:
    def __init__(self, workers: Threads | Cluster) -> None:
        self._workers = workers

    def processes(self) -> int:
        with self._workers.watch():
            return self._workers.processes()

    def slots(self) -> int:
        with self._workers.watch():
            return self._workers.slots()

    def step(self, name: str, work: Callable[[], T]) -> T:
        return run_step(name, work)

    def share(self, name: str, jobs: Sequence[Job]) -> list[Any]:
        """The step is one task, since each task costs the flow and a worker a tenth of a second."""
        assert isinstance(self._workers, Cluster)
        found: dict[Job, Any] = {}
        with self._workers.watch() as watch:
            run_step(name, partial(_run_the_rest, self._workers, watch, jobs, found))
            watch.check()
        return [found[job] for job in jobs]

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Tally]]:
        """Keeps a few jobs ahead of the workers, so that tallies do not pile up unmerged."""
        waiting = iter(jobs)
        running: dict[PrefectFuture[Any], Job] = {}
        done: SimpleQueue[PrefectFuture[Any]] = SimpleQueue()
        if not jobs:
            return
        with self._workers.watch() as watch:
            for _ in jobs:
                for job in islice(waiting, max(0, 2 * self._workers.slots() - len(running))):
                    parameters = {"name": job.name, "work": Sealed(job)}
                    future = self._workers.task_runner.submit(perform, parameters)
                    running[future] = job
                    future.add_done_callback(done.put)
                future = _next_done(done, watch)
                yield running.pop(future), future.result().take()


def _run_the_rest(
    cluster: Cluster, watch: Watch, jobs: Sequence[Job], found: dict[Job, Any]
) -> None:
    """Add the results that `found` lacks, so that a retry repeats only the jobs that failed."""
    done: SimpleQueue[Any] = SimpleQueue()
    left = (job for job in jobs if job not in found)
    running = {cluster.submit(job.name, _outcome, Sealed(job)): job for job in left}
    for future in running:
        future.add_done_callback(done.put)
    failures = []
    while running:
        try:
            future = _next_done(done, watch)
        except TimeoutError:
            return  # The caller raises it, since Prefect would try again.
        job, outcome = running.pop(future), future.result()
        if isinstance(outcome, Sealed):
            found[job] = outcome.take()
        else:
            failures.append(outcome)
    if failures:
        log_where(*failures[0])
        raise failures[0][0]


def _next_done(done: SimpleQueue[T], watch: Watch | None) -> T:
    while True:
        with suppress(Empty):
            return done.get(timeout=0.5)
        if watch:
            watch.check()


@contextmanager
def runner_for(config: Config) -> Iterator[Runner]:
    workers = Cluster(config.dask.address, config.dask.workers) if config.dask else Threads()
    with workers.task_runner:
        yield PrefectRunner(workers)
