"""Checks that a key occurs once in a whole dataset, or once for each model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.columns.ids import concealed
from pr_metrics.config.plan import Plan
from pr_metrics.count.kept import kept_hashes
from pr_metrics.passes.sharing import Arranged, Sharing, batches_of
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.jobs import Workers
from pr_metrics.plumbing.sorting import repeats_in
from pr_metrics.rows.arrival import Part, model_batches
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.repeats import HASH, MODEL, hashed_keys, report_repeats
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.sources.batches import FILE
from pr_metrics.storage.blocks import FRAME
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRows, SortedRun, stretches
from pr_metrics.tally.tables import Tally

_MANY = 2**20


def check_unique(
    key: tuple[str, ...], plan: Plan, parts: Sequence[Part], workers: Workers
) -> Tally:
    """Hashes alone clear most datasets. Only a repeated hash has the keys read, to name it."""
    with Sharing(plan, parts, workers) as sharing:
        sources = batches_of(parts, partial(_hashes, plan, key))
        runs = sharing.sorted_runs(key, sources, _by_hash)["hashes"]
        repeated = np.concatenate(sharing.map(partial(_repeated, runs), sharing.ranges(runs)))
        if not len(repeated):
            return {}
        if len(repeated) < _MANY:
            files = [Part(part.reader, (one,), part.span) for part in parts for one in part.sources]
            work = partial(_suspects, plan, key, pl.Series(repeated))
            found = sharing.map(work, sharing.in_groups(list(enumerate(files))))
            return _named(plan, key, files, (frame for frames in found for frame in frames))
    # So many rows may not fit in memory, so one job sorts them as it reads them.
    return workers.map(partial(_name_all, plan, key), [parts])[0]


def _hashes(plan: Plan, key: tuple[str, ...], parts: Sequence[Part]) -> Iterator[pl.Series]:
    for part in parts:
        read = (frame[HASH] for frame in _keys(plan, [part], key))
        yield from read if part.kept is None else kept_hashes(part, key)


def _by_hash(hashes: pl.Series, _: int) -> Arranged:
    yield "hashes", {KEY: hashes.to_numpy()}, {}


def _repeated(runs: Sequence[SortedRun], within: Range) -> Array:
    """List a hash once for each time that it comes again. Stop where they are many."""
    found = np.zeros(0, np.int64)
    for rows in stretches(runs, within):
        if len(found := np.append(found, repeats_in(rows[KEY]))) >= _MANY:
            break
    return found


def _suspects(
    plan: Plan, key: tuple[str, ...], hashes: pl.Series, files: Sequence[tuple[int, Part]]
) -> list[pl.DataFrame]:
    return [
        frame.filter(pl.col(HASH).is_in(hashes.implode())).with_columns(pl.col(FILE) + number)
        for number, part in files
        for frame in _keys(plan, [part], key)
    ]


def _name_all(plan: Plan, key: tuple[str, ...], parts: Sequence[Part]) -> Tally:
    return _named(plan, key, parts, _keys(plan, parts, key))


def _named(
    plan: Plan, key: tuple[str, ...], parts: Sequence[Part], frames: Iterable[pl.DataFrame]
) -> Tally:
    notes = Notes([source for part in parts for source in part.sources])
    keys = SortedRows(Shelf(plan.limits.memory_mb / 2))
    for frame in frames:
        keys.add({KEY: frame[HASH].to_numpy(), FRAME: frame})
    for rows in stretches(keys.runs(), rows=2**21):
        suspects = rows[FRAME].filter(pl.col(HASH).is_duplicated()).sort(*key, MODEL, FILE, ROW)
        report_repeats(suspects, [*key, MODEL], ", ".join(key), notes)
    return {"findings": notes.findings.table()}


def place_of_id(plan: Plan, parts: Sequence[Part], hashed: int) -> str:
    """Name the first row whose id has this hash, since the cache does not hold the id itself."""
    column = plan.columns.id or ""
    for reader, source in ((part.reader, source) for part in parts for source in part.sources):
        for frame in _keys(plan, [Part(reader, (source,))], (column,)):
            if len(rows := frame[ROW].filter(concealed(frame[column]) == hashed)):
                return f"row {rows[0]} of {source.path}"
    return ""


def _keys(plan: Plan, parts: Sequence[Part], key: tuple[str, ...]) -> Iterator[pl.DataFrame]:
    wanted = wanted_predictions(plan, parts[0].reader)
    columns = tuple(dict.fromkeys(filter(None, (*key, plan.columns.model, wanted.time))))
    wanted = replace(wanted, columns=columns, patterns={}, coded=frozenset(), batch_rows=2**20)
    first_file = 0
    for part in parts:
        # Counting has reported whatever else is wrong with these files.
        for model, frame in model_batches(plan, part, wanted, Notes(part.sources)):
            if (ids := hashed_keys(frame, key, model)) is not None:
                yield ids.with_columns(pl.col(FILE) + first_file, pl.lit(model or "").alias(MODEL))
        first_file += len(part.sources)
