"""The pass that sorts the scores: exact areas with their tests, and budgets of alerts.

The rows are kept in the order of the first model's scores, which is the baseline if there is one.
Workers first count the rows in each range of each model's scores. Then each sweeps one range of
the first model, and hands its rows on to the other models, with their influences.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.count.decide import NEGATIVE, POSITIVE
from pr_metrics.count.means import OWNER_KEYS, Owner
from pr_metrics.count.scores import UNKNOWN, truth_of
from pr_metrics.formulas.kinds import rank_credit
from pr_metrics.passes.area_terms import AreaTerms
from pr_metrics.passes.curve_numbers import CurveNumbers, View
from pr_metrics.passes.sharing import Arranged, BatchSource, Sharing
from pr_metrics.passes.slicing import SLICES, SliceNumbers, own_numbers
from pr_metrics.passes.sweep import Areas, add_tie, new_state, sweep
from pr_metrics.passes.units import MODEL, spreads_of_ratios, units_of
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.plumbing.loops import loop
from pr_metrics.plumbing.sorting import in_order, key_of_scores
from pr_metrics.rows.convert import Rows
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import (
    KEY,
    Range,
    SortedRows,
    SortedRun,
    crowded_keys,
    like_ranges,
    stretches,
)
from pr_metrics.tally.tables import MODEL_AND_SLICE, Table, Tally, stack
from pr_metrics.tally.thresholds import oriented
from pr_metrics.uncertainty.spreads import PAIR_SPREADS, SPREADS, by_owner

# For the samples average, `share` is the share of the weight whose rows have a value.
CURVES = Table("curves", OWNER_KEYS, {"value": pl.Float64, "share": pl.Float64}, "stack", "results")
BUDGETS = Table(
    "budgets",
    MODEL_AND_SLICE | {"class": pl.Categorical, "k": pl.Int64},
    {"tp": pl.Float64, "fp": pl.Float64},
    "stack",
    "results",
)

_OTHERS = "other scores"
_OF_EVERY_MODEL = (SLICES, "truth", "place", "weight", "unit")
_SAMPLED = 2**11
"""One score in this many tells how a model's scores are spread."""
_MANY_ROWS = 2**20
"""From here on, influences are handed on in single precision."""


@loop(microseconds=5)
def _weigh(
    keys: Array, edges: Array, curves: Array, truth: Array, weight: Array | None, sums: Array
) -> None:
    """Sum the weights, and their squares, by range of the keys and then by curve and truth."""
    for row in range(len(keys)):
        share = np.uint64(0)
        for at in range(len(edges)):
            share += np.uint64(keys[row] >= edges[at])
        own, side = sums[share], np.int64(truth[row])
        heft = 1.0 if weight is None else weight[row]
        for view in range(curves.shape[1]):
            if curves[row, view] >= 0:
                cell = np.uint64(4 * np.int64(curves[row, view]) + 2 * side)
                own[cell] += heft
                own[cell + np.uint64(1)] += heft * heft


@dataclass(frozen=True)
class _Share:
    """One range of one model's scores."""

    model: int
    number: int
    within: Range
    runs: Sequence[SortedRun]
    totals: Array
    below: Array
    offsets: Sequence[Array] | None
    """Those of the baseline's influences, for each metric."""


@dataclass
class _Swept:
    states: list[Array]
    """For each metric."""
    flagged: Array
    for_others: list[list[SortedRun]] = field(default_factory=list)
    by_unit: list[SortedRun] = field(default_factory=list)


