"""How the errors in each searched value vary between groups, and so how far chance moves them.

Each searched column and each pair of them is taken as a slicing, and each target as a ratio.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.config.plan import Plan
from pr_metrics.count.search_ranges import Edges, in_ranges
from pr_metrics.count.search_values import searched_column
from pr_metrics.count.searched import PLACE, Outcomes
from pr_metrics.formulas.targets import Target
from pr_metrics.passes.sharing import Arranged, BatchSource, Sharing
from pr_metrics.passes.slicing import SLICES, Reported, SliceNumbers, own_numbers, sliced_by
from pr_metrics.passes.units import MODEL, Ratio, Terms, spreads_of_ratios, units_of
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.convert import Rows
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.sorted_rows import KEY, SortedRun, taken
from pr_metrics.tally import slices
from pr_metrics.tally.tables import Table, Tally
from pr_metrics.uncertainty.spreads import SPREADS

OutcomesOf = Callable[[Rows, str, Plan], Iterable[Outcomes]]

_KEYS = dict.fromkeys(("model", *PLACE, "metric"), pl.Categorical)
# The values are as in the table of spreads. Where `first` is null, they are of all rows.
SEARCHED_GROUPS = Table(
    "searched_groups",
    _KEYS,
    dict.fromkeys(("variance", "share_squares"), pl.Float64),
    "stack",
    "results",
)


_Pair = tuple[Reported, Reported]


@dataclass(frozen=True)
class _Crossed(Reported):
    """Two columns crossed. Of their many pairs of values, only those that occur are numbered."""

    pair: _Pair
    occurring: Array

    @classmethod
    def of_pair(cls, names: tuple[str, str], pair: _Pair, occurring: Array) -> "_Crossed":
        values = [
            slices.values_of(column.keys).list.first().gather(at)
            for column, at in zip(pair, np.divmod(occurring, len(pair[1].keys)), strict=True)
        ]
        return cls(0, np.zeros(0), slices.encode(names, values), pair, occurring)

    def of(self, rows: Columns) -> Array:
        return self.occurring.searchsorted(_packed(self.pair, rows))


def _packed(pair: _Pair, rows: Columns) -> Array:
    return np.asarray(pair[0].of(rows) * len(pair[1].keys) + pair[1].of(rows))


def _pairs_in(pairs: Sequence[_Pair], runs: Sequence[SortedRun]) -> list[Array]:
    occurs = [np.zeros(len(first.keys) * len(second.keys), bool) for first, second in pairs]
    for rows in (rows for run in runs for rows in run.read()):
        for pair, own in zip(pairs, occurs, strict=True):
            own[_packed(pair, rows)] = True
    return [np.flatnonzero(own) for own in occurs]


def sum_by_group(
    targets: Sequence[Target],
    outcomes_of: OutcomesOf,
    columns: Mapping[str, Mapping[str, Edges]],
    plan: Plan,
    sources: Sequence[BatchSource],
    sharing: Sharing,
) -> Tally:
    """Make the table for each model's `columns`, and for the metrics that are always searched."""
    names = sorted({name for own in columns.values() for name in own})
    slicings = slices.distinct((name,) for name in names)
    searching = sliced_by(plan, slicings, slices.roots(slicings)).replace(baseline=None)
    arrange = partial(_arrange, plan, searching, targets, outcomes_of, columns)
    if not (runs := sharing.sorted_runs("groups", sources, arrange, columns)["outcomes"]):
        return {}
    numbers = SliceNumbers(searching, pl.Series([key for run in runs for key in run.about[SLICES]]))
    runs, pairs = numbers.renumbered(runs), list(combinations(numbers.reported[1:], 2))
    met = sharing.map(partial(_pairs_in, pairs), sharing.in_groups(runs))
    crossed = [
        _Crossed.of_pair(both, pair, np.unique(np.concatenate(own)))
        for both, pair, own in zip(
            combinations(names, 2), pairs, zip(*met, strict=True), strict=True
        )
    ]
    ratios = [
        Ratio(target.metric.name, None, reported, [[(None, None)]])
        for target in targets
        for reported in (*numbers.reported, *crossed)
    ]
    terms = partial(_terms, ratios, len(targets), list(columns))
    found = spreads_of_ratios(searching, ratios, terms, runs, sharing)
    return {SEARCHED_GROUPS.name: from_spreads(SPREADS.of(found).filter(pl.col("units") > 0))}


