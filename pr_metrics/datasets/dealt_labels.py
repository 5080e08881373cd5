"""On a cluster, hands each part only its own labels, so that no worker loads a whole truth table.

Workers sort the labels, and the places of the predictions, by the hash of their ids. Each then
joins one range of hashes, and sorts what it found by part. Those rows pass through the cache's
folder, which must hold no id. So two hashes of 64 bits stand for each id.

Where anything is wrong with the labels, they are loaded whole as on one machine, which names it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

import numpy as np
import polars as pl

from pr_metrics.columns.headers import FILE, ROW
from pr_metrics.columns.ids import as_ids, concealed, id_hash
from pr_metrics.config.plan import Plan
from pr_metrics.count.kept import is_within_reach
from pr_metrics.count.ledger import label_counts
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.parts import make_parts
from pr_metrics.errors import DamagedError, UnreadableError
from pr_metrics.passes.sharing import Sharing
from pr_metrics.plumbing.jobs import Runner, Workers
from pr_metrics.plumbing.sorting import has_repeat
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.id_table import ID, IdTable
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.truth import Labels, Truth, days_around, places_of, plain_labels
from pr_metrics.rows.truth_table import TIME, are_current, plan_of_truth
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.sources.batches import read_batches
from pr_metrics.storage.blocks import FRAME
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRows, SortedRun, stretches

_LEAST_BYTES = 2**24
"""A smaller truth table is quicker for each worker to load."""
_ROWS_AT_ONCE = 2**20
_HASHES, _PART = ["__hash", "__second_hash"], "__part"


@dataclass
class _Joined:
    """The labels of some ids, sorted by the part that needs them, and what they are in all."""

    runs: list[SortedRun] = field(default_factory=list)
    counts: Counter[str | None] = field(default_factory=Counter)
    marks: Counter[str] = field(default_factory=Counter)
    days: tuple[float, float] = (-inf, inf)

    def add(self, other: "_Joined") -> None:
        self.runs += other.runs
        self.counts.update(other.counts)
        self.marks.update(other.marks)
        self.days = max(self.days[0], other.days[0]), min(self.days[1], other.days[1])


@contextmanager
def with_dealt_labels(inputs: Inputs, parts: list[Part], runner: Runner) -> Iterator[list[Part]]:
    """Yield the parts, each with its own labels if they all share a large truth table."""
    plan, truths = inputs.plan, {part.truth for part in parts}
    truth = truths.pop() if len(truths) == 1 and len(parts) > 1 and parts[0].keep_in else None
    is_by_id = plan.spec.counted_by == "file" and plan.truth_match != "position"
    size = sum(source.size for source in truth.sources if source.frame is None) if truth else 0
    if not (truth and is_by_id and size >= _LEAST_BYTES and (count := runner.processes()) > 1):
        yield parts
        return
    workers = Workers(f"join the labels of {plan.dataset}", runner, count)
    with Sharing(plan, parts, workers) as sharing:
        with suppress(DamagedError):
            parts = _dealt(inputs, truth, parts, sharing)
        yield parts


def _dealt(inputs: Inputs, truth: Truth, parts: list[Part], sharing: Sharing) -> list[Part]:
    plan, own = inputs.plan, plan_of_truth(inputs.plan, truth.sources)
    of_labels = make_parts(truth.sources, replace(inputs, truths={}))
    of_labels = [replace(part, keep_in=parts[0].keep_in) for part in of_labels]
    found = sharing.map(partial(_sorted_labels, own, sharing.shelf), sharing.in_groups(of_labels))
    schemas = [schema for _, some in found for schema in some]
    if not schemas or any(schema != schemas[0] for schema in schemas):
        raise DamagedError("only the whole table can settle the types of its columns")
    groups = sharing.in_groups([*enumerate(replace(part, truth=None) for part in parts)])
    asked = sharing.map(partial(_sorted_places, plan, sharing.shelf), groups)
    runs = [run for some in (*(labels for labels, _ in found), *asked) for run in some]
    empty, whole = schemas[0].to_frame(), _Joined()
    join = partial(_join, own, inputs.task.reader, empty, runs, sharing.shelf)
    for joined in sharing.map(join, sharing.ranges(runs)):
        whole.add(joined)

    def truth_of(number: int) -> Truth:
        within = number, number + 1
        narrowed = replace(whole, runs=[run.narrowed(within) for run in whole.runs])
        return Truth(truth.sources, False, truth.day, partial(_load, narrowed, within, empty))

    return [replace(part, truth=truth_of(number)) for number, part in enumerate(parts)]


def _sorted_labels(
    plan: Plan, shelf: Shelf, parts: Sequence[Part]
) -> tuple[list[SortedRun], list[pl.Schema]]:
    """Also returns the types that the columns of labels had."""
    rows, schemas = SortedRows(shelf), list[pl.Schema]()
    for part in parts:
        notes = Notes(part.sources)
        for frame in plain_labels(plan, part.reader, notes, part.span):
            labels = frame.drop(FILE, ROW, ID)
            schemas += [labels.schema] if labels.schema not in schemas else []
            _add(rows, part, frame[ID], labels)
        if notes.findings:
            raise DamagedError("some labels are not valid")
    return rows.runs(), schemas


def _sorted_places(plan: Plan, shelf: Shelf, parts: Sequence[tuple[int, Part]]) -> list[SortedRun]:
    rows = SortedRows(shelf)
    for number, part in parts:
        notes, wanted = Notes(part.sources), wanted_predictions(plan, part.reader)
        # In a text file, the other columns tell the decimal mark, and so how an id is read.
        if all(source.format in ("parquet", "ipc") for source in part.sources):
            wanted = replace(wanted, columns=(plan.join_key,), patterns={}, coded=frozenset())
        last = -1
        for frame in read_batches(part.sources, wanted, notes.findings.refuse, part.span):
            places = places_of(frame).alias(ID)
            if (np.diff(places.to_numpy(), prepend=last) <= 0).any():
                raise DamagedError("two rows have the same number")
            last = places[-1]
            try:
                ids = as_ids(frame[plan.join_key])
            except UnreadableError as error:
                raise DamagedError(error.message) from None
            asked = places.to_frame().with_columns(pl.lit(number, pl.UInt32).alias(_PART))
            _add(rows, part, ids.drop_nulls(), asked.filter(ids.is_not_null()))
        if notes.findings:
            raise DamagedError("some ids cannot be read")
    return rows.runs()


def _add(rows: SortedRows, part: Part, ids: pl.Series, frame: pl.DataFrame) -> None:
    if not is_within_reach(part.keep_in or ""):
        raise DamagedError("this worker does not see the folder")
    second = id_hash(ids, seed=1).hash(1).alias(_HASHES[1])
    rows.add({KEY: concealed(ids).to_numpy(), FRAME: frame.with_columns(second)})


def _join(
    plan: Plan,
    reader: TaskReader,
    empty: pl.DataFrame,
    runs: Sequence[SortedRun],
    shelf: Shelf,
    within: Range,
) -> _Joined:
    whole, by_part = _Joined(), SortedRows(shelf)
    none = empty.with_columns(pl.lit(0, pl.Int64).alias(ID), pl.lit(0, pl.UInt32).alias(_PART))
    for rows in stretches(runs, within, _ROWS_AT_ONCE):
        both = rows[FRAME].with_columns(pl.Series(_HASHES[0], rows[KEY]))
        both = pl.concat([both, none.clear()], how="diagonal")
        is_label = both[_PART].is_null()
        labels = both.drop(ID, _PART).filter(is_label)
        if has_repeat(labels.select(*_HASHES, *[TIME] * (TIME in labels)).hash_rows().to_numpy()):
            raise DamagedError("an id may have two labels")
        days = days_around(labels[TIME], plan) if TIME in labels else (-inf, inf)
        labels = labels.filter(are_current(labels, _HASHES, plan.as_of))
        whole.add(_Joined([], *label_counts([labels], plan, reader), days))
        found = both.select(*_HASHES, ID, _PART).filter(~is_label).join(labels, on=_HASHES)
        keys = found[_PART].cast(pl.Int64).to_numpy()
        by_part.add({KEY: keys, FRAME: found.select(ID, *empty.columns)})
    return replace(whole, runs=by_part.runs())


def _load(
    joined: _Joined, within: Range, empty: pl.DataFrame, plan: Plan, reader: TaskReader
) -> Labels:
    own = [rows[FRAME] for run in joined.runs for rows in run.read(within)]
    table = IdTable(plan.limits.memory_mb / 2)
    table.add(pl.concat([empty.select(pl.Series(ID, [], pl.Int64), *empty.columns), *own]))
    table.finish()
    counted = joined.counts, joined.marks
    return Labels(reader, table, Findings().table(), joined.days, counted, are_by_place=True)
