"""On a cluster, shares out the queries or images of files that must be counted together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pr_metrics.config.plan import Plan
from pr_metrics.count.counter import TaskCounter
from pr_metrics.count.kept import KEPT, delete_pieces
from pr_metrics.datasets import dealing
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.parts import pieces_for_workers
from pr_metrics.errors import DamagedError
from pr_metrics.passes.sharing import Sharing
from pr_metrics.plumbing.jobs import Runner, Workers
from pr_metrics.rows.arrival import FILES, Part, wanted_with_any_day
from pr_metrics.rows.findings import has_errors
from pr_metrics.rows.truth import Truth
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.tally.tables import Tally, merge, stack

_UNEVEN = 1.4
"""Dealing rows out costs time too, so a set may be so many times a worker's even share."""


def crowded(parts: Sequence[Part], runner: Runner) -> list[Part]:
    """Choose the sets of files that would keep one worker busy long after the others."""
    if not parts or (count := runner.processes()) < 2:
        return []
    files = [[*part.sources, *(part.truth.sources if part.truth else ())] for part in parts]
    sizes = [sum(source.size for source in own) for own in files]
    return [
        part
        for part, own, size in zip(parts, files, sizes, strict=True)
        if part.keep_in and dealing.is_large(own) and size > _UNEVEN * sum(sizes) / count
    ]


def count_by_unit(inputs: Inputs, part: Part, runner: Runner) -> Tally | None:
    """Count one set of files on all workers. None leaves it to a single job."""
    plan, counter, count = inputs.plan, inputs.task.counter, runner.processes()
    dealers = Workers(f"deal out {plan.dataset}", runner, count)
    counters = replace(dealers, name=f"count {plan.dataset}")
    with suppress(DamagedError), Sharing(plan, [part], dealers) as sharing:
        shares, rows = _shares(inputs, part, runner, sharing)
        tallies = counters.map(partial(_count, counter, plan), shares)
        if joined := _joined(counter, tallies, rows):
            return joined
        delete_pieces(part.keep_in or "", stack(tallies))
    return None


def _shares(inputs: Inputs, part: Part, runner: Runner, sharing: Sharing) -> tuple[list[Part], int]:
    """Also returns how many rows of predictions were dealt out."""
    plan, reader = inputs.plan, part.reader
    wanted = wanted_with_any_day(plan, wanted_predictions(plan, reader), part.sources[0])
    pieces = pieces_for_workers(part.sources, inputs, plan.read, runner)
    workers = dealing.deal(pieces, wanted, reader.truth_key(plan)[0], sharing)
    dealing.check_alike(workers)
    shares = [replace(part, sources=dealing.as_sources(part.sources, own)) for own in workers]
    if truth := part.truth:
        labels = dealing.deal_truth(inputs, truth.sources, runner, sharing)
        shares = [
            replace(share, truth=Truth(own, False, truth.day))
            for share, own in zip(shares, labels, strict=True)
        ]
    return shares, sum(hand.height for own in workers for one in own for hand in one.values())


def _count(counter: TaskCounter, plan: Plan, share: Part) -> Tally:
    with suppress(DamagedError):
        return counter.count(plan, share, False)
    return {}


def _joined(counter: TaskCounter, tallies: list[Tally], rows: int) -> Tally | None:
    whole = stack(tallies)
    # The passes take a set's kept rows either all from the cache, or all from the files.
    if not all(tallies) or KEPT.of(whole)["piece"].has_nulls():
        return None
    found = [own["findings"] for own in tallies if "findings" in own]
    findings = {"findings": dealing.of_all_workers(found)} if found else {}
    if has_errors(findings.get("findings")):
        return merge([whole | findings], keep_files=True)
    if FILES.of(whole)["rows"].sum() == rows and (joined := counter.join_shares(tallies)):
        return merge([joined | findings], keep_files=True)
    return None
