"""A log of rankings is read day by day where that gives the numbers of reading it as one."""

import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports, evaluate, write
from logs import day

TABLES = ("metrics", "summary", "coverage")
COLUMNS = {"query": "query", "item": "item", "score": "score", "label": "grade", "time": "date"}


def rankings(number):
    random = np.random.default_rng(number)
    return pl.DataFrame(
        {
            "query": np.repeat(np.arange(6), 5) + 100 * number,
            "item": np.tile(np.arange(5), 6),
            "score": random.random(30),
            "grade": random.integers(0, 3, 30),
            "market": np.repeat(random.choice(["de", "fr"], 6), 5),
            "model": "new",
        }
    )


def deliver(folder, number, results=None, judgments=None):
    results = rankings(number) if results is None else results
    judgments = rankings(number) if judgments is None else judgments
    for half in range(2 * bool(results.height)):
        write(folder / f"log/date={day(number)}/{half}.parquet", results.gather_every(2, half))
    write(folder / f"truth/date={day(number)}/0.parquet", judgments.drop("score", "model"))


def night(folder, number, has_truth, output="out", **keys):
    truth = {"truth": {"path": str(folder / "truth"), "partitioned_alike": True}}
    return evaluate(
        None,
        task="retrieval",
        datasets={"data": {"path": str(folder / "log")} | (truth if has_truth else {})},
        columns=COLUMNS | {"model": "model"},
        slices=["market"],
        ranks=[3],
        as_of=day(number),
        output=output and folder / output,
        **keys,
    )


@pytest.mark.parametrize("keys", [{}, {"window": {"days": 3, "allow_missing_days": 2}}])
@pytest.mark.parametrize("has_truth", [False, True])
def test_a_night_reads_the_new_day(tmp_path, has_truth, keys):
    for number in range(4):
        deliver(tmp_path, number)
        result = night(tmp_path, number, has_truth, **keys)
        assert result.manifest["files_read"] == 2
    assert result.metrics["class"].drop_nulls().n_unique() == (18 if keys else 24)
    assert_same_reports(result, night(tmp_path, 3, has_truth, None, **keys), TABLES)


@pytest.mark.parametrize(
    ("has_truth", "results", "judgments"),
    [
        (False, rankings(0).with_columns(pl.col("item") + 5), None),
        (False, rankings(1).with_columns(model=pl.lit("old")), None),
        (True, rankings(1).clear(), None),
        (True, rankings(1), rankings(2)),
        (True, rankings(2), rankings(1)),
        (True, rankings(1).head(20), rankings(1).tail(20)),
    ],
    ids=["same queries", "other model", "no results", "early grades", "early results", "gaps"],
)
def test_days_that_depend_on_each_other_give_the_same(tmp_path, has_truth, results, judgments):
    deliver(tmp_path, 0)
    deliver(tmp_path, 1, results, judgments)
    # Each query of this day may have its other half on the day before.
    deliver(tmp_path, 2, rankings(2).with_columns(pl.col("item") + 5), rankings(3))
    by_day, as_one = (night(tmp_path, 2, has_truth, output) for output in ("out", None))
    assert_same_reports(by_day, as_one, TABLES)
    counts = [one.validation.select("message", "failures").rows() for one in (by_day, as_one)]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("lost_on", "query", "limit", "passes"),
    [(1, 100, 0.7, False), (0, 0, 0.55, True), (1, 0, 0.7, False)],
    ids=["a strong day", "a weak day", "a query of another day"],
)
def test_a_lost_result_is_an_error_among_the_queries_of_all_days(
    tmp_path, lost_on, query, limit, passes
):
    """The first result is right in 9 of 12 queries, and in 8 if the lost one came first."""
    for number, right in enumerate([3, 6]):
        is_right = pl.col("query") % 100 < right
        log = rankings(number).with_columns(
            score=1 - pl.col("item") / 10, grade=(is_right & (pl.col("item") == 0)).cast(int)
        )
        lost = log.head(number == lost_on).with_columns(query=query, item=9, score=None, grade=0)
        log = pl.concat([log, lost], how="vertical_relaxed").with_columns(market=pl.lit("de"))
        deliver(tmp_path, number, log)
    gate = {"metric": "precision", "k": 1, "min": limit}
    keys = {"gates": [gate], "on_invalid": {"set_aside": 0.1}}
    for output in ("out", None):
        result = night(tmp_path, 1, False, output, **keys)
        assert (result.passed, result.gates["value"].to_list()) == (passes, [0.75])
