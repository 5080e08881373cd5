"""Exact curves beside scikit-learn, and a thousand classes beside torchmetrics."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks import ours, tables
from benchmarks.harness import agree, report

AREAS = tables.REFERENCE | {"slices": ["country"], "metrics": ["average_precision", "roc_auc"]}


def areas(result):
    rows = result.summary.filter(result.summary["class"] == "1").sort("slice")
    return rows.select(AREAS["metrics"]).to_numpy()


def scikit_learn_side(files):
    import pandas as pd
    from sklearn.metrics import average_precision_score, roc_auc_score

    yield
    table = pd.read_parquet(files, columns=["label", "score", "country"])
    values = [
        [area(rows["label"], rows["score"]) for area in (average_precision_score, roc_auc_score)]
        for rows in (*(rows for _, rows in table.groupby("country")), table)
    ]
    yield
    return values


def exact_curves(bench):
    folder = tables.reference(bench, 20, "distinct", dtype=np.float64, countries=bench.size(50, 5))
    own, peer = bench.measure(
        partial(ours.evaluate, folder, AREAS, areas),
        partial(scikit_learn_side, tables.files_of(folder)),
        repeats=3,
    )
    agree(own, peer)
    report("20M distinct scores, 51 slices", own, "scikit-learn", peer)


def class_curves(result):
    rows = result.metrics.drop_nulls(["class", "threshold"])
    return rows.select("precision", "recall").fill_null(0).to_numpy()


def torchmetrics_side(files, classes):
    import polars as pl
    import torch
    from torchmetrics.classification import MulticlassPrecisionRecallCurve

    torch.set_num_threads(1)
    yield
    thresholds = torch.tensor([step / 100 for step in range(101)])
    curve = MulticlassPrecisionRecallCurve(classes, thresholds, validate_args=False)
    for file in files:
        table = pl.read_parquet(file)
        scores = table["scores"].list.to_array(classes).to_numpy(writable=True)
        # Its fastest setting here: one thread, and batches that fit the processor's cache.
        for batch in zip(
            torch.from_numpy(scores).split(100), table["label"].to_torch().split(100), strict=True
        ):
            curve.update(*batch)
    precision, recall, _ = curve.compute()
    yield
    return np.nan_to_num(
        np.column_stack([side[:, :-1].numpy().ravel() for side in (precision, recall)])
    )


def many_classes(bench):
    import polars as pl

    classes, rows = bench.size(1000, 20), bench.size(10_000, 200)

    def table(seed):
        rng = np.random.default_rng(seed)
        label, logits = rng.integers(0, classes, rows), rng.normal(0, 2, (rows, classes))
        logits[np.arange(rows), label] += 7
        scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        return pl.DataFrame(
            {"label": label, "scores": pl.Series(scores.astype(np.float32)).arr.to_list()}
        )

    folder = bench.table("classes", lambda folder: tables.write_days(folder, map(table, range(10))))
    config = {"task": "multiclass", "columns": {"label": "label", "scores": "scores"}}
    side = partial(ours.evaluate, folder, config | {"classes": list(range(classes))}, class_curves)
    if not find_spec("torchmetrics"):
        print(f"  1,000 classes: {bench.measure(side)[0]}; torchmetrics is not installed")
        return
    own, peer = bench.measure(
        side, partial(torchmetrics_side, tables.files_of(folder), classes), repeats=1
    )
    # torchmetrics divides in Float32.
    agree(own, peer, 1e-6)
    report("1,000 classes, 100,000 rows", own, "torchmetrics", peer)
