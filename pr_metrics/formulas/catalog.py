"""Every metric, declared once. No other code needs to know a metric's name."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import polars as pl

from pr_metrics.formulas import kinds as formulas
from pr_metrics.formulas.kinds import CELLS, Area, Cells, RowMean, WholeTable
from pr_metrics.plumbing.arrays import Array, divide

ALWAYS = ("precision", "recall", "f1")
"""The metrics that every report has."""


@dataclass(frozen=True)
class Metric:
    """A metric's formula, and all else that configs, gates and reports need to know about it.

    Most metrics are hits / (hits + misses), where each side is a weighted sum of cells:

    >>> float(metric("recall").of({"tp": np.array(3.0), "fn": np.array(1.0)}))
    0.75
    """

    name: str
    meaning: str
    hits: Mapping[str, float] = field(default_factory=dict)
    misses: Mapping[str, float] = field(default_factory=dict)
    formula: Callable[[Cells], Array] | None = None
    """The value from one class's cells, for a metric that is not such a ratio."""
    whole_table: WholeTable | None = None
    """For a metric that is stated for all classes together, instead of being averaged."""
    of_row: Callable[[Cells], Array] | None = None
    """The value within one multilabel row, where that is not the usual formula."""
    of_ranking: Callable[[Cells], tuple[Array, Array]] | None = None
    """The numerator and denominator from the sums of one query's ranking."""
    area: Area | None = None
    """For a metric of a class's sorted scores."""
    row_mean: RowMean | None = None
    """For a metric that is a mean over rows."""
    of_bins: Callable[[Cells], Array] | None = None
    """The value from each score bin's `support`, `true` and `score`, which are the last axis."""
    needs: Literal["counts", "scores", "probabilities", "ranks", "boxes"] = "counts"
    has_test: bool = True
    is_mean_precision: bool = False
    """Whether it averages the precision down a class's scores, which runs high on few rows."""
    range: tuple[float, float] = (0, 1)
    higher_is_better: bool = True
    of_all_rows: bool = False
    """Whether it describes all rows unless a class is named. `zero_division` does not fill it."""
    in_retrieval: bool = False
    takes_k: bool = True
    """Whether it can be cut off at a rank."""

    def of(self, cells: Cells) -> Array:
        """Compute the value for each entry of `cells`. It is NaN where it is undefined."""
        return self.formula(cells) if self.formula else divide(*self.ratio(cells))

    def ratio(self, cells: Cells) -> tuple[Array, Array]:
        """Return the numerator and the denominator of a metric that is a ratio of cells."""
        hits = combine(cells, self.hits)
        return hits, hits + combine(cells, self.misses)

    @property
    def measured_cells(self) -> tuple[str, ...]:
        """The cells whose rows the metric is measured on, such as tp and fn for recall."""
        if self.formula or self.needs == "probabilities":
            return CELLS
        if self.needs != "counts":
            return ("tp", "fn")
        return tuple(c for c in CELLS if self.hits.get(c, 0) + self.misses.get(c, 0) > 0)

    @property
    def is_of_flagged(self) -> bool:
        """Whether it is measured on the flagged rows alone, as precision is."""
        return self.measured_cells == ("tp", "fp")

    @property
    def rewards_finding(self) -> bool:
        """Whether only true positives raise it, so that a threshold can be chosen by it."""
        return set(self.hits) == {"tp"}

    def denominator(self, cells: Cells) -> Array:
        """Sum the cells that the metric is measured on."""
        return combine(cells, dict.fromkeys(self.measured_cells, 1))


def combine(cells: Cells, factors: Mapping[str, float]) -> Array:
    """Add up the named cells, each times its factor."""
    first, *rest = (cells[cell] if by == 1 else cells[cell] * by for cell, by in factors.items())
    return sum(rest, first)


def _f_beta(name: str, beta: float) -> Metric:
    meaning = f"The harmonic mean of precision and recall, with recall counting {beta:g} times."
    return Metric(name, meaning, {"tp": 1 + beta**2}, {"fn": beta**2, "fp": 1}, in_retrieval=True)


