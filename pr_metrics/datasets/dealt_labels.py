"""On a cluster, hands each part only its own labels, so that no worker loads a whole truth table.

The labels, and the ids of the predictions, are dealt out by id. Each worker loads its labels, looks
its ids up, and sends what it found to the parts that asked.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import polars as pl

from pr_metrics.columns.headers import FILE, ROW
from pr_metrics.columns.ids import as_ids
from pr_metrics.config.plan import Plan
from pr_metrics.count.ledger import label_counts
from pr_metrics.datasets import dealing
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.errors import DamagedError, UnreadableError
from pr_metrics.passes.post import Parcel, Post
from pr_metrics.passes.sharing import Sharing
from pr_metrics.plumbing.jobs import Runner, Workers
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.findings import has_errors
from pr_metrics.rows.id_table import ID, IdTable
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.truth import LabelCounts, Labels, Truth, places_of
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.sources.batches import Wanted, read_batches
from pr_metrics.sources.source import Source

_Share = tuple[Sequence[Source], Sequence[Sequence[Source]]]
"""One worker's labels, and its ids of each part."""


@dataclass(frozen=True)
class _About:
    """What `Labels` says of some labels, with a table of none of them."""

    empty: pl.DataFrame
    findings: pl.DataFrame
    days: tuple[float, float]
    counts: LabelCounts


@contextmanager
def with_dealt_labels(inputs: Inputs, parts: list[Part], runner: Runner) -> Iterator[list[Part]]:
    """Yield the parts, each with its own labels where several share a large truth table."""
    plan, is_joined = inputs.plan, any(part.truth and part.keep_in for part in parts)
    if not is_joined or plan.spec.counted_by != "file" or (count := runner.processes()) < 2:
        yield parts
        return
    workers = Workers(f"join the labels of {plan.dataset}", runner, count)
    with Sharing(plan, parts, workers) as sharing:
        parts = list(parts)
        for truth, uses in Counter(part.truth for part in parts).items():
            # Labels of a partition that few workers count are quicker for those to load.
            if truth and uses >= max(2, len(parts) / count) and dealing.is_large(truth.sources):
                places = [at for at, part in enumerate(parts) if part.truth is truth]
                with suppress(DamagedError):
                    own = _dealt(inputs, truth, [parts[at] for at in places], runner, sharing)
                    for at, labels in zip(places, own, strict=True):
                        parts[at] = replace(parts[at], truth=labels)
        yield parts


def _dealt(
    inputs: Inputs, truth: Truth, parts: list[Part], runner: Runner, sharing: Sharing
) -> list[Truth]:
    plan, reader = inputs.plan, inputs.task.reader
    labels = dealing.deal_truth(inputs, truth.sources, runner, sharing)
    wanted = wanted_predictions(plan, reader)
    ids = replace(wanted, columns=(plan.join_key,), patterns={}, coded=frozenset())
    # In a text file, the other columns tell the decimal mark, and so how an id is read.
    is_typed = all(one.format in ("parquet", "ipc") for part in parts for one in part.sources)
    bare = [replace(part, truth=None) for part in parts]
    workers = dealing.deal(bare, ids if is_typed else wanted, plan.join_key, sharing, only_key=True)
    asked = [
        [dealing.as_sources(part.sources, [hands]) for part, hands in zip(parts, own, strict=True)]
        for own in workers
    ]
    work = partial(_look_up, plan, reader, ids, sharing.post)
    shares, parcels = zip(*sharing.map(work, [*zip(labels, asked, strict=True)]), strict=True)
    whole = _in_all(shares)
    return [
        Truth(truth.sources, False, truth.day, partial(_load, whole, own))
        for own in zip(*parcels, strict=True)
    ]


def _look_up(
    plan: Plan, reader: TaskReader, ids: Wanted, post: Post, share: _Share
) -> tuple[_About, list[list[Parcel]]]:
    """Return what a worker's labels are in all, and those that each part asked for."""
    labels = Truth(share[0], shared=False).labels(plan, reader)

    def found(asked: pl.Series, places: pl.Series) -> pl.DataFrame:
        is_found, rows = labels.table.find(asked)
        return rows.drop(FILE, ROW, strict=False).hstack([places.alias(ID)]).filter(is_found)

    def sent(sources: Sequence[Source]) -> Iterator[Parcel]:
        for frame in read_batches(sources, ids, _give_up):
            yield from post.send([found(as_ids(frame[plan.join_key]), places_of(frame))])

    counts = label_counts(labels.table.pieces(), plan, reader)
    empty = found(*[pl.Series(ID, [], pl.Int64)] * 2)
    about = _About(empty, labels.findings, labels.days, counts)
    return about, [[] if has_errors(labels.findings) else [*sent(own)] for own in share[1]]


def _give_up(source: Source, error: UnreadableError) -> None:
    raise DamagedError("the rows whose ids cannot be read would seem to have no label")


def _in_all(shares: Sequence[_About]) -> _About:
    counts: LabelCounts = Counter(), Counter()
    for share in shares:
        counts[0].update(share.counts[0])
        counts[1].update(share.counts[1])
    days = max(own.days[0] for own in shares), min(own.days[1] for own in shares)
    findings = dealing.of_all_workers([own.findings for own in shares])
    return _About(shares[0].empty, findings, days, counts)


def _load(
    whole: _About, parcels: Sequence[Sequence[Parcel]], plan: Plan, reader: TaskReader
) -> Labels:
    table, frames = IdTable(plan.limits.memory_mb / 2), [own.opened() for own in chain(*parcels)]
    table.add(pl.concat(frames or [whole.empty], how="vertical_relaxed"))
    table.finish()
    return Labels(reader, table, whole.findings, whole.days, whole.counts, are_by_place=True)
