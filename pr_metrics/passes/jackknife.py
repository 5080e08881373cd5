"""The pass that tests by unit: it leaves each unit out in turn, to see how far a value moves.

For the metrics that are made of cells, a row becomes one or more marks. The code of a mark says
the model and the cut, the class, and what the row is to that class.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from pr_metrics.columns.coded import ClassSets, Coded
from pr_metrics.config.plan import Plan
from pr_metrics.count.decide import Decision, as_sets, decide
from pr_metrics.count.means import RowValues
from pr_metrics.formulas.catalog import Metric
from pr_metrics.formulas.kinds import Cells
from pr_metrics.passes.sharing import Arranged, BatchSource, Sharing
from pr_metrics.passes.slicing import SLICES, Reported, SliceNumbers, own_numbers
from pr_metrics.passes.units import (
    MODEL,
    Ratio,
    Terms,
    number_pairs,
    spreads_of_ratios,
    unit_name,
    units_of,
)
from pr_metrics.plumbing.arrays import CHUNK, Array, divide, run_starts
from pr_metrics.plumbing.sorting import in_order
from pr_metrics.rows.convert import Rows
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRun, joined, stretches, taken
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.uncertainty.spreads import Moves, report_rows

# What a row is to a class. Where a row can have several classes, one more class counts the rows.
TP, FP, FN, _ABSTAINED, _UNKNOWN = range(5)
_KINDS = 5
_MARKS = "marks"
_SUMS_AT_ONCE = 2**18
"""The more units are taken together, the more of them are alike."""

ValuesOf = Callable[[Cells, bool, Sequence[Metric]], Mapping[str, tuple[Array, Array]]]
"""Takes cells, whether classes are exclusive, and metrics. Returns each metric's values and the
weights that they rest on, for the classes and then micro, macro and weighted."""
ValuesOfRows = Callable[[Rows, str, Plan], Iterable[RowValues]]


class Codes:
    """Numbers the marks. A case is one model at one cut."""

    def __init__(self, plan: Plan, models: Sequence[str]) -> None:
        self.classes = list(plan.class_names or plan.classes or ())
        self.cases = [
            (model, at) for at in (None, *plan.report.gate_thresholds) for model in models
        ]
        self.size = len(self.cases) * (len(self.classes) + 1) * _KINDS

    def of(self, case: int, classes: Array | int, kinds: Array | int) -> Array:
        codes = np.asarray(classes).astype(np.min_scalar_type(self.size)) * _KINDS
        return (codes + kinds + case * (len(self.classes) + 1) * _KINDS).astype(codes.dtype)

    def cells(self, sums: Array, case: int, is_exclusive: bool) -> Cells:
        """Turn sums by code into the cells of one case, as arrays of rows by classes by one."""
        kinds = sums.reshape(len(sums), -1, len(self.classes) + 1, _KINDS)[:, case]
        tp, fp, missed, abstained, unknown = (kinds[:, :-1, kind, None] for kind in range(_KINDS))
        fn = missed + abstained
        total = (tp + fn).sum(axis=1, keepdims=True) if is_exclusive else kinds[:, -1:, :1]
        tn = total - tp - fp - fn - unknown
        # Subtracting sums of weights leaves crumbs where no row is.
        tn = np.where(tn > 1e-12 * total, tn, 0)
        abstained = abstained if is_exclusive else np.full(tp.shape, np.nan)
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "abstained": abstained}


def spreads_by_unit(
    plan: Plan,
    slices: SliceNumbers,
    values_of: ValuesOf,
    row_values: ValuesOfRows,
    models: Sequence[str],
    sources: Sequence[BatchSource],
    sharing: Sharing,
) -> Tally:
    """Make the spreads of the metrics of cells, and of the means over rows in `row_values`."""
    codes = Codes(plan, models)
    found = sharing.sorted_runs(models, sources, partial(_arrange, plan, codes, row_values))
    tallies = [spreads_of_cells(plan, slices, codes, values_of, found.pop(_MARKS, []), sharing)]
    for runs in found.values():
        about = runs[0].about
        owners = [[tuple(owner) for owner in some] for some in about["owners"]]
        ratios = [Ratio(*about["ratio"], reported, owners) for reported in slices.reported]  # type: ignore[call-arg]
        terms = partial(_terms_of_means, ratios, models)
        tallies.append(spreads_of_ratios(plan, ratios, terms, slices.renumbered(runs), sharing))
    return stack(tallies)


def _arrange(
    plan: Plan, codes: Codes, row_values: ValuesOfRows, rows: Rows, batch: int
) -> Arranged:
    numbers, keys = own_numbers(plan, rows.slices, rows.height)
    placed = {KEY: units_of(rows, plan, batch), SLICES: numbers}
    weighed = placed | ({} if rows.weight is None else {"weight": rows.weight})
    marks, cases = [], []
    for case, (model, at) in enumerate(codes.cases):
        decision = decide(rows.outputs[model], plan.model(model), plan, at)
        is_exclusive = isinstance(rows.label, Coded) and isinstance(decision, Coded)
        # Rows of one class and one decision are tested from the counts alone.
        if decision is not None and (plan.columns.group or not is_exclusive):
            cases.append((case, is_exclusive))
            marks += [
                (weighed if own is None else taken(weighed, own)) | {"code": code}
                for own, code in _marks(rows, decision, codes, case)
            ]
    if marks:
        yield _MARKS, joined(marks), {SLICES: keys, "cases": cases}
    for number, model in enumerate(model for model, at in codes.cases if at is None):
        for values in row_values(rows, model, plan):
            ratio = values.metric, values.threshold
            sides = {"top": values.top.astype(float), "bottom": values.bottom.astype(float)}
            columns = placed | sides | {MODEL: np.full(rows.height, number, np.uint16)}
            about = {SLICES: keys, "ratio": ratio, "owners": values.owners}
            yield repr([ratio, values.owners[-1]]), columns, about


def _terms_of_means(
    ratios: Sequence[Ratio], models: Sequence[str], rows: Columns
) -> Iterator[Terms]:
    for model in np.unique(rows[MODEL]).tolist():
        own = taken(rows, at := np.flatnonzero(rows[MODEL] == model))
        width, sides = own["top"].shape[1], (own["top"].ravel(), own["bottom"].ravel())
        for number, ratio in enumerate(ratios):
            places = ratio.reported.of(own)[:, None] * width + np.arange(width)
            yield Terms(number, models[model], np.repeat(at, width), places.ravel(), *sides)


def _marks(
    rows: Rows, decision: Decision, codes: Codes, case: int
) -> Iterator[tuple[Array | None, Array]]:
    """Yield some of the rows, or None for all, with the code of a mark of each."""
    count = len(codes.classes)
    if isinstance(rows.label, Coded) and isinstance(decision, Coded):
        index = {name: place for place, name in enumerate(codes.classes)}
        label, given = (
            side.look_up(lambda name: index.get(name, count), np.min_scalar_type(count).type)
            for side in (rows.label, decision)
        )
        wrong, own = np.flatnonzero(label != given), codes.of(case, label, TP)
        has_class = given[wrong] < count
        own[wrong] = codes.of(case, label[wrong], np.where(has_class, FN, _ABSTAINED))
        yield None, own
        yield wrong[has_class], codes.of(case, given[wrong[has_class]], FP)
        return
    nothing = ClassSets(np.zeros(0, np.int64), Coded.of(np.zeros(0, np.uint8), []))
    sets = as_sets(rows.label), as_sets(decision), rows.unknown or nothing
    true, given, unknown = (np.unique(chosen.positions(codes.classes)) for chosen in sets)
    given = np.setdiff1d(given, unknown, assume_unique=True)
    for kind, positions in {
        TP: np.intersect1d(true, given, assume_unique=True),
        FP: np.setdiff1d(given, true, assume_unique=True),
        FN: np.setdiff1d(true, given, assume_unique=True),
        _UNKNOWN: unknown,
    }.items():
        yield positions // count, codes.of(case, positions % count, kind)
    yield None, codes.of(case, np.full(rows.height, count), TP)


def spreads_of_cells(
    plan: Plan,
    slices: SliceNumbers,
    codes: Codes,
    values_of: ValuesOf,
    runs: Sequence[SortedRun],
    sharing: Sharing,
) -> Tally:
    """The runs hold marks. Each lists its `cases`, with whether their classes are exclusive."""
    if not runs:
        return {}
    cases = dict(sorted(tuple(case) for run in runs for case in run.about["cases"]))
    runs = slices.renumbered(runs)
    work = partial(_sums_of_units, slices.sizes, codes.size, runs, sharing.shelf)
    of_ranges, sums = zip(*sharing.map(work, sharing.ranges(runs)), strict=True)
    totals = [np.sum(of_root, axis=0) for of_root in zip(*of_ranges, strict=True)]
    shares = sharing.map(
        partial(_moves, plan, slices.reported, codes, values_of, cases, totals), sums
    )
    return stack(
        Moves.together([share[key] for share in shares]).tally(*key[1:], unit_name(plan))
        for key in shares[0]
    )


def _sums_of_units(
    sizes: Sequence[int], codes: int, runs: Sequence[SortedRun], shelf: Shelf, within: Range
) -> tuple[list[Array], list[SortedRun]]:
    """Sum the weights by `place`, which is a counted slice and a code: in all, and for each unit.

    Each run that is returned has whole units of the counted slicing `root`.
    """
    totals, found = [np.zeros(size * codes) for size in sizes], []
    waiting: list[list[Columns]] = [[] for _ in sizes]

    def put_away(root: int) -> None:
        sums, waiting[root] = joined(waiting[root]), []
        totals[root] += np.bincount(sums["place"], sums["weight"], len(totals[root]))
        found.append(shelf.put(SortedRun.of(sums, {"root": root})))

    for rows in stretches(runs, within, CHUNK // 2):
        units, order = in_order(rows[KEY])
        for root, own in enumerate(waiting):
            places = np.multiply(rows[SLICES][:, root], codes, dtype=np.int64)
            np.add(places, rows["code"], out=places, casting="unsafe")
            pairs, firsts = number_pairs(units, order, places, len(totals[root]))
            weight = np.bincount(pairs, rows.get("weight")).astype(float)
            own.append({KEY: rows[KEY][firsts], "place": places[firsts], "weight": weight})
            if sum(len(sums[KEY]) for sums in own) > _SUMS_AT_ONCE / len(sizes):
                put_away(root)
    for root in (root for root, own in enumerate(waiting) if own):
        put_away(root)
    return totals, found


def _moves(
    plan: Plan,
    slicings: Sequence[Reported],
    codes: Codes,
    values_of: ValuesOf,
    cases: Mapping[int, bool],
    totals: Sequence[Array],
    runs: Sequence[SortedRun],
) -> dict[tuple[int, str, float | None], Moves]:
    """Return the moves by slicing, metric and cut."""
    owners = report_rows(codes.classes)
    metrics = [entry for entry in plan.report.entries if entry.needs == "counts" and entry.has_test]
    moves = {
        (number, entry.name, codes.cases[case][1]): Moves(reported.keys, owners, plan.baseline)
        for number, reported in enumerate(slicings)
        for entry in metrics
        for case in cases
    }

    def values(sums: Array) -> dict[int, Mapping[str, tuple[Array, Array]]]:
        return {
            case: values_of(codes.cells(sums, case, is_exclusive), is_exclusive, metrics)
            for case, is_exclusive in cases.items()
        }

    rolled = [np.zeros((len(reported.keys), codes.size)) for reported in slicings]
    for reported, sums in zip(slicings, rolled, strict=True):
        np.add.at(sums, reported.parents, totals[reported.root].reshape(-1, codes.size))
    whole = list(map(values, rolled))
    for run in runs:
        root, sums_of_units = run.about["root"], joined(list(run.read()))
        for number, reported in enumerate(slicings):
            for at, own, times in _unlike(sums_of_units, reported, root, codes.size):
                rest = _of_slices(rolled[number], at) - own
                # Subtracting sums of weights leaves crumbs where no row is.
                rest[rest < 1e-12 * own] = 0
                found: dict[tuple[int, str, float | None], dict[str, tuple[Array, Array]]] = {}
                for case, without in values(rest).items():
                    model, cut = codes.cases[case]
                    for name, (value, size) in whole[number][case].items():
                        move = _of_slices(value, at) - without[name][0]
                        share = np.nan_to_num(1 - divide(without[name][1], _of_slices(size, at)))
                        found.setdefault((number, name, cut), {})[model] = move, share
                places = (at * len(owners) + np.arange(len(owners))[:, None]).T
                for key, of_models in found.items():
                    moves[key].add(places, of_models, times[:, None])
    return moves


def _of_slices(values: Array, at: Array) -> Array:
    """Take the rows `at`, laid out in memory as `_unlike` lays out its units."""
    return values.T.take(at, axis=1).T


def _unlike(
    sums: Columns, reported: Reported, root: int, codes: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the slice and the sums by code of each unit within a slice, and how many are alike.

    Most units are like many others, and need to be left out only once.
    """
    if reported.root != root:
        return
    counted, code = np.divmod(sums["place"], codes)
    slices, weight = reported.parents[counted], sums["weight"]
    members, firsts = number_pairs(sums[KEY], None, slices, len(reported.keys))
    hashes = pl.DataFrame({"place": slices * codes + code, "weight": weight}).hash_rows()
    likeness = np.zeros(len(firsts), np.int64)
    np.add.at(likeness, members, hashes.to_numpy().view(np.int64))
    ordered, order = in_order(likeness)
    starts = run_starts(ordered)
    chosen, times = order[starts[:-1]], np.diff(starts)
    rank = np.full(len(firsts), -1)
    rank[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(rank[members] >= 0)
    ranks, order = in_order(rank[members[rows]])
    rows = rows[order]
    for start, stop in pairwise([*range(0, len(chosen), max(CHUNK // codes, 1)), len(chosen)]):
        own = slice(*np.searchsorted(ranks, [start, stop]))
        # The units lie side by side in memory, since numpy is slow to sum over a short axis.
        flat = code[rows[own]] * (stop - start) + (ranks[own] - start)
        dense = np.bincount(flat, weight[rows[own]], (stop - start) * codes).reshape(codes, -1).T
        yield slices[firsts[chosen[start:stop]]], dense, times[start:stop]
