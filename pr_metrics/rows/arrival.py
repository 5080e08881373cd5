"""Reads a part's rows, keeps those within the window, and splits them by model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl

from pr_metrics.columns.coded import code
from pr_metrics.columns.values import is_narrow, to_time, widened
from pr_metrics.config.data import Model
from pr_metrics.config.limits import enforce_names
from pr_metrics.config.plan import Plan
from pr_metrics.errors import UnreadableError, did_you_mean, shareable
from pr_metrics.rows.checks import check_fields
from pr_metrics.rows.convert import Converter
from pr_metrics.rows.notes import Notes, file_table
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.truth import Truth
from pr_metrics.rows.wanted import all_models, names_in, wanted_predictions
from pr_metrics.schemas.predictions import Rules
from pr_metrics.sources.batches import FILE, Wanted, read_batches
from pr_metrics.sources.columnar import Span
from pr_metrics.sources.files import Source
from pr_metrics.sources.hive import days_of, key_of
from pr_metrics.tally.tables import Tally

DAY = "__day"
_EPOCH = date(1970, 1, 1)

# Every row that a file holds, in the window or not. The days are counted from 1970.
FILES = file_table("files", rows=pl.Int64, low=pl.Int64, high=pl.Int64)
# Whether each of a file's columns of scores is Float32. Such a 0.7 lies below that of Float64.
PRECISIONS = file_table("precisions", model=pl.String, column=pl.String, is_narrow=pl.Boolean)


@dataclass(frozen=True)
class Part:
    """A group of small files, or a row range of a large one, with the labels that go with it."""

    reader: TaskReader
    sources: tuple[Source, ...]
    span: Span | None = None
    truth: Truth | None = None
    with_lost: bool = False
    """Whether the rows that a model lost are counted too, as its errors."""
    keep_in: str | None = None
    """The folder for what the passes need of the rows. See `count.kept`."""
    keeps_rows: bool = False
    """Whether the passes need the rows themselves, and not only their keys."""
    factors: Mapping[str, float] = field(default_factory=dict, compare=False)
    """Under `labelled`: what the passes multiply the weights of each kind of rows by."""
    kept: Mapping[str, set[str]] | None = field(default=None, compare=False)
    """The pieces in that folder that stand in for the files, each with the files it serves for."""


def model_batches(
    plan: Plan, part: Part, wanted: Wanted, notes: Notes
) -> Iterator[tuple[str | None, pl.DataFrame]]:
    """Yield the rows within the window, each batch with its model if it has just one."""
    time = None if plan.reads_time else plan.columns.time
    is_extra = time and time not in wanted.columns
    wanted = wanted_with_any_day(plan, wanted, part.sources[0])
    for batch in read_batches(part.sources, wanted, notes.findings.refuse, part.span):
        try:
            frame = _in_one_precision(within_window(batch, plan, notes), plan, notes)
            if time:
                frame = _with_any_day(frame, part, time, plan)
                frame = frame.drop(time, strict=False) if is_extra else frame
            pieces = list(_by_model(frame, plan, notes)) if frame.height else []
        except UnreadableError as error:
            notes.refuse_batch(batch, error)
            continue
        yield from pieces


def key_batches(
    plan: Plan, part: Part, key: Sequence[str]
) -> Iterator[tuple[str | None, pl.DataFrame]]:
    """Read only some columns again. Counting has reported whatever is wrong with the files."""
    wanted = wanted_predictions(plan, part.reader)
    columns = tuple(dict.fromkeys(filter(None, (*key, plan.columns.model, wanted.time))))
    wanted = replace(wanted, columns=columns, patterns={}, coded=frozenset(), batch_rows=2**20)
    return model_batches(plan, part, wanted, Notes(part.sources))


def wanted_with_any_day(plan: Plan, wanted: Wanted, source: Source) -> Wanted:
    """Also read the time where the files have it and no window needs it, for the ledger's days."""
    time = None if plan.reads_time else plan.columns.time
    if time and time not in wanted.columns and not key_of(source, time)[0]:
        return replace(wanted, columns=(*wanted.columns, time), optional=wanted.optional | {time})
    return wanted


def models_of_batch(plan: Plan, name: str | None) -> dict[str, Model]:
    if name is None:
        return plan.models
    if not plan.model(name).outputs():
        message = f"the model {name!r} is not in models. {did_you_mean(name, plan.models)}"
        raise UnreadableError(shareable(message), "known_model", plan.columns.model)
    return {name: plan.model(name)}


def within_window(frame: pl.DataFrame, plan: Plan, notes: Notes) -> pl.DataFrame:
    if not plan.reads_time or not plan.columns.time:
        notes.note_files(FILES, frame)
        return frame
    converter = Converter(frame, plan)
    days = converter.days(plan.columns.time, plan.read.date_format)
    frame = frame.with_columns(days.alias(DAY))
    if failures := list(check_fields(converter.fields, Rules.of(plan))):
        notes.note_files(FILES, frame.filter(days.is_null()))
        frame = notes.without(frame, failures, notes.sources[frame[FILE][0]].model)
    if not frame.height:
        return frame
    numbers = frame[DAY].to_physical().to_numpy()
    notes.note_files(FILES, frame, **notes.extremes(frame, numbers))
    if plan.window:
        first, last = ((day - _EPOCH).days for day in plan.window)
        if numbers.min() < first or numbers.max() > last:
            return frame.filter((numbers >= first) & (numbers <= last))
    return frame


def has_two_precisions(tally: Tally) -> bool:
    kinds = PRECISIONS.of(tally).select("model", "column", "is_narrow").unique()
    return kinds.select("model", "column").is_duplicated().any()


def _in_one_precision(frame: pl.DataFrame, plan: Plan, notes: Notes) -> pl.DataFrame:
    """Note the precision of the scores. Where the files differ in it, equal digits must tie."""
    given = [names_in(model.score or model.scores) for model in all_models(plan)]
    if plan.found.has_two_precisions:
        return frame.with_columns(widened(frame[n]) for n in set().union(*given) if n in frame)
    model = notes.sources[0].model
    for name in {names[0] for names in given if names and names[0] in frame}:
        narrow = is_narrow(frame.schema[name])
        notes.note_files(PRECISIONS, frame, model=model, column=name, is_narrow=narrow)
    return frame


def _with_any_day(frame: pl.DataFrame, part: Part, time: str, plan: Plan) -> pl.DataFrame:
    """Add the day where it can be read. Only the ledger uses it, so a bad one is no failure."""
    with suppress(UnreadableError):
        if time in frame.columns:
            days = to_time(frame[time], plan.read.date_format).dt.date()
        else:
            of_files = days_of(part.sources, time, plan.read.date_format)
            days = pl.Series(of_files, dtype=pl.Date).gather(frame[FILE])
        return frame.with_columns(days.alias(DAY))
    return frame


def _by_model(
    frame: pl.DataFrame, plan: Plan, notes: Notes
) -> Iterator[tuple[str | None, pl.DataFrame]]:
    if not plan.columns.model:
        yield notes.sources[frame[FILE][0]].model, frame
        return
    converter = Converter(frame, plan)
    converter.key(plan.columns.model)
    if failures := list(check_fields(converter.fields, Rules.of(plan))):
        frame = notes.without(frame, failures)
    models = code(frame[plan.columns.model])
    enforce_names(plan, "models", models.values, f"models in the column {plan.columns.model!r}")
    for index, name in enumerate(models.values):
        yield name, frame if len(models.values) == 1 else frame.filter(models.codes == index)
