"""The one loader of truth tables. A task gives the key of a label, and converts it.

All that the config says about such a table is applied here: its own names and spelling, null
labels, revisions, the user's schema, and the columns that describe a row.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import TypeVar

import polars as pl

from pr_metrics.columns.values import to_time
from pr_metrics.config.plan import Plan
from pr_metrics.rows.checks import Failure, check_fields
from pr_metrics.rows.convert import Converter, Field
from pr_metrics.rows.draws import chance_columns, numbers_in
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.own_schema import check_own_schema
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.wanted import label_columns, wanted_truth
from pr_metrics.schemas.predictions import Rules
from pr_metrics.sources.batches import FILE, read_batches
from pr_metrics.sources.files import Source

TIME = "__time"
"""The column that says when a label was given, if the truth has a `time`."""

Converted = TypeVar("Converted")


def plan_of_truth(plan: Plan, sources: Sequence[Source]) -> Plan:
    """Return the plan by which these files are read. A task's own format fixes their columns."""
    plan = plan.replace(read=plan.truth_read)
    for format, names in plan.spec.formats.items():
        if any(source.format == format for source in sources):
            fixed = {role: name for role, name in names.items() if role != "score"}
            if "crowd" in plan.spec.keys:
                fixed |= {"crowd": "crowd", "image_file": plan.columns.image_file or "file_name"}
            columns = plan.columns.model_copy(update=fixed)
            plan = plan.replace(
                columns=columns, truth_names={}, box_format=plan.box_format and "xywh"
            )
    return plan


def read_truth(
    plan: Plan,
    reader: TaskReader,
    notes: Notes,
    convert: Callable[[Converter], Converted],
    within: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> Iterator[tuple[pl.DataFrame, Converted | None]]:
    """Yield each batch of the files of `notes`, with what `convert` makes of its labelled rows.

    `plan` is that of the truth. The columns have the names of `plan.columns`, and TIME is added.
    `within` chooses the rows to look at. Every fault is noted, and makes the data invalid.
    """
    wanted = wanted_truth(plan, reader)
    for frame in read_batches(notes.sources, wanted, notes.findings.refuse):
        with notes.refusing(frame):
            if not (frame := within(frame) if within else frame).height:
                continue
            described = _described(Converter(frame, plan), reader)
            frame = _without(
                frame, list(check_fields(described.fields, Rules.of(plan))), plan, notes
            )
            if not frame.height:
                continue
            labels, is_labelled = None, reader.has_label(frame, plan)
            if (labelled := frame if is_labelled is None else frame.filter(is_labelled)).height:
                converter = Converter(labelled, plan)
                labels = convert(converter)
                failures = list(check_fields(converter.fields, Rules.of(plan)))
                _without(
                    labelled, [*failures, *_against_schema(labelled, plan, notes)], plan, notes
                )
            if plan.truth_time:
                given = to_time(frame[plan.truth_time], plan.read.date_format)
                frame = frame.with_columns(given.alias(TIME))
            yield frame, labels


def are_current(table: pl.DataFrame, key: Sequence[str], as_of: date) -> pl.Series:
    """Mark the rows that count: of those with one `key`, the last that were given up to `as_of`."""
    if TIME not in table.columns:
        return pl.repeat(True, table.height, eager=True)
    time = pl.when(pl.col(TIME).dt.date() <= as_of).then(TIME)
    return table.select(time == time.max().over(key)).to_series().fill_null(False)


def if_revised(plan: Plan) -> str:
    """The remedy for a key that stands twice."""
    return "" if plan.truth_time else " If labels are revised, set the truth's time."


def untyped_columns(frame: pl.DataFrame, notes: Notes) -> set[str]:
    """List the columns that are text only because their file has no types."""
    source = notes.sources[frame[FILE][0]]
    return set(frame.columns if source.format in ("csv", "excel", "trec") else dict(source.keys))


def _described(converter: Converter, reader: TaskReader) -> Converter:
    """List what must be checked of all columns but the label."""
    frame, plan = converter.frame, converter.plan
    for name in (*reader.truth_key(plan), plan.columns.group):
        if name and name in frame.columns:
            converter.key(name)
    if plan.truth_time:
        converter.days(plan.truth_time, plan.read.date_format)
    for name in plan.grouping_columns:
        if name in frame.columns and isinstance(plan.bins.get(name), tuple):
            converter.slice(name)
    for name in chance_columns(plan)[:1]:
        chances = numbers_in(frame, name)
        written = frame.get_column(name, default=chances)
        converter.fields.append(Field(name, "chance", chances, written))
    return converter


def _against_schema(frame: pl.DataFrame, plan: Plan, notes: Notes) -> Iterator[Failure]:
    """Labels that are joined to rows are checked there, and any others here."""
    names = [n for n in label_columns(plan) if n in getattr(plan.user_schema, "columns", ())]
    if names and plan.spec.model_chooses_rows:
        schema = plan.user_schema.select_columns(names)
        schema.checks, schema.unique = [], None
        untyped = untyped_columns(frame, notes)
        yield from check_own_schema(schema, frame, untyped, plan.read.date_format)


def _without(
    frame: pl.DataFrame, failures: list[Failure], plan: Plan, notes: Notes
) -> pl.DataFrame:
    """A finding names a column as the truth table does."""
    own = [replace(f, column=plan.truth_names.get(f.column or "", f.column)) for f in failures]
    return notes.without(frame, own) if own else frame
