"""The ledger: what became of every row that arrived, by model, slice, day and label.

| fate | the row | in the report |
|---|---|---|
| counted | is in the counts | counted |
| defaulted | is in the counts, with a label that is not from the truth table | counted |
| unlabelled | has no label in the truth table | unlabelled |
| unplaced | has none, and only the truth table could have told its slice | unlabelled |
| null_label | has a null label, which is skipped | unlabelled |
| lost | is set aside for a model's score or prediction | set_aside |
| set_aside | is set aside for another fault | set_aside |
| invalid | has a fault that makes the data invalid | |
| no_prediction | is a label that no row of predictions has | no_prediction |
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from pr_metrics.columns.coded import ClassSets, Coded, constant
from pr_metrics.config.plan import Plan
from pr_metrics.count.tabulate import Groups, slice_keys, texts
from pr_metrics.errors import UnreadableError
from pr_metrics.rows.arrival import DAY, Part
from pr_metrics.rows.checks import check_fields
from pr_metrics.rows.convert import TRUTH, Converter, Rows
from pr_metrics.rows.notes import FOUND, GIVEN, Fate, file_table
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.truth import LabelCounts, Truth
from pr_metrics.rows.wanted import label_columns
from pr_metrics.schemas.predictions import Rules
from pr_metrics.sources.batches import FILE
from pr_metrics.tally.slices import OVERALL, is_of
from pr_metrics.tally.tables import MODEL_AND_SLICE, Table, Tally, merge

_ROWS = {"rows": pl.Int64}
# The model is null where all models share the row.
LEDGER = Table(
    "ledger",
    MODEL_AND_SLICE | {"day": pl.Date, "label": pl.Categorical, "fate": pl.Categorical},
    _ROWS,
    about="rows",
)
# How many days after its row each label was given.
DELAYS = Table("delays", {"delay": pl.Int32}, _ROWS, about="files")
# What each file's truth table holds. The labels hold from the day `low` until before `high`.
LABELS = file_table(
    "labels",
    truth=pl.String,
    day=pl.Date,
    label=pl.String,
    rows=pl.Int64,
    low=pl.Float64,
    high=pl.Float64,
)
# The same for labels that hold any number of classes or spans, by class.
TRUE_MARKS = file_table("true_marks", truth=pl.String, day=pl.Date, name=pl.String, rows=pl.Int64)

COUNTED = ("counted", "defaulted")
UNLABELLED = ("unlabelled", "unplaced", "null_label")
SET_ASIDE = ("lost", "set_aside")

LEAST_UNLABELLED = 10
"""Fewer rows than this may be most of a day or a slice, and lack their labels by chance."""
IF_A_FAIR_SAMPLE = (
    "If only a sample of the rows is labelled, say under labelled how it was chosen, or, "
    "only if it is a fair sample, set min_coverage to its share."
)


class Ledger:
    """Keeps the ledger of one part. With `by_file`, it has a `file` column too."""

    def __init__(self, plan: Plan, part: Part, by_file: bool) -> None:
        self._plan, self._reader, self._by_file = plan, part.reader, by_file
        self.files = pl.Series("file", [source.path for source in part.sources], pl.String)
        self._tallies: list[Tally] = []

    def grouped(self, frame: pl.DataFrame, slices: Mapping[str, Coded]) -> list[Groups]:
        """Group the rows of `frame` by file and slice, once for each counted slicing."""
        keys = slice_keys(slices, frame.height, self._plan)
        return [Groups(frame.height, (*self._file_key(frame), key), None) for key in keys]

    def enter_counted(self, rows: Rows, groups: Sequence[Groups]) -> None:
        frame, fate = rows.frame, constant("counted")
        if FOUND in frame.columns and (self._plan.unlabelled is not None or self._plan.labelled):
            fate = Coded.of(frame[FOUND].to_numpy().view(np.uint8), ["defaulted", "counted"])
        model = next(iter(rows.outputs)) if self._plan.model_rows else None
        self.enter(frame, groups, model, _label_of(rows), fate)
        if GIVEN in frame.columns and DAY in frame.columns:
            delay = (pl.col(GIVEN).to_physical() - pl.col(DAY).to_physical()).alias("delay")
            delays = frame.group_by(FILE, delay).agg(rows=pl.len().cast(pl.Int64)).drop_nulls()
            file = [self.files.gather(delays[FILE])] if self._by_file else []
            self._tallies.append({DELAYS.name: delays.drop(FILE).with_columns(file)})

    def enter_left_out(self, frame: pl.DataFrame, model: str | None, fate: Fate) -> list[Groups]:
        """Enter rows that are not counted, with as much of their slice and label as is valid.

        Returns them as they are grouped by each slicing.
        """
        groups = self.grouped(frame, self.any_slices(frame))
        label = (
            constant(None) if fate in UNLABELLED else _valid_labels(frame, self._plan, self._reader)
        )
        self.enter(frame, groups, model, label, constant(fate))
        return groups

    def any_slices(self, frame: pl.DataFrame) -> dict[str, Coded]:
        """Convert the slice columns of rows that may be bad. What cannot be read is null."""
        slices = dict.fromkeys(self._plan.slice_columns, constant(None))
        for name in slices:
            with suppress(UnreadableError, pl.exceptions.ColumnNotFoundError):
                slices[name] = Converter(frame, self._plan).slice(name)
        return slices

    def enter(
        self,
        frame: pl.DataFrame,
        groups: Sequence[Groups],
        model: str | None,
        label: Coded,
        fate: Coded,
    ) -> None:
        keys = texts("model", constant(model)), _days(frame), texts("label", label)
        self._tallies += [
            {LEDGER.name: grouped.tabulate(*keys, texts("fate", fate))} for grouped in groups
        ]
        if len(self._tallies) > 100:
            self._tallies = [self.tally()]

    def tally(self) -> Tally:
        return merge(self._tallies, keep_files=True)

    def _file_key(self, frame: pl.DataFrame) -> tuple[Coded, ...]:
        if not self._by_file:
            return ()
        first, last = frame[FILE][0], frame[FILE][-1]
        codes = np.zeros(1, np.uint8) if first == last else frame[FILE].to_numpy() - first
        return (texts("file", Coded(codes, self.files[first : last + 1])),)


def count_labels(
    plan: Plan, reader: TaskReader, truth: Truth, files: Sequence[str | None]
) -> Tally:
    """Count the rows of a truth table by label, and note that for each of the `files`."""
    labels = truth.labels(plan, reader)
    counts, marks = labels.counts = labels.counts or label_counts(
        labels.table.pieces(), plan, reader
    )
    notes = [
        (file, truth.stamp, truth.day, name, rows, *labels.days)
        for file in files
        for name, rows in counts.items()
    ]
    of_marks = [(file, truth.stamp, truth.day, *mark) for file in files for mark in marks.items()]
    return {
        table.name: pl.DataFrame(rows, table.schema, orient="row")
        for table, rows in ((LABELS, notes), (TRUE_MARKS, of_marks))
    }


def label_counts(pieces: Iterable[pl.DataFrame], plan: Plan, reader: TaskReader) -> LabelCounts:
    counts, marks = Counter[str | None](), Counter[str]()
    for piece in pieces:
        label = _valid_labels(piece, plan, reader, marks)
        sizes = np.bincount(np.broadcast_to(label.codes, piece.height), minlength=1)
        for name, size in zip(label.values, sizes.tolist(), strict=False):
            counts[name] += size
    return counts, marks


def overall(tally: Tally, plan: Plan, model: str | None = None) -> pl.DataFrame:
    """Return the ledger with each row in it once. With `model`, only the rows of that model."""
    ledger = LEDGER.of(tally)
    if len(plan.needs.slicings) > 1:
        ledger = ledger.filter(is_of(plan.needs.slicings[0]))
    return of_model(ledger, model) if model else ledger


def overall_of_report(tally: Tally) -> pl.DataFrame:
    """Return the overall slice's ledger, from a tally that is keyed by the reported slices."""
    return LEDGER.of(tally).filter(pl.col("slice") == OVERALL)


