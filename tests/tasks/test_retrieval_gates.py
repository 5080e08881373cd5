"""Tests over queries, several models and datasets, and stored runs."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import yaml
from retrieval_cases import (
    COLUMNS,
    RANKED,
    assert_equals_trec_eval,
    config,
    evaluate,
    judgments,
    problems,
    random_case,
    results,
    row,
    trec_eval,
)
from scipy import stats

import pr_metrics

WIDE = {"models": {"old": {"score": "old"}, "new": {"score": "new"}}, "baseline": "old"}


def two_models(queries, skill, seed=0):
    """Ten graded results a query. Queries differ in how hard they are, for both models alike."""
    rng = np.random.default_rng(seed)
    grade = np.tile([1, 1, 1, 0, 0, 0, 0, 0, 0, 0], queries)
    old = grade * rng.uniform(0, 3, queries).repeat(10) + rng.normal(size=len(grade))
    new = old + grade * skill + rng.normal(0, 0.3, len(grade))
    ids = {"query": np.arange(queries).repeat(10), "item": np.tile(np.arange(10), queries)}
    return pl.DataFrame({**ids, "grade": grade, "old": old, "new": new})


def by_query(result, model, name, k=None):
    rows = result.metrics.filter(pl.col("class").is_not_null(), pl.col("k").eq_missing(k))
    return rows.filter(model=model)[name].to_numpy()


def command(*arguments):
    line = [sys.executable, "-m", "pr_metrics", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("form", ["long", "paths"])
def test_each_model_equals_its_run_alone(tmp_path, form):
    truth = random_case(0)[1]
    runs = {"old": random_case(1)[0], "new": random_case(2)[0]}
    for name, run in runs.items():
        run.write_parquet(tmp_path / f"{name}.parquet")
    long = pl.concat(run.with_columns(engine=pl.lit(name)) for name, run in runs.items())
    given, columns = long.sample(fraction=1, shuffle=True, seed=0), COLUMNS | {"model": "engine"}
    if form == "paths":
        given, columns = tmp_path / "{model}.parquet", COLUMNS
    result = evaluate(given, truth, columns=columns, baseline="old", ranks=[5])
    for name, run in runs.items():
        assert_equals_trec_eval(result.metrics.filter(model=name), trec_eval(run, truth, [5]))
    assert row(result.comparison, metric="ndcg")["test"] == "paired"


def test_a_repeat_is_found_in_the_file_of_its_model(tmp_path):
    results(("q", "a", 1)).write_parquet(tmp_path / "new.parquet")
    results(("q", "a", 1), ("q", "a", 2)).write_parquet(tmp_path / "old.parquet")
    found = problems(tmp_path / "{model}.parquet", judgments(("q", "a", 1)))
    assert found.select("file", "failures").rows() == [(str(tmp_path / "old.parquet"), 1)]


def test_models_with_grades_of_their_own_are_reported():
    rows = [("q", "a", 1, 1, "old"), ("q", "b", 2, 1, "old"), ("q", "a", 1, 1, "new")]
    result = evaluate(
        results(*rows, more=["grade", "engine"]), columns=COLUMNS | {"model": "engine"}
    )
    assert result.validation.select("check", "examples").rows() == [("same_judgments", ["'q'"])]


@pytest.mark.parametrize(
    "new", [[("q", "a", 2, 1, "new")], [("q", "a", 2, 1, "new"), ("q", "c", 1, 1, "new")]]
)
def test_a_model_cannot_gain_by_dropping_a_relevant_item(new):
    run = results(("q", "a", 2, 1, "old"), ("q", "b", 1, 3, "old"), *new, more=["grade", "engine"])
    keys = {"columns": COLUMNS | {"model": "engine"}, "baseline": "old"}
    (failure,) = evaluate(run, gates=[{"metric": "ndcg", "max_drop": 0}], **keys).failures
    assert "have other relevant items" in failure


def test_a_model_cannot_gain_by_dropping_a_query():
    rows = [("q1", "a", 1, 1, "old"), ("q2", "b", 1, 1, "old"), ("q1", "a", 1, 1, "new")]
    run, columns = results(*rows, more=["grade", "engine"]), COLUMNS | {"model": "engine"}
    gates = [{"metric": "recall", "average": "micro", "max_drop": 0.1}]
    result = evaluate(run, columns=columns, baseline="old", gates=gates, zero_division="skip")
    assert result.gates.select("value", "status").rows() == [(0.5, "failed")]
    assert row(result.summary, model="new")["ndcg"] == 0.5


@pytest.mark.parametrize(
    ("name", "k"), [("average_precision", None), ("ndcg", 3), ("precision", 3)]
)
def test_a_comparison_is_students_paired_test(name, k):
    result = evaluate(two_models(40, -0.2), ranks=[3], **WIDE)
    expected = stats.ttest_rel(*(by_query(result, model, name, k) for model in ("new", "old")))
    found = row(result.comparison, metric=name, k=k)
    assert found["p_value"] == pytest.approx(expected.pvalue)
    bounds = found["difference_low"], found["difference_high"]
    assert bounds == pytest.approx(tuple(expected.confidence_interval()))
    assert row(result.comparison, "0", metric=name, k=k)["p_value"] is None


def test_a_micro_comparison_agrees_with_a_bootstrap_over_queries():
    gates = [{"metric": "precision", "threshold": 0.5, "max_drop": 1}]
    result = evaluate(two_models(400, 0.3), gates=gates, **WIDE)
    cut = result.metrics.drop_nulls(["class", "threshold"])
    cells = [cut.filter(model=m)[name].to_numpy() for m in ("new", "old") for name in ("tp", "fp")]

    def difference(*cells, axis):
        tp, fp, old_tp, old_fp = (cell.sum(axis) for cell in cells)
        return tp / (tp + fp) - old_tp / (old_tp + old_fp)

    expected = stats.bootstrap(cells, difference, paired=True, random_state=0).confidence_interval
    found = row(result.comparison, average="micro", metric="precision", threshold=0.5)
    bounds = found["difference_low"], found["difference_high"]
    assert bounds == pytest.approx(tuple(expected), abs=(expected.high - expected.low) / 25)


@pytest.mark.parametrize(
    ("queries", "skill", "evidence", "max_drop", "status"),
    [
        (200, -0.3, "to_fail", 0, "failed"),
        (8, -0.1, "to_fail", 0, "inconclusive"),
        (200, 0.3, "to_pass", 0, "passed"),
        (8, 0.1, "to_pass", 0, "failed"),
        (1, -3, "to_fail", 0, "failed"),
    ],
)
def test_evidence_for_a_drop(queries, skill, evidence, max_drop, status):
    gate = {"metric": "average_precision", "max_drop": max_drop, "evidence": evidence}
    result = evaluate(two_models(queries, skill, seed=1), gates=[gate], **WIDE)
    assert result.gates["status"].to_list() == [status]


def test_equal_models_on_few_queries_prove_nothing():
    gates = [{"metric": "ndcg", "max_drop": 0.02, "evidence": "to_pass"}]
    for queries, passes in ((5, False), (200, True)):
        run = two_models(queries, 0).with_columns(new="old")
        assert evaluate(run, gates=gates, **WIDE).passed == passes


def test_the_bound_of_a_hit_rate_is_clopper_and_pearsons():
    run = results(*((query, "a", 1, int(query < 27)) for query in range(30)), more=["grade"])
    gates = [{"metric": "hit_rate", "k": 1, "min": 0.8, "evidence": "to_pass"}]
    result = evaluate(run, gates=gates)
    check = result.gates.row(0, named=True)
    interval = stats.binomtest(27, 30, alternative="greater").proportion_ci()
    assert check["bound"] == pytest.approx(interval.low)
    assert (check["status"], check["measured_on"]) == ("failed", 30)
    found = row(result.metrics, k=1)
    wilson = stats.binomtest(27, 30).proportion_ci(method="wilson")
    assert (found["precision_low"], found["precision_high"]) == pytest.approx(tuple(wilson))


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_intervals_cover_where_the_results_of_a_query_go_together(average):
    rng, samples, queries = np.random.default_rng(0), 400, 40
    sizes = rng.integers(1, 30, samples * queries)
    query = np.arange(len(sizes)).repeat(sizes)
    grade = rng.random(len(query)) < rng.beta(0.6, 1.4, len(sizes))[query]
    columns = {"query": query, "item": np.arange(len(query)), "score": 1.0, "grade": grade}
    run = pl.DataFrame(columns).with_columns(sample=pl.col("query") // queries)
    rows = evaluate(run, slices=["sample"], metrics=[]).metrics.filter(average=average)[1:]
    covered = (rows["precision_low"] <= 0.3) & (rows["precision_high"] >= 0.3)
    assert 0.92 < covered.mean() < 0.99


def test_one_query_has_no_evidence():
    gate = {"metric": "ndcg", "class": "*", "min": 0.5, "evidence": "to_pass"}
    with pytest.raises(pr_metrics.ConfigError, match="tests are over queries"):
        evaluate(two_models(2, 0), gates=[gate], **WIDE)


def test_a_gate_chooses_among_thresholds():
    run = results(*(("q", n, n, int(n in (4, 3, 1))) for n in range(5)), more=["grade"])
    gates = [{"metric": "recall", "at_least": {"precision": 0.9}, "min": 0.6}]
    result = evaluate(run, thresholds="all", gates=gates, operating_points=[{"best": "f1"}])
    assert result.gates.select("threshold", "value", "status").rows() == [(3, 2 / 3, "passed")]
    assert row(result.operating_points, threshold=1)["f1"] == pytest.approx(6 / 7)


@pytest.mark.parametrize("thresholds", [[0, 0.5], "all"])
def test_pooling_keeps_equal_ids_of_datasets_apart(thresholds):
    cases = {"eu": random_case(4), "us": random_case(5, queries=10)}
    cases["us"] = cases["us"][0].with_columns(pl.col("score") * 3), cases["us"][1]
    datasets = {name: {"path": run, "truth": truth} for name, (run, truth) in cases.items()}
    gates = [{"metric": "ndcg", "k": 5, "aggregate": "pooled", "min": 0.01, "evidence": "to_pass"}]
    result = evaluate(None, datasets=datasets, thresholds=thresholds, gates=gates)
    run, truth = (
        pl.concat(
            case[side].with_columns(query=f"{name}/" + pl.col("query"))
            for name, case in cases.items()
        )
        for side in (0, 1)
    )
    pooled = result.aggregate.filter(method="pooled")
    assert_equals_trec_eval(pooled, trec_eval(run, truth, [5]))
    together = evaluate(run, truth, thresholds=[0.5]).metrics
    assert row(pooled, threshold=0.5)["f1"] == pytest.approx(row(together, threshold=0.5)["f1"])
    assert result.gates.select("value", "status").rows() == [(row(pooled, k=5)["ndcg"], "passed")]
    each = [row(result.metrics, dataset=name)["ndcg"] for name in cases]
    assert row(result.aggregate, method="mean")["ndcg"] == pytest.approx(np.mean(each))
    assert row(result.aggregate, method="worst")["ndcg"] == min(each)


@pytest.mark.parametrize("method", ["pooled", "mean"])
def test_an_aggregate_gate_on_a_slice_is_not_fooled(method):
    run = results(("q1", "a", 1, "x"), more=["kind"])
    whole = {"path": run, "truth": judgments(("q1", "a", 1))}
    datasets = {"eu": whole, "us": whole | {"truth": judgments(("q1", "a", 1), ("q2", "a", 1))}}
    gates = [{"metric": "recall", "slice": {"kind": "x"}, "aggregate": method, "min": 0.9}]
    assert not evaluate(None, datasets=datasets, gates=gates).passed


def test_the_commands_on_stored_runs(tmp_path):
    def write(name, **keys):
        given = config(f"{name}.parquet", metrics=RANKED, ranks=[3], slices=["half"], **WIDE | keys)
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(given | {"output": f"out-{name}"}))
        return tmp_path / f"{name}.yaml"

    folders = []
    for seed, name in enumerate("ab"):
        run = two_models(150, -0.4, seed).with_columns(half=pl.col("query") % 2)
        run.write_parquet(tmp_path / f"{name}.parquet")
        done = command("evaluate", write(name), "--json")
        assert done.returncode == 0, done.stderr
        folders.append(json.loads(done.stdout)["run_dir"])
    (tmp_path / "a.parquet").unlink()
    gate = {"metric": "ndcg", "k": 3, "each": "half", "evidence": "to_fail"}
    assert command("gate", write("a", gates=[gate | {"max_drop": 0.01}])).returncode == 1
    assert command("gate", write("a", gates=[gate | {"max_drop": 0.3}])).returncode == 0
    assert command("gate", write("a", gates=[gate | {"max_drop": 0.3, "k": 4}])).returncode == 2
    done = command("aggregate", *folders, "--output", tmp_path / "both", "--json")
    assert done.returncode == 0, done.stderr
    table = pl.read_parquet(f"{json.loads(done.stdout)['run_dir']}/aggregate.parquet")
    pooled = table.filter(method="pooled", model="new", slice="overall", k=3)
    assert pooled["class"].drop_nulls().n_unique() == 300


def test_the_cache_follows_results_judgments_and_ranks(tmp_path):
    run, truth = random_case(6)
    run.with_columns(kind=pl.col("query") < "q2").write_parquet(tmp_path / "run.parquet")
    truth.write_parquet(tmp_path / "truth.parquet")

    def again(files_read, expected_truth, ranks, **keys):
        paths = tmp_path / "run.parquet", tmp_path / "truth.parquet"
        result = evaluate(*paths, output=tmp_path / "out", ranks=ranks, **keys)
        assert files_read in (None, result.manifest["files_read"])
        expected = trec_eval(run, expected_truth, ranks)
        assert_equals_trec_eval(result.metrics.filter(slice="overall"), expected)

    again(1, truth, [5, 10], slices=["kind"])
    again(0, truth, [5, 10], slices=["kind"])
    again(None, truth, [5])
    again(1, truth, [7])
    (fewer := truth.filter(pl.col("item") != "a")).write_parquet(tmp_path / "truth.parquet")
    again(1, fewer, [7])


def test_a_stored_run_as_the_baseline(tmp_path):
    run = two_models(300, -1.5)
    evaluate(run.rename({"old": "score"}), output=tmp_path)
    gates = [{"metric": "average_precision", "max_drop": 0.01, "evidence": "to_fail"}]
    result = evaluate(run.rename({"new": "score"}), baseline={"run": tmp_path}, gates=gates)
    assert result.gates.select("status", "test").rows() == [("failed", "unpaired")]


@pytest.mark.parametrize(
    ("gate", "keys"),
    [
        ({"metric": "recall", "max_drop": 0}, {"relevant_from": 5}),
        ({"metric": "average_precision", "max_drop": 0}, {"relevant_from": 5}),
        ({"metric": "precision", "threshold": 99, "min": 0.9}, {"zero_division": 1}),
    ],
)
def test_a_mean_over_queries_that_all_lack_a_value_fails(gate, keys):
    (failure,) = evaluate(two_models(5, 0), gates=[gate], **WIDE, **keys).failures
    assert "undefined" in failure
