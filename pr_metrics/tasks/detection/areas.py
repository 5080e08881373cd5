"""COCO's average precision and recall, and how far each image moves them.

Workers rank the boxes by range of score, and find each one's influence on its curves. They then
take the boxes by range of images, and add those influences up.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.passes.curves import CURVES
from pr_metrics.passes.sharing import Sharing
from pr_metrics.passes.slicing import SLICES, Reported, SliceNumbers
from pr_metrics.passes.units import MODEL, number_pairs
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.plumbing.sorting import in_order
from pr_metrics.rows.arrival import Part
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRun, joined, stretches
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.tasks.detection import ranks
from pr_metrics.tasks.detection.curves import (
    METRICS,
    Piece,
    Walk,
    joined_up,
    measure,
    recalled,
    values_of,
)
from pr_metrics.tasks.detection.ranks import Curves, Ranked
from pr_metrics.tasks.matching.kept import UNIT
from pr_metrics.uncertainty.spreads import Moves, by_owner, report_rows

T = TypeVar("T")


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
        curves = Curves(numbers.reported, len(models))
        if not (ranked := ranks.ranked(curves, runs, plan, parts, sharing)):
            return {}

        def on_workers(work: Callable[[Ranked], T], pieces: Sequence[Piece]) -> list[T]:
            given = [(piece, run) for piece, (_, run) in zip(pieces, ranked, strict=True)]
            return sharing.each(work, given)

        walk = partial(on_workers, partial(_walked, curves))
        pieces = joined_up([piece for piece, _ in ranked], walk)
        found = on_workers(partial(_by_unit, curves, sharing.shelf), pieces)
        measured = values_of(pieces, [own for own, _ in found])
        slicings = [
            _Slicing(plan, reported, models, *(own[:, start:stop] for own in measured))
            for reported, (start, stop) in zip(
                curves.reported, pairwise(curves.starts), strict=True
            )
        ]
        runs = [run for _, run in found]
        moves = sharing.map(partial(_moves, slicings, runs), sharing.ranges(runs))
        return stack(
            tally
            for slicing, of_ranges in zip(slicings, zip(*moves, strict=True), strict=True)
            for tally in slicing.tallies(of_ranges)
        )


def _walked(curves: Curves, ranked: Ranked) -> Walk:
    rows = joined(list(ranked[1].read()))
    return measure(ranked[0], curves.of(rows), rows)


def _by_unit(curves: Curves, shelf: Shelf, ranked: Ranked) -> tuple[Walk, SortedRun]:
    """Sort a piece's rows by their unit, with their influences in each slicing."""
    rows = joined(list(ranked[1].read()))
    influences = np.zeros((len(curves.reported), len(rows[KEY]), 2))
    walk = measure(ranked[0], curves.of(rows), rows, influences)
    kept = {name: rows[name] for name in (MODEL, SLICES, "is_true", "hit")}
    kept |= {KEY: rows[UNIT], "class": rows[KEY].astype(np.uint32)}
    return walk, shelf.put(SortedRun.of(kept | {"influences": influences.swapaxes(0, 1)}))


def _moves(
    slicings: Sequence["_Slicing"], runs: Sequence[SortedRun], within: Range
) -> list[list[Moves]]:
    moves = [slicing.new_moves() for slicing in slicings]
    for rows in stretches(runs, within):
        units, order = in_order(rows[KEY])
        for slicing, own, *influences in zip(slicings, moves, *rows["influences"].T, strict=True):
            slicing.leave_out(rows, influences, units, order, own)
    return moves


class _Slicing:
    """The curves of one reported slicing: by slice, then by row of the report, then by model."""

    def __init__(
        self, plan: Plan, reported: Reported, models: Sequence[str], *measured: Array
    ) -> None:
        """`measured` is what `values_of` gives for the slicing's curves."""
        self._reported, self._models, self._baseline = reported, models, plan.baseline
        self._kept = np.array(plan.kept_classes, bool)
        self._owners = report_rows(plan.classes or ())
        self._shape = len(reported.keys), len(self._owners), len(models)
        self._support, self._values, self._areas = map(self._by_slice, measured)
        self._values[self._support == 0] = np.nan

    def _by_slice(self, by_class: Array) -> Array:
        last = by_class.shape[2:]
        laid_out = np.zeros((*self._shape, *last), by_class.dtype)
        of_classes = by_class.reshape(len(by_class), -1, len(self._models), *last)
        laid_out[:, : len(by_class)] = of_classes.swapaxes(0, 1)
        return laid_out.reshape(-1, *last)

    def new_moves(self) -> list[Moves]:
        return [Moves(self._reported.keys, self._owners, self._baseline) for _ in METRICS]

    def leave_out(
        self,
        rows: Columns,
        influences: Sequence[Array],
        units: Array,
        order: Array,
        moves: Sequence[Moves],
    ) -> None:
        """Add the moves of whole units, whose sorted keys stand at the rows `order`.

        The arrays here have a row for each unit and place, and a column for each model.
        """
        slices, width, count = self._shape
        places = self._reported.of(rows) * width + rows["class"]
        pairs, firsts = number_pairs(units, order, places, slices * width)
        place, member = places[firsts], pairs * count + rows[MODEL]

        def summed(values: Array) -> Array:
            return np.bincount(member, values, len(place) * count).reshape(-1, count)

        true, whole = summed(rows["is_true"]), self._support.reshape(-1, count)[place]
        share = true / np.maximum(whole, 1)
        sums = {"true": true, "share": share, "sole": share == 1}
        gains = [*map(summed, influences), summed(recalled(rows["hit"])) / np.maximum(whole, 1)]
        for metric, own in enumerate(moves):
            value, area = (
                one[:, metric].reshape(-1, count)[place] for one in (self._values, self._areas)
            )
            value, influence = np.nan_to_num(value), gains[metric] - share * area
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
        shape = self._shape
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
        keys = self._reported.keys
        for metric, name in enumerate(METRICS):
            yield Moves.together([moves[metric] for moves in ranges]).tally(name, None, "group")
            for at, model in enumerate(self._models):
                columns = {"value": self._values[at :: len(self._models), metric]}
                table = by_owner(CURVES, keys, self._owners, columns, model=model, metric=name)
                yield {CURVES.name: table.drop_nulls("value")}