_METRICS = (
    Metric(
        "precision",
        "Of the rows flagged, the share that are right.",
        {"tp": 1},
        {"fp": 1},
        in_retrieval=True,
    ),
    Metric(
        "recall",
        "Of the rows of the class, the share that are flagged.",
        {"tp": 1},
        {"fn": 1},
        in_retrieval=True,
    ),
    _f_beta("f1", 1),
    Metric("specificity", "Of the other rows, the share left alone.", {"tn": 1}, {"fp": 1}),
    Metric(
        "fpr",
        "Of the other rows, the share that are flagged.",
        {"fp": 1},
        {"tn": 1},
        higher_is_better=False,
    ),
    Metric(
        "fnr",
        "Of the rows of the class, the share that are missed.",
        {"fn": 1},
        {"tp": 1},
        higher_is_better=False,
    ),
    Metric("npv", "Of the rows left alone, the share rightly so.", {"tn": 1}, {"fn": 1}),
    Metric(
        "accuracy",
        "The share of rows decided rightly.",
        {"tp": 1, "tn": 1},
        {"fp": 1, "fn": 1},
        whole_table=WholeTable(
            lambda cells: {"right": cells["tp"], "rows": cells["tp"] + cells["fn"]},
            lambda sums: divide(sums["right"], sums["rows"]),
        ),
        of_row=lambda cells: cells["fp"] + cells["fn"] == 0,
        of_all_rows=True,
    ),
    Metric(
        "mcc",
        "The correlation of label and decision.",
        formula=formulas.matthews,
        whole_table=WholeTable(formulas.agreement, formulas.matthews_of_table),
        range=(-1, 1),
        of_all_rows=True,
    ),
    Metric(
        "balanced_accuracy",
        "The mean of the classes' recalls.",
        formula=formulas.balanced_accuracy,
        whole_table=WholeTable(
            formulas.recalls, lambda sums: divide(sums["recall"], sums["classes"])
        ),
        of_all_rows=True,
    ),
    Metric(
        "kappa",
        "How much more label and decision agree than they would by chance.",
        formula=formulas.kappa,
        whole_table=WholeTable(
            formulas.agreement, lambda sums: divide(sums["covariance"], sums["by_chance"])
        ),
        range=(-1, 1),
        of_all_rows=True,
    ),
    Metric(
        "jaccard",
        "Of the rows flagged or of the class, the share that are both.",
        {"tp": 1},
        {"fp": 1, "fn": 1},
    ),
    Metric(
        "predicted_rate",
        "The share of rows that are flagged.",
        {"tp": 1, "fp": 1},
        {"fn": 1, "tn": 1},
    ),
    Metric(
        "abstain_rate",
        "Of the rows of the class, the share that predict nothing.",
        {"abstained": 1},
        {"tp": 1, "fn": 1, "abstained": -1},
        of_row=lambda cells: cells["tp"] + cells["fp"] == 0,
        higher_is_better=False,
        of_all_rows=True,
    ),
    Metric(
        "average_precision",
        "The mean of the precision at each row of the class, going down the scores.",
        of_ranking=lambda query: (query["precisions"], query["relevant"]),
        area=Area(formulas.precision_credit, tie=1),
        is_mean_precision=True,
        needs="scores",
        in_retrieval=True,
    ),
    Metric(
        "roc_auc",
        "The chance that a row of the class outscores another row.",
        area=Area(formulas.rank_credit, tie=0.5, is_symmetric=True),
        needs="scores",
    ),
    Metric(
        "log_loss",
        "The mean of minus the logarithm of the probability given to the truth.",
        row_mean=RowMean(
            formulas.log_loss,
            lambda scores, truth: formulas.log_loss(scores[truth > 0], np.ones(1)),
        ),
        needs="probabilities",
        range=(0, formulas.WORST_LOG_LOSS),
        higher_is_better=False,
        of_all_rows=True,
    ),
    Metric(
        "brier",
        "The mean squared distance between the probabilities and the truth.",
        row_mean=RowMean(formulas.squared_error, formulas.brier_of_row),
        needs="probabilities",
        range=(0, 2),
        higher_is_better=False,
        of_all_rows=True,
    ),
    Metric(
        "calibration_error",
        "How far the scores lie from the share of rows that are of the class, in ten bins.",
        of_bins=lambda bins: divide(
            abs(bins["score"] - bins["true"]).sum(-1), bins["support"].sum(-1)
        ),
        needs="probabilities",
        has_test=False,
        higher_is_better=False,
    ),
    Metric(
        "r_precision",
        "Precision among as many results as there are relevant items.",
        of_ranking=lambda query: (query["early_hits"], query["relevant"]),
        needs="ranks",
        in_retrieval=True,
        takes_k=False,
    ),
    Metric(
        "reciprocal_rank",
        "One over the rank of the first relevant result.",
        of_ranking=lambda query: (query["hits"] > 0, np.maximum(query["first_hit"], 1)),
        needs="ranks",
        in_retrieval=True,
    ),
    Metric(
        "ndcg",
        "The discounted sum of grades, as a share of the best possible.",
        of_ranking=lambda query: (query["gain"], query["ideal_gain"]),
        needs="ranks",
        in_retrieval=True,
    ),
    Metric(
        "hit_rate",
        "Whether any relevant item is returned.",
        of_ranking=lambda query: (query["hits"] > 0, np.ones(1)),
        needs="ranks",
        in_retrieval=True,
    ),
    Metric(
        "coco_ap",
        "Average precision, over least overlaps from 0.5 to 0.95.",
        needs="boxes",
        is_mean_precision=True,
    ),
    Metric("coco_ar", "Recall of all boxes, over least overlaps from 0.5 to 0.95.", needs="boxes"),
)
CATALOG = {metric.name: metric for metric in _METRICS}
"""The metrics by name. An entry added here reaches configs, reports, gates and the page."""


Custom = Mapping[str, Any]
"""A config's `custom_metrics`, as its objects or as the mappings in a manifest."""


def find_metric(name: str, custom: Custom | None = None) -> Metric | None:
    """Return the metric of that name, or None. Names such as f2 and f0.5 give an F-beta."""
    if name in CATALOG:
        return CATALOG[name]
    if re.fullmatch(r"f\d{1,4}(\.\d{1,6})?", name) and float(name[1:]) > 0:
        return _f_beta(name, float(name[1:]))
    return custom_metric(name, **dict(custom[name])) if custom and name in custom else None


def metric(name: str, custom: Custom | None = None) -> Metric:
    """Return the metric for a name that the config has already checked."""
    if found := find_metric(name, custom):
        return found
    raise KeyError(name)


@lru_cache(maxsize=256)
def custom_metric(name: str, formula: str, better: str) -> Metric:
    """Make a metric from a SQL expression over the cells."""
    return Metric(
        name,
        f"{formula}, where {better} is better.",
        formula=partial(_evaluated, pl.sql_expr(formula)),
        range=(-np.inf, np.inf),
        has_test=False,
        higher_is_better=better == "higher",
    )


def _evaluated(expression: pl.Expr, cells: Cells) -> Array:
    table = pl.DataFrame({cell: np.ravel(cells[cell]) for cell in CELLS}).cast(pl.Float64)
    values = table.with_columns(value=expression.cast(pl.Float64))["value"].to_numpy()
    return np.where(np.isfinite(values), values, np.nan).reshape(np.shape(cells["tp"]))
