"""Whether stored counts mean the same as others, so that they can be judged or added up."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from pr_metrics.config.data import ClassColumns, Model
from pr_metrics.errors import ConfigError
from pr_metrics.plan import Plan, class_key
from pr_metrics.store.tallies import Counted

_MEANING = ("task", "rule", "intervals", "relevant_from", "ignore_classes", "bad_prediction")


def differing_setting(stored: Plan, wanted: Plan) -> str | None:
    """The first key of a config that would have changed the stored counts."""

    def settings(plan: Plan) -> dict[str, Any]:
        columns = plan.columns
        return _meaning(plan) | {
            **{key: getattr(plan, key) for key in ("class_weights", "null_label", "unlabelled")},
            "positive_label": class_key(plan.positive_label or "1"),
            "columns": (columns.label, columns.weight, columns.model, columns.query, columns.item),
            "bins": {name: plan.bins.get(name) for name in stored.bins.keys() & shared},
            "window": plan.window,
            "columns.time": columns.time if plan.window else None,
        }

    shared = set(stored.slice_columns) & set(wanted.slice_columns)
    if key := _first_difference(settings(stored), settings(wanted)):
        return key
    if not _same_columns(stored, stored.columns.labels, wanted.columns.labels):
        return "column for the labels"
    if any(name not in stored.bins for name in wanted.bins.keys() & shared):
        return "bins"
    for name in (*wanted.models, *([""] if wanted.model_rows else [])):
        before, now = stored.model(name), wanted.model(name)
        if name in stored.models or stored.model_rows:
            is_same = (before.score, before.prediction) == (now.score, now.prediction)
            if not (is_same and _same_columns(stored, before.scores, now.scores)):
                return f"column for the model {name}".rstrip()
            # Under `thresholds: all`, the scores may have ruled out the default cut.
            was_ruled_out = stored.needs.every_score and (_cut(before), _cut(now)) == (None, 0.5)
            if _cut(before) != _cut(now) and not was_ruled_out:
                return "decide_at"
        else:
            return f"set of models, without {name}"
    return None


def _same_columns(stored: Plan, before: ClassColumns | None, now: ClassColumns | None) -> bool:
    """The stored plan has its patterns matched, and its classes spelt as in `classes`."""
    if not isinstance(before, dict):
        return before == now
    if isinstance(now, dict):
        own, given = ({class_key(k): name for k, name in one.items()} for one in (before, now))
        return own == given
    return set(stored.patterns.get(now or "", ())) == set(before.values())


def refuse_if_apart(datasets: Mapping[str, Counted]) -> None:
    for (name, one), (other_name, other) in combinations(datasets.items(), 2):
        if reason := _why_apart(one, other):
            raise ConfigError(f"{name} and {other_name} cannot be combined: {reason}")


def _why_apart(one: Counted, other: Counted) -> str | None:
    plans = one.plan, other.plan
    settings = [
        _meaning(plan)
        | {
            "thresholds": (plan.report.thresholds, plan.needs.every_score),
            "zero_division": plan.report.zero_division,
            "ranks": plan.report.ranks,
            "relevance.tolerances": plan.needs.tolerances,
        }
        for plan in plans
    ]
    again = "Evaluate them with the same."
    if key := _first_difference(*settings):
        values = "" if key == "thresholds" else f" ({settings[0][key]} and {settings[1][key]})"
        return f"they differ in {key}{values}. {again}"
    if not (models := set(one.about["models"]) & set(other.about["models"])):
        return "they have no model in common. Give the same model the same name."
    if any(_cut(one.plan.model(name)) != _cut(other.plan.model(name)) for name in models):
        return f"they differ in decide_at, or in whether a prediction decides. {again}"
    for name in one.plan.bins.keys() & other.plan.bins.keys():
        if one.plan.bins[name] != other.plan.bins[name]:
            return f"they differ in the bins of {name}. {again}"
    if one.plan.task == "binary":
        own, theirs = ([class_key(name) for name in plan.classes or ()] for plan in plans)
        if own[1] == theirs[0] or own[0] == theirs[1]:
            return f"the positive_label of one is the negative class of the other. {again}"
    first, second = (plan.window for plan in plans)
    if not (first and second and (first[1] < second[0] or second[1] < first[0])):
        for path, stamp in one.stamps.items():
            if stamp and other.stamps.get(path) == stamp:
                return f"both hold {path}, whose rows would count twice. Leave one out."
    return None


def _meaning(plan: Plan) -> dict[str, Any]:
    relevance = plan.relevance and (plan.relevance.points, plan.relevance.event)
    return {key: getattr(plan, key) for key in _MEANING} | {"relevance": relevance}


def _cut(model: Model) -> Any:
    return "prediction" if model.prediction else model.decide_at


def _first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return next((key for key in one if one[key] != other[key]), None)
