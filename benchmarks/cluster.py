"""Whole runs on a Dask cluster of one and of two workers, each with one thread."""

import json
import logging
import os
import pickle
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import detection, ours, production, retrieval, tables
from benchmarks.harness import agree, report


def night_of(log):
    return production.CONFIG | {"datasets": {"data": production.dataset_in(log)}}


def saved(config, output, **keys):
    path = Path(output, f"{len(os.listdir(output))}.yaml")
    path.write_text(json.dumps(config | {"output": str(path.with_suffix(""))} | keys, default=str))
    return str(path)


def averages(result):
    rows = result.metrics.filter(slice="overall", average="macro")
    return rows.select("precision", "recall").to_numpy()


def result_of(config):
    """The verdict does not matter here."""
    from pr_metrics.flows import GateError, evaluate_flow

    try:
        return evaluate_flow(config)
    except GateError as error:
        return error.result


def flow_side(configs, numbers, count):
    """Starting the cluster and Prefect's server is not timed, nor is the first config."""
    os.environ |= {"POLARS_MAX_THREADS": "1", "PREFECT_LOGGING_LEVEL": "ERROR"}
    from pr_metrics.flows.api import prefect_api
    from pr_metrics.flows.cluster import local_cluster

    logging.disable(logging.INFO)
    with (
        prefect_api(),
        local_cluster(count) as cluster,
        tempfile.TemporaryDirectory() as output,
    ):
        dask = {"address": cluster.scheduler_address}
        warm_up, config = (saved(own, output, dask=dask) for own in configs)
        result_of(warm_up)
        yield
        start = time.process_time()
        result = result_of(config)
        busy = time.process_time() - start
        yield
    print(f"  with {count}, the flow and the scheduler were busy for {busy:.1f} s")
    return numbers(result)


def megabytes_sent_back(log):
    from pr_metrics.pipeline.evaluation import evaluate
    from pr_metrics.plumbing.jobs import LocalRunner
    from pr_metrics.tasks.known import load_config

    sizes = []

    class Weighing(LocalRunner):
        def map(self, jobs):
            for job, tally in super().map(jobs):
                sizes.append(len(pickle.dumps(tally)))
                yield job, tally

    with tempfile.TemporaryDirectory() as output:
        evaluate(load_config(saved(night_of(log), output)), runner=Weighing())
    return sum(sizes) / 1e6


def two_beside_one(bench, what, configs, numbers):
    """At the tiny size, one machine stands in for the one worker."""
    two, one = (partial(flow_side, configs, numbers, count) for count in (bench.size(2, 1), 1))
    local = partial(ours.evaluate, None, configs[1], numbers)
    two, one = bench.measure(two, bench.size(one, local), repeats=1)
    agree(two, one)
    report(f"{what} on two workers", two, "on one", one)


def single_files(bench):
    """Rows that lie in one file, or must be brought together before they are counted."""
    log, days = production.log_of(bench, 20), tables.files_of(tables.reference(bench, 50))

    def write_csv(folder):
        pl.scan_parquet(days, hive_partitioning=False).sink_csv(folder / "rows.csv")

    def with_data(config, path, truth=None, **keys):
        return config | {"datasets": {"data": {"path": path, "truth": truth} | keys}}

    shape, count = bench.size((28_000, 1000), (20, 150)), bench.size(500, 10)
    trec = bench.table("large-trec", partial(retrieval.write_files, shape=shape))
    boxes = detection.days_of_boxes(bench, "more-boxes", bench.size(100, 20), count)
    workloads = {
        "50M rows in one CSV file": with_data(tables.REFERENCE, bench.table("one-csv", write_csv)),
        "10M rows with one file of labels": with_data(
            production.CONFIG, log / "predictions", production.one_file_of_labels(bench, log)
        ),
        "one TREC run of 28M results": with_data(
            {"task": "retrieval"}, trec / retrieval.RUN, trec / retrieval.QRELS, format="trec"
        ),
        "5M boxes with one truth": with_data(detection.OF_TABLES, boxes / "given", boxes / "true"),
    }
    for what, config in workloads.items():
        if bench.tiny:
            (own,) = bench.measure(partial(ours.evaluate, None, config, averages))
            print(f"  {what}: {own}")
        else:
            two_beside_one(bench, what, (night_of(production.log_of(bench, 2)), config), averages)


def workers(bench):
    logs = production.log_of(bench, 2), production.log_of(bench, 200)
    two_beside_one(bench, "100M rows", [*map(night_of, logs)], production.areas)
    read = sum(file.stat().st_size for file in logs[0].rglob("*.parquet")) / 1e6
    print(f"  of two days and {read:.1f} MB, jobs send back {megabytes_sent_back(logs[0]):.2f} MB")
