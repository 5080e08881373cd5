"""A check is one limit on one value. A gate stands for a check of each class, slice and model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

import polars as pl

from pr_metrics.config.gates import DROPS, Gate, Waiver
from pr_metrics.metrics.measures import Cut
from pr_metrics.uncertainty.power import Distance

Status = Literal["passed", "failed", "warned", "inconclusive", "skipped"]

ROUNDING = 1e-12
"""A value that misses its limit by no more than this passes."""


class Slice(NamedTuple):
    """The rows that have these `values` in these `columns`."""

    columns: tuple[str, ...] = ()
    values: tuple[str | None, ...] = ()

    @classmethod
    def of(cls, values: Mapping[str, str | None]) -> "Slice":
        return cls(tuple(values), tuple(values.values()))

    @property
    def by_column(self) -> dict[str, str | None]:
        return dict(zip(self.columns, self.values, strict=True))

    @property
    def name(self) -> str:
        """The slice as the reports name it, where the text "null" stands in quotes."""
        texts = ("null" if v is None else '"null"' if v == "null" else v for v in self.values)
        return ", ".join(map("{}={}".format, self.columns, texts)) or "overall"


@dataclass(frozen=True, slots=True)
class Mix:
    """What `holding` needs of one run: a check's value, and the traffic that it was measured on."""

    value: float
    strata: pl.DataFrame
    """The columns of `metrics.traffic.STRATA`, and the `value` of the held column."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """A measured value, with all that a test needs to know about it."""

    value: float | None
    """None where the metric is undefined on these rows."""
    measured_on: int
    """The unweighted rows in the metric's denominator."""
    support: float
    evidence: tuple[float | None, ...] = ()
    """The sums that `uncertainty.EVIDENCE` names. They are None where there is no test."""
    few_groups: float | None = None
    """The effective number of groups, where that is too few for a test."""
    mix: Mix | None = None
    is_from_sample: bool = False
    """Whether labelled rows stand for others that have no label."""
    unheld: float = 0
    """Of a value at an earlier mix: the share of that mix which has no rows now."""
    bias: float = 0
    """How much too high the value tends to be, which a lower bound subtracts."""


@dataclass(frozen=True, slots=True)
class Reference:
    """The value that a check's drop is measured from, however far the baseline has moved."""

    estimate: Estimate
    day: str
    """The day of the run that had this value."""
    origin: Literal["first", "gain", "accepted"]


@dataclass(frozen=True, slots=True)
class Margin:
    """How far a value is from its limit, and how sure that is."""

    slack: float
    """Negative where the limit is missed."""
    bound: float | None = None
    """Under `to_pass`: the worst that the value, the drop or the gap may be."""
    sure_slack: float | None = None
    """Under `to_pass`: the slack of that bound."""
    p_value: float | None = None
    """Under `to_fail`: how often chance alone would miss the limit by so much."""
    few_groups: float | None = None
    distance: Distance | None = None
    """What tells how many more rows would decide it."""

    @property
    def is_missed(self) -> bool:
        return self.slack < -ROUNDING

    @property
    def is_unproven(self) -> bool:
        """Whether the value meets the limit, and its bound does not."""
        return not self.is_missed and (self.sure_slack or 0) < -ROUNDING


@dataclass(frozen=True, slots=True)
class Drop:
    """How much worse a value is than an earlier one. A gain has a negative `size`."""

    now: Estimate
    """Under `holding`, this is at the earlier run's mix."""
    before: float
    size: float
    margin: Margin
    test: Literal["paired", "unpaired"] | None


@dataclass(frozen=True, slots=True)
class Gap:
    """The two slices that lie furthest apart, and how many slices were too small to compare."""

    highest: "Check"
    lowest: "Check"
    left_out: int
    compared: Sequence["Check"]
    waived: Sequence[tuple[Slice | None, Waiver]]
    """The slices that a waiver takes out of the comparison."""


class Obstacle(NamedTuple):
    """Why a check cannot be made. It fails, unless the config allows it to be skipped."""

    text: str
    status: Literal["failed", "skipped"] = "failed"
    lacks_baseline: bool = False
    """Whether all that is missing is an earlier value, which a reference can stand in for."""


class Caution(NamedTuple):
    """A finding that a check gives rise to. `name` is its key in the config's `checks`."""

    name: str
    text: str
    of_gate: bool = False
    """Whether it is about the whole gate, so that its text does not start with the check."""


@dataclass(slots=True)
class Check:
    gate: Gate
    kind: str
    """The key of the gate that holds the limit, such as `min`."""
    dataset: str | None = None
    """None for an aggregate of the datasets."""
    model: str | None = None
    slice: Slice | None = None
    class_: str | None = None
    average: str | None = None
    chosen_threshold: float | None = None
    """Under `at_least`: the threshold that gives the best value."""
    estimated_day: date | None = None
    """Under `estimated`: the day whose estimate is checked."""

    estimate: Estimate | None = None
    """None where the model has no row of this slice or class."""
    baseline_name: str | None = None
    baseline: Estimate | None = None
    """None where there is no baseline, or it has no row of this slice or class."""
    reference: Reference | None = None
    margin: Margin | None = None
    """Against `min`, `max` or the limit of a gap."""
    drop: Drop | None = None
    """Against the baseline."""
    drop_from_reference: Drop | None = None
    gap: Gap | None = None
    series: str = ""
    days: Sequence[tuple[object, ...]] = ()
    """Under `sustained`: the window's days, as rows of `sustained.DAYS` with that `series`."""
    obstacle: Obstacle | None = None
    cautions: list[Caution] = field(default_factory=list)

    status: Status = "failed"
    p_value: float | None = None
    """Under `to_fail`, corrected for all tests of the gate."""
    rows_needed: int | None = None
    """Where the evidence is too thin: the rows of the denominator that would decide it."""
    since: date | None = None
    """Under `sustained`: the day when the fall began, if it is too large for chance."""
    reason: str = ""
    waiver: Waiver | None = None

    @property
    def limit(self) -> float:
        return self.gate.limits[self.kind]

    @property
    def is_drop(self) -> bool:
        return self.kind in DROPS

    @property
    def cut(self) -> Cut:
        threshold = self.chosen_threshold if self.gate.at_least else self.gate.threshold
        return Cut(threshold, self.gate.k, self.gate.tolerance)

    @property
    def value(self) -> float | None:
        """What is held against the limit. Under `holding`, that is the value at the old mix."""
        estimate = self.drops[0].now if self.drops else self.estimate
        return estimate.value if estimate and estimate.measured_on else None

    @property
    def drops(self) -> list[Drop]:
        return [drop for drop in (self.drop, self.drop_from_reference) if drop]

    @property
    def margins(self) -> list[Margin]:
        """All that the check must meet."""
        return [self.margin] if self.margin else [drop.margin for drop in self.drops]

    @property
    def slice_values(self) -> dict[str, str | None]:
        return self.slice.by_column if self.slice else {}

    @property
    def identity(self) -> tuple[object, ...]:
        """What sets this check apart from the other checks of its gate."""
        whose = self.dataset, self.model, self.slice, self.class_, self.average
        return *whose, self.kind, self.estimated_day

    def about(
        self,
        slice_: Slice | None = None,
        class_: str | None = None,
        average: str | None = None,
        obstacle: Obstacle | None = None,
    ) -> "Check":
        """Start another check of the same limit, dataset and model."""
        keys = self.gate, self.kind, self.dataset, self.model, slice_, class_, average
        return Check(
            *keys,
            estimated_day=self.estimated_day,
            baseline_name=self.baseline_name,
            obstacle=obstacle,
        )
