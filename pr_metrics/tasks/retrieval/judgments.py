"""Judgments: checked, and held in memory by query."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.columns.headers import ROW
from pr_metrics.columns.values import to_number
from pr_metrics.config.plan import Plan
from pr_metrics.count.outputs import NULL_CELLS
from pr_metrics.errors import shareable
from pr_metrics.plumbing.arrays import Array, spans
from pr_metrics.plumbing.sorting import has_repeat
from pr_metrics.rows.convert import Converter, as_written
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.repeats import report_repeats
from pr_metrics.rows.truth_table import TIME, are_current, if_revised, plan_of_truth, read_truth
from pr_metrics.rows.wanted import describing_columns
from pr_metrics.sources.batches import FILE, header
from pr_metrics.tasks.retrieval.queries import GRADE, ITEM, QUERY, Queries, as_text

_GRADES = re.compile("label|grade|rel|relevance|relevant|judge?ment|rating|score", re.IGNORECASE)
_SCHEMA = {QUERY: pl.Int32, ITEM: pl.String, GRADE: pl.Float64}


@dataclass(frozen=True)
class Judgments:
    table: pl.DataFrame
    """Query, item and grade of the items that are relevant or have a gain, sorted by query."""
    starts: Array
    """Where each judged query starts in `table`, and where the last one ends."""
    slice_columns: frozenset[str]

    @property
    def queries(self) -> int:
        """The judged queries are those with a number below this."""
        return len(self.starts) - 1

    def of(self, numbers: Array) -> pl.DataFrame:
        numbers = numbers[numbers < self.queries]
        starts = self.starts[numbers]
        return self.table[spans(starts, self.starts[numbers + 1] - starts)]


def is_relevant(grades: Array, plan: Plan) -> Array:
    return grades > 0 if plan.relevant_from is None else grades >= plan.relevant_from


def matters(grades: Array, plan: Plan) -> Array:
    """nDCG counts a positive grade even where it is below `relevant_from`."""
    return (grades > 0) | is_relevant(grades, plan)


def grades_of(labels: pl.Series) -> Array:
    """NaN where there is none."""
    return as_written(to_number(labels).to_numpy())


def load_judgments(plan: Plan, reader: TaskReader, queries: Queries, notes: Notes) -> Judgments:
    """Read the files of `notes`, and number the judged queries before any other."""
    plan = plan_of_truth(plan, notes.sources)
    frames = []
    for frame, _ in read_truth(plan, reader, notes, _check_grades):
        with notes.refusing(frame):
            frames.append(_plain(frame, plan))
    if not frames:
        return Judgments(pl.DataFrame(schema=_SCHEMA), np.zeros(1, np.int64), frozenset())
    _look_for_grades(plan, notes)
    table = pl.concat(rows for rows, _ in frames)
    if plan.columns.label:
        report_repeated_items(
            table, [TIME] if plan.truth_time else [], plan, notes, if_revised(plan)
        )
    counts = are_current(table, [QUERY, ITEM], plan.as_of).to_numpy(writable=True)
    graded = table[GRADE].is_not_nan().to_numpy()
    notes.note_files(NULL_CELLS, table.filter(counts & ~graded), check="null_label")
    counts &= graded

    kept, first, sliced = [], 0, set()
    for rows, columns in frames:
        mask = counts[first : first + rows.height]
        first += rows.height
        sliced |= set(columns)
        if (rows := rows.filter(mask)).height:
            numbers = queries.number(rows[QUERY])
            queries.place(rows, numbers, {name: c.take(mask) for name, c in columns.items()}, notes)
            rows = rows.select(pl.Series(QUERY, numbers), ITEM, GRADE)
            kept.append(rows.filter(matters(rows[GRADE].to_numpy(), plan)))
    table = pl.concat([pl.DataFrame(schema=_SCHEMA), *kept])
    # Without grades, an item that is listed twice, as one that was bought twice, is just relevant.
    table = (table if plan.columns.label else table.unique()).sort(QUERY).rechunk()
    starts = np.searchsorted(table[QUERY].to_numpy(), np.arange(len(queries) + 1))
    return Judgments(table, starts, frozenset(sliced))


def report_repeated_items(
    table: pl.DataFrame, more_keys: Sequence[str], plan: Plan, notes: Notes, remedy: str = ""
) -> None:
    """`table` has the query and the item as text, FILE and ROW."""
    key = [QUERY, ITEM, *more_keys]
    if has_repeat(table.select(key).hash_rows().to_numpy()):
        suspects = table.filter(table.select(key).is_duplicated())
        suspects = suspects.with_columns(pair=pl.concat_str(QUERY, ITEM, separator=", "))
        suspects = suspects.sort("pair", *key, FILE, ROW)
        column = f"{plan.columns.query}, {plan.columns.item}"
        report_repeats(suspects, ["pair", *key], column, notes, remedy)


def _check_grades(converter: Converter) -> None:
    if label := converter.plan.columns.label:
        converter.numbers(label, "number")


def _plain(frame: pl.DataFrame, plan: Plan) -> tuple[pl.DataFrame, dict[str, Coded]]:
    """Return the rows, and their slice columns. A null label that is skipped has the grade NaN."""
    columns, converter = plan.columns, Converter(frame, plan)
    grades = grades_of(frame[columns.label]) if columns.label else np.ones(frame.height)
    rows = frame.select(
        FILE,
        ROW,
        as_text(frame[columns.query or ""]).alias(QUERY),
        as_text(frame[columns.item or ""]).alias(ITEM),
        pl.Series(GRADE, grades),
        *[TIME] * (TIME in frame),
    )
    return rows, {n: converter.slice(n) for n in describing_columns(plan) if n in frame}


def _look_for_grades(plan: Plan, notes: Notes) -> None:
    """Without `label`, an item that was judged irrelevant would count as relevant."""
    names = [] if plan.columns.label else header(notes.sources[0], plan.read)
    for name in filter(_GRADES.fullmatch, names):
        message = (
            "it may hold grades, and without columns.label every listed item is relevant. Name it."
        )
        notes.findings.warn("unused_grades", shareable(message), name, file=notes.sources[0].path)
