"""Brings the rows of each independent unit together: a group, a text, an image, or else a row.

Rows come in runs whose key is the unit. A value that is a ratio of two sums over rows says what
each row adds to both, and gets the move of each unit from that.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pr_metrics.config.plan import Plan
from pr_metrics.count.means import Owner
from pr_metrics.passes.sharing import Sharing
from pr_metrics.passes.slicing import Reported
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.plumbing.loops import loop
from pr_metrics.plumbing.sorting import in_order
from pr_metrics.rows.convert import Rows
from pr_metrics.rows.row_frames import GROUP, hashes_of
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRun, stretches
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.uncertainty.spreads import Moves, ratio_move

MODEL = "model"
"""The column that numbers each row's model."""
_ROW_BITS = 24


def units_of(rows: Rows, plan: Plan, batch: int) -> Array:
    """Give each row the key of its group, or else one of its own within the numbered batch."""
    if plan.columns.group:
        return hashes_of(rows, GROUP, plan.columns.group).to_numpy()
    return np.arange(rows.height) + (batch % 2 ** (62 - _ROW_BITS) << _ROW_BITS)


def unit_name(plan: Plan) -> str:
    return "group" if plan.is_grouped else "row"


def number_pairs(
    units: Array, order: Array | None, places: Array, size: int
) -> tuple[Array, Array]:
    """Number the distinct pairs of a unit and a place below `size`, one unit after another.

    `units` are sorted, and stand at the rows `order`. Return each row's pair, and each pair's
    first row.

    >>> units, places = np.array([4, 4, 4, 9]), np.array([1, 0, 1, 1])
    >>> [side.tolist() for side in number_pairs(units, None, places, 2)]
    [[0, 1, 0, 2], [0, 1, 3]]
    """
    pairs, firsts = np.empty(len(units), np.int64), np.empty(len(units), np.int64)
    places = places.astype(np.int64, copy=False)
    count = _number_pairs(units, order, places, np.empty(size, np.uint32), pairs, firsts)
    return pairs, firsts[:count]


@loop(microseconds=3)
def _number_pairs(
    units: Array, order: Array | None, places: Array, latest: Array, pairs: Array, firsts: Array
) -> int:
    """`latest` has each place's last pair. It starts with any content, so each is checked."""
    count = first_of_unit = 0
    for at in range(len(units)):
        if at and units[at] != units[at - 1]:
            first_of_unit = count
        row = at if order is None else np.int64(order[at])
        pair = np.int64(latest[places[row]])
        if not (first_of_unit <= pair < count and places[firsts[pair]] == places[row]):
            pair, latest[places[row]], firsts[count] = np.int64(count), count, row
            count += 1
        pairs[row] = pair
    return count


@dataclass(frozen=True)
class Ratio:
    """One metric at one cut, for each of the `owners` in each slice of one slicing."""

    metric: str
    threshold: float | None
    reported: Reported
    owners: list[list[Owner]]

    @property
    def size(self) -> int:
        return len(self.reported.keys) * len(self.owners)


@dataclass(frozen=True)
class Terms:
    """What some `rows` of a stretch add to the top and the bottom of one model's ratio."""

    ratio: int
    model: str
    rows: Array
    places: Array
    """The slice times the number of owners, plus the owner."""
    top: Array
    bottom: Array


TermsOf = Callable[[Columns], Iterable[Terms]]
_Totals = dict[tuple[int, str], Array]


def spreads_of_ratios(
    plan: Plan,
    ratios: Sequence[Ratio],
    terms_of: TermsOf,
    runs: Sequence[SortedRun],
    sharing: Sharing,
) -> Tally:
    """Sum the terms of all units, and then leave each unit out of those sums."""
    ranges, totals = sharing.ranges(runs), _Totals()
    for found in sharing.map(partial(_totals, ratios, terms_of, runs), ranges):
        totals |= {key: sums + totals.get(key, 0) for key, sums in found.items()}
    shares = sharing.map(partial(_moves, plan.baseline, ratios, terms_of, runs, totals), ranges)
    return stack(
        Moves.together(moves).tally(ratio.metric, ratio.threshold, unit_name(plan))
        for ratio, moves in zip(ratios, zip(*shares, strict=True), strict=True)
    )


def _totals(
    ratios: Sequence[Ratio], terms_of: TermsOf, runs: Sequence[SortedRun], within: Range
) -> _Totals:
    totals: _Totals = {}
    for terms in (terms for rows in stretches(runs, within) for terms in terms_of(rows)):
        size = ratios[terms.ratio].size
        sums = totals.setdefault((terms.ratio, terms.model), np.zeros((2, size)))
        sums += [np.bincount(terms.places, side, size) for side in (terms.top, terms.bottom)]
    return totals


def _moves(
    baseline: str | None,
    ratios: Sequence[Ratio],
    terms_of: TermsOf,
    runs: Sequence[SortedRun],
    totals: _Totals,
    within: Range,
) -> list[Moves]:
    moves = [Moves(ratio.reported.keys, ratio.owners, baseline) for ratio in ratios]
    for rows in stretches(runs, within):
        by_ratio: dict[int, list[Terms]] = {}
        for terms in terms_of(rows):
            by_ratio.setdefault(terms.ratio, []).append(terms)
        for number, own in by_ratio.items():
            of_models = {model: sums for (at, model), sums in totals.items() if at == number}
            places, found = _of_units(rows[KEY], own, ratios[number].size, of_models)
            moves[number].add(places, dict(found))
    return moves


def _of_units(
    keys: Array, terms: Sequence[Terms], size: int, totals: dict[str, Array]
) -> tuple[Array, Iterator[tuple[str, tuple[Array, Array]]]]:
    """Return the places of each unit, and each model's moves and shares there."""
    places = np.concatenate([some.places for some in terms])
    units, order = in_order(np.concatenate([keys[some.rows] for some in terms]))
    pairs, firsts = number_pairs(units, order, places, size)
    sums = {model: np.zeros((2, len(firsts))) for model in totals}
    ends = np.cumsum([len(some.rows) for some in terms])
    for some, own in zip(terms, np.split(pairs, ends[:-1]), strict=True):
        for side, values in zip(sums[some.model], (some.top, some.bottom), strict=True):
            np.add.at(side, own, values.astype(float, copy=False))
    places = places[firsts]
    return places, (
        (model, (ratio_move(*own, *whole), np.nan_to_num(divide(own[1], whole[1]))))
        for model, own in sums.items()
        for whole in [totals[model][:, places]]
    )
