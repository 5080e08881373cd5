"""The report tables. Each is brought into its shape and checked before anyone sees it."""

from collections.abc import Sequence
from functools import cache

import pandera.polars as pa
import polars as pl

from pr_metrics.formulas.catalog import ALWAYS, find_metric

_TEXTS = pl.List(pl.String)
_SLICE = {"slice": pl.String, "slice_by": _TEXTS, "slice_values": _TEXTS}
_WHOSE = {"dataset": pl.String, "model": pl.String, **_SLICE}
_KEYS = {**_WHOSE, "class": pl.String, "average": pl.String}
_CUT = {"threshold": pl.Float64, "k": pl.Int64}
_SEARCH_KEYS = {**_KEYS, "k": pl.Int64, "tolerance": pl.Float64}
_SIZE = {"support": pl.Float64, "rows": pl.Int64}
_BOUNDS = [f"{name}_{end}" for name in ALWAYS for end in ("low", "high")]
_METRICS = "*"
"""Stands for one column per metric that was asked for."""
_MORE_BOUNDS = "*_low"
"""Stands for the intervals of those metrics."""
_ON_THE_WAY = ("bias average_precision", "bias coco_ap", "dataset", "key", "rows", "labels")


def _numbers(*names: str) -> dict[str, type[pl.Float64]]:
    return dict.fromkeys(names, pl.Float64)


def _by_method(columns: dict) -> dict:
    return {"method" if name == "dataset" else name: kind for name, kind in columns.items()}


_AT_CUTS = {
    **_KEYS,
    **_CUT,
    **_numbers("tp", "fp", "fn", "tn"),
    **_SIZE,
    "labels": pl.Int64,
    **_numbers(*ALWAYS, _METRICS, *_BOUNDS, _MORE_BOUNDS),
}
_RELEVANCE = {**_WHOSE, **_numbers("tolerance", *ALWAYS), **_SIZE}

TABLES: dict[str, dict] = {
    "metrics": _AT_CUTS,
    "summary": {
        **_KEYS,
        **_numbers("support", "best_f1", "best_f1_threshold", _METRICS, _MORE_BOUNDS),
    },
    "confusion": {**_WHOSE, "label": pl.String, "prediction": pl.String, "count": pl.Float64},
    "gates": {
        "gate": pl.String,
        **_KEYS,
        **_CUT,
        "metric": pl.String,
        **_numbers("value", "limit"),
        "status": pl.String,
        "reason": pl.String,
        "kind": pl.String,
        "method": pl.String,
        **_numbers("tolerance", "baseline_value", "reference_value"),
        "reference_day": pl.Date,
        **_numbers("bound", "p_value", "support"),
        "measured_on": pl.Int64,
        "rows_needed": pl.Int64,
        "since": pl.Date,
        "estimated_day": pl.Date,
        "test": pl.String,
        "waiver": pl.String,
        "waived_until": pl.Date,
        "why": pl.String,
        "highest_slice": pl.String,
        "lowest_slice": pl.String,
    },
    "aggregate": _by_method(_AT_CUTS),
    "validation": {
        **dict.fromkeys(("dataset", "file", "column", "check", "severity"), pl.String),
        "failures": pl.Int64,
        "examples": _TEXTS,
        "message": pl.String,
        "model": pl.String,
        "shareable": pl.String,
    },
    "coverage": {**_WHOSE, "day": pl.Date, "label": pl.String, "fate": pl.String, "rows": pl.Int64},
    "comparison": {
        **_KEYS,
        **_CUT,
        "metric": pl.String,
        "baseline": pl.String,
        **_numbers("value", "baseline_value", "difference", "difference_low", "difference_high"),
        **_numbers("p_value", "support"),
        "test": pl.String,
        "only_model_right": pl.Int64,
        "only_baseline_right": pl.Int64,
    },
    "weak_slices": {
        **_SEARCH_KEYS,
        "kind": pl.String,
        "metric": pl.String,
        **_numbers("value", "expected", "support", "extra_errors", "p_value"),
    },
    "changes": {
        **_SEARCH_KEYS,
        "metric": pl.String,
        **_numbers("value", "baseline_value", "share", "baseline_share", "mix", "rate"),
    },
    "operating_points": {
        "point": pl.String,
        **_KEYS,
        **_numbers("threshold", "value", *ALWAYS, "observed_threshold"),
        "rows_needed": pl.Int64,
    },
    "estimated": {"day": pl.Date, **_KEYS, "rows": pl.Int64, **_numbers("predicted_rate", *ALWAYS)},
    "estimate_trend": {
        "day": pl.Date,
        **dict.fromkeys(("dataset", "model", "class", "average", "metric"), pl.String),
        **_numbers("estimate", "measured"),
    },
    "calibration": {**_KEYS, **_numbers("low", "high", "mean_score", "share", "support")},
    "relevance": _RELEVANCE,
    "aggregate_relevance": _by_method(_RELEVANCE),
    "cutoffs": {
        **_KEYS,
        "kind": pl.String,
        **_numbers("best_cutoff", "best_f1", "f1_at_common", "loss"),
        **_numbers("cutoff_min", "cutoff_q1", "cutoff_median", "cutoff_q3", "cutoff_max"),
    },
    "mistakes": {**_WHOSE, "class": pl.String, "kind": pl.String, **_numbers("fp", "fn")},
    "errors": {
        **dict.fromkeys(("dataset", "model", "class", "kind", "id"), pl.String),
        "label": pl.String,
        "prediction": pl.String,
        "score": pl.Float64,
        "file": pl.String,
        "row": pl.Int64,
        **dict.fromkeys(("true_place", "predicted_place"), pl.List(pl.Float64)),
        **dict.fromkeys(("true_text", "predicted_text"), _TEXTS),
        "image_file": pl.String,
        "iou": pl.Float64,
    },
    "results": {
        **dict.fromkeys(("dataset", "model", "query"), pl.String),
        "rank": pl.Int64,
        "item": pl.String,
        **_numbers("score", "grade"),
        "file": pl.String,
        "row": pl.Int64,
    },
    "set_aside": {
        "dataset": pl.String,
        "file": pl.String,
        "row": pl.Int64,
        "reasons": _TEXTS,
        "values": pl.String,
    },
    "history": {
        "run_id": pl.String,
        "name": pl.String,
        "as_of": pl.Date,
        "status": pl.String,
        **_KEYS,
        "k": pl.Int64,
        "metric": pl.String,
        **_numbers("value", "low", "high", "support"),
    },
}
TABLES |= {
    "aggregate_summary": _by_method({**_KEYS, **_numbers("support", _METRICS, _MORE_BOUNDS)}),
    "aggregate_comparison": _by_method(TABLES["comparison"]),
    "regressions": TABLES["errors"],
    "leaderboard": {
        **dict.fromkeys(("method", "metric", "class", "average"), pl.String),
        "k": pl.Int64,
        "model": pl.String,
        **_numbers("value", "low", "high"),
        "rank": pl.Int64,
        "p_value": pl.Float64,
        "test": pl.String,
    },
}

