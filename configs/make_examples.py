"""Writes configs/data/: out-of-fold predictions of real models on scikit-learn's bundled data.

    python configs/make_examples.py [FOLDER]

The labels are those of the data sets: Breast Cancer Wisconsin (Wolberg, Street and Mangasarian),
handwritten digits (Alpaydin and Kaynak) and diabetes (Efron, Hastie, Johnstone and Tibshirani).
The days and the two clinics of the nightly example are made up.
"""

import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FOLDS = KFold(5, shuffle=True, random_state=0)
FIRST_DAY = date(2026, 3, 1)


def probabilities(features, labels):
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return cross_val_predict(model, features, labels, cv=FOLDS, method="predict_proba").round(6)


def write(table, folder, by=None):
    """One file, or a hive partition for each value of `by`."""
    parts = {folder: table}
    if by:
        split = table.partition_by(by, as_dict=True, include_key=False)
        parts = {folder / f"{by}={value}": part for (value,), part in split.items()}
    for path, part in parts.items():
        path.mkdir(parents=True, exist_ok=True)
        part.write_parquet(path / "part-0.parquet")


def halves(values, low, high):
    return np.where(values < np.median(values), low, high)


def tumours():
    """Production sees the first five measurements of a tumour, and the candidate all thirty."""
    features, benign = datasets.load_breast_cancer(return_X_y=True)
    malignant = 1 - benign
    return pl.DataFrame(
        {
            "id": np.arange(len(features)),
            "label": np.where(malignant, "malignant", "benign"),
            "production": probabilities(features[:, :5], malignant)[:, 1],
            "candidate": probabilities(features, malignant)[:, 1],
            "size": halves(features[:, 0], "small", "large"),
            "texture": halves(features[:, 1], "even", "uneven"),
        }
    )


def write_nightly(table, folder):
    """Eight days at two clinics. The south's labels are a table of their own."""
    days = [FIRST_DAY + timedelta(int(day)) for day in np.arange(table.height) // 2 % 8]
    log = table.select("id", "label", "size", score="candidate", date=pl.Series(days))
    north, south = log.gather_every(2), log.gather_every(2, offset=1)
    write(north, folder / "north", by="date")
    write(south.drop("label"), folder / "south", by="date")
    write(south.select("id", "label"), folder / "south_labels")


def write_digits(folder):
    features, digits = datasets.load_digits(return_X_y=True)
    scores = probabilities(features, digits).astype(np.float32)
    table = pl.DataFrame(
        {
            "label": digits,
            "ink": halves(features.sum(axis=1), "light", "heavy"),
            **{f"prob_{digit}": scores[:, digit] for digit in range(10)},
        }
    )
    write(table, folder)


def write_search(folder, queries=50, indexed=500, returned=60):
    """Each query image looks for the images of its digit, by distance between pixels."""
    features, digits = datasets.load_digits(return_X_y=True)
    asked = np.arange(len(digits) - queries, len(digits))
    index = NearestNeighbors(n_neighbors=returned).fit(features[:indexed])
    distances, items = index.kneighbors(features[asked])
    results = {"query": asked.repeat(returned), "item": items.ravel()}
    write(pl.DataFrame({**results, "distance": distances.ravel().round(4)}), folder / "results")
    query, item = np.nonzero(digits[asked, None] == digits[:indexed])
    write(pl.DataFrame({"query": asked[query], "item": item, "grade": 1}), folder / "judgments")


def write_diabetes(folder):
    features, progression = datasets.load_diabetes(return_X_y=True, scaled=False)
    predicted = cross_val_predict(LinearRegression(), features, progression, cv=FOLDS)
    age = np.where(features[:, 0] < 50, "under 50", "50 and over")
    table = {"progression": progression, "predicted": predicted.round(2), "age": age}
    write(pl.DataFrame(table), folder)


def main(folder):
    table = tumours()
    write(table, folder / "tumours", by="size")
    write_nightly(table, folder / "nightly")
    write_digits(folder / "digits")
    write_search(folder / "search")
    write_diabetes(folder / "diabetes")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data")
