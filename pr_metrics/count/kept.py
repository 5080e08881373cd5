"""Keeps what the passes need of each batch, so that no file is read, validated or joined twice.

A batch leaves up to two pieces in a folder: the hashes of its keys that must be unique, and its
valid rows in narrow columns, with ids and groups as hashes. The table KEPT names a file's pieces,
and is cached with the file's counts. The pieces only save time: a pass reads the files again where
they are missing or damaged.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import polars as pl

from pr_metrics import storage
from pr_metrics.columns.coded import Coded, constant
from pr_metrics.config.plan import Plan
from pr_metrics.count.kinds import kinds_of
from pr_metrics.count.row_files import read_tables, write_tables
from pr_metrics.count.search_values import TOO_MANY, searched_column
from pr_metrics.errors import DamagedError
from pr_metrics.plumbing.jobs import in_threads
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.convert import Rows
from pr_metrics.rows.intake import valid_rows
from pr_metrics.rows.notes import Notes, file_table
from pr_metrics.rows.repeats import HASH, hashed_keys, keys_to_check
from pr_metrics.rows.row_frames import from_frame, to_frame
from pr_metrics.sources.batches import FILE
from pr_metrics.storage.deleting import delete_files
from pr_metrics.tally.bundle import hash_in_use
from pr_metrics.tally.tables import Tally

KEPT_KIND = "__kind"
"""The name under which the kinds of `count.kinds` are kept among the slices."""

Kind = Literal["keys", "rows"]

# Each file has a row with an empty `piece`. A null one means that a piece could not be written.
KEPT = file_table("kept", kind=pl.String, piece=pl.String)


class Keeper:
    """Writes the pieces of one part into its folder `keep_in`, if it has one."""

    def __init__(self, plan: Plan, part: Part, notes: Notes) -> None:
        self._plan, self._folder, self._notes = plan, part.keep_in or "", notes
        self._keys = keys_to_check(plan) if part.keep_in else []
        self._keeps_rows = bool(part.keep_in) and part.keeps_rows
        self._files_apart = plan.spec.counted_by == "file"
        self._can_write = is_within_reach(self._folder)
        self._start, self._count = part.span[0] if part.span else 0, 0
        for kind, is_kept in (("keys", self._keys), ("rows", self._keeps_rows)):
            notes.note(KEPT, [(source.path, kind, "") for source in part.sources if is_kept])

    def keep_keys(self, frame: pl.DataFrame, model: str | None) -> None:
        """Take a batch as it arrived, since a row that is left out must be unique too."""
        tables = {}
        for key in self._keys:
            if (hashed := hashed_keys(frame, key, model)) is not None and hashed.height:
                tables[repr(key)] = hashed.select(HASH, FILE)
        if tables:
            self._write("keys", frame, tables)

    def keep_rows(self, rows: Rows) -> None:
        if self._keeps_rows:
            if self._plan.columns.group:
                rows = replace(rows, slices=rows.slices | _searched(rows, self._plan))
            table = to_frame(rows, self._plan).hstack([rows.frame[FILE]])
            self.keep_frame(table, rows.is_lost)

    def keep_frame(self, table: pl.DataFrame, is_lost: bool) -> None:
        """Keep rows in a form of the task's own, with FILE. `kept_frames` gives them back."""
        if table.height:
            self._write("rows", table, {"lost" if is_lost else "counted": table})

    def _write(self, kind: Kind, frame: pl.DataFrame, tables: Tally) -> None:
        paths = [source.path for source in self._notes.sources]
        self._count += 1
        # By name, a file's pieces sort in the order of its rows.
        name = f"{self._start:012}-{self._count:06}-{os.urandom(12).hex()}.{kind}"
        if self._can_write:
            try:
                write_tables(self._folder, name, {"hash": hash_in_use(), "files": paths}, tables)
            except OSError:
                self._can_write = False
        piece = name if self._can_write else None
        # Files that are counted together stand and fall together.
        files = frame[FILE].unique() if self._files_apart else range(len(paths))
        self._notes.note(KEPT, [(paths[file], kind, piece) for file in files])


def _searched(rows: Rows, plan: Plan) -> dict[str, Coded]:
    """Code the columns that are searched but not sliced, for the search's sums by group."""
    names = [name for name in plan.needs.searched if name not in rows.slices]
    columns = {name: searched_column(rows.frame[name]) for name in names}
    return {
        n: constant(None) if column.level == TOO_MANY else column.coded
        for n, column in columns.items()
    }


def is_within_reach(folder: str) -> bool:
    """A worker on another machine must not make a local folder that nobody else can see."""
    return storage.is_remote(folder) or os.access(folder, os.W_OK)


def delete_pieces(folder: str, tally: Tally) -> None:
    """Remove the pieces of a tally that is not cached. Nothing else would remove them soon."""
    if pieces := set(KEPT.of(tally)["piece"]):
        with suppress(OSError):
            delete_files(folder, folder, lambda file: file.name in pieces)


def pieces_of_files(tally: Tally, kind: Kind) -> dict[str, list[str]]:
    """Name the pieces of each file that was kept in full."""
    files = KEPT.of(tally).filter(kind=kind).group_by("file").agg(pl.col("piece").unique().sort())
    return {
        file: [name for name in names if name]
        for file, names in files.iter_rows()
        if None not in names
    }


def rows_again(plan: Plan, parts: Sequence[Part]) -> Iterator[Rows]:
    """Yield the valid rows once more. Counting has already reported the others."""
    for part in parts:
        if part.kept is None:
            yield from (
                _weighed(r, plan, part) for r in valid_rows(plan, part, Notes(part.sources))
            )
        for frame, is_lost in kept_frames(part):
            rows = from_frame(frame, plan)
            rows.is_lost = is_lost
            yield _weighed(rows, plan, part)


def _weighed(rows: Rows, plan: Plan, part: Part) -> Rows:
    if not plan.labelled:
        return rows
    kinds = rows.slices.pop(KEPT_KIND, None) or kinds_of(rows.frame, rows.outputs, plan)
    factors = kinds.look_up(lambda kind: part.factors.get(kind, 1), float)
    return replace(rows, weight=rows.weight * factors)


def kept_frames(part: Part) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Yield the kept rows of a part, each frame with whether its rows are lost."""
    for name, table, is_wanted in _tables(part):
        if name == "counted" or part.with_lost:
            yield table if is_wanted is None else table.filter(is_wanted), name == "lost"


def kept_hashes(part: Part, key: tuple[str, ...]) -> Iterator[pl.Series]:
    for name, table, is_wanted in _tables(part):
        if name == repr(key):
            yield table[HASH] if is_wanted is None else table[HASH].filter(is_wanted)


def _tables(part: Part) -> Iterator[tuple[str, pl.DataFrame, pl.Series | None]]:
    """Yield each table of the part's pieces, and which rows to take unless they are all."""
    kept = part.kept or {}
    pieces = in_threads(partial(_read, part.keep_in or ""), kept)
    for (files, tables), paths in zip(pieces, kept.values(), strict=True):
        wanted = [place for place, path in enumerate(files) if path in paths]
        for table_name, table in tables.items():
            if len(wanted) == len(files):
                yield table_name, table, None
            elif (is_wanted := table[FILE].is_in(wanted)).any():
                yield table_name, table, is_wanted


def _read(folder: str, name: str) -> tuple[list[str], Tally]:
    try:
        header, tables = read_tables(storage.read_large(storage.join(folder, name)))
    except (OSError, DamagedError):
        raise DamagedError(name) from None
    if header.get("name") != name or header.get("hash") != hash_in_use():
        raise DamagedError(name)
    return header["files"], tables
