"""How far values are from their limits, and how sure that is. Each function takes many at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from pr_metrics.config.gates import Gate
from pr_metrics.formulas.catalog import Metric
from pr_metrics.gates.check import Drop, Estimate, Margin
from pr_metrics.metrics.paired import UNPAIRED
from pr_metrics.plumbing.arrays import Array
from pr_metrics.uncertainty.intervals import (
    EVIDENCE,
    bound,
    drop_margin,
    from_share,
    p_beyond,
    p_positive,
    to_share,
    unpaired,
)
from pr_metrics.uncertainty.power import Distance, of_drop, of_share

Spread = Mapping[str, float | None]
"""The `SPREAD` and `TAIL` of one paired difference, and its `few_groups`."""


def evidence_of(estimates: Sequence[Estimate]) -> dict[str, Array]:
    none = (None,) * len(EVIDENCE)
    sums = np.array([estimate.evidence or none for estimate in estimates], float)
    return dict(zip(EVIDENCE, sums.reshape(-1, len(EVIDENCE)).T, strict=True))


def values_of(estimates: Sequence[Estimate]) -> Array:
    return np.array([estimate.value for estimate in estimates], float)


def biases_of(estimates: Sequence[Estimate]) -> Array:
    return np.array([estimate.bias for estimate in estimates], float)


def bounds_of(
    entry: Metric, estimates: Sequence[Estimate], confidence: float, upper: bool
) -> Array:
    """Return the most, or the least, that each true value may be."""
    found = from_share(entry, bound(evidence_of(estimates), confidence, upper))
    return np.asarray(found if upper else np.maximum(found - biases_of(estimates), entry.range[0]))


@np.errstate(all="ignore")
def against_limit(gate: Gate, kind: str, estimates: Sequence[Estimate]) -> list[Margin]:
    """Hold each value against the gate's `min` or `max`."""
    entry, limit, sign = gate.entry, gate.limits[kind], 1 if kind == "min" else -1
    found = {"slack": sign * (values_of(estimates) - limit)}
    evidence, bias = evidence_of(estimates), biases_of(estimates)
    distance = of_share(evidence, to_share(entry, limit))
    if gate.evidence == "to_pass":
        found["bound"] = bounds_of(entry, estimates, gate.confidence, upper=kind == "max")
        found["sure_slack"] = sign * (found["bound"] - limit)
        distance = distance._replace(allowance=distance.allowance + bias * (kind == "min"))
    elif gate.evidence == "to_fail":
        edge = to_share(entry, limit + bias * (kind == "max"))
        found["p_value"] = p_beyond(evidence, edge, above=kind == "max")
    return _margins(found, [estimate.few_groups for estimate in estimates], distance)


@np.errstate(all="ignore")
def against_earlier(
    gate: Gate,
    kind: str,
    now: Sequence[Estimate],
    before: Sequence[Estimate],
    paired: Sequence[Spread] | None = None,
) -> list[Drop]:
    """Hold each value against an earlier one. Without `paired`, the two are separate samples."""
    if not now:
        return []
    entry, values, earlier = gate.entry, values_of(now), values_of(before)
    sizes = (earlier - values) * (1 if entry.higher_is_better else -1)
    allowed = gate.limits[kind] * (1 if kind == "max_drop" else np.abs(earlier))
    if paired is None:
        spread = unpaired(entry, evidence_of(now), evidence_of(before), baseline_scale(gate, kind))
    else:
        spread = {name: np.array([row[name] for row in paired], float) for name in paired[0]}
    found = {"slack": allowed - sizes}
    if gate.evidence == "to_pass":
        found["bound"] = sizes + drop_margin(spread, gate.confidence)
        if paired is None:
            # A smaller sample runs higher than the earlier one, which hides a drop.
            found["bound"] += np.maximum(biases_of(now) - biases_of(before), 0)
        found["sure_slack"] = allowed - found["bound"]
    elif gate.evidence == "to_fail":
        # Counts move in whole rows, so half a step is forgiven (a continuity correction).
        found["p_value"] = p_positive(spread, -found["slack"] - spread["step"] / 2)
    few_groups = np.fmin.reduce(
        [
            *(np.array([side.few_groups for side in sides], float) for sides in (now, before)),
            spread.get("few_groups", np.full(len(now), np.nan)),
        ]
    )
    distance = of_drop(spread, found["slack"], gate.confidence if "bound" in found else None)
    is_unpaired = spread.get(UNPAIRED, np.full(len(now), paired is None)) == 1
    tests = np.where(is_unpaired, "unpaired", "paired").astype(object)
    tests[np.isnan(spread["variance"])] = None
    return [
        Drop(*parts)
        for parts in zip(
            now,
            earlier.tolist(),
            sizes.tolist(),
            _margins(found, _or_none(few_groups), distance),
            tests.tolist(),
            strict=True,
        )
    ]


def baseline_scale(gate: Gate, kind: str) -> float:
    """A relative drop tests the value against this multiple of the baseline's."""
    share = gate.limits[kind] if kind == "max_relative_drop" else 0
    return 1 - share if gate.entry.higher_is_better else 1 + share


def _margins(
    found: Mapping[str, Array], few_groups: Sequence[float | None], distance: Distance
) -> list[Margin]:
    nothing = np.full(len(few_groups), np.nan)
    tests = (_or_none(found.get(name, nothing)) for name in ("bound", "sure_slack", "p_value"))
    distances = map(Distance._make, np.transpose(distance).tolist())
    columns = found["slack"].tolist(), *tests, few_groups, distances
    return [Margin(*row) for row in zip(*columns, strict=True)]


def _or_none(values: Array) -> list[float | None]:
    return [None if value != value else value for value in values.tolist()]
