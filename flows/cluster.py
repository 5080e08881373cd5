"""Dask workers, through prefect-dask. They get the names of files and send back tallies."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from uuid import uuid4

from prefect import get_client
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from pr_metrics.errors import ConfigError, listed, missing_extra
from pr_metrics.plumbing.waiting import Watch
from pr_metrics.storage import without_secrets

_LOCAL_SETTINGS = {
    # Dask tells workers to hand freed memory back at once. Asking for it again for every array
    # doubles the time of a run.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # These wake many times a second, to feed a dashboard that this cluster does not have.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


def require_dask() -> None:
    if find_spec("prefect_dask") is None:
        raise ConfigError(
            f"The config has `dask`, but prefect-dask is not installed. {missing_extra('dask')}"
        )


def local_cluster(workers: int | None = None) -> Any:
    """Start worker processes on this machine, each with one thread."""
    import dask
    from distributed import LocalCluster

    with dask.config.set(_LOCAL_SETTINGS):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        )


class Cluster:
    """The cluster at `address`, or else worker processes here. It starts with the first job."""

    def __init__(self, address: str | None, workers: int | None) -> None:
        require_dask()
        from prefect_dask import DaskTaskRunner

        self.task_runner = (
            DaskTaskRunner(address=address)
            if address
            else DaskTaskRunner(cluster_class=local_cluster, cluster_kwargs={"workers": workers})
        )
        self._needs_check = address is not None
        self._where = f" at {without_secrets(address)}" if address else ""
        self._client: Any = None
        self._heartbeats: set[float] = set()

    def watch(self) -> Watch:
        remedy = "Start some, or remove dask from the config."
        return Watch(f"Dask workers{self._where}", self._has_live_workers, remedy)

    def _has_live_workers(self) -> bool:
        """A frozen worker stays listed for minutes, so its heartbeat must have moved on too."""
        if self._client is None:
            return False
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        before, self._heartbeats = (
            self._heartbeats,
            {worker["last_seen"] for worker in workers.values()},
        )
        return bool(self._heartbeats - before)

    def slots(self) -> int:
        """How many jobs can run at once. Asked anew each time, since workers come and go."""
        threads = self._threads()
        if self._needs_check and threads:
            self._needs_check = False
            self._check_that_workers_reach_prefect()
        return max(1, sum(threads.values()))

    def processes(self) -> int:
        return len(self._threads())

    def _threads(self) -> dict[str, int]:
        """Connect if need be, which `watch` waits for, and ask each worker's number of threads."""
        self._client = self.task_runner.client
        return dict(self._client.nthreads())

    def submit(self, name: str, function: Callable[[Any], Any], argument: Any) -> Any:
        """Give Dask a call that is no task of Prefect's, and return its future."""
        return self.task_runner.client.submit(function, argument, key=f"{name}-{uuid4().hex}")

    def _check_that_workers_reach_prefect(self) -> None:
        settings = get_current_settings()
        if settings.api.key or settings.api.auth_string or not settings.api.url:
            return  # A server with a login is one that was set up to be reached.
        reached = self.task_runner.client.run(_reaches_prefect, settings.api.url)
        if cut_off := [worker for worker, reaches in reached.items() if not reaches]:
            raise ConfigError(
                f"These Dask workers cannot reach the Prefect API: {listed(cut_off)}. "
                "Set PREFECT_API_URL to a server that every worker can reach."
            )


def _reaches_prefect(url: str) -> bool:
    with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
        return client.api_healthcheck() is None
