"""Seeded simulations of the tests by group, and of the tests of the two areas.

Scores are normal. A group shifts the scores of all its positives, and of each model in its own way.
"""

import numpy as np
import polars as pl
from scipy.stats import norm

import pr_metrics

AREAS = ("roc_auc", "average_precision")
NEGATIVES = 3
"""For each positive."""
_CUT, _APART, _WORSE = 0.8, 1.8, 1.7
_MODELS = {name: {"score": name} for name in ("production", "candidate")}


def true_values(apart, negatives=NEGATIVES):
    """The values of a model whose positives score `apart` higher, with a deviation of 1."""
    scores = np.linspace(-8, 10, 20_001)
    found, alarms = norm.sf(scores, apart), negatives * norm.sf(scores)
    recall, false = norm.sf(_CUT, apart), negatives * norm.sf(_CUT)
    return {
        "recall": recall,
        "precision": recall / (recall + false),
        "roc_auc": norm.cdf(apart / 2**0.5),
        "average_precision": np.trapezoid(
            found / (found + alarms) * norm.pdf(scores, apart), scores
        ),
    }


def trials(rng, count, groups, size, sigma, apart):
    """A group has about `size` positives. Unless that is 1, half of the variance is the group's."""
    sizes = np.maximum(rng.lognormal(-(sigma**2) / 2, sigma, count * groups) * size, 1).round()
    group = np.repeat(np.arange(count * groups), (sizes * (1 + NEGATIVES)).astype(int))
    label = rng.random(len(group)) < 1 / (1 + NEGATIVES)

    def noise():
        own = rng.normal(size=len(group))
        return (
            own
            if size == 1
            else (own + rng.normal(size=(count * groups, 2))[group, 1 * label]) / 2**0.5
        )

    shared = noise() * 0.8**0.5
    scores = {
        name: (shared + noise() * 0.2**0.5 + label * by).astype(np.float32)
        for name, by in zip(_MODELS, (_APART, apart), strict=True)
    }
    return pl.DataFrame({"trial": group // groups, "customer": group, "label": label, **scores})


def evaluate(table, is_grouped, metrics, gates):
    columns = {"label": "label"} | ({"group": "customer"} if is_grouped else {})
    config = {"task": "binary", "datasets": {"d": table}, "columns": columns, "models": _MODELS}
    config |= {"baseline": "production", "thresholds": [_CUT], "decide_at": _CUT}
    # The scores are no probabilities, though their cut lies within 0 to 1.
    config["checks"] = {"scores_outside_thresholds": "off"}
    return pr_metrics.evaluate(config | {"metrics": metrics, "gates": gates, "explain": []})


def rates(rng, count, groups, size, sigma, metrics):
    """For each metric: coverage, and how often to_pass passes a value or a drop on its limit."""
    before, after, found = true_values(_APART), true_values(_WORSE), []
    limits = [{"metric": m, "min": after[m]} for m in metrics]
    limits += [{"metric": m, "max_drop": before[m] - after[m]} for m in metrics]
    gates = [limit | {"each": "trial", "evidence": "to_pass"} for limit in limits]
    at_once = count // max(count // (500 if groups * size <= 1000 else 100), 1)
    for _ in range(count // at_once):
        table = trials(rng, at_once, groups, size, sigma, _WORSE)
        result = evaluate(table, size > 1, list(metrics), gates)
        for name in metrics:
            rows = (
                result.summary
                if name in AREAS
                else result.metrics.filter(pl.col("threshold").is_null())
            )
            rows = rows.filter(pl.col("slice") != "overall", model="candidate", **{"class": "true"})
            covers = (rows[f"{name}_low"] <= after[name]) & (rows[f"{name}_high"] >= after[name])
            passes = {
                kind: result.gates.filter(metric=name, kind=kind)["status"] == "passed"
                for kind in ("min", "max_drop")
            }
            found.append(pl.DataFrame({"metric": name, "covered": covers, **passes}))
    return pl.concat(found).group_by("metric", maintain_order=True).mean()


def blocked(rng, releases, groups, size, sigma, metrics):
    """For each metric, how often to_fail blocks a model that equals its baseline in 50 slices.

    Each release needs gates of its own, and each gate looks at all slices, so few share a run.
    """
    found, at_once = [], min(releases, 5 if groups * size <= 2000 else 1)
    gates = [
        {
            "metric": m,
            "slice": {"release": r},
            "each": "trial",
            "max_drop": 0,
            "evidence": "to_fail",
        }
        for m in metrics
        for r in range(at_once)
    ]
    for _ in range(releases // at_once):
        table = trials(rng, 50 * at_once, groups, size, sigma, _APART)
        table = table.with_columns(release=pl.col("trial") // 50, trial=pl.col("trial") % 50)
        checks = evaluate(table, size > 1, list(metrics), gates).gates
        by_release = checks.group_by("metric", pl.col("slice_values").list.first())
        found.append(by_release.agg(blocked=(pl.col("status") == "failed").any()))
    return pl.concat(found).group_by("metric").agg(pl.mean("blocked"))


def _report(bench, groups, size, sigma, metrics, count, releases=0):
    rng, count = np.random.default_rng(groups), bench.size(count, 4)
    what = f"{groups:,} groups of {size} positives, sigma {sigma}"
    print(f"  {what if size > 1 else f'{groups:,} positives'}, {count:,} trials")
    for name, covered, level, drop in rates(rng, count, groups, size, sigma, metrics).rows():
        print(
            f"    {name}: covered {covered:.1%}; to_pass passes {level:.1%} on the limit and "
            f"{drop:.1%} on the drop",
            flush=True,
        )
    if releases := bench.size(releases, min(releases, 1)):
        for name, share in blocked(rng, releases, groups, size, sigma, metrics).rows():
            print(f"    {name}: to_fail blocks {share:.0%} of {releases} equal models", flush=True)


def by_group(bench):
    cases = ((30, 10, 2000, 200), (200, 5, 2000, 200), (2000, 2, 2000, 100))
    for sigma in (0, 1.5):
        for groups, size, *counts in bench.size(cases, cases[:1]):
            _report(bench, groups, size, sigma, ("recall", "precision"), *counts)


def weak_passes(rng, count, classes, positives, negatives=NEGATIVES, apart=0.5):
    """How often to_pass passes a weak model whose macro average precision is on its limit.

    Also how often the interval covers it. Each class has `negatives` for each of its positives.
    """
    true = true_values(apart, negatives)["average_precision"]
    rows, names = positives * (1 + negatives), [f"class {at}" for at in range(classes)]
    labels = rng.random((count * rows, classes)) < 1 / (1 + negatives)
    scores = norm.cdf(rng.normal(size=labels.shape) + labels * apart)
    table = {"trial": np.arange(len(labels)) // rows, "labels": labels, "scores": scores}
    gate = {"metric": "average_precision", "average": "macro", "min": true, "each": "trial"}
    result = pr_metrics.evaluate(
        {
            "task": "multilabel",
            "datasets": {"d": pl.DataFrame(table)},
            "columns": {"labels": "labels", "scores": "scores"},
            "classes": names,
            "thresholds": [0.5],
            "gates": [gate | {"evidence": "to_pass"}],
            "explain": [],
        }
    )
    macro = result.summary.filter(pl.col("slice") != "overall", average="macro")
    covers = (macro["average_precision_low"] <= true) & (macro["average_precision_high"] >= true)
    return (result.gates["status"] == "passed").mean(), covers.mean()


def weak(bench):
    cases = [(2, 20, 3), (2, 200, 3), (5, 5, 3), (5, 50, 3), (50, 20, 3), (20, 10, 30)]
    for classes, positives, negatives in bench.size(cases, cases[:1]):
        rng, count = np.random.default_rng(classes), bench.size(max(2000 // classes, 100), 4)
        passes, covers = weak_passes(rng, count, classes, positives, negatives)
        print(
            f"  {classes} classes of {positives} positives and {positives * negatives} negatives, "
            f"{count:,} trials: covered {covers:.1%}; to_pass passes {passes:.1%} on the limit",
            flush=True,
        )


def areas(bench):
    cases = ((50, 10_000, 200), (500, 2000, 200), (5000, 2000, 100))
    for positives, *counts in bench.size(cases, cases[:1]):
        _report(bench, positives, 1, 0, AREAS, *counts)
    for case in bench.size(((30, 10, 0), (30, 10, 1.5), (200, 5, 1.5)), ((30, 3, 0),)):
        _report(bench, *case, AREAS, 1000)