def from_spreads(spreads: pl.DataFrame) -> pl.DataFrame:
    """Lay a table of spreads out as this one."""
    keys = slices.decode(spreads["slice"]).filter(pl.col("slice_by").list.len() <= 2)
    names, values = (
        [pl.col(key).list.get(at, null_on_oob=True) for at in (0, 1)]
        for key in ("slice_by", "slice_values")
    )
    terms = [names[0], values[0], names[1], values[1]]
    place = {
        key: pl.when(names[0] > names[1]).then(terms[at - 2]).otherwise(terms[at])
        for at, key in enumerate(PLACE)
    }
    table = spreads.join(keys, left_on="slice", right_on="key").with_columns(**place)
    return table.select(pl.col(*_KEYS).cast(pl.Categorical), *SEARCHED_GROUPS.values)


def _arrange(
    plan: Plan,
    searching: Plan,
    targets: Sequence[Target],
    outcomes_of: OutcomesOf,
    columns: Mapping[str, Mapping[str, Edges]],
    rows: Rows,
    batch: int,
) -> Arranged:
    """Give each outcome what it adds to the misses and to the size of each target."""
    names = {name for own in columns.values() for name in own}
    coded = {n: searched_column(rows.slices.get(n) or rows.frame[n]).coded for n in names}
    groups = units_of(rows, plan, batch)
    for number, (model, edges) in enumerate(columns.items()):
        if model not in rows.outputs:
            continue
        ranges = {
            n: Coded(c.codes, in_ranges(c.values, edges.get(n, ()))) for n, c in coded.items()
        }
        numbers, keys = own_numbers(searching, ranges, rows.height)
        for outcomes in outcomes_of(rows, model, plan):
            if outcomes.class_.values.has_nulls():
                at = np.arange(rows.height) if outcomes.rows is None else outcomes.rows
                weight = np.ones(len(at)) if outcomes.times is None else outcomes.times
                weight = weight if rows.weight is None else weight * rows.weight[at]
                codes = np.broadcast_to(outcomes.cell.codes, len(at))
                of_cells = np.array([_adds(cell, targets) for cell in outcomes.cell.values])
                kept = np.flatnonzero(of_cells.sum(axis=(1, 2))[codes])
                found = taken({KEY: groups, SLICES: numbers}, at[kept])
                found["adds"] = (of_cells[codes[kept]] * weight[kept, None, None]).astype("f4")
                found[MODEL] = np.full(len(kept), number, np.uint16)
                yield "outcomes", found, {SLICES: keys}


def _adds(cell: str, targets: Sequence[Target]) -> list[tuple[float, float]]:
    sides = ((one.metric.misses.get(cell, 0), one.metric.hits.get(cell, 0)) for one in targets)
    return [(misses, misses + hits) for misses, hits in sides]


def _terms(
    ratios: Sequence[Ratio], targets: int, models: Sequence[str], rows: Columns
) -> Iterator[Terms]:
    slicings = len(ratios) // targets
    for model, target in product(np.unique(rows[MODEL]).tolist(), range(targets)):
        at = np.flatnonzero((rows[MODEL] == model) & (rows["adds"][:, target, 1] > 0))
        own = {SLICES: rows[SLICES].take(at, axis=0)}
        misses, size = rows["adds"][at, target].T.astype(float, order="C")
        for number in range(target * slicings, (target + 1) * slicings) if len(at) else ():
            yield Terms(number, models[model], at, ratios[number].reported.of(own), misses, size)
