"""Cuts a dataset's files into tens of parts of like size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import ceil

from pr_metrics.config.reading import ReadOptions
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.plumbing.jobs import Runner, Workers
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.truth import Truth
from pr_metrics.sources.batches import row_groups
from pr_metrics.sources.columnar import Span
from pr_metrics.sources.cuts import can_be_cut, survey, with_cuts
from pr_metrics.sources.files import Source
from pr_metrics.storage import is_remote

_PARTS, _JOBS_OF_SLOT = 48, 5
_LEAST_BYTES, _MOST_BYTES = 2**23, 2**28
_LEAST_ROWS = 2**20
_LARGE = 4
"""A file of more than so many parts is cut into pieces."""


def make_parts(sources: Sequence[Source], inputs: Inputs) -> list[Part]:
    """A part is one set of files, or else files of one model that have the same labels."""
    part = partial(Part, inputs.task.reader, factors=inputs.factors)
    if inputs.sets:
        sets = dict.fromkeys(inputs.sets[source.path] for source in sources)
        return [
            part(file_set.sources, None, inputs.truths.get(file_set.sources[0].path))
            for file_set in sets
        ]
    budget = _budget(sources)
    kinds: dict[tuple[str | None, Truth | None], list[Source]] = {}
    for source in sources:
        kinds.setdefault((source.model, inputs.truths.get(source.path)), []).append(source)
    parts = []
    for (_, truth), alike in kinds.items():
        for group in _groups(alike, budget):
            is_large = group[0].size > _LARGE * budget
            spans = list(_spans(group[0], budget)) if is_large else []
            parts += [part(group, span, truth) for span in spans] or [part(group, None, truth)]
    return parts


def cut_for_workers(
    sources: Sequence[Source], options: ReadOptions, runner: Runner
) -> list[Source]:
    """Give each large text file its `cuts`, which pays only on a cluster."""
    budget = _budget(sources)

    def cut(source: Source) -> Source:
        if source.size <= _LARGE * budget or (count := runner.processes()) < 2:
            return source
        if not can_be_cut(source, options.encoding):
            return source
        workers = Workers("find the lines of a file", runner, count)
        pieces = ceil(source.size / budget)
        ranges = [*pairwise(source.size * at // pieces for at in range(pieces + 1))]
        return with_cuts(source, workers.each(partial(survey, source), ranges))

    return list(map(cut, sources))


def pieces_for_workers(
    sources: Sequence[Source], inputs: Inputs, options: ReadOptions, runner: Runner
) -> list[Part]:
    """Cut files as `make_parts` does, whatever they must be counted with."""
    alone = replace(inputs, sets={}, truths={})
    return make_parts(cut_for_workers(sources, options, runner), alone)


def in_shares(parts: Sequence[Part], slots: int) -> list[Sequence[Part]]:
    """Share the parts out among jobs, of which `slots` run at once.

    A job costs Prefect a third of a second, so they are few. The last ones are small, so that all
    slots end together. The pieces of a large file have jobs of their own.
    """
    kinds: dict[str | None, list[Part]] = {}
    for part in parts:
        kinds.setdefault(part.sources[0].path if part.span else None, []).append(part)
    shares: list[Sequence[Part]] = []
    to_come, most = len(parts), ceil(len(parts) / (_JOBS_OF_SLOT * slots))
    for left in kinds.values():
        while left:
            size = min(ceil(to_come / (2 * slots)), most, len(left))
            shares, left, to_come = [*shares, left[:size]], left[size:], to_come - size
    return shares


def parts_again(inputs: Inputs, keep_in: str | None, pieces: Mapping[str, list[str]]) -> list[Part]:
    """Make the parts of a pass. `pieces` names those that stand in for each kept file."""
    parts = []
    for model in dict.fromkeys(source.model for source in inputs.sources):
        own = tuple(
            source for source in inputs.sources if source.model == model and source.path in pieces
        )
        files: dict[str, set[str]] = {}
        for source in own:
            for name in pieces[source.path]:
                files.setdefault(name, set()).add(source.path)
        parts += (
            [Part(inputs.task.reader, own, keep_in=keep_in, factors=inputs.factors, kept=files)]
            if own
            else []
        )
    unkept = [source for source in inputs.sources if source.path not in pieces]
    return parts + make_parts(unkept, inputs)


def _budget(sources: Sequence[Source]) -> int:
    return min(max(sum(source.size for source in sources) // _PARTS, _LEAST_BYTES), _MOST_BYTES)


def _groups(sources: Sequence[Source], budget: int) -> Iterator[tuple[Source, ...]]:
    group: list[Source] = []
    size = 0
    for source in sources:
        if group and size + source.size > budget:
            yield tuple(group)
            group, size = [], 0
        group.append(source)
        size += source.size
    yield tuple(group)


def _spans(source: Source, budget: int) -> Iterator[Span]:
    if source.format != "parquet" and (source.format != "ipc" or is_remote(source.path)):
        yield from pairwise(source.cuts)
        return
    groups = row_groups(source)
    total = sum(groups)
    least = max(total * budget // source.size, _LEAST_ROWS)
    if source.frame is not None or source.format == "ipc":
        groups = [min(least, total - start) for start in range(0, total, least)]
    start = stop = 0
    for rows in groups:
        stop += rows
        if stop - start >= least or start < stop == total:
            yield start, stop
            start = stop
