"""Checks that a key occurs once in a whole dataset, or once for each model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.columns.ids import concealed
from pr_metrics.config.plan import Plan
from pr_metrics.count.kept import kept_hashes
from pr_metrics.passes.post import Parcel, Post
from pr_metrics.passes.sharing import Arranged, Sharing, batches_of
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.jobs import Workers, in_threads
from pr_metrics.plumbing.sorting import repeats_in
from pr_metrics.rows.arrival import Part, key_batches
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.repeats import HASH, MODEL, hashed_keys, report_repeats
from pr_metrics.sources.batches import FILE
from pr_metrics.sources.source import Source
from pr_metrics.storage.blocks import FRAME
from pr_metrics.storage.shelf import Shelf
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRows, SortedRun, stretches
from pr_metrics.tally.tables import Tally

_MANY = 2**20


def check_unique(
    key: tuple[str, ...],
    in_pieces: Callable[[Workers], Sequence[Part]],
    plan: Plan,
    parts: Sequence[Part],
    workers: Workers,
) -> Tally:
    """Hashes alone clear most datasets. Only a repeated hash has the keys read, to name it.

    `in_pieces` cuts the files for that.
    """
    with Sharing(plan, parts, workers) as sharing:
        sources = batches_of(parts, partial(_hashes, plan, key))
        runs = sharing.sorted_runs(key, sources, _by_hash)["hashes"]
        repeated = np.concatenate(sharing.map(partial(_repeated, runs), sharing.ranges(runs)))
        if not len(repeated):
            return {}
        suspects = pl.Series(repeated) if len(repeated) < _MANY else None
        pieces = in_pieces(workers)
        files = list(dict.fromkeys(source for piece in pieces for source in piece.sources))
        numbers = {source.path: number for number, source in enumerate(files)}
        read = partial(_suspects, plan, key, suspects, numbers)
        name = partial(_named, plan, key, files)
        if not workers.are_apart:
            # Only a few suspects can be held while other pieces are read.
            few = in_threads(lambda piece: list(read(piece)), pieces)
            found = map(read, pieces) if suspects is None else few
            return {"findings": name(chain.from_iterable(found))}
        dealt = sharing.each(partial(_dealt, read, sharing.post, sharing.count), pieces)
        hands = [[own[at] for own in chain(*dealt) if at in own] for at in range(sharing.count)]
        findings = Findings()
        for table in sharing.map(partial(_opened, name), hands):
            findings.extend(table)
        return {"findings": findings.table()}


def _hashes(plan: Plan, key: tuple[str, ...], parts: Sequence[Part]) -> Iterator[pl.Series]:
    for part in parts:
        read = (frame[HASH] for frame in _keys(plan, part, key))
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
    plan: Plan, key: tuple[str, ...], hashes: pl.Series | None, files: dict[str, int], piece: Part
) -> Iterator[pl.DataFrame]:
    """Yield the rows that have one of the `hashes`, or else all. FILE numbers all the `files`."""
    numbers = pl.Series(FILE, [files[source.path] for source in piece.sources], pl.UInt32)
    for frame in _keys(plan, piece, key):
        frame = frame if hashes is None else frame.filter(pl.col(HASH).is_in(hashes.implode()))
        yield frame.with_columns(numbers.gather(frame[FILE]))


def _dealt(
    read: Callable[[Part], Iterable[pl.DataFrame]], post: Post, workers: int, piece: Part
) -> list[dict[int, Parcel]]:
    return [post.deal(rows, rows[HASH].to_numpy() % workers) for rows in read(piece) if rows.height]


def _opened(
    name: Callable[[Iterable[pl.DataFrame]], pl.DataFrame], parcels: Sequence[Parcel]
) -> pl.DataFrame:
    return name(parcel.opened() for parcel in parcels)


def _named(
    plan: Plan, key: tuple[str, ...], sources: Sequence[Source], frames: Iterable[pl.DataFrame]
) -> pl.DataFrame:
    notes = Notes(sources)
    keys = SortedRows(Shelf(plan.limits.memory_mb / 2))
    for frame in frames:
        keys.add({KEY: frame[HASH].to_numpy(), FRAME: frame})
    for rows in stretches(keys.runs(), rows=2**21):
        suspects = rows[FRAME].filter(pl.col(HASH).is_duplicated()).sort(*key, MODEL, FILE, ROW)
        report_repeats(suspects, [*key, MODEL], ", ".join(key), notes)
    return notes.findings.table()


def place_of_id(plan: Plan, parts: Sequence[Part], hashed: int) -> str:
    """Name the first row whose id has this hash, since the cache does not hold the id itself."""
    column = plan.columns.id or ""
    for reader, source in ((part.reader, source) for part in parts for source in part.sources):
        for frame in _keys(plan, Part(reader, (source,)), (column,)):
            if len(rows := frame[ROW].filter(concealed(frame[column]) == hashed)):
                return f"row {rows[0]} of {source.path}"
    return ""


def _keys(plan: Plan, part: Part, key: tuple[str, ...]) -> Iterator[pl.DataFrame]:
    for model, frame in key_batches(plan, part, key):
        if (ids := hashed_keys(frame, key, model)) is not None:
            yield ids.with_columns(pl.lit(model or "").alias(MODEL))
