"""The one walk over a binary task's rows gives the reports that the general steps give."""

import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports, evaluate, row, write
from pytest import approx
from sklearn.metrics import recall_score

from pr_metrics.tasks import binary

TWO = {"models": {"old": {"score": "old"}, "new": {"score": "new"}}, "baseline": "old"}
CASES = {
    "one model": {"columns": {"score": "new"}},
    "ids and weights": TWO | {"columns": {"id": "id", "weight": "weight"}},
    "low scores flag": TWO | {"rule": "<", "checks": {"all": "off"}},
    "own predictions": {"columns": {"score": "new", "prediction": "said"}, "thresholds": [0.3]},
    "no mistakes": {"columns": {"score": "perfect"}},
    "sampled labels": {
        "columns": {"score": "new", "label": "some"},
        "labelled": {"by": ["a"]},
        "thresholds": [0.3],
    },
}


def table_of(seed, rows, kind):
    rng = np.random.default_rng(seed)
    label = 1 * (rng.random(rows) < 0.3)
    scores = {n: (0.7 * rng.random(rows) + 0.3 * label).round(2) for n in ("old", "new")}
    scores["perfect"] = 0.4 * rng.random(rows) + 0.6 * label
    columns = {"id": rng.permutation(rows) + seed * 10**4, "label": label, **scores}
    columns |= {"a": rng.choice(list("xyz"), rows), "b": rng.integers(0, 4, rows)}
    columns |= {"said": 1 * (scores["old"] > 0.4), "weight": rng.random(rows) + 0.1}
    some = pl.when(pl.col("id") % 2 == 0).then("label").alias("some")
    return pl.DataFrame(columns).cast({pl.Float64: kind}).with_columns(some)


@pytest.mark.parametrize("kind", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("case", CASES)
def test_the_walk_counts_and_keeps_what_the_general_steps_do(
    case, kind, both_ways, tmp_path, monkeypatch
):
    tables = [table_of(seed, rows, kind) for seed, rows in enumerate([2500, 3, 300, 40])]
    for at, table in enumerate(tables):
        write(tmp_path / "data" / f"{at}.parquet", table)
    keys = CASES[case] | {"slices": ["a", "b"]}
    keys["columns"] = {"label": "label"} | keys.get("columns", {})
    served, walked = [], binary.walked
    monkeypatch.setattr(binary, "walked", lambda *a: served.append(walked(*a)) or served[-1])
    result = evaluate(str(tmp_path / "data"), **keys, output=str(tmp_path / "one"))
    assert served and all(served)
    monkeypatch.setattr(binary, "walked", lambda *_: None)
    general = evaluate(str(tmp_path / "data"), **keys, output=str(tmp_path / "other"))
    assert_same_reports(result, general, ["metrics", "comparison", "errors", "regressions"])
    if case == "one model":
        whole = pl.concat(tables)
        expected = recall_score(whole["label"], whole["new"].to_numpy() >= 0.25)
        assert row(result.metrics, 1, threshold=0.25)["recall"] == approx(expected)