def exact_curves(
    plan: Plan,
    slices: SliceNumbers,
    by_unit: bool,
    models: Sequence[str],
    sources: Sequence[BatchSource],
    sharing: Sharing,
) -> Tally:
    """With `by_unit`, the areas and their averages are also tested by group, or else by row."""
    numbering, models = (
        CurveNumbers(plan, slices, models),
        sorted(models, key=lambda name: name != plan.baseline),
    )
    is_paired = bool(numbering.metrics) and plan.baseline in models and len(models) > 1
    arrange = partial(_arrange, plan, models, by_unit and bool(numbering.metrics))
    runs = slices.renumbered(sharing.sorted_runs(models, sources, arrange, by_unit)["scores"])
    ranges = [sharing.ranges(runs)]
    for other in range(len(models) - 1):
        sampled = np.array([key for run in runs for key in run.about["sampled"][other]], np.int64)
        ranges.append(like_ranges(sampled, sharing.shares(runs)))
    runs = [replace(run, about={}) for run in runs]
    groups = sharing.in_groups(runs) if len(ranges[0]) > 1 else [runs]
    counted = sharing.map(partial(_weights_by_range, numbering, ranges), groups)
    weights = [np.sum(of_model, axis=0) for of_model in zip(*counted, strict=True)]
    precision = np.float32 if sum(run.height for run in runs) >= _MANY_ROWS else np.float64
    work = partial(_sweep_share, numbering, is_paired, precision, sharing.shelf)

    def shares(
        model: int, own: Sequence[SortedRun], offsets: list[Array] | None
    ) -> Iterator[_Share]:
        of_ranges = weights[model][..., 0]
        for number, within in enumerate(ranges[model]):
            below = of_ranges[:number].sum(axis=0)
            yield _Share(model, number, within, own, of_ranges.sum(axis=0), below, offsets)

    def areas_of(model: int) -> list[Areas]:
        sums = weights[model][..., 0], weights[model][..., 1]
        return [
            Areas.of(entry.area, [share.states[at] for share in swept[model]], *sums)
            for at, entry in enumerate(numbering.metrics)
            if entry.area
        ]

    swept = [sharing.map(work, list(shares(0, runs, None)))]
    offsets = [np.nan_to_num(areas.offsets) for areas in areas_of(0)] if is_paired else None
    later = [
        share
        for model in range(1, len(models))
        for own in [[run for first in swept[0] for run in first.for_others[model - 1]]]
        for share in shares(model, own, offsets)
    ]
    found = iter(sharing.map(work, later))
    swept += [[next(found) for _ in of_model] for of_model in ranges[1:]]
    areas = [areas_of(model) for model in range(len(models))]
    tallies = [
        tally
        for at, model in enumerate(models)
        for flagged in [np.sum([share.flagged for share in swept[at]], axis=0)]
        for tally in _tables(plan, numbering, model, areas[at], flagged, is_paired and at > 0)
    ]
    if unit_runs := [run for of_model in swept for share in of_model for run in share.by_unit]:
        totals = [of_model[..., 0].sum(axis=0) for of_model in weights]
        terms = AreaTerms(plan, numbering, models, areas, totals)
        tallies.append(spreads_of_ratios(plan, terms.ratios, terms, unit_runs, sharing))
    return stack(tallies)


def _arrange(plan: Plan, models: Sequence[str], by_unit: bool, rows: Rows, batch: int) -> Arranged:
    """Make a row for each score. Where a row has one for each class, `place` says whose it is."""
    scores = [oriented(rows.outputs[model].scores, plan.rule) for model in models]  # type: ignore[arg-type]
    truth = truth_of(rows, scores[0], plan)
    numbers, keys = own_numbers(plan, rows.slices, rows.height)
    columns = {SLICES: numbers} | ({} if rows.weight is None else {"weight": rows.weight})
    columns |= {"unit": units_of(rows, plan, batch)} if by_unit else {}
    if truth.ndim == 2:
        width = truth.shape[1]
        columns = {name: np.repeat(column, width, axis=0) for name, column in columns.items()}
        places = np.arange(width, dtype=np.uint16 if width < 2**16 else np.uint32)
        columns["place"] = np.tile(places, rows.height)
    columns |= {KEY: key_of_scores(scores[0].ravel()), "truth": truth.ravel()}
    if others := [own.ravel() for own in scores[1:]]:
        columns[_OTHERS] = np.column_stack(others)
    if rows.unknown:
        columns = {name: column[truth.ravel() != UNKNOWN] for name, column in columns.items()}
    sampled = [key_of_scores(own[::_SAMPLED]).tolist() for own in others]
    yield "scores", columns, {SLICES: keys, "sampled": sampled}


def _weights_by_range(
    numbering: CurveNumbers,
    ranges: Sequence[Sequence[Range]],
    runs: Sequence[SortedRun],
    within: Range = (None, None),
) -> list[Array]:
    edges = [np.array([low for low, _ in own[1:]], np.int64) for own in ranges]
    sums = [np.zeros((len(own), numbering.size, 2, 2)) for own in ranges]
    is_shared = any(map(len, edges))
    for rows in (rows for run in runs for rows in run.read(within)):
        curves = numbering.curves_of(rows)
        for model in range(len(ranges) if is_shared else 1):
            keys = key_of_scores(rows[_OTHERS][:, model - 1]) if model else rows[KEY]
            weighed = curves, rows["truth"], rows.get("weight")
            flat = sums[model].reshape(len(ranges[model]), -1)
            _weigh(keys, edges[model], *weighed, flat, items=curves.size)
    return sums if is_shared else sums[:1] * len(ranges)


