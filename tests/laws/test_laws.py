"""What must not change a number: the files, the order, the column form, the memory."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from cases import assert_same_reports, evaluate, findings, row, write

from pr_metrics.datasets import parts
from pr_metrics.sources import columnar

METRICS = ["accuracy", "mcc", "f2", "specificity"]
CURVES = [*METRICS, "average_precision", "roc_auc"]
CLASSES = ["a", "b", "c"]


def rows_for(task, count=600):
    rng = np.random.default_rng(3)
    shared = {
        "id": rng.permutation(count),
        "g": rng.choice(["x", "y", None], count).tolist(),
        "h": rng.integers(0, 3, count),
    }
    scores = {f"p_{name}": rng.integers(0, 21, count) / 20 for name in CLASSES}
    if task == "binary":
        own = {"label": rng.integers(0, 2, count), "score": scores["p_a"]}
        columns, keys = {"label": "label", "score": "score"}, {"metrics": CURVES}
    elif task == "multiclass":
        own = {"label": rng.choice(CLASSES, count, p=[0.7, 0.29, 0.01])} | scores
        columns, keys = {"label": "label", "scores": "p_*"}, {"metrics": CURVES}
    elif task == "multilabel":
        own = {f"y_{name}": rng.random(count) < 0.2 for name in CLASSES} | scores
        columns, keys = {"labels": "y_*", "scores": "p_*"}, {"metrics": CURVES}
    else:
        own = {"label": rng.normal(size=count), "prediction": rng.normal(size=count)}
        relevance = {"points": [[0, 0], [1, 1]], "event": 0.5, "tolerances": [0.5]}
        columns = {"label": "label", "prediction": "prediction"}
        keys = {"metrics": METRICS, "intervals": [0, 1], "relevance": relevance}
    keys |= {"task": task, "columns": columns | {"id": "id"}, "slices": ["g", ["h", "g"]]}
    return pl.DataFrame(shared | own), keys


TASKS = pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
ALL = ("metrics", "summary", "confusion", "relevance")


@TASKS
@pytest.mark.parametrize("small", [0, 2**18])
def test_other_files_in_another_order_change_no_count(task, small, tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "_SMALL_FILE", small)
    monkeypatch.setattr(parts, "_LEAST_BYTES", 5000)
    table, keys = rows_for(task)
    shuffled = table.sample(fraction=1, shuffle=True, seed=1)
    ends = [0, 1, 1, 40, 45, 50, 55, 300, 420, 600]
    suffixes = ["parquet"] * 6 + ["csv", "ndjson", "arrow"]
    for number, suffix in enumerate(suffixes):
        piece = shuffled[ends[number] : ends[number + 1]]
        write(
            tmp_path / f"in/{number}.{suffix}",
            piece.select(reversed(piece.columns)) if number % 2 else piece,
        )
    whole = evaluate(table, **keys)
    split = evaluate(tmp_path / "in", **keys, limits={"memory_mb": 0.002}, output=tmp_path / "out")
    assert_same_reports(whole, split, ALL)
    # Among equally bad mistakes, those of the first file are shown.
    worst = ["model", "class", "kind", "score"]
    assert whole.errors.select(worst).equals(split.errors.select(worst))
    assert whole.metrics.select("tp", "fp", "fn", "tn").equals(
        split.metrics.select("tp", "fp", "fn", "tn")
    )


@TASKS
def test_a_weight_of_two_is_a_repeated_row(task):
    table, keys = rows_for(task)
    table = table.drop(keys["columns"].pop("id"))
    repeated = evaluate(pl.concat([table, table.head(200)]), **keys)
    weighted = evaluate(table.with_columns(weight=1 + (pl.int_range(600) < 200)), **keys)
    for name in ALL:
        one, other = (
            getattr(result, name).drop(
                "rows", "labels", "^.*_(low|high)$", "best_f1_threshold", strict=False
            )
            for result in (repeated, weighted)
        )
        pl.testing.assert_frame_equal(one, other, rel_tol=1e-9)


def test_class_weights_undo_down_sampling():
    table = pl.DataFrame(
        {"label": [1, 1, 0, 0], "score": [0.9, 0.1, 0.8, 0.2], "weight": [1, 1, 2, 1]}
    )
    assert row(evaluate(table, class_weights={0: 100}).metrics, 1)["precision"] == 1 / 201


def test_a_large_file_is_split_without_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_LEAST_BYTES", 1000)
    count = 2**21 + 5
    table = pl.select(id=pl.int_range(count)).with_columns(
        label=pl.col("id") % 2, score=pl.col("id") % 7 / 7
    )
    table.write_parquet(tmp_path / "big.parquet", row_group_size=2**19)
    keys = {"columns": {name: name for name in table.columns}, "output": tmp_path / "out"}
    first, again = (evaluate(tmp_path / "big.parquet", **keys) for _ in range(2))
    assert (first.manifest["rows"], again.manifest["files_reused"]) == (count, 1)
    assert row(first.metrics, 1)["tp"] == table.filter(pl.col("score") >= 0.5, label=1).height
    assert_same_reports(again, evaluate(table))


def test_every_column_form_of_multilabel():
    table, keys = rows_for("multilabel")
    expected = evaluate(table, **keys)
    names = pl.concat_list(
        pl.when(f"y_{name}").then(pl.lit(name)) for name in CLASSES
    ).list.drop_nulls()
    table = table.with_columns(
        names=names, flags=pl.concat_list("^y_.*$"), all=pl.concat_list("^p_.*$")
    )
    for columns in (
        {"label": "names", "scores": "all"},
        {"labels": "flags", "scores": {name: f"p_{name}" for name in reversed(CLASSES)}},
    ):
        assert_same_reports(
            expected, evaluate(table, **keys | {"columns": columns}, classes=CLASSES)
        )


def test_types_may_drift_between_files(tmp_path):
    kinds = [
        (pl.Int32, pl.Float32, pl.String),
        (pl.Float64, pl.Float64, pl.Categorical),
        (pl.Boolean, pl.Decimal(3, 2), pl.Enum(["1", "2"])),
        (pl.String, pl.Float32, pl.Float64),
    ]
    table = pl.DataFrame({"label": [1, 0, 1], "score": [0.7, 0.7, 0.1], "g": ["1", "2", "1"]})
    for number, types in enumerate(kinds):
        write(
            tmp_path / f"{number}.parquet", table.cast(dict(zip(table.columns, types, strict=True)))
        )
    drifted = evaluate(tmp_path, columns={"label": "label", "score": "score"}, slices=["g"])
    assert_same_reports(drifted, evaluate(pl.concat([table] * 4), slices=["g"]))


def test_pandas_and_arrow_tables():
    table, keys = rows_for("binary")
    expected = evaluate(table, **keys)
    for other in (table.to_pandas().set_index("id"), pa.table(table), table.lazy()):
        assert_same_reports(expected, evaluate(other, **keys))


def test_null_labels_are_skipped_cell_by_cell():
    table = {
        "y_a": [1, None, 0],
        "y_b": [None, 1, 1],
        "p_a": [0.9, 0.9, 0.9],
        "p_b": [0.9, 0.9, 0.1],
    }
    result = evaluate(
        table, "multilabel", columns={"labels": "y_*", "scores": "p_*"}, null_label="skip"
    )
    cells = [
        [row(result.metrics, name)[cell] for cell in ("tp", "fp", "fn", "tn")] for name in "ab"
    ]
    assert cells == [[1, 1, 0, 0], [1, 0, 1, 0]]
    assert result.validation.filter(check="null_label_cells")["failures"].item() == 2


def test_the_most_confident_mistakes():
    table = {
        "id": range(30),
        "label": ["ok"] * 15 + ["bad"] * 15,
        "score": [0.99 - step / 30 for step in range(30)],
    }
    errors = evaluate(table, positive_label="bad").errors
    assert errors.filter(kind="false_positive")["id"].to_list() == [str(n) for n in range(10)]
    assert errors.filter(kind="miss")["id"].to_list() == [str(n) for n in range(29, 19, -1)]
    assert errors.select("class", "label", "prediction", "row").row(0) == ("bad", "ok", "bad", 1)


@TASKS
def test_the_ways_for_large_tables_agree_with_those_for_small(task, tmp_path, monkeypatch):
    table, keys = rows_for(task, 3000)
    table = table.with_columns(weight=pl.col("h") / 3 + 0.5, h=pl.col("id") % 40)
    keys["columns"]["weight"] = "weight"
    with monkeypatch.context() as patch:
        patch.setattr("pr_metrics.tally.slices._FEW_ROWS", 10**9)
        expected = evaluate(table, **keys)
    monkeypatch.setattr("pr_metrics.tally.slices._FEW_ROWS", 0)
    monkeypatch.setattr("pr_metrics.tally.sums._FEW_ROWS", 0)
    monkeypatch.setattr("pr_metrics.tally.tables._MERGE_AT", 1000)
    monkeypatch.setattr("pr_metrics.metrics.classification._ROWS_AT_ONCE", 5000)
    monkeypatch.setattr("pr_metrics.storage.sorted_rows._STRETCH_ROWS", 50)
    monkeypatch.setattr("pr_metrics.storage.sorted_rows._MARK_EVERY", 5)
    monkeypatch.setattr(parts, "_LEAST_BYTES", 1)
    for number, piece in enumerate(table.iter_slices(1000)):
        write(tmp_path / f"{number}.parquet", piece)
    assert_same_reports(expected, evaluate(tmp_path, **keys), ALL)


def test_of_equally_good_thresholds_the_lowest_wins_however_the_weights_round():
    # In every slice, 0.2 and 0.8 have the same F1 and the same cost.
    rows = pl.DataFrame({"label": [1, 0, 0, 1], "score": [0.9, 0.6, 0.6, 0.3]})
    weights = pl.DataFrame({"weight": np.random.default_rng(0).random(60) * 1e6})
    points = [{"best": "f1"}, {"costs": {"false_alarm": 0.1, "miss": 0.2}}]
    result = evaluate(
        rows.join(weights.with_row_index("g"), how="cross"),
        columns={"label": "label", "score": "score", "weight": "weight"},
        slices=["g"],
        thresholds=[0.2, 0.8],
        operating_points=points,
    )
    positive = pl.col("class") == "1"
    assert set(result.summary.filter(positive)["best_f1_threshold"]) == {0.2}
    assert set(result.operating_points.filter(positive)["threshold"]) == {0.2}


def test_a_file_with_no_class_at_all_owes_its_true_negatives(tmp_path):
    kinds = dict.fromkeys(("label", "prediction", "other"), pl.List(pl.String))
    nothing = pl.DataFrame({name: [[], []] for name in kinds}, kinds).with_columns(
        id=pl.int_range(2)
    )
    models = {name: {"prediction": name} for name in ("prediction", "other")}
    result = evaluate(nothing, "multilabel", classes=["a"], models=models, baseline="other")
    assert row(result.metrics, "a", model="other")["tn"] == 2
    assert findings(nothing, "multilabel")["check"].to_list() == ["any_class"]


@pytest.mark.parametrize("values", [255, 256, 257, 10_000])
def test_a_large_file_may_outgrow_codes_of_one_byte_midway(values, tmp_path):
    rng, rows = np.random.default_rng(0), 2**20
    names = pl.Series([None, 'a "b" \\ \n\x00\x7f é', *map(str, range(values - 1))])
    picked = np.concatenate([rng.integers(0, 3, rows), rng.integers(0, len(names), rows)])
    table = pl.DataFrame({"g": names[picked], "label": rng.random(2 * rows) < 0.5, "score": 0.7})
    table.write_parquet(tmp_path / "all.parquet", row_group_size=rows)
    columns = {"label": "label", "score": "score"}
    result = evaluate(tmp_path / "all.parquet", columns=columns, slices=["g"], thresholds=[0.5])
    micro = result.metrics.filter(pl.col("slice") != "overall", average="micro", threshold=0.5)
    counted = micro.select(pl.col("slice_values").list.first(), "rows")
    assert dict(counted.rows()) == dict(table["g"].value_counts().rows())
