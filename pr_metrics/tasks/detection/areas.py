"""COCO's average precision and recall, and how far each image moves them.

Workers first rank the boxes by range of score. The curves follow from the marked boxes alone.
Workers then take the boxes by range of images, and look up each one's influence.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.passes.curves import CURVES
from pr_metrics.passes.sharing import Sharing
from pr_metrics.passes.slicing import SliceNumbers
from pr_metrics.passes.units import MODEL, number_pairs
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.plumbing.sorting import in_order
from pr_metrics.rows.arrival import Part
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRun, stretches
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.tasks.detection import ranks
from pr_metrics.tasks.detection.curves import METRICS, measure_curves
from pr_metrics.tasks.detection.image_order import ImageOrder
from pr_metrics.tasks.detection.ranks import Curves, Ranked
from pr_metrics.tasks.matching.greedy import BITS
from pr_metrics.uncertainty.spreads import Moves, by_owner, report_rows

_ROWS_AT_ONCE = 2**16
_MANY_ROWS = 2**18
"""From so many marked rows on, their influences are held in single precision."""
_MARKED = {"curve": np.uint32, "rank": np.int64, "hit": BITS, "excused": BITS}


class BoxAreas:
    """Implements `OwnCurves`."""

    def arrange(self, frame: pl.DataFrame, classes: Array) -> Columns:
        return ranks.arrange(frame, classes)

    def tally(
        self,
        plan: Plan,
        numbers: SliceNumbers,
        models: Sequence[str],
        runs: Sequence[SortedRun],
        parts: Sequence[Part],
        sharing: Sharing,
    ) -> Tally:
        width = len(report_rows(plan.classes or ()))
        curves = [Curves(reported, width, len(models)) for reported in numbers.reported]
        work = partial(ranks.rank_range, curves, ImageOrder(plan, parts), runs, sharing.shelf)
        ranked, by_unit = zip(*sharing.map(work, [*enumerate(sharing.ranges(runs))]), strict=True)
        slicings = [
            _Slicing(plan, own, models, of_ranges)
            for own, of_ranges in zip(curves, zip(*ranked, strict=True), strict=True)
        ]
        runs = [run for some in by_unit for run in some]
        moves = sharing.map(partial(_moves, slicings, runs), sharing.ranges(runs))
        return stack(
            tally
            for slicing, of_ranges in zip(slicings, zip(*moves, strict=True), strict=True)
            for tally in slicing.tallies(of_ranges)
        )


def _moves(
    slicings: Sequence["_Slicing"], runs: Sequence[SortedRun], within: Range
) -> list[list[Moves]]:
    moves = [slicing.new_moves() for slicing in slicings]
    for rows in stretches(runs, within):
        units, order = in_order(rows[KEY])
        for slicing, own, above in zip(slicings, moves, rows["above"].T, strict=True):
            slicing.leave_out(rows | {"above": above}, units, order, own)
    return moves


def _pieces(keys: Array) -> Iterator[slice]:
    """Cut sorted keys into pieces that fit in the processor's cache, with each key whole."""
    starts = np.unique(np.searchsorted(keys, keys[::_ROWS_AT_ONCE]))
    return (slice(*ends) for ends in pairwise([*starts, len(keys)]))


