"""Numbers a dataset's slices, so that a pass can keep its sums in arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.config.plan import Plan
from pr_metrics.count.tabulate import slice_key
from pr_metrics.plumbing.arrays import Array
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.sorted_rows import SortedRun
from pr_metrics.tally import slices
from pr_metrics.tally.slices import Slicing

SLICES = "slices"
"""The column that numbers each row's slice, once for each counted slicing."""


@dataclass(frozen=True)
class Reported:
    """One reported slicing."""

    root: int
    """The place of the counted slicing that it rolls up from."""
    parents: Array
    """For each counted slice of that, the number of the slice that it lies in."""
    keys: pl.Series

    def of(self, rows: Columns) -> Array:
        """Number each row's slice in this slicing."""
        return self.parents.take(rows[SLICES][:, self.root])


def sliced_by(plan: Plan, reported: Sequence[Slicing], counted: Sequence[Slicing]) -> Plan:
    """Make the plan of a pass that has slicings of its own."""
    needs = plan.needs.model_copy(update={"slicings": tuple(counted)})
    report = plan.report.model_copy(update={"slicings": tuple(reported)})
    return plan.replace(needs=needs, report=report)


def own_numbers(plan: Plan, columns: Mapping[str, Coded], height: int) -> tuple[Array, list[str]]:
    """Make SLICES with numbers that hold for this batch alone, and list the keys they stand for.

    So a cached run still serves when a later night brings more slices.
    """
    coded = [
        slice_key(slicing, [columns[name] for name in slicing], height)
        for slicing in plan.needs.slicings
    ]
    count = sum(len(key.values) for key in coded)
    numbers, keys = np.empty((height, len(coded)), np.min_scalar_type(count)), list[str]()
    for root, key in enumerate(coded):
        np.add(key.codes, len(keys), out=numbers[:, root], dtype=numbers.dtype, casting="unsafe")
        keys += key.values.to_list()
    return numbers, keys


class SliceNumbers:
    def __init__(self, plan: Plan, keys: pl.Series) -> None:
        """`keys` are those of every counted slice."""
        texts, counted = keys.unique().cast(pl.String).sort().to_frame("slice"), plan.needs.slicings
        roots = [texts.filter(slices.is_of(slicing))["slice"] for slicing in counted]
        self._numbers = {key: number for root in roots for number, key in enumerate(root)}
        self.sizes = [len(root) for root in roots]
        self.reported = []
        for slicing in plan.report.slicings:
            root = counted.index(slices.container(slicing, counted) or ())
            own = roots[root].cast(pl.Categorical).alias("slice")
            links = slices.parents(own, counted, [slicing])
            parent = own.to_frame().join(links, on="slice", maintain_order="left")["parent"]
            names, codes = np.unique(parent.cast(pl.String).to_numpy(), return_inverse=True)
            self.reported.append(Reported(root, codes, pl.Series("slice", names, pl.String)))

    def of_keys(self, keys: Sequence[str]) -> Array:
        """Look up what `own_numbers` listed. That may include slices which no row is in."""
        kind = np.uint16 if max(self.sizes) < 2**16 else np.uint32
        return np.array([self._numbers.get(key, 0) for key in keys], kind)

    def renumbered(self, runs: Sequence[SortedRun]) -> list[SortedRun]:
        """Give the dataset's numbers to runs that have their own keys under SLICES in `about`."""
        return [
            replace(
                run,
                about={name: value for name, value in run.about.items() if name != SLICES},
                convert=partial(_renumbered, self.of_keys(run.about[SLICES])),
            )
            for run in runs
        ]


def _renumbered(numbers: Array, rows: Columns) -> Columns:
    return rows | {SLICES: numbers.take(rows[SLICES])}
