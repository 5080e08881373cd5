"""Files of any format as batches of the wanted columns, each row with its file and number."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import get_args

import polars as pl

from pr_metrics.columns.coded import own_categories
from pr_metrics.columns.headers import FILE, ROW, match_columns, match_pattern
from pr_metrics.columns.nested import find_steps, may_be_nested, with_nested
from pr_metrics.columns.values import without_null_values
from pr_metrics.config.plan import POSITION
from pr_metrics.config.reading import Format, ReadOptions
from pr_metrics.errors import (
    DamagedError,
    StorageError,
    UnreadableError,
    did_you_mean,
    listed,
    shareable,
)
from pr_metrics.sources import columnar
from pr_metrics.sources.columnar import Categories, Span
from pr_metrics.sources.hive import with_hive_keys
from pr_metrics.sources.source import Source, unchanged

_MODULES = {name: name for name in get_args(Format)} | {"csv": "delimited"}
del _MODULES["parquet"], _MODULES["ipc"]
_NUMBER = re.compile(r"-?[\d.,]+")
_FROM_A_CLOUD = re.compile("AWS Error|Azure Error|google::cloud")

Refuse = Callable[[Source, UnreadableError], None]


@dataclass(frozen=True)
class Wanted:
    columns: tuple[str, ...]
    options: ReadOptions
    numeric: frozenset[str] = frozenset()
    coded: frozenset[str] = frozenset()
    """These columns are only used as classes or slices, so they may be read as Categorical."""
    optional: frozenset[str] = frozenset()
    patterns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    time: str | None = None
    may_lack: frozenset[str] = frozenset()
    """These nested fields are null in a file that lacks them."""
    batch_rows: int = 2**20
    own_names: Mapping[str, str] = field(default_factory=dict)
    """For each column that the files call otherwise, its name there."""


def header(source: Source, options: ReadOptions, wanted: Sequence[str] = ()) -> list[str]:
    with _reading(source):
        if reader := _row_reader(source):
            return list(reader.header(source, options, wanted))
        return list(source.columns) or columnar.header(source)


def row_groups(source: Source) -> list[int]:
    """Return the size of each row group, or none for a damaged file, which reading reports."""
    try:
        with _reading(source):
            return columnar.row_groups(source)
    except UnreadableError:
        return []


def read_batches(
    sources: Sequence[Source], wanted: Wanted, refuse: Refuse, span: Span | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the files' rows in batches, and pass each file that cannot be read to `refuse`."""
    waiting: list[pl.DataFrame] = []
    rows = 0
    own = {name: wanted.own_names.get(name, name) for name in wanted.columns}
    for frame in _frames(sources, in_own_names(wanted), refuse, span):
        if wanted.own_names:
            present = {name: frame[there] for name, there in own.items() if there in frame}
            frame = pl.DataFrame(present).hstack(frame.select(FILE, ROW))
        if waiting and frame.schema != waiting[0].schema:
            yield pl.concat(waiting)
            waiting, rows = [], 0
        waiting.append(frame)
        rows += frame.height
        if rows >= wanted.batch_rows // 2:
            yield pl.concat(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pl.concat(waiting)


def in_own_names(wanted: Wanted) -> Wanted:
    """Name the wanted columns as the files do."""
    if not wanted.own_names:
        return wanted
    own = {name: wanted.own_names.get(name, name) for name in wanted.columns}
    numeric = frozenset(own.get(name, name) for name in wanted.numeric)
    columns = tuple(dict.fromkeys(own.values()))
    optional = frozenset(columns) - {own[name] for name in own if name not in wanted.optional}
    return replace(wanted, columns=columns, numeric=numeric, coded=frozenset(), optional=optional)


def unchecked_frames(
    source: Source, wanted: Wanted, span: Span | None, categories: Categories | None = None
) -> Generator[pl.DataFrame, None, None]:
    """Yield ROW and those wanted columns that the file itself has."""
    if source.dealt:
        for frame in source.dealt():
            yield frame[[name for name in frame.columns if name in (*wanted.columns, ROW)]]
        return
    with _doubting_cuts(source, span), unchanged([source]), _reading(source):
        frames = _as_logged(_read_one(source, wanted, span, categories or {}), source, span)
        yield from _numbered(frames, source, wanted, span)


def _frames(
    sources: Sequence[Source], wanted: Wanted, refuse: Refuse, span: Span | None
) -> Iterator[pl.DataFrame]:
    categories = {name: own_categories() for name in wanted.coded}
    if (together := _read_together(sources, wanted, categories)) is not None:
        yield from together.iter_slices(wanted.batch_rows)
        return
    for index, source in enumerate(sources):
        try:
            with closing(unchecked_frames(source, wanted, span, categories)) as frames:
                for frame in frames:
                    file = pl.Series(FILE, [index], pl.UInt32).new_from_index(0, frame.height)
                    frame = frame.hstack([file])
                    with _reading(source):
                        frame = with_hive_keys(frame, [source], None, wanted.columns, _time(wanted))
                        younger = {*match_columns(source.columns, wanted.columns), *wanted.may_lack}
                        younger = younger.intersection(wanted.columns) - {*frame.columns}
                        frame = frame.hstack([_nulls(n, frame.height) for n in sorted(younger)])
                        problems = _lacking(source, frame, wanted)
                    for problem in problems:
                        refuse(source, problem)
                    if problems:
                        break
                    yield from frame.iter_slices(wanted.batch_rows)
        except UnreadableError as error:
            refuse(source, error)


@contextmanager
def _doubting_cuts(source: Source, span: Span | None) -> Iterator[None]:
    """What looks like a fault in a piece of a text file may come from the cut."""
    try:
        yield
    except UnreadableError:
        if span and source.cuts:
            raise DamagedError("this piece cannot be read by itself") from None
        raise


def _as_logged(
    frames: Iterator[pl.DataFrame], source: Source, span: Span | None
) -> Iterator[pl.DataFrame]:
    """Pass the frames on, and raise unless they hold as many rows as the table's log says."""
    rows = sum(columnar.row_groups(source)) if span and source.rows is not None else 0
    for frame in frames:
        rows += 0 if span else frame.height
        yield frame
    if source.rows not in (None, rows):
        message = f"the table's log says {source.rows:,} rows, and {rows:,} are there. Restore it."
        raise UnreadableError(shareable(message), "same_rows")


def _numbered(
    frames: Iterator[pl.DataFrame], source: Source, wanted: Wanted, span: Span | None
) -> Iterator[pl.DataFrame]:
    """Add POSITION, if it is wanted. In a file of one column, an empty line may be a lost value."""
    if POSITION not in wanted.columns:
        yield from frames
        return
    if span and source.cuts:
        yield from _numbered_by_line(frames, source, wanted, span)
        return
    has_one = source.format == "csv" and len(header(source, wanted.options, wanted.columns)) == 1
    start, first_line = span[0] if span else 0, None
    for frame in frames:
        places = pl.int_range(start, start + frame.height, dtype=pl.Int64, eager=True)
        first_line = first_line or frame[ROW][0]
        if has_one and (is_late := frame[ROW] - places > first_line).any():
            line = places.filter(is_late)[0] + first_line
            message = f"Line {line} is empty, so the rows after it have no sure position. Fill it."
            raise UnreadableError(shareable(message), "same_rows")
        yield frame.with_columns(places.alias(POSITION))
        start += frame.height


def _numbered_by_line(
    frames: Iterator[pl.DataFrame], source: Source, wanted: Wanted, span: Span
) -> Iterator[pl.DataFrame]:
    """In a piece of a text file, a row's line tells its position if each line holds one row."""
    first = next(_read_one(source, wanted, None, {}), pl.DataFrame({ROW: [1]}))[ROW][0]
    line = max(span[0] + 1, first)
    for frame in frames:
        if frame[ROW][-1] != line + frame.height - 1:
            raise DamagedError("some lines hold no row")
        yield frame.with_columns((frame[ROW] - first).alias(POSITION))
        line += frame.height
    if line <= span[1] < max(source.cuts):
        raise DamagedError("some lines hold no row")


def _time(wanted: Wanted) -> tuple[str | None, str | None]:
    return wanted.time, wanted.options.date_format


def _read_together(
    sources: Sequence[Source], wanted: Wanted, categories: Categories
) -> pl.DataFrame | None:
    """Read many small files in one scan. Return None if they must be read one by one."""
    names = {tuple(name for name, _ in source.keys) for source in sources}
    are_small = all(columnar.is_small_parquet(one) and not one.dealt for one in sources)
    if len(sources) < 4 or len(names) > 1 or not are_small:
        return None
    try:
        with unchanged(sources), _reading(sources[0]):
            frame = columnar.read_together(sources, wanted.columns, FILE, categories)
            frame = without_null_values(frame, wanted.options.null_values)
            frame = with_hive_keys(frame, sources, frame[FILE], wanted.columns, _time(wanted))
            logged = [source.rows for source in sources if source.rows is not None]
            is_whole = len(logged) < len(sources) or sum(logged) == frame.height
            return frame if is_whole and not _lacking(sources[0], frame, wanted) else None
    except UnreadableError:
        return None


def _row_reader(source: Source) -> ModuleType | None:
    name = _MODULES.get(source.format)
    return import_module(f"pr_metrics.sources.{name}") if name else None


def _read_one(
    source: Source, wanted: Wanted, span: Span | None, categories: Categories
) -> Iterator[pl.DataFrame]:
    steps = {}
    if any(map(may_be_nested, wanted.columns)):
        steps = find_steps(header(source, wanted.options, wanted.columns), wanted.columns)
    plain = [name for name in wanted.columns if name not in steps and name != POSITION]
    roots = {root for root, _ in steps.values()} - set(plain)
    columns = [*plain, *sorted(roots)]
    if reader := _row_reader(source):
        more: dict[str, object] = {"categories": categories} if source.format == "csv" else {}
        more |= {"span": span} if span else {}
        frames = reader.read(source, wanted.options, columns, wanted.numeric, **more)
    else:
        frames = columnar.read(source, columns, span, wanted.batch_rows, categories)
    filled = (frame for frame in frames if frame.height)
    for frame in with_nested(filled, steps, wanted.numeric, wanted.may_lack):
        frame = frame[[name for name in frame.columns if name not in roots]] if roots else frame
        yield without_null_values(frame, wanted.options.null_values)


def _nulls(name: str, rows: int) -> pl.Series:
    return pl.Series(name, dtype=pl.Null).extend_constant(None, rows)


def _lacking(source: Source, frame: pl.DataFrame, wanted: Wanted) -> list[UnreadableError]:
    absent = set(wanted.columns) - set(frame.columns) - wanted.optional
    if not absent and not wanted.patterns:
        return []
    names = header(source, wanted.options, wanted.columns)
    names = [name for name in names if not name.startswith("__index_level_")]
    others = [name for name in (*names, *dict(source.keys)) if name not in frame.columns]
    # Without a header, the names are a row's values, and some are of columns that are not used.
    is_row = not set(names) & set(wanted.columns) and any(map(_NUMBER.fullmatch, names))
    is_row &= source.format in ("csv", "excel")
    problems = []
    for name in sorted(absent)[:20]:
        hint = did_you_mean(name, others or names)
        message = shareable(f"there is no such column. {hint}", hint)
        if is_row:
            message = shareable(
                "there is no such column. The first row looks like data, "
                "so add a header or set `read.names`."
            )
        problems.append(UnreadableError(shareable(message), "column_exists", name))
    used = set(match_columns(names, wanted.columns).values())
    for pattern in wanted.patterns:
        if extra := [name for name in match_pattern(names, pattern).values() if name not in used]:
            text = (
                f"it also matches {listed(extra)}, which is not among the classes. Give every "
                "file the same classes, or name the columns in a mapping."
            )
            problems.append(UnreadableError(shareable(text), "same_classes", pattern))
    return problems


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    """Raise UnreadableError for a damaged file, and StorageError for a failure that may pass."""
    try:
        yield
    except StorageError:
        raise
    except FileNotFoundError:
        raise StorageError(f"{source.path} vanished while it was read. Run again.") from None
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        ValueError,
        NotImplementedError,
    ) as error:
        cause = (str(error).strip().splitlines() or ["unknown cause"])[0][:200]
        if isinstance(error, OSError) and (error.errno or _FROM_A_CLOUD.search(str(error))):
            raise StorageError(f"{source.path} cannot be read: {cause}") from None
        raise UnreadableError(
            shareable(
                f"this is not a whole {source.format} file ({cause}). Write it again, or set "
                "format.",
                cause,
            )
        ) from None