class _Slicing:
    """The curves of one reported slicing. An array of curves may have the METRICS last."""

    def __init__(
        self, plan: Plan, curves: Curves, models: Sequence[str], ranges: Sequence[Ranked]
    ) -> None:
        self._curves, self._models, self._baseline = curves, models, plan.baseline
        self._kept = np.array(plan.kept_classes, bool)
        self._owners = report_rows(plan.classes or ())
        sizes = np.stack([ranked.sizes for ranked in ranges])
        before, self._support = sizes.cumsum(axis=0) - sizes, sizes[..., 2].sum(axis=0)
        self._ends = sizes[..., 1].sum(axis=0).cumsum()
        self._firsts = np.append(0, self._ends[:-1]) + before[..., 1]
        """For each range and curve, the place of its first marked row among all."""
        self._values, self._areas = np.zeros((2, len(self._support), len(METRICS)))
        # A false alarm below all marked rows has no influence, and takes the last place.
        precision = np.float32 if self._ends[-1] >= _MANY_ROWS else np.float64
        self._influences = np.zeros((self._ends[-1] + 1, 2, len(METRICS)), precision)
        marked = {name: np.zeros(self._ends[-1], kind) for name, kind in _MARKED.items()}
        for ranked, earlier, firsts in zip(ranges, before, self._firsts, strict=True):
            while ranked.marked:
                rows = ranked.marked.pop()
                rows["rank"] = rows["rank"] + earlier[rows["curve"], 0]
                for name, column in marked.items():
                    column[firsts[rows["curve"]] + rows["above"]] = rows[name]
        self._measure(marked)
        self._values[self._support == 0] = np.nan

    def _measure(self, marked: Columns) -> None:
        """The marked rows are in the order of their curves, and of their ranks there."""
        for piece in _pieces(marked["curve"]):
            curves, rank, hit, excused = (column[piece] for column in marked.values())
            own = slice(int(curves[0]), int(curves[-1]) + 1)
            self._values[own], self._areas[own], self._influences[piece] = measure_curves(
                curves.astype(np.int64) - own.start, rank, hit, excused, self._support[own]
            )

    def new_moves(self) -> list[Moves]:
        return [Moves(self._curves.reported.keys, self._owners, self._baseline) for _ in METRICS]

    def leave_out(self, rows: Columns, units: Array, order: Array, moves: Sequence[Moves]) -> None:
        """Add the moves of whole units, whose sorted keys stand at the rows `order`.

        The arrays here have a row for each unit and place, and a column for each model.
        """
        (slices, width, count), places = self._curves.shape, self._curves.places(rows)
        curve = places * count + rows[MODEL]
        at = self._firsts[rows["origin"], curve] + rows["above"]
        at = np.where(at < self._ends[curve], at, self._ends[-1]) * 2 + rows["is_marked"]
        influences = self._influences.reshape(-1, len(METRICS)).take(at, axis=0)
        pairs, firsts = number_pairs(units, order, places, slices * width)
        place, member = places[firsts], pairs * count + rows[MODEL]

        def summed(values: Array) -> Array:
            return np.bincount(member, values, len(place) * count).reshape(-1, count)

        true, whole = summed(rows["is_true"]), self._support.reshape(-1, count)[place]
        share = true / np.maximum(whole, 1)
        sums = {"true": true, "share": share, "sole": share == 1}
        for metric, own in enumerate(moves):
            value, area = (
                one[:, metric].reshape(-1, count)[place] for one in (self._values, self._areas)
            )
            value, influence = np.nan_to_num(value), summed(influences[:, metric]) - share * area
            move = influence / np.where(share < 1, 1 - share, np.inf)
            self._add(own, place, move, share)
            sums[f"macro {metric}"] = move + value * (share == 1)
            sums[f"weighted {metric}"] = true * value + (whole - true) * move
        kept = np.flatnonzero(self._kept[place % width])
        sums = {name: values[kept] for name, values in sums.items()}
        self._leave_out_of_averages(rows[KEY][firsts[kept]], place[kept] // width, sums, moves)

    def _leave_out_of_averages(
        self, units: Array, slices: Array, sums: dict[str, Array], moves: Sequence[Moves]
    ) -> None:
        """A class of which a unit has the `sole` true things is left out with it."""
        shape = self._curves.shape
        pairs, firsts = number_pairs(units, None, slices, shape[0])
        slices = slices[firsts]

        def of_units(name: str) -> Array:
            return np.column_stack([np.bincount(pairs, own) for own in sums[name].T])

        support = self._support.reshape(shape)[:, :-3] * self._kept[:, None]
        for average, weight, gone, share in (
            ("macro", support > 0, of_units("sole"), of_units("share")),
            ("weighted", support, of_units("true"), of_units("true")),
        ):
            total = weight.sum(axis=1)[slices]
            place = slices * shape[1] + self._owners.index([(None, average)])
            for metric, own in enumerate(moves):
                values = self._values[:, metric].reshape(shape)[:, :-3]
                top = np.nansum(values * weight, axis=1)[slices]
                without = divide(top - of_units(f"{average} {metric}"), total - gone)
                move = np.where(total > gone, divide(top, total) - without, 0)
                self._add(own, place, move, share / np.maximum(total, 1))

    def _add(self, moves: Moves, place: Array, move: Array, share: Array) -> None:
        moves.add(
            place, {name: (move[:, at], share[:, at]) for at, name in enumerate(self._models)}
        )

    def tallies(self, ranges: Sequence[Sequence[Moves]]) -> Iterator[Tally]:
        keys = self._curves.reported.keys
        for metric, name in enumerate(METRICS):
            yield Moves.together([moves[metric] for moves in ranges]).tally(name, None, "group")
            for at, model in enumerate(self._models):
                columns = {"value": self._values[at :: len(self._models), metric]}
                table = by_owner(CURVES, keys, self._owners, columns, model=model, metric=name)
                yield {CURVES.name: table.drop_nulls("value")}