def of_model(ledger: pl.DataFrame, model: str) -> pl.DataFrame:
    return ledger.filter((pl.col("model") == model).fill_null(True))


def rows_with(*fates: str) -> pl.Expr:
    """Sum the ledger's rows that have one of the `fates`."""
    return pl.col("rows").filter(pl.col("fate").is_in(fates)).sum()


def coverage_columns() -> list[pl.Expr]:
    """Sum the ledger's rows that have a label, and those that lack one."""
    is_bad = (pl.col("fate") == "set_aside") & pl.col("label").is_null()
    lacking = pl.col("rows").filter(pl.col("fate").is_in(UNLABELLED) | is_bad).sum()
    return [rows_with(*COUNTED, "lost").alias("labelled"), lacking.alias("lacking")]


def _label_of(rows: Rows) -> Coded:
    label = rows.spelt or rows.label
    return label if isinstance(label, Coded) else constant(None)


def _valid_labels(
    frame: pl.DataFrame, plan: Plan, reader: TaskReader, marks: Counter[str] | None = None
) -> Coded:
    """Convert the labels of rows that may be bad. One that is not valid becomes null.

    So does one that is a set of classes or spans, which are added to `marks`.
    """
    prefix = TRUTH if plan.has_truth else ""
    if not frame.height or any(prefix + name not in frame.columns for name in label_columns(plan)):
        return constant(None)
    converter = Converter(frame, plan)
    try:
        rows = reader.convert_labels(converter, prefix)
    except (UnreadableError, NotImplementedError):
        return constant(None)
    if marks is not None and isinstance(rows.label, ClassSets):
        marks.update(dict(rows.label.items.to_series().drop_nulls().value_counts().rows()))
    label = _label_of(rows)
    codes = np.broadcast_to(label.codes, frame.height).astype(np.int32)
    for failure in check_fields(converter.fields, Rules.of(plan)):
        codes[failure.rows] = len(label.values)
    return Coded(codes, label.values.extend_constant(None, 1))


def _days(frame: pl.DataFrame) -> Coded:
    days = frame.get_column(DAY, default=pl.Series([None], dtype=pl.Date)).alias("day")
    if days.null_count() == len(days) or (not days.has_nulls() and days.min() == days.max()):
        return Coded(np.zeros(1, np.uint8), days.head(1))
    values = days.unique().sort()
    return Coded(values.search_sorted(days).to_numpy(), values)
