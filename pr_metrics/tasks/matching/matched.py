"""What a task hands over once it has matched one model's predictions in some texts or images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.config.plan import Plan, cuts_of_classes
from pr_metrics.count.decide import reached
from pr_metrics.count.outputs import OUTPUTS
from pr_metrics.count.search_values import Searched
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.notes import Notes
from pr_metrics.tally.thresholds import meets
from pr_metrics.tasks.matching.greedy import Overlaps, Things

SIZE = "object_size"
"""The one slice column that describes a thing. Each of its values has a matching of its own."""
IS_SIZED = "is_sized"
"""The key that marks the rows of those matchings, which add up to no other slice."""

FALSE, TRUE, NEITHER = range(3)

Describe = Callable[[Array, Array, Array], pl.DataFrame]
"""Takes units, predictions and true things, each -1 for none, and gives columns of `errors`."""


@dataclass(frozen=True)
class Units:
    """Some texts or images."""

    file: Array
    """The place among the part's files of the one that each is counted under."""
    key: Array
    """A hash that is equal for units that are not independent, and under different models."""
    slices: Mapping[str, Coded]
    searched: Mapping[str, Searched] = field(default_factory=dict)
    ids: pl.Series | None = None
    unplaced: Mapping[str, Array] = field(default_factory=dict)
    """For some slice columns, the units whose value is not known."""
    ranks: Array | None = None
    """Numbers in the order of the ids, where that order decides ties."""

    def __len__(self) -> int:
        return len(self.key)


@dataclass(frozen=True)
class Entries:
    """Each prediction, and then each true thing that none matches."""

    unit: Array
    classes: Coded
    truth: Array
    """TRUE for a match and for a true thing, NEITHER for a prediction that is excused."""
    decided: Array
    reached: Coded
    """As in the table of scores. A prediction without a score reaches infinity."""


@dataclass(frozen=True)
class Matched:
    plan: Plan
    model: str
    units: Units
    names: pl.Series
    """The classes that the things' numbers stand for."""
    true: Things
    given: Things
    overlaps: Overlaps
    partner: Array
    """The true thing that each prediction matches, or -1."""
    describe: Describe
    excused: Array | None = None
    ignored: Array | None = None
    """The true things that need not be found."""
    is_sized: bool = False
    """Whether this is the matching for one value of SIZE."""
    is_lost: bool = False
    kept: Mapping[str, Array] = field(default_factory=dict)
    """More numbers for each prediction, which the task's own passes need."""

    @cached_property
    def decided(self) -> Array:
        """Which predictions the model stands by in production."""
        model, scores = self.plan.model(self.model), self.given.score
        if model.decide_at is None or scores is None or self.is_lost:
            return np.ones(len(self.given), bool)
        cuts = np.array(cuts_of_classes(model, self.names.to_list()))
        return meets(scores, cuts[self.given.class_], self.plan.rule)

    @cached_property
    def is_false(self) -> Array:
        """Which predictions are false alarms, at any threshold that they reach."""
        return self.partner < 0 if self.excused is None else (self.partner < 0) & ~self.excused

    def unfound(self, by: Array | slice) -> Array:
        """List the true things that count, and that none of the predictions `by` matches."""
        is_open = np.ones(len(self.true) + 1, bool)
        is_open[self.partner[by]] = False
        return np.flatnonzero(
            is_open[:-1] if self.ignored is None else is_open[:-1] & ~self.ignored
        )

    @cached_property
    def entries(self) -> Entries:
        missed, given = self.unfound(slice(None)), self.given
        truth = np.where(self.partner >= 0, TRUE, np.where(self.is_false, FALSE, NEITHER))
        levels = Coded(np.zeros(len(given), np.uint8), pl.Series("reached", [np.inf]))
        if given.score is not None:
            levels = reached(given.score, self.plan)
        none = np.full(len(missed), len(levels.values), np.min_scalar_type(len(levels.values)))
        return Entries(
            np.concatenate([given.unit, self.true.unit[missed]]),
            Coded(np.concatenate([given.class_, self.true.class_[missed]]), self.names),
            np.concatenate([truth.astype(np.uint8), np.full(len(missed), TRUE, np.uint8)]),
            np.concatenate([self.decided, np.zeros(len(missed), bool)]),
            Coded(np.concatenate([levels.codes, none]), levels.values.extend_constant(-np.inf, 1)),
        )


def is_by_size(plan: Plan, columns: Sequence[str] | None = None) -> bool:
    """Whether `columns`, or else any slices, hold SIZE. Without boxes it is a column as any."""
    return bool(plan.columns.box) and SIZE in (plan.slice_columns if columns is None else columns)


def in_common(*sides: Coded) -> tuple[pl.Series, list[Array]]:
    """List the classes of all `sides` once, and number each side's by that list."""
    names = sorted({name for side in sides for name in side.values if name is not None})
    places = {name: place for place, name in enumerate(names)}
    codes = [side.look_up(lambda name: places.get(name, 0), np.int32) for side in sides]
    return pl.Series(names, dtype=pl.String), codes


def note_predictions(matched: Matched, file: Array, notes: Notes) -> None:
    """Note each file's range of scores, and a checksum that tells a file that came twice."""
    given = matched.given
    scores = pl.Series("score", [] if given.score is None else given.score).cast(pl.Float64)
    names = matched.names.hash().gather(given.class_)
    table = pl.DataFrame([names.alias("class"), *pl.DataFrame(given.place.astype(float))])
    table = table.with_columns(scores if len(scores) else pl.lit(None, pl.Float64).alias("score"))
    table = table.select("score", file=file, checksum=table.hash_rows() % 2**32)
    # Each further kind of prediction, and each further score, makes a chance likeness rarer.
    bits = 2.0 * (pl.col("checksum").n_unique() - 1) + 3.0 * (pl.col("score").n_unique() - 1)
    sums = table.group_by("file").agg(
        pl.len(),
        low=pl.min("score"),
        high=pl.max("score"),
        checksum=pl.sum("checksum") % 2**32,
        as_label=None,
        bits=bits,
        sequence=None,
    )
    found = ((notes.sources[at].path, matched.model, *rest) for at, *rest in sums.rows())
    notes.note(OUTPUTS, found)
