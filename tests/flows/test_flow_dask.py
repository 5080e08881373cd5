"""The same reports from Dask's worker processes as from one process."""

import os
import sys
import time
from functools import partial

import cases
import polars as pl
import psutil
import pytest
import yaml
from distributed import Client
from flow_cases import PASSES, assert_same_reports, write_config
from reviews import log, reviewed

import pr_metrics
from pr_metrics.datasets import dealt_units
from pr_metrics.errors import ConfigError, StorageError
from pr_metrics.flows import launch
from pr_metrics.flows.cluster import local_cluster
from pr_metrics.flows.tasks import runner_for
from pr_metrics.plumbing.jobs import Job
from pr_metrics.tasks.known import load_config

pytestmark = pytest.mark.usefixtures("prefect_api")
SETS = 12


@pytest.fixture(autouse=True)
def a_job_for_each_file(monkeypatch):
    monkeypatch.setattr("pr_metrics.datasets.parts._LEAST_BYTES", 1)


def config_in(folder, **keys):
    datasets = {"first": "set0.parquet", "others": "set[1-9]*.parquet"}
    return write_config(
        folder, SETS, datasets=datasets, gates=[PASSES], metrics=["roc_auc"], **keys
    )


@pytest.fixture
def expected(tmp_path):
    return pr_metrics.evaluate(config_in(tmp_path / "local"))


def workers_here():
    children = psutil.Process().children()
    return [each for each in children if "--multiprocessing-fork" in each.cmdline()]


@pytest.mark.slow
def test_a_worker_count_starts_and_stops_a_cluster(tmp_path, expected):
    config = config_in(tmp_path, dask={"workers": 2})
    seen, listening = [], set()

    def look(done, total):
        seen.append(len(workers_here()))
        for process in [psutil.Process(), *workers_here()]:
            sockets = process.net_connections()
            listening.update(each.laddr.ip for each in sockets if each.status == "LISTEN")

    result = launch.run(config, progress=look)
    assert_same_reports(result, expected)
    assert max(seen) == 2
    assert listening == {"127.0.0.1"}
    assert workers_here() == []


@pytest.mark.slow
def test_local_workers_keep_freed_memory_for_the_next_array(monkeypatch):
    # Workers would inherit the variable from this process.
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        assert list(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == [None]


@pytest.mark.slow
def test_a_worker_that_is_killed_midway_changes_nothing(tmp_path, expected):
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        pids = client.run(os.getpid)
        killed = []

        def kill_a_busy_worker(done, total):
            busy = [worker for worker, jobs in client.processing().items() if jobs]
            if done and busy and not killed:
                psutil.Process(pids[busy[0]]).kill()
                killed.append(done / total)

        dask = {"address": cluster.scheduler_address}
        config = config_in(tmp_path, dask=dask)
        result = launch.run(config, progress=kill_a_busy_worker)
    assert 0 < killed[0] < 1
    assert result.manifest["files_read"] == SETS
    assert_same_reports(result, expected)


def noting(folder, number):
    """Job 1 meets a storage error the first time, and job 9 an error that quotes a row."""
    with open(folder / str(number), "a") as file:
        is_first, _ = file.tell() == 0, file.write("x")
    if number == 1 and is_first:
        raise StorageError("the bucket is busy")
    return number if number != 9 else float("secret")


@pytest.mark.slow
def test_a_shared_step_repeats_only_the_job_that_failed(tmp_path, capfd, caplog):
    config = load_config(config_in(tmp_path / "flow", dask={"workers": 2}))
    jobs = [Job(f"job {n}", partial(noting, tmp_path, n)) for n in (0, 1, 2, 9)]
    with runner_for(config) as runner:
        assert runner.share("step", jobs[:3]) == [0, 1, 2]
        with pytest.raises(ValueError, match="secret"):
            runner.share("step", jobs[3:])
    assert [(tmp_path / name).read_text() for name in "0129"] == ["x", "xx", "x", "x"]
    logged = "".join(capfd.readouterr()) + caplog.text
    assert "in noting" in logged and "convert string to float" not in logged


@pytest.mark.slow
def test_a_long_first_step_does_not_give_up_on_workers_that_are_there(tmp_path, monkeypatch):
    with runner_for(load_config(config_in(tmp_path, dask={"workers": 2}))) as runner:
        assert runner.processes() == 2
        monkeypatch.setattr("pr_metrics.plumbing.waiting.ASK_EVERY_SECONDS", 0.2)
        monkeypatch.setattr("pr_metrics.plumbing.waiting.PATIENCE_SECONDS", 5)
        assert runner.share("step", [Job("long", partial(time.sleep, 7))]) == [None]


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_dask", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[dask\]'"):
        launch.run(write_config(tmp_path, dask={"workers": 2}))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["spans", "detection"])
def test_workers_match_spans_and_boxes(tmp_path, name):
    example = cases.ROOT / f"configs/{name}.yaml"
    config = yaml.safe_load(example.read_text().replace(" data/", f" {example.parent}/data/"))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | {"dask": {"workers": 2}}))
    result = launch.run(str(tmp_path / "config.yaml"), output=str(tmp_path / "out"))
    tables = ("metrics", "summary", "mistakes", "errors", "gates")
    cases.assert_same_reports(result, pr_metrics.evaluate(example), tables)


@pytest.mark.slow
def test_workers_share_the_queries_of_a_run(tmp_path, monkeypatch):
    joined, join = [], dealt_units._joined
    monkeypatch.setattr("pr_metrics.datasets.dealing._LEAST_BYTES", 1)
    monkeypatch.setattr(dealt_units, "_joined", lambda *own: joined.append(join(*own)) or joined[0])
    rows = log(2000, 0).with_columns(query=pl.int_range(2000) // 30, item=pl.int_range(2000))
    for number, piece in enumerate(rows.iter_slices(500)):
        cases.write(tmp_path / f"run/{number}.parquet", piece)
    content = {"task": "retrieval", "datasets": {"d": "run"}, "cache": {"enabled": False}}
    content |= {"columns": {name: name for name in ("query", "item", "label", "score")}}
    config = cases.save(tmp_path, content | {"dask": {"workers": 2}})
    cases.assert_same_reports(launch.run(config), pr_metrics.evaluate(config), ("metrics",))
    assert joined[0]["queries"]["query"].n_unique() == 67


@pytest.mark.slow
def test_sampled_labels_are_weighed_alike(tmp_path):
    for number in range(4):
        cases.write(tmp_path / f"log/{number}.parquet", reviewed(log(500, number), 0.3, number))
    content = {"task": "binary", "datasets": {"d": "log"}, "labelled": {"by": ["score"]}}
    content |= {"columns": {"label": "label", "score": "score"}, "metrics": ["roc_auc"]}
    config = cases.save(tmp_path, content | {"cache": {"enabled": False}, "dask": {"workers": 2}})
    assert_same_reports(launch.run(config), pr_metrics.evaluate(config))
