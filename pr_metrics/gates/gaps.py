"""Checks how far apart the slices of a gate lie: `max_gap` and `min_ratio`."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pr_metrics.config.gates import Gate, Waiver
from pr_metrics.gates.check import Check, Estimate, Gap, Margin, Obstacle, Slice
from pr_metrics.gates.margins import bounds_of, evidence_of, values_of
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.uncertainty.intervals import p_positive, unpaired
from pr_metrics.uncertainty.power import of_result


def gap_checks(
    slices: Sequence[Check], waiver_of: Callable[[Check], Waiver | None]
) -> Iterator[Check]:
    """Make one check for each class or average, from the checks of its `slices`.

    A slice that is waived, or under `min_support`, is left out. Any other that has no value fails
    the check.
    """
    owners: dict[tuple[str | None, str | None], list[Check]] = {}
    for part in (part for part in slices if part.estimate):
        owners.setdefault((part.class_, part.average), []).append(part)
    for part in (part for part in slices if not part.estimate):
        # A slice that is absent bears on every class.
        alike = [parts for (name, _), parts in owners.items() if part.class_ in (None, name)]
        for parts in alike or [owners.setdefault((part.class_, part.average), [])]:
            parts.append(part)
    for owner, parts in owners.items():
        gate = parts[0].gate
        check = parts[0].about(Slice.of(gate.slice), *owner)
        check.cautions = next((part.cautions for part in parts if part.cautions), [])
        waived = [(part.slice, waiver) for part in parts if (waiver := waiver_of(part))]
        parts = [part for part in parts if not waiver_of(part)]
        usable = [part for part in parts if not part.obstacle]
        for part in reversed(parts):
            if part.obstacle and part.obstacle.status == "failed":
                place = f"in {part.slice.name}, " if part.slice else ""
                check.obstacle = Obstacle(place + part.obstacle.text)
        if not check.obstacle and len(usable) < 2:
            enough = f" with min_support {gate.min_support:,}" * bool(gate.min_support)
            check.obstacle = Obstacle(f"there are fewer than two slices{enough} to compare.")
        if not check.obstacle:
            _compare(check, usable, len(parts) - len(usable), waived)
        yield check


def _compare(
    check: Check,
    parts: Sequence[Check],
    left_out: int,
    waived: Sequence[tuple[Slice | None, Waiver]],
) -> None:
    gate, limit, is_gap = check.gate, check.limit, check.kind == "max_gap"
    estimates = [part.estimate for part in parts if part.estimate]
    values, evidence = values_of(estimates), evidence_of(estimates)
    lowest, *_, highest = np.argsort(values, kind="stable").tolist()
    low, high = float(values[lowest]), float(values[highest])
    if not is_gap and low < 0:
        place = (parts[lowest].slice or Slice()).name
        check.obstacle = Obstacle(f"it is negative in {place}, so it has no ratio. Take max_gap.")
        return
    if not is_gap and high == 0 and gate.entry.higher_is_better:
        check.obstacle = Obstacle("it is 0 in every slice, so it has no ratio. Check the model.")
        return
    value, sign = (high - low, -1) if is_gap else (low / high if high else 1.0, 1)
    ends = estimates[highest], estimates[lowest]
    check.gap = Gap(parts[highest], parts[lowest], left_out, parts, waived)
    check.estimate = Estimate(
        value, min(end.measured_on for end in ends), min(end.support for end in ends)
    )
    worst = sure_slack = p_value = None
    has_test = not np.isnan(evidence["hits"]).any()
    if has_test and gate.evidence == "to_fail":
        p_value = _p_value(gate, is_gap, limit, values, evidence)
    elif has_test and gate.evidence == "to_pass":
        worst = _worst_bound(gate, is_gap, estimates)
        sure_slack = sign * (worst - limit)
    few_groups = min(filter(None, (estimate.few_groups for estimate in estimates)), default=None)
    slack = sign * (value - limit)
    distance = of_result(slack, sure_slack, p_value, gate.confidence)
    check.margin = Margin(slack, worst, sure_slack, p_value, few_groups, distance)


def _worst_bound(gate: Gate, is_gap: bool, estimates: Sequence[Estimate]) -> float:
    """Combine the slices' own bounds into one for each pair (MOVER), and return the worst.

    Every pair must meet the limit, so the bounds need no correction for their number.
    """
    lows, highs = (bounds_of(gate.entry, estimates, gate.confidence, up) for up in (False, True))
    values, found = values_of(estimates), []
    for place, (value, high) in enumerate(zip(values, highs, strict=True)):
        others, low = np.delete(values, place), np.delete(lows, place)
        if is_gap:
            found.append((value - others + np.hypot(high - value, others - low)).max())
        else:
            below = low * (2 * others - low)
            root = np.sqrt(np.maximum((others * value) ** 2 - below * high * (2 * value - high), 0))
            found.append(np.nan_to_num(divide(below, others * value + root)).min())
    return float(max(found) if is_gap else min(found))


def _p_value(
    gate: Gate, is_gap: bool, limit: float, values: Array, evidence: dict[str, Array]
) -> float:
    """Test whether any pair misses the limit, corrected for the number of pairs (Bonferroni)."""
    count, least = len(values), 1.0
    scale, allowed = (1, limit) if is_gap else (limit, 0)
    for place, value in enumerate(values):
        one = {name: np.full(count, column[place]) for name, column in evidence.items()}
        spread = unpaired(gate.entry, evidence, one, scale)
        # Both counts move in whole rows, so half a step is forgiven for each.
        p_values = p_positive(spread, scale * value - values - allowed - spread["step"])
        least = min(least, np.delete(p_values, place).min())
    return float(min(least * count * (count - 1), 1))
