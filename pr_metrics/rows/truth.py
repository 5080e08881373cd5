"""Labels that come in a table of their own: held by id or by position, and joined to rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from math import inf
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.columns.ids import as_ids
from pr_metrics.columns.values import to_text, widened
from pr_metrics.config.plan import Plan, digest
from pr_metrics.errors import DamagedError, UnreadableError, shareable
from pr_metrics.rows.convert import TRUTH
from pr_metrics.rows.draws import TEXT_MARK, chance_columns, numbers_in
from pr_metrics.rows.id_table import ID, NUMBER, IdTable
from pr_metrics.rows.notes import FOUND, GIVEN, Notes
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.repeats import report_repeats
from pr_metrics.rows.truth_table import TIME, are_current, if_revised, plan_of_truth, read_truth
from pr_metrics.rows.wanted import label_columns
from pr_metrics.sources.batches import FILE
from pr_metrics.sources.files import Source

_OWN_ID = "__own_id"
_EPOCH = date(1970, 1, 1)
_ROW_BITS = 40

LabelCounts = tuple[Counter[str | None], Counter[str]]
"""How many rows have each label; and each class, where a label holds many classes or spans."""


@dataclass
class Labels:
    reader: TaskReader
    table: IdTable
    """The label that counts for each id."""
    findings: pl.DataFrame
    days: tuple[float, float]
    """From the day of the last label that counts to the day of the next, in days since 1970."""
    counts: LabelCounts | None = None
    """They are made once the ledger has asked."""
    are_by_place: bool = False
    """Whether the table is keyed by the places of one part's rows, in place of their ids."""

    def attach(self, frame: pl.DataFrame, plan: Plan) -> pl.DataFrame:
        """Add the label columns to `frame`, with FOUND and, if labels have a time, GIVEN."""
        keys = places_of(frame) if self.are_by_place else as_ids(frame[plan.join_key])
        found, matches = self.table.find(keys)
        if _OWN_ID in matches.columns:
            _check_in_step(frame[plan.columns.id or ""], matches.drop_in_place(_OWN_ID), frame[ROW])
        labels: list[pl.Series | pl.Expr] = [*matches.drop(FILE, ROW, TIME, strict=False)]
        if plan.unlabelled is not None:
            default = self.reader.plain_labels(pl.Series([plan.unlabelled]), plan)
            labels = [
                pl.when(found).then(matches[name]).otherwise(pl.lit(default).first()).alias(name)
                for name in (TRUTH + name for name in label_columns(plan))
            ]
        given = [matches[TIME].dt.date().alias(GIVEN)] if TIME in matches.columns else []
        return frame.with_columns(*labels, *given, found.alias(FOUND))


