"""On a cluster, deals the rows of some files out among the workers, by the hash of a column.

Each piece of a file is decoded once. A worker then gets sources that stand for the files, but yield
only its own rows, in their order. So it validates and counts them as one machine would.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.columns.ids import concealed, runs_of
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.parts import pieces_for_workers
from pr_metrics.errors import DamagedError, UnreadableError
from pr_metrics.passes.post import Parcel, Post
from pr_metrics.passes.sharing import Sharing
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.jobs import Runner
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.draws import TEXT_MARK
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.truth_table import plan_of_truth
from pr_metrics.rows.wanted import wanted_truth
from pr_metrics.sources.batches import Wanted, in_own_names, unchecked_frames
from pr_metrics.sources.hive import with_hive_keys
from pr_metrics.sources.source import Source

_LEAST_BYTES = 2**24
"""Smaller files are quicker for one worker to read, or for each."""


@dataclass
class Hand:
    """One worker's rows of one file, or of a piece of it."""

    parcels: list[Parcel] = field(default_factory=list)
    kinds: set[object] = field(default_factory=set)
    """What its frames tell of the whole file, such as the columns and their types."""
    error: UnreadableError | None = None
    """Why the file could not be read to its end."""

    @property
    def height(self) -> int:
        return sum(parcel.height for parcel in self.parcels)

    def frames(self) -> Iterator[pl.DataFrame]:
        yield from (parcel.opened() for parcel in self.parcels)
        if self.error:
            raise self.error


Hands = dict[str, Hand]
"""By the path of a file."""


def is_large(sources: Sequence[Source]) -> bool:
    return sum(source.size for source in sources if source.frame is None) >= _LEAST_BYTES


def deal(
    pieces: Sequence[Part], wanted: Wanted, key: str, sharing: Sharing, only_key: bool = False
) -> list[list[Hands]]:
    """Return, for each worker, its hands of each piece."""
    own = in_own_names(wanted), wanted.own_names.get(key, key), only_key
    dealt = sharing.each(partial(_deal_piece, *own, sharing.count, sharing.post), pieces)
    return [[hands[worker] for hands in dealt] for worker in range(sharing.count)]


def deal_truth(
    inputs: Inputs, sources: Sequence[Source], runner: Runner, sharing: Sharing
) -> list[tuple[Source, ...]]:
    """Return, for each worker, the sources that yield its labels."""
    plan, reader = plan_of_truth(inputs.plan, sources), inputs.task.reader
    pieces = pieces_for_workers(sources, inputs, plan.read, runner)
    workers = deal(pieces, wanted_truth(plan, reader), reader.truth_key(plan)[0], sharing)
    check_alike(workers)
    return [as_sources(sources, own) for own in workers]


def as_sources(sources: Sequence[Source], pieces: Sequence[Hands]) -> tuple[Source, ...]:
    """Make the sources that yield one worker's rows."""
    hands = {source.path: Hand() for source in sources}
    for path, own in (item for piece in pieces for item in piece.items()):
        hands[path].parcels += own.parcels
        hands[path].error = hands[path].error or own.error
    return tuple(replace(source, dealt=hands[source.path].frames) for source in sources)


def check_alike(workers: Sequence[Sequence[Hands]]) -> None:
    """Raise unless each worker has some rows of every kind, and so sees what the whole holds."""
    kinds = [
        frozenset(kind for piece in pieces for hand in piece.values() for kind in hand.kinds)
        for pieces in workers
    ]
    if len(set(kinds)) > 1:
        raise DamagedError("some rows are too few to be dealt out")


def of_all_workers(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Add the workers' findings up. One about a whole file is made by each, and counts once."""
    table, findings = pl.concat(tables), Findings()
    is_of_file = (pl.col("examples").list.len() == 0) & (pl.col("failures") == 1)
    is_again = (pl.col("severity") != "info") & ~pl.struct(pl.all()).is_first_distinct()
    findings.extend(table.filter(~(is_of_file & is_again)))
    return findings.table()


def _deal_piece(
    wanted: Wanted, key: str, only_key: bool, count: int, post: Post, piece: Part
) -> list[Hands]:
    hands = [{source.path: Hand() for source in piece.sources} for _ in range(count)]
    for source in (source for source in piece.sources if not source.is_stand_in):
        try:
            for frame in unchecked_frames(source, wanted, piece.span):
                # Each COCO file names its own categories.
                kind = source.model, str(frame.schema), source.format == "coco" and source.path
                rows = frame[[n for n in frame.columns if n in (key, ROW) or not only_key]]
                hashes, lengths = _runs(frame, source, key)
                workers, repeats = np.repeat(hashes % count, lengths), lengths.mean() > 2
                for worker, parcel in post.deal(rows, workers, repeats).items():
                    hands[worker][source.path].parcels.append(parcel)
                    hands[worker][source.path].kinds.add(kind)
        except UnreadableError as error:
            for own in hands:
                own[source.path].error = error
    return hands


def _runs(frame: pl.DataFrame, source: Source, key: str) -> tuple[Array, Array]:
    """Return the hash and the length of each run of one key."""
    try:
        runs = runs_of(with_hive_keys(frame, [source], None, [key], (None, None))[key])
    except (UnreadableError, pl.exceptions.ColumnNotFoundError):
        raise DamagedError("the rows have no key to go by") from None
    if (ids := runs["id"]).dtype == pl.String:
        # A sample's ids lose this mark only when they are loaded.
        ids = ids.str.strip_chars_start(TEXT_MARK)
    return concealed(ids).to_numpy(), runs["rows"].to_numpy()
