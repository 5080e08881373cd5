"""The sweep gives scikit-learn's areas and their derivatives, however its work is shared."""

import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports, evaluate, row
from sklearn.metrics import average_precision_score, roc_auc_score

from pr_metrics.formulas.catalog import metric
from pr_metrics.passes import curves, sweep
from pr_metrics.plumbing.jobs import Workers
from pr_metrics.plumbing.sorting import in_order, key_of_scores

RANDOM = np.random.default_rng(0)
TRUTH, WEIGHT = (RANDOM.random(60) < 0.4).astype(np.uint8), RANDOM.integers(1, 5, 60) / 2
SCORES = (RANDOM.random(60) + TRUTH / 3).round(1)


@pytest.mark.parametrize(
    ("name", "own", "outside"),
    [
        ("average_precision", 0, average_precision_score),
        ("average_precision", 1, average_precision_score),
        ("roc_auc", 1, roc_auc_score),
    ],
)
def test_two_ranges_give_the_area_and_each_rows_influence(name, own, outside, both_ways):
    area, share = metric(name).area, (SCORES > 0.55).astype(int)
    weights, squares = (
        np.bincount(2 * share + TRUTH, WEIGHT**power).reshape(2, 1, 2) for power in (1, 2)
    )
    swept = [sweep.new_state(weights.sum(0), weights[:number].sum(0)) for number in range(2)]
    influences = np.zeros((60, 1, 2))
    for number, state in enumerate(swept):
        at = np.flatnonzero(share == number)
        keys, order = in_order(key_of_scores(SCORES[at]))
        rows = keys, at[order].astype(np.uint32), 0, np.zeros((60, 1), np.int32), TRUTH, WEIGHT
        sweep.sweep(*rows, area.credit, float(area.tie), 0, state, influences, *[None] * 5)
    areas = sweep.Areas.of(area, swept, weights, squares)

    def value(weight):
        return outside(own == TRUTH, SCORES if own else -SCORES, sample_weight=weight)

    assert areas.values[0, own] == pytest.approx(value(WEIGHT), abs=1e-12)
    found = (influences[:, 0, own] + areas.offsets[share, 0, own, TRUTH]) / weights[..., own].sum()
    for at in range(0, 60, 4):
        slope = (value(WEIGHT + 1e-6 * (np.arange(60) == at)) - value(WEIGHT)) / 1e-6
        assert found[at] == pytest.approx(slope, abs=1e-7)


@pytest.mark.parametrize("more", [{}, {"group": "user"}, {"weight": "w"}])
def test_five_shares_in_either_way_give_what_one_gives(more, both_ways, monkeypatch):
    number = np.arange(60)
    table = pl.DataFrame(
        {"label": TRUTH, "old": SCORES, "new": SCORES[::-1] + TRUTH, "w": WEIGHT}
        | {"user": number // 2, "g": number % 2}
    ).with_columns(pl.col("old", "new") / 3)
    keys = {
        "columns": {"label": "label"} | more,
        "models": {"old": {"score": "old"}, "new": {"score": "new"}},
        "baseline": "old",
        "slices": ["g"],
        "metrics": ["average_precision"],
    }
    whole = evaluate(table, **keys)
    expected = average_precision_score(
        TRUTH, table["new"], sample_weight=table.get_column(more.get("weight", ""), default=None)
    )
    assert row(whole.summary.filter(model="new"), 1)["average_precision"] == pytest.approx(expected)
    monkeypatch.setattr(Workers, "count", 5)
    monkeypatch.setattr("pr_metrics.passes.sharing.LEAST_SHARE", 1)
    monkeypatch.setattr("pr_metrics.passes.curves._SAMPLED", 3)
    monkeypatch.setattr("pr_metrics.storage.sorted_rows._MARK_EVERY", 2)
    assert_same_reports(evaluate(table, **keys), whole, ("metrics", "summary", "comparison"))


@pytest.mark.parametrize("more", [{}, {"group": "user"}, {"weight": "w"}])
def test_a_score_that_most_rows_have_is_swept_in_pieces(more, both_ways, monkeypatch):
    random, number = np.random.default_rng(1), np.arange(400)
    label, weight = random.integers(0, 2, 400), random.integers(0, 4, 400)
    old, new = ((random.normal(0.3 * label, 0.6)).clip(0, 1) for _ in range(2))
    table = pl.DataFrame(
        {"label": label, "old": old, "new": new, "w": weight, "user": number // 2, "g": number % 3}
    )
    keys = {
        "columns": {"label": "label"} | more,
        "models": {"old": {"score": "old"}, "new": {"score": "new"}},
        "baseline": "old",
        "slices": ["g"],
        "metrics": ["average_precision", "roc_auc"],
    } | ({} if more else {"ranks": [20, 350]})
    whole, lengths = evaluate(table, **keys), []
    for name, size in {"_STRETCH_ROWS": 8, "_MARK_EVERY": 2}.items():
        monkeypatch.setattr(f"pr_metrics.storage.sorted_rows.{name}", size)
    monkeypatch.setattr(
        curves, "in_order", lambda keys: lengths.append(len(keys)) or in_order(keys)
    )
    result = evaluate(table, **keys)
    assert max(lengths) < 30 < min((old == 1).sum(), (new == 0).sum())
    assert_same_reports(result, whole, ("metrics", "summary", "comparison"))
    found = row(result.summary.filter(model="new"), 1)
    for name, outside in ("average_precision", average_precision_score), ("roc_auc", roc_auc_score):
        expected = outside(label, new, sample_weight=weight if "weight" in more else None)
        assert found[name] == pytest.approx(expected, abs=1e-12)