class Truth:
    """The label files of some prediction files. Jobs in one process share what was loaded.

    Labels that all files share stay loaded until `forget`. Others stay while a job uses them.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        shared: bool,
        day: date | None = None,
        load_own: Callable[[Plan, TaskReader], Labels] | None = None,
    ) -> None:
        """`load_own` loads only the labels of one part, which a cluster has dealt out."""
        self._load_own = load_own
        self.day = day
        """The day of the rows that the labels are for, where their partition tells it."""
        self.sources = tuple(sources)
        self.stamp = digest((source.path, source.stamp) for source in sources)
        self._shared = shared
        self._lock = Lock()
        self._loaded: WeakValueDictionary[object, Labels] = WeakValueDictionary()
        self._held: Labels | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        is_on_disk = all(source.stamp for source in self.sources)
        if self._shared and is_on_disk:
            return _of_worker, (self.sources, self.day)
        return Truth, (self.sources, self._shared, self.day, self._load_own)

    def labels(self, plan: Plan, reader: TaskReader) -> Labels:
        key = plan.fingerprint, plan.as_of
        with self._lock:
            if (labels := self._loaded.get(key)) is None:
                self._held = None
                with suppress(DamagedError):
                    labels = self._load_own(plan, reader) if self._load_own else None
                labels = self._loaded[key] = labels or _load(self.sources, plan, reader)
            self._held = labels if self._shared else None
            return labels

    def forget(self) -> None:
        self._held = None


@lru_cache(maxsize=1)
def _of_worker(sources: tuple[Source, ...], day: date | None) -> Truth:
    """Give all jobs that reach a worker process the same object, so that it loads them once."""
    return Truth(sources, True, day)


def _load(sources: Sequence[Source], plan: Plan, reader: TaskReader) -> Labels:
    plan = plan_of_truth(plan, sources)
    notes, table = Notes(sources), IdTable(plan.limits.memory_mb / 2)
    is_empty = True
    for frame in _plain_labels(plan, reader, notes):
        table.add(frame)
        is_empty = False
    if is_empty:
        nothing = pl.Series([], dtype=pl.String)
        columns = {TRUTH + name: reader.plain_labels(nothing, plan) for name in plan.label_columns}
        columns |= dict.fromkeys(plan.found.in_truth, nothing)
        table.add(pl.DataFrame({ID: pl.Series([], dtype=pl.Int64), **columns}))
    table.finish()
    has_time = bool(plan.truth_time) and not is_empty
    days = _remove_later(table, plan) if has_time else (-inf, inf)
    key = [ID, TIME] if has_time else [ID]
    for rows in table.possible_repeats():
        ordered = rows.sort(*key, NUMBER)
        report_repeats(ordered, key, plan.columns.id or "", notes, if_revised(plan))
        table.remove(ordered.filter(~are_current(ordered, [ID], plan.as_of))[NUMBER].to_numpy())
    return Labels(reader, table, notes.findings.table(), days)


def _plain_labels(plan: Plan, reader: TaskReader, notes: Notes) -> Iterator[pl.DataFrame]:
    """Yield the valid rows of the files of `notes`, with ID. `plan` is that of the truth."""
    convert = partial(reader.convert_labels, prefix="")
    for frame, _ in read_truth(plan, reader, notes, convert):
        with notes.refusing(frame):
            yield _plain(frame, plan, reader, notes.sources[frame[FILE][0]])


def places_of(frame: pl.DataFrame) -> pl.Series:
    """Make one number of each row's file and its own number there."""
    return frame[FILE].cast(pl.Int64) * 2**_ROW_BITS + frame[ROW]


def _days_around(times: pl.Series, plan: Plan) -> tuple[float, float]:
    """Return the days of labels that were given at these `times`, as `Labels.days` has them."""
    days = times.dt.date().to_physical().to_numpy().astype(float)
    is_later = days > (plan.as_of - _EPOCH).days
    return float(days[~is_later].max(initial=-inf)), float(days[is_later].min(initial=inf))


def _remove_later(table: IdTable, plan: Plan) -> tuple[float, float]:
    """Remove the labels given after `as_of`, and return the days around it."""
    before, after, start = -inf, inf, 0
    for rows in table.pieces():
        table.remove(start + np.flatnonzero(rows[TIME].dt.date() > plan.as_of))
        last, following = _days_around(rows[TIME], plan)
        before, after, start = max(before, last), min(after, following), start + rows.height
    return before, after


def _plain(frame: pl.DataFrame, plan: Plan, reader: TaskReader, source: Source) -> pl.DataFrame:
    """Give each column one type, whatever type each file has."""
    columns = [reader.plain_labels(frame[n], plan).alias(TRUTH + n) for n in plan.label_columns]
    columns += [numbers_in(frame, name).alias(TRUTH + name) for name in chance_columns(plan)]
    for column in frame.select(plan.found.in_truth):
        columns.append(widened(column) if column.dtype.is_numeric() else to_text(column))
    if plan.truth_match == "position" and plan.columns.id in frame.columns:
        columns.append(as_ids(frame[plan.columns.id or ""]).cast(pl.String).alias(_OWN_ID))
    ids, is_sample = frame[plan.join_key], set(chance_columns(plan)) & set(frame.columns)
    if is_sample and source.format in ("csv", "excel") and ids.dtype == pl.String:
        ids = ids.str.strip_prefix(TEXT_MARK)
    return frame.select(FILE, ROW, as_ids(ids).alias(ID), *columns, *[TIME] * (TIME in frame))


def _check_in_step(ids: pl.Series, theirs: pl.Series, rows: pl.Series) -> None:
    if (differ := as_ids(ids).cast(pl.String) != theirs).any():
        message = (
            f"row {rows.filter(differ)[0]} has another id in the truth table, so the rows are out "
            "of step. Remove match: position, to match by id."
        )
        raise UnreadableError(shareable(message), "same_rows", ids.name)
