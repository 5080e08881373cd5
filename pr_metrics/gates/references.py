"""Each check of a drop has a reference: a value that only a sure gain or a person can move.

A baseline that follows the nights sinks with them, by a little each night, or by a lot in a night
when the gate was waived or removed. The reference stays. Every move of it is kept as a mark, so
that a backfill finds the reference of its own day.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pr_metrics.config.plan import class_key
from pr_metrics.formulas.catalog import Metric
from pr_metrics.gates.check import Check, Estimate, Reference
from pr_metrics.gates.margins import bounds_of
from pr_metrics.uncertainty.intervals import of_size, to_share

_SURE = 0.9999
"""The best of many nights is lucky, and a lucky reference would block good nights for ever."""
_CERTAIN = 1e12
"""As many rows as leave no doubt about a value."""


@dataclass(frozen=True)
class Mark:
    """One move of one check's reference."""

    dataset: str | None
    model: str | None
    measure: str
    """What is measured, as `measure_of` spells it."""
    reference: Reference
    made: str
    """The id of the run that moved it. Such ids sort by time."""


def measure_of(check: Check) -> str:
    """Name the value that a check is about. A gate's name, limit and evidence are no part of it."""
    gate = check.gate
    values = sorted((c, value and class_key(value)) for c, value in check.slice_values.items())
    owner = check.class_ and class_key(check.class_), check.average
    cut = gate.threshold, gate.k, gate.tolerance, gate.at_least
    return json.dumps([gate.metric, *owner, values, *cut, gate.aggregate, gate.holding])


class References:
    """The references that hold for one run."""

    def __init__(
        self,
        marks: Iterable[Mark],
        day: str,
        run_id: str,
        models: Sequence[str],
        has_one_dataset: bool,
    ) -> None:
        self._models, self._has_one_dataset = models, has_one_dataset
        self._marks: dict[str, list[Mark]] = {}
        for mark in marks:
            is_known = mark.made < run_id or mark.reference.origin == "accepted"
            if is_known and mark.reference.day <= day:
                self._marks.setdefault(mark.measure, []).append(mark)

    def of(self, check: Check) -> Reference | None:
        """Return the best mark since the check's value was last accepted, if it has any."""
        marks = self._marks.get(measure_of(check), [])
        # Renaming the only dataset, or a model, must not begin a new series.
        own = [mark for mark in marks if mark.dataset == check.dataset]
        marks = own or (marks if self._has_one_dataset else [])
        own = [mark for mark in marks if mark.model == check.model]
        marks = own or [mark for mark in marks if mark.model not in self._models]
        if accepted := [mark for mark in marks if mark.reference.origin == "accepted"]:
            last = max(accepted, key=lambda mark: mark.made)
            marks = [
                mark
                for mark in marks
                if mark.made >= last.made and mark.reference.day >= last.reference.day
            ]
        references = (mark.reference for mark in marks)
        return max(references, key=lambda r: _merit(check.gate.entry, r.estimate), default=None)

    def moved(
        self, checks: Iterable[Check], baseline_day: str | None, own_day: str | None, made: str
    ) -> Iterator[Mark]:
        """List the marks that a judged run adds.

        `own_day` is the run's day if it is the next baseline, and None otherwise: a gain in a run
        that failed may be the other side of its fault.
        """
        for check in checks:
            if (reference := check.reference) is None:
                continue
            found = [reference] if self.of(check) is None else []
            # Under `holding`, only tonight's value is known at the reference's mix.
            gains = [] if check.gate.holding else [(check.baseline, baseline_day)]
            if check.drops and check.status == "passed":
                gains.append((check.drops[-1].now, own_day))
            for estimate, day in gains:
                if estimate and day and (sure := _sure_gain(check, estimate, reference.estimate)):
                    found.append(reference := Reference(sure, day, "gain"))
            for reference in found:
                yield Mark(check.dataset, check.model, measure_of(check), reference, made)


def accepted_marks(checks: Iterable[Check], day: str, made: str) -> Iterator[Mark]:
    """Make each baseline value of the `checks` their reference, whatever came before."""
    for check in checks:
        if check.is_drop and check.baseline and can_be_reference(check, check.baseline):
            reference = Reference(check.baseline, day, "accepted")
            yield Mark(check.dataset, check.model, measure_of(check), reference, made)


def can_be_reference(check: Check, estimate: Estimate) -> bool:
    return estimate.value is not None and estimate.measured_on >= max(check.gate.min_support, 1)


def as_certain(entry: Metric, estimate: Estimate) -> Estimate:
    """Return the same value as a plain number, which adds no doubt to a test."""
    return replace(of_rows(entry, estimate, _CERTAIN), few_groups=None, bias=0)


def of_rows(entry: Metric, estimate: Estimate, rows: float) -> Estimate:
    """Give the estimate the evidence of a share of so many independent rows."""
    if estimate.value is None or not math.isfinite(sum(entry.range)):
        return estimate
    sums = of_size(np.array(to_share(entry, estimate.value)), np.array(float(rows)))
    return replace(estimate, evidence=tuple(map(float, sums.values())))


def _sure_gain(check: Check, estimate: Estimate, reference: Estimate) -> Estimate | None:
    """Return the least that `estimate` surely is, if that is better than the reference."""
    entry = check.gate.entry
    if not can_be_reference(check, estimate) or estimate.few_groups:
        return None
    if _merit(entry, estimate) <= _merit(entry, reference):
        return None
    if None in (estimate.evidence or [None]):
        # A value without a test of its own is given twice the doubt of a share of its rows.
        estimate = of_rows(entry, estimate, estimate.measured_on / 4)
    with np.errstate(all="ignore"):
        least = bounds_of(entry, [estimate], _SURE, upper=not entry.higher_is_better)
    sure = as_certain(entry, replace(estimate, value=least.item()))
    return sure if _merit(entry, sure) > _merit(entry, reference) else None


def _merit(entry: Metric, estimate: Estimate) -> float:
    return (estimate.value or 0) * (1 if entry.higher_is_better else -1)
