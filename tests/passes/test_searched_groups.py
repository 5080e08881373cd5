"""The search's variances by group are those of a plain jackknife."""

import numpy as np
import polars as pl
import pytest
from cases import evaluate

from pr_metrics.tasks.classifier import passes


def test_each_value_and_pair_has_the_variance_of_leaving_one_group_out(monkeypatch):
    found, sum_by_group = {}, passes.sum_by_group
    monkeypatch.setattr(passes, "sum_by_group", lambda *a: found.update(sum_by_group(*a)) or found)
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "label": random.integers(0, 2, 900),
            "score": random.random(900),
            "team": random.integers(0, 30, 900),
            "a": random.choice(["p", "q", "r"], 900),
            "b": random.choice(["x", 'y"', None], 900).tolist(),
        }
    ).filter(pl.col("b").ne_missing("x") | (pl.col("a") != "q"))
    evaluate(
        table, columns={"label": "label", "score": "score", "group": "team"}, explain=["b", "a"]
    )

    places = found["searched_groups"].filter(metric="recall")
    assert places.height == 1 + 3 + 3 + 8
    for place in places.iter_rows(named=True):
        rows = table.filter(label=1)
        for side in (side for side in ("first", "second") if place[side]):
            rows = rows.filter(pl.col(place[side]).eq_missing(place[f"{side}_value"]))
        is_found, teams = (rows["score"] >= 0.5).to_numpy(), rows["team"].to_numpy()
        moves = np.array([is_found[teams != one].mean() - is_found.mean() for one in set(teams)])
        assert place["variance"] == pytest.approx((moves**2).sum() * (1 - 1 / len(moves)))