def _sweep_share(
    numbering: CurveNumbers, is_paired: bool, precision: type, shelf: Shelf, share: _Share
) -> _Swept:
    # Where there are only budgets, one sweep is made for no class.
    areas = [
        (entry.area.credit, entry.area.tie, numbering.first_class(entry))
        for entry in numbering.metrics
        if entry.area
    ] or [(rank_credit, 0, 2)]
    states = [new_state(share.totals, share.below) for _ in areas]
    budgets = (
        np.array(numbering.budgets, float),
        np.zeros((numbering.size, len(numbering.budgets), 2)),
    )
    for_others = [SortedRows(shelf) for _ in range(0 if share.model else numbering.others)]
    by_unit = SortedRows(shelf)
    empty: Any = np.zeros((0, 0, 0), precision), np.zeros(0, np.uint16), np.zeros((0, 0, 0, 0))
    no_influences, *_ = no_baseline = empty if is_paired else (None, None, None)
    for rows, are_weighed in _with_ties_weighed(numbering, share, states):
        (keys, order), curves = in_order(rows[KEY]), numbering.curves_of(rows)
        hands_on = "unit" in rows or (is_paired and not share.model)
        found = {"origin": np.full(len(keys), share.number, np.uint16)} if hands_on else {}
        for at, (credit, tie, first) in enumerate(areas):
            name = f"influences {at}"
            if hands_on:
                found[name] = np.zeros((*curves.shape, 2 - first), precision)
            of_baseline = rows.get(name), rows.get("origin"), share.offsets and share.offsets[at]
            sweep(
                *(keys, order, are_weighed, curves, rows["truth"], rows.get("weight")),
                *(credit, float(tie), first, states[at], found.get(name, no_influences)),
                *(of_baseline if share.offsets else no_baseline),
                *(budgets if numbering.budgets and not at else (None, None)),
                items=curves.size,
            )
        shared = {name: rows[name] for name in _OF_EVERY_MODEL if name in rows}
        for at, other in enumerate(for_others):
            key = key_of_scores(rows[_OTHERS][:, at])
            other.add(shared | {KEY: key} | (found if is_paired else {}))
        if "unit" in rows:
            model = np.full(len(keys), share.model, np.uint16)
            by_unit.add(found | {KEY: shared.pop("unit"), MODEL: model} | shared)
    return _Swept(
        states, budgets[1].swapaxes(0, 1), [other.runs() for other in for_others], by_unit.runs()
    )


def _with_ties_weighed(
    numbering: CurveNumbers, share: _Share, states: Sequence[Array]
) -> Iterator[tuple[Columns, bool]]:
    """Yield the stretches. A score that very many rows have is read twice, first to weigh them."""
    crowded, weighed = crowded_keys(share.runs, share.within), None
    for rows in stretches(share.runs, share.within, split=crowded):
        if (key := int(rows[KEY][0])) in crowded and key != weighed:
            (sums,) = _weights_by_range(numbering, [[share.within]], share.runs, (key, key + 1))
            weighed = key
            for own in states:
                add_tie(own, sums[0, ..., 0])
        yield rows, key == weighed


def _tables(
    plan: Plan,
    numbering: CurveNumbers,
    model: str,
    areas: Sequence[Areas],
    flagged: Array,
    is_paired: bool,
) -> Iterator[Tally]:
    def owners(view: View, own: int, is_symmetric: bool) -> list[list[Owner]]:
        if view.is_pooled:
            return [[(None, "micro")]]
        if numbering.is_binary:
            names = [NEGATIVE, POSITIVE] if is_symmetric else [[NEGATIVE, POSITIVE][own]]
            return [[(name, None) for name in names]]
        return [[(name, None)] for name in plan.classes or ()]

    for view in numbering.views:
        at, keys = view.curves, view.reported.keys
        for entry, found in zip(numbering.metrics, areas, strict=True):
            for own in range(numbering.first_class(entry), 2):
                whose = owners(view, own, bool(entry.area and entry.area.is_symmetric))
                rows = partial(by_owner, slices=keys, owners=whose, model=model, metric=entry.name)
                yield {CURVES.name: rows(CURVES, columns={"value": found.values[at, own]})}
                if view.is_pooled:
                    # A row's classes are not independent, so only the test by unit holds for these.
                    continue
                share = np.take_along_axis(found.row_shares, found.scarce_side, 1)[at, own]
                size = {"share_squares": share, "freedom": np.maximum(divide(1, share) - 1, 1)}
                pair = {name: values[at, own] for name, values in found.covariances.items()}
                alone = size | {"variance": pair["own"]}
                yield {SPREADS.name: rows(SPREADS, columns=alone, unit="row")}
                if is_paired:
                    yield {PAIR_SPREADS.name: rows(PAIR_SPREADS, columns=size | pair, unit="row")}
        for k, cells in zip(() if view.is_pooled else numbering.budgets, flagged, strict=False):
            columns, whose = {"tp": cells[at, 1], "fp": cells[at, 0]}, owners(view, 1, False)
            yield {BUDGETS.name: by_owner(BUDGETS, keys, whose, columns, model=model, k=k)}
