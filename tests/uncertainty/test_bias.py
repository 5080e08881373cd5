"""Average precision runs high on few positives, and no lower bound may be taken in by that."""

import numpy as np
import polars as pl
import pytest
from cases import evaluate, row
from sklearn.metrics import average_precision_score

from benchmarks import groups
from pr_metrics.uncertainty.bias import of_precision

TRUE = groups.true_values(0.5)["average_precision"]
GATE = {"metric": "average_precision", "evidence": "to_pass"}


def weak_model(rng, rows):
    label = rng.random(rows) < 0.25
    score = 1 / (1 + np.exp(-rng.normal(size=rows) - 0.5 * label))
    return pl.DataFrame({"label": 1 * label, "score": score})


@pytest.mark.parametrize("rows", [40, 200])
def test_the_excess_is_that_of_scikit_learn_on_small_samples(rows):
    rng = np.random.default_rng(rows)
    tables = [weak_model(rng, rows) for _ in range(500)]
    values = np.array([average_precision_score(*table) for table in tables])
    positives = np.array([table["label"].sum() for table in tables])
    assert 0.9 < of_precision(values, positives, False).mean() / (values.mean() - TRUE) < 1.6


def test_a_mean_over_many_small_classes_is_not_proved_on_its_limit():
    passes, covers = groups.weak_passes(np.random.default_rng(0), 40, classes=30, positives=10)
    assert passes <= 0.05 and covers >= 0.9


def test_a_mean_over_many_small_datasets_is_not_proved_on_its_limit():
    rng = np.random.default_rng(0)
    datasets = {f"shop {at}": weak_model(rng, 40) for at in range(40)}
    gates = [GATE | {"aggregate": "mean", "min": limit} for limit in (TRUE, TRUE - 0.1)]
    columns = {"label": "label", "score": "score"}
    result = evaluate(None, datasets=datasets, columns=columns, gates=gates, explain=[])
    checks, mean = result.gates, row(result.aggregate_summary, 1, method="mean")
    assert TRUE - 0.1 < mean["average_precision_low"] < TRUE < mean["average_precision_high"]
    assert not any("bias" in name for name in (*mean, *result.summary.columns))
    assert checks["value"][0] > TRUE + 0.05
    assert checks["status"].to_list() == ["failed", "passed"]