_NEVER_NULL = {"gate", "status", "check", "severity", "count", "run_id", "point"}
_AMONG = {
    "average": ["micro", "macro", "weighted", "samples"],
    "fate": ["counted", "unlabelled", "set_aside", "no_prediction"],
    "method": ["pooled", "mean", "weighted", "worst"],
    "severity": ["error", "warning", "info"],
    "status": ["passed", "failed", "warned", "inconclusive", "skipped", "invalid", "not_judged"],
}
_COUNTS = {"tp", "fp", "fn", "tn", "support", "rows", "count", "failures", "measured_on"}
_ROUNDING = 1e-9
_ONLY_IF_GIVEN = {
    "true_place",
    "predicted_place",
    "true_text",
    "predicted_text",
    "image_file",
    "iou",
}


def shaped(name: str, table: pl.DataFrame | None = None) -> pl.DataFrame:
    """`table` with exactly the report's columns, in order. Those that it lacks are null."""
    if table is None:
        return _empty(name).clone()
    absent = _ONLY_IF_GIVEN - set(table.columns)
    known = {column: kind for column, kind in TABLES[name].items() if column not in absent}
    others = [
        column for column in table.columns if column not in known and column not in _ON_THE_WAY
    ]
    bounds = [name for name in others if name.endswith(("_low", "_high"))]
    asked = [name for name in others if name not in bounds]
    columns = []
    for column, kind in known.items():
        for one in {_METRICS: asked, _MORE_BOUNDS: bounds}.get(column, [column]):
            given = pl.col(one) if one in table.columns else pl.lit(None)
            if one == "labels" and "rows" in table.columns:
                given = pl.coalesce(given, "rows")
            columns.append(given.cast(kind).alias(one))
    return table.select(columns).head(table.height) if table.width else pl.select(columns).clear()


@cache
def _empty(name: str) -> pl.DataFrame:
    return shaped(name, pl.DataFrame())


def report_schema(name: str, columns: Sequence[str]) -> pa.DataFrameSchema:
    """One check holds all types and one all rules, since each costs pandera a few milliseconds."""
    kinds = [(column, TABLES[name].get(column, pl.Float64)) for column in columns]
    rules = [rule.fill_null(True).alias(column) for column in columns for rule in _rule(column)]
    is_typed = pa.Check(
        lambda data: list(data.lazyframe.collect_schema().items()) == kinds,
        name=f"columns of {name} have their order and types",
    )
    holds = pa.Check(
        lambda data: data.lazyframe.select(rule.all() for rule in rules),
        name=f"values of {name} lie within their ranges",
    )
    return pa.DataFrameSchema(checks=[is_typed, holds] if rules else [is_typed], name=name)


def _rule(name: str) -> list[pl.Expr]:
    column = pl.col(name)
    rules = [column.is_not_null()] if name in _NEVER_NULL else []
    if name in _AMONG:
        rules.append(column.is_in(_AMONG[name]))
    elif name in _COUNTS:
        rules.append(column.is_between(0, float("inf"), closed="left"))
    elif (entry := find_metric(name.removesuffix("_low").removesuffix("_high"))) or name in (
        "best_f1",
        "p_value",
    ):
        low, high = entry.range if entry else (0, 1)
        rules.append(column.is_between(low - _ROUNDING, high + _ROUNDING))
    return [pl.all_horizontal(rules)] if rules else []
