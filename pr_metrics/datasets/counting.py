"""Counts what the cache lacks, and merges all into the dataset's tally."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.config.limits import enforce_distinct_scores, enforce_names, enforce_report_size
from pr_metrics.config.plan import Plan
from pr_metrics.count.counter import TaskCounter
from pr_metrics.count.kept import delete_pieces, is_within_reach
from pr_metrics.count.scores import distinct_scores
from pr_metrics.datasets.dealt_labels import with_dealt_labels
from pr_metrics.datasets.dealt_units import count_by_unit, crowded
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.parts import cut_for_workers, in_shares, make_parts
from pr_metrics.errors import DamagedError
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.jobs import Job, Runner
from pr_metrics.rows.arrival import Part
from pr_metrics.store.cache import Cache, with_entry
from pr_metrics.tally.tables import Tally, counts_in, merge, models_in, of_model

Advance = Callable[[int], None]


def count_files(
    inputs: Inputs, cache: Cache, keep_in: str | None, runner: Runner, advance: Advance
) -> tuple[Tally, set[str]]:
    """Return the dataset's merged tally, and the paths of the files that were read for it.

    What the passes need of those files is written to the folder `keep_in`.
    """
    plan, counter = inputs.plan, inputs.task.counter
    unread = {source.path: source for source in inputs.sources}

    def tallies() -> Iterator[Tally]:
        for paths, tally in cache.stored():
            for path in paths:
                del unread[path]
            advance(len(paths))
            yield tally
        keeping = partial(replace, keep_in=keep_in, keeps_rows=counter.passes_read_rows(plan))
        sources = [*unread.values()]
        sources = sources if inputs.sets else cut_for_workers(sources, plan.read, runner)
        parts = [keeping(part) for part in make_parts(sources, inputs)]
        with with_dealt_labels(inputs, parts, runner) as parts:
            for paths, tally in _counted(inputs, parts, cache, runner):
                advance(len(paths))
                yield cache.with_files_stored(paths, tally)

    tally = merge(_within_limits(tallies(), plan))
    if len(set(inputs.sets.values())) != 1:
        cache.store_merged(tally)
    return tally, set(unread)


def _counted(
    inputs: Inputs, parts: Sequence[Part], cache: Cache, runner: Runner
) -> Iterator[tuple[list[str], Tally]]:
    """Count the parts. The pieces of one large file are yielded together, once all are done."""
    plan, counter = inputs.plan, inputs.task.counter
    for part in crowded(parts, runner) if inputs.sets else ():
        if tally := count_by_unit(inputs, part, runner):
            yield _paths([part]), tally
            parts = [other for other in parts if other is not part]
    shares = in_shares(parts, runner.slots()) if parts else []

    def entries(share: Sequence[Part]) -> list[str]:
        return [cache.location_of(_paths([part])) for part in share if cache.is_on]

    jobs = {
        Job(
            f"count {plan.dataset} {number}/{len(shares)}",
            partial(_count, counter, plan, share, entries(share)),
        ): _paths(share)
        for number, share in enumerate(shares, 1)
    }
    spans_left = Counter(paths[0] for paths in jobs.values())
    so_far: dict[str, Tally] = {}
    badly_cut: set[str] = set()
    for job, tally in runner.map(list(jobs)):
        path = jobs[job][0]
        if tally is None:
            tally = {}
            badly_cut.add(path)
        if path in so_far:
            tally = merge([so_far.pop(path), tally], keep_files=True)
        spans_left[path] -= 1
        if spans_left[path]:
            so_far[path] = tally
        elif path in badly_cut:
            delete_pieces(parts[0].keep_in or "", tally)
        else:
            yield jobs[job], tally
    for path in sorted(badly_cut):
        piece = next(part for part in parts if part.sources[0].path == path)
        whole = replace(piece, span=None, truth=inputs.truths.get(path))
        yield from _counted(inputs, [whole], cache, runner)


def _count(
    counter: TaskCounter, plan: Plan, parts: Sequence[Part], entries: list[str]
) -> Tally | None:
    """Count parts where the job runs. If it can cache them itself, it sends back only their sum.

    None means that a piece of a text file cannot be read by itself.
    """
    folder = parts[0].keep_in or ""
    tallies: Iterator[Tally] = (counter.count(plan, part, bool(entries)) for part in parts)
    if len(parts) > 1:
        tallies = _within_limits(tallies, plan)
    if parts[0].span:
        with suppress(DamagedError):
            return merge(tallies, keep_files=True)
        return None
    if not entries or not is_within_reach(folder):
        return merge(tallies, keep_files=True)
    each = zip(entries, parts, tallies, strict=True)
    stored = (with_entry(entry, _paths([part]), tally) for entry, part, tally in each)
    # One part of one file has nothing to add up.
    return merge(stored, keep_files=len(_paths(parts)) == 1)


def _paths(parts: Sequence[Part]) -> list[str]:
    return [*dict.fromkeys(source.path for part in parts for source in part.sources)]


def _within_limits(tallies: Iterable[Tally], plan: Plan) -> Iterator[Tally]:
    """Pass the tallies on, and stop as soon as they have too many slices or scores together."""
    slices = pl.Series(dtype=pl.Categorical)
    scores: dict[str, Array] = {}
    for tally in tallies:
        if plan.needs.every_score:
            for model in models_in(tally):
                found = distinct_scores(of_model(tally, model))
                scores[model] = np.union1d(scores.get(model, []), found)
                enforce_distinct_scores(plan, len(scores[model]))
        counted = counts_in(tally).values()
        if (smallest := min(counted, key=len, default=None)) is not None:
            slices = pl.concat([slices, smallest["slice"].unique()]).unique()
            what = f"slices by {', '.join(plan.slice_columns)}"
            enforce_names(plan, "slices", slices.cast(pl.String), what)
            thresholds = max([len(plan.needs.thresholds), *map(len, scores.values())])
            enforce_report_size(plan, len(slices), len(plan.classes or ()), thresholds)
        yield tally
