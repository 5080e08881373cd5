"""A metrics table that is derived and written in pieces is the table that would be made whole."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports
from polars.testing import assert_frame_equal

import pr_metrics
from pr_metrics.metrics import classification, combination
from pr_metrics.pipeline import large_metrics
from pr_metrics.report.pages import curves as page_curves
from pr_metrics.report.pages.scope import scope_of
from pr_metrics.result import main_metrics
from pr_metrics.store.history import history_of

TABLES = ("metrics", "summary", "confusion", "gates", "aggregate", "operating_points")


def table(seed):
    random = np.random.default_rng(seed)
    score = random.random(600)
    return pl.DataFrame(
        {
            "label": (random.random(600) < score).astype(int),
            "score": score,
            "shop": random.integers(0, 12, 600),
            "amount": random.integers(1, 50, 600),
        }
    )


def config(output, **keys):
    return {
        "task": "binary",
        "datasets": {f"d{seed}": table(seed) for seed in range(3)},
        "columns": {"label": "label", "score": "score"},
        "slices": ["shop"],
        "thresholds": [0.1, 0.3, 0.5, 0.7, 0.9],
        "aggregate": {"methods": ["pooled", "mean", "weighted", "worst"]},
        "operating_points": [
            {"best": "f1"},
            {"costs": {"false_alarm": 5, "miss": {"column": "amount"}}},
        ],
        "gates": [{"metric": "recall", "class": 1, "threshold": 0.3, "each": "shop", "min": 0.9}],
        "output": str(output),
    } | keys


def in_small_pieces(monkeypatch):
    monkeypatch.setattr(large_metrics, "_LARGE", 100)
    for module in (large_metrics, classification, combination):
        monkeypatch.setattr(module, "_ROWS_AT_ONCE", 60)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {
            "datasets": {"raw": table(0).with_columns(pl.col("score") * 3)},
            "checks": {"scores_outside_thresholds": "warn"},
        },
    ],
)
def test_pieces_give_the_same_tables_in_memory_and_stored(tmp_path, monkeypatch, keys):
    whole = pr_metrics.evaluate(config(tmp_path / "whole", **keys))
    in_small_pieces(monkeypatch)
    pieced = pr_metrics.evaluate(config(tmp_path / "pieced", **keys))

    assert main_metrics(pieced).height < whole.metrics.height
    assert_frame_equal(pieced.headline, whole.headline)
    assert_frame_equal(pickle.loads(pickle.dumps(pieced)).metrics, whole.metrics)
    assert_same_reports(pieced, whole, TABLES)
    stored = pl.read_parquet(Path(pieced.manifest["run_dir"]) / "metrics.parquet")
    assert_frame_equal(stored, whole.metrics)


def test_a_later_piece_may_bring_a_column_more(tmp_path, monkeypatch):
    rows = pr_metrics.evaluate(config(tmp_path)).metrics
    pieces = [rows.head(300), rows.tail(-300).with_columns(fpr=pl.lit(0.5))]
    in_small_pieces(monkeypatch)
    large = large_metrics.LargeMetrics([])
    list(large.thinned(("metrics", piece) for piece in pieces))
    expected = pl.concat(pieces, how="diagonal")
    large.parquet.seek(0)
    assert_frame_equal(pl.read_parquet(large.parquet), expected, check_column_order=False)


def test_the_page_reads_few_of_very_many_thresholds_and_keeps_the_marked(tmp_path, monkeypatch):
    in_small_pieces(monkeypatch)
    monkeypatch.setattr(page_curves, "_MOST_READ", 20)
    result = pr_metrics.evaluate(
        config(tmp_path, datasets={"d": table(0)}, thresholds="all", slices=[], gates=[])
    )
    rows, longest = page_curves.overall_rows(result, scope_of(result, history_of(result), 1))
    read = set(rows["threshold"].drop_nulls())
    assert longest == 600 and 20 <= len(read) < 35
    assert {table(0)["score"].min(), table(0)["score"].max()} <= read
    assert {
        *result.summary["best_f1_threshold"],
        *result.operating_points["threshold"].drop_nulls(),
    } <= read


def test_slices_of_one_name_keep_their_own_values(tmp_path, monkeypatch):
    rows = table(0).with_columns(
        a=pl.Series(["x, b=y", "x"] * 300), b=pl.Series(["z", "y, b=z"] * 300)
    )
    keys = {"datasets": {"d": rows}, "slices": [["a", "b"]], "gates": [], "operating_points": []}
    whole = pr_metrics.evaluate(config(tmp_path / "whole", **keys))
    assert whole.metrics["slice"].n_unique() < whole.metrics["slice_values"].n_unique()
    in_small_pieces(monkeypatch)
    assert_frame_equal(pr_metrics.evaluate(config(tmp_path, **keys)).metrics, whole.metrics)
