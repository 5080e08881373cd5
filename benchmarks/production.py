"""A night with text ids, a table of labels, two models and exact curves, beside DuckDB."""

import os
import tempfile
from datetime import date
from functools import partial
from unittest import mock

import numpy as np
import polars as pl

from benchmarks import ours, tables
from benchmarks.growth import night
from benchmarks.harness import Measured, agree, report

MODELS = ("new", "old")
CONFIG = {
    "task": "binary",
    "columns": {"id": "id", "label": "label", "time": "date"},
    "models": {name: {"score": name} for name in MODELS},
    "baseline": "old",
    "slices": ["country", "device"],
    "metrics": ["average_precision"],
    "gates": [{"metric": "recall", "each": "country", "max_drop": 0, "evidence": "to_fail"}],
}

JOIN = """
CREATE TEMP TABLE night AS SELECT id, country, device, old, new, label
FROM read_parquet($predictions) AS p JOIN read_parquet($labels) AS l USING (id)
"""
REPEATS = "SELECT count(*) - count(DISTINCT id) FROM night"
BINS = """
SELECT country, device, floor({model} * 100) AS bin, sum(label), count(*) FROM night
GROUP BY GROUPING SETS ((bin), (country, bin), (device, bin))
"""
AREA = """
WITH steps AS (SELECT {model} AS score, sum(label) AS found, count(*) AS n FROM night GROUP BY ALL),
curve AS (
    SELECT found, sum(found) OVER above / sum(n) OVER above AS precision
    FROM steps WINDOW above AS (ORDER BY score DESC)
)
SELECT sum(found * precision) / sum(found) FROM curve
"""


def _day(number, rows):
    rng = np.random.default_rng([number, 1])
    ids = pl.Series(np.frombuffer(rng.bytes(16 * rows).hex().encode(), "S32")).cast(pl.String)
    table = tables.partition(number, rows).rename({"score": "old"})
    noise = pl.Series(rng.normal(0, 0.02, rows), dtype=pl.Float32)
    return table.with_columns(id=ids, new=(pl.col("old") + noise).clip(0, 1))


def log_of(bench, days):
    """Each day has half a million predictions, and their labels in another order."""
    count, rows = bench.size(days, 2 + days // 100), bench.size(500_000, 2_000)

    def write(folder):
        for number in range(count):
            table = _day(number, rows)
            labels = table.select("id", "label").sample(fraction=1, shuffle=True, seed=number)
            tables.write_day(folder / "predictions", number, table.drop("label"))
            tables.write_day(folder / "labels", number, labels)

    return bench.table(f"production-{days}", write)


def dataset_in(folder):
    truth = {"path": str(folder / "labels"), "partitioned_alike": True}
    return {"path": str(folder / "predictions"), "truth": truth}


def areas(result):
    rows = result.summary.filter(pl.col("class") == "1", slice="overall")
    return rows.sort("model")["average_precision"].to_numpy()


def duckdb_side(predictions, labels):
    import duckdb

    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    yield
    files = {"predictions": tables.files_of(predictions), "labels": tables.files_of(labels)}
    connection.execute(JOIN, files)
    if connection.execute(REPEATS).fetchone()[0]:
        raise AssertionError("ids repeat")
    for model in MODELS:
        connection.execute(BINS.format(model=model)).fetchall()
    found = [connection.execute(AREA.format(model=model)).fetchone()[0] for model in MODELS]
    yield
    return found


def decoding_side(folder):
    yield
    names = ("predictions", "labels")
    rows = [pl.read_parquet(file).height for n in names for file in tables.files_of(folder / n)]
    yield
    return sum(rows)


def compiling_side(folder, cache):
    """Keeps its machine code in the folder `cache`."""
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
        return (yield from ours.evaluate(dataset_in(folder), CONFIG, areas))


def first_large_run(bench):
    with tempfile.TemporaryDirectory() as cache:
        side = partial(compiling_side, log_of(bench, 20), cache)
        first, second = bench.measure(side, side, repeats=1)
    agree(first, second)
    report("10M rows after a fresh install", first, "the second time", second)


def first_and_next_night(bench):
    folder = log_of(bench, 20)
    fresh, again, duckdb, decoding = bench.measure(
        partial(ours.evaluate, dataset_in(folder), CONFIG, areas),
        partial(night, folder, CONFIG, areas, dataset_in),
        partial(duckdb_side, folder / "predictions", folder / "labels"),
        partial(decoding_side, folder),
        repeats=3,
    )
    report("only decoding", decoding, "the DuckDB queries", duckdb)
    for what, own in (("10M rows", fresh), ("one new day in twenty", again)):
        agree(own, duckdb)
        report(what, own, "the DuckDB queries", duckdb)


def one_file_of_labels(bench, folder):
    def write(to):
        rows = pl.read_parquet(tables.files_of(folder / "labels"), hive_partitioning=False)
        rows = rows.sample(fraction=1, shuffle=True, seed=0)
        rows.write_parquet(to / "labels.parquet", compression="snappy")

    return bench.table("production-labels", write)


def one_table_of_labels(bench):
    labels = one_file_of_labels(bench, folder := log_of(bench, 20))
    dataset = {"path": str(folder / "predictions"), "truth": str(labels)}
    own, duckdb = bench.measure(
        partial(ours.evaluate, dataset, CONFIG, areas),
        partial(duckdb_side, folder / "predictions", labels),
        repeats=3,
    )
    agree(own, duckdb)
    report("10M rows, labels in one table", own, "the DuckDB queries", duckdb)


def ten_times_the_days(bench):
    logs = (dataset_in(log_of(bench, days)) for days in (200, 20))
    large, small = bench.measure(
        *(partial(ours.evaluate, log, CONFIG, areas) for log in logs), repeats=1
    )
    report("100M rows", large, "10M", small)


def sampling_side(dataset):
    from pr_metrics.pipeline.sampling import sample
    from pr_metrics.tasks.known import load_config

    yield
    chosen = sample(load_config(CONFIG | {"datasets": {"data": dataset}}), 1000, date.today())
    yield
    return chosen.rows.height


def choosing_rows(bench):
    """`sample` reads the log beside the labels of one row in a hundred."""
    folder = log_of(bench, 20)

    def write(to):
        rows = pl.read_parquet(tables.files_of(folder / "labels"), hive_partitioning=False)
        rows = rows.gather_every(100).with_columns(chance=0.01)
        rows.write_parquet(to / "labels.parquet")

    labels = bench.table("production-audit", write)
    choosing, evaluating = bench.measure(
        partial(sampling_side, {"path": str(folder / "predictions"), "truth": str(labels)}),
        partial(ours.evaluate, dataset_in(folder), CONFIG, areas),
        repeats=3,
    )
    agree(choosing, Measured(0, 0, 1000), tolerance=50)
    report("choosing 1,000 of 10M rows", choosing, "evaluating them", evaluating)
