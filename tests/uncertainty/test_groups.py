"""Tests by group, and the tests of the areas, against statsmodels and scikit-learn."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from cases import assert_same_reports, evaluate, findings, row, write
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn import metrics as sk

from benchmarks import bootstrap, groups
from pr_metrics.formulas.catalog import metric
from pr_metrics.metrics.units import by_group
from pr_metrics.uncertainty.intervals import EVIDENCE

AREAS = ["roc_auc", "average_precision"]
MODELS = {"models": {name: {"score": name} for name in ("old", "new")}, "baseline": "old"}
GROUPED = {"columns": {"group": "customer"}}
Z = 1.96


def customers(count=300, size=12, seed=0):
    rng = np.random.default_rng(seed)
    customer = np.repeat(np.arange(count), size)
    label = rng.random(len(customer)) < 0.4
    table = {"customer": customer, "label": 1 * label, "g": rng.integers(0, 2, len(customer))}
    for name in ("old", "new"):
        logit = (2 * label - 1) * rng.normal(1, 1, count)[customer] + rng.normal(size=len(customer))
        table[name] = 1 / (1 + np.exp(-logit))
    return pl.DataFrame(table)


def one_model(table):
    return table.rename({"new": "score"})


def half_width(found, name):
    return (found[f"{name}_high"] - found[f"{name}_low"]) / 2


def clustered_error(values, table):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": table["customer"].to_numpy()}}
    return sm.OLS(np.asarray(values, float), np.ones(len(values))).fit(**options).bse[0]


def jackknife_error(table, value, unit="customer"):
    units = table[unit].to_numpy()
    values = np.array([value(table.filter(units != one)) for one in np.unique(units)])
    return np.sqrt((len(values) - 1) * values.var())


def test_intervals_and_comparisons_follow_the_clustered_error():
    table = customers()
    result = evaluate(table, **MODELS, **GROUPED, slices=["g"], metrics=["brier"])
    for name, rows in (("overall", table), ("g=1", table.filter(g=1))):
        own, keys = rows.filter(label=1), {"slice": name, "model": "new"}
        hits = (own["new"] >= 0.5).cast(pl.Int8)
        found = half_width(row(result.metrics, 1, **keys), "recall")
        assert found == approx(Z * clustered_error(hits, own), rel=0.04)
        found = half_width(row(result.comparison, 1, metric="recall", **keys), "difference")
        assert found == approx(Z * clustered_error(hits - (own["old"] >= 0.5), own), rel=0.04)
        found = half_width(row(result.summary, "micro", **keys), "brier")
        assert found == approx(
            Z * clustered_error((rows["new"] - rows["label"]) ** 2, rows), rel=0.04
        )


def test_groups_change_no_value_and_narrow_no_interval():
    table, keys = one_model(customers()), {"metrics": ["mcc", *AREAS], "slices": ["g"]}
    plain, grouped = evaluate(table, **keys), evaluate(table, **keys, **GROUPED)
    assert plain.metrics.drop("^.*_(low|high)$").equals(grouped.metrics.drop("^.*_(low|high)$"))
    at = pl.col("threshold").is_null()
    for name in ("precision", "f1", "mcc"):
        assert (
            grouped.metrics.filter(at)[f"{name}_low"] < plain.metrics.filter(at)[f"{name}_low"]
        ).all()
    assert grouped.metrics.filter(~at)["recall_low"].is_null().all()


def test_the_threshold_of_a_gate_has_an_interval():
    gate = {"metric": "recall", "threshold": 0.3, "min": 0.5, "evidence": "to_pass"}
    table = one_model(customers())
    result, own = evaluate(table, **GROUPED, gates=[gate]), table.filter(label=1)
    found = half_width(row(result.metrics, 1, threshold=0.3), "recall")
    assert result.passed and found == approx(
        Z * clustered_error(own["score"] >= 0.3, own), rel=0.04
    )


@pytest.mark.parametrize("unit", ["customer", "row"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_areas_follow_the_jackknife(unit, weighted):
    table = customers(150, 3).with_row_index("row").with_columns(pl.col("old").round(1))
    table = table.with_columns(weight=1 + weighted * (pl.col("row") % 3))
    keys = GROUPED if unit == "customer" else {}
    result = evaluate(table if weighted else table.drop("weight"), **MODELS, **keys, metrics=AREAS)
    for name, area in bootstrap.AREAS.items():

        def change(rows, area=area):
            new, old = (
                area(rows["label"], rows[m], sample_weight=rows["weight"]) for m in ("new", "old")
            )
            return new - old

        found = row(result.comparison, 1, metric=name)
        assert found["test"] == "paired" and found["difference"] == approx(change(table))
        assert half_width(found, "difference") == approx(
            Z * jackknife_error(table, change, unit), rel=0.06
        )


@pytest.mark.parametrize("unit", ["customer", "row"])
def test_multilabel_averages_follow_the_jackknife(unit):
    rng, count = np.random.default_rng(2), 160
    truth = rng.random((count, 3)) < 0.5
    truth[:, 0] = ~truth[:, 1]
    customer = np.arange(count) // 2
    scores = (
        0.35
        + 0.3 * truth
        + rng.normal(0, 0.2, (count, 3))
        + rng.normal(0, 0.1, (count, 1))[customer]
    ).clip(0, 1)
    table = pl.DataFrame({"y": 1 * truth, "scores": scores, "customer": customer}).with_row_index(
        "row"
    )
    columns = {"labels": "y"} | ({"group": "customer"} if unit == "customer" else {})
    result = evaluate(
        table, "multilabel", columns=columns, classes=list("abc"), metrics=["roc_auc"]
    )
    for average in ("micro", "macro", "weighted", "samples"):

        def f1(rows, average=average):
            return sk.f1_score(
                rows["y"].to_numpy(), rows["scores"].to_numpy() >= 0.5, average=average
            )

        def area(rows, average=average):
            return sk.roc_auc_score(
                rows["y"].to_numpy(), rows["scores"].to_numpy(), average=average
            )

        found = half_width(row(result.metrics, average), "f1")
        assert found == approx(Z * jackknife_error(table, f1, unit), rel=0.12)
        if average != "samples":
            found = half_width(row(result.summary, average), "roc_auc")
            assert found == approx(Z * jackknife_error(table, area, unit), rel=0.12)


def test_files_late_labels_spilling_and_models_in_rows_give_the_same_tests(tmp_path):
    table = customers(100).with_row_index("id").with_columns(weight=1 + pl.col("g"))
    keys = {"metrics": [*AREAS, "log_loss"], "slices": ["g"], "baseline": "old"}
    wide = evaluate(table, **MODELS | keys, **GROUPED)
    long = table.unpivot(
        ["old", "new"],
        index=["id", "customer", "g", "weight"],
        variable_name="model",
        value_name="score",
    )
    long = long.with_columns(pl.format("c{}", "customer").alias("customer")).sample(
        fraction=1, shuffle=True, seed=0
    )
    for number, piece in enumerate(long.iter_slices(700)):
        write(tmp_path / "p" / f"{number}.parquet", piece)
    dataset = {
        "path": str(tmp_path / "p"),
        "truth": write(tmp_path / "t.csv", table.select("id", "label")),
    }
    columns = {name: name for name in ("id", "label", "score", "model", "weight")} | {
        "group": "customer"
    }
    keys |= {"columns": columns, "models": {"old": {}, "new": {}}, "datasets": {"data": dataset}}
    apart = evaluate(None, **keys, limits={"memory_mb": 0.01})
    for name in ("summary", "comparison"):
        # A baseline's influences are handed on in Float32.
        assert_frame_equal(getattr(apart, name), getattr(wide, name), rel_tol=1e-6, abs_tol=1e-7)
    assert_same_reports(wide, apart, ["metrics"])


def test_too_few_groups_cannot_pass_and_can_still_fail():
    table = one_model(customers(60)).with_columns(customer=pl.col("customer").clip(20))
    table = table.with_columns(pl.col("customer").clip(upper_bound=22))
    gates = [
        {"metric": "recall", "min": limit, "evidence": evidence}
        for limit, evidence in ((0.1, "to_pass"), (0.99, "to_fail"))
    ]
    result = evaluate(table, **GROUPED, gates=gates)
    assert result.gates["status"].to_list() == ["failed", "failed"]
    assert all("too few groups" in reason for reason in result.gates["reason"])
    assert row(result.metrics, 1)["recall_low"] is None


def test_a_null_group_is_invalid():
    table = one_model(customers(5)).with_columns(pl.col("customer").replace(0, None))
    assert findings(table, **GROUPED)["column"].to_list() == ["customer"]


def test_a_stored_baseline_is_compared_by_group(tmp_path):
    before, after = (one_model(customers(seed=seed)) for seed in (1, 2))
    gate = {"metric": "recall", "max_drop": 0.2, "evidence": "to_pass"}
    runs = [
        evaluate(before, **keys, output=str(tmp_path)).manifest["run_dir"] for keys in (GROUPED, {})
    ]
    grouped, plain = (
        evaluate(after, **GROUPED, gates=[gate], baseline={"run": run}) for run in runs
    )
    errors = [
        clustered_error(t["score"] >= 0.5, t)
        for t in (one.filter(label=1) for one in (before, after))
    ]
    found = half_width(row(grouped.comparison, 1, metric="recall"), "difference")
    assert grouped.passed and found == approx(Z * np.hypot(*errors), rel=0.04)
    assert "has no counts of the groups of customer" in plain.failures[0]
    assert row(plain.comparison, 1, metric="recall")["p_value"] is None


def test_the_tests_keep_their_confidence_with_thirty_groups():
    rates = groups.rates(np.random.default_rng(0), 600, 30, 10, 0, ("recall", *AREAS))
    assert rates["covered"].is_between(0.93, 0.985).all()
    assert rates["min"].is_between(0.005, 0.065).all() and (rates["max_drop"] <= 0.065).all()


def test_average_precision_keeps_its_confidence_with_twenty_positives():
    rates = groups.rates(np.random.default_rng(7), 2000, 20, 1, 0, ("average_precision",))
    assert 0.93 <= rates["covered"].item() <= 0.97 and 0.02 <= rates["min"].item() <= 0.06


@pytest.mark.slow
def test_the_areas_agree_with_a_paired_bootstrap_on_real_tables(shared_data):
    for _, rows, *_ in bootstrap.area_comparisons(200):
        assert rows.height >= 8 and rows["width"].median() == approx(1, abs=0.1)


@pytest.mark.parametrize("value", [1.0, 0.5])
@pytest.mark.parametrize("crumb", [0, 1e-33])
def test_ten_groups_that_move_nothing_count_as_ten_rows_whatever_the_rounding(value, crumb):
    unknown = {name: np.array([np.nan]) for name in EVIDENCE}
    spread = {
        "variance": crumb,
        "per_share": crumb,
        "share_squares": 0.1,
        "units": 10,
        "freedom": 9,
    }
    spread = {name: np.array([number], float) for name, number in spread.items()}
    found = by_group(metric("average_precision"), np.array([value]), unknown, spread)
    assert (found["hits"] + found["misses"]).item() == pytest.approx(10)
