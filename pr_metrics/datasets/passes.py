"""Which passes a dataset needs, and running those that the cache lacks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pr_metrics.config.plan import Plan
from pr_metrics.count.counter import Pass, TaskCounter, Work
from pr_metrics.count.kept import pieces_of_files
from pr_metrics.count.ledger import LEDGER, count_labels
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.parts import make_parts, parts_again, pieces_for_workers
from pr_metrics.errors import DamagedError
from pr_metrics.passes.unique import check_unique
from pr_metrics.plumbing.jobs import Job, LocalRunner, Runner, Workers
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.repeats import keys_to_check
from pr_metrics.rows.truth import Truth
from pr_metrics.store.cache import Cache
from pr_metrics.tally.tables import Tally, as_lost, stack


def checking(plan: Plan, inputs: Inputs) -> Iterator[Pass]:
    """List a pass for each key that must be unique."""
    for key in keys_to_check(plan):
        work = partial(check_unique, key, partial(_in_pieces, inputs))
        yield Pass(f"check {', '.join(key)} of", work, reads="keys")


def _in_pieces(inputs: Inputs, workers: Workers) -> list[Part]:
    runner = workers.runner or LocalRunner()
    return pieces_for_workers(inputs.sources, inputs, inputs.plan.read, runner)


def measuring(counter: TaskCounter, plan: Plan, tally: Tally) -> Iterator[Pass]:
    """List the task's passes. Where a model lost rows, each runs again with those as errors."""
    has_lost = (LEDGER.of(tally)["fate"] == "lost").any()
    for pass_ in counter.passes(plan, tally):
        yield pass_
        if has_lost:
            work = partial(_with_lost, pass_.work)
            yield replace(pass_, name=f"with lost rows, {pass_.name}", work=work)


def _with_lost(work: Work, plan: Plan, parts: Sequence[Part], workers: Workers) -> Tally:
    return as_lost(work(plan, [replace(part, with_lost=True) for part in parts], workers))


def spare_labels(inputs: Inputs) -> Iterator[Pass]:
    """Count the labels of the partitions that have no file of predictions."""
    if inputs.spare_truths:
        stamps = [truth.stamp for truth in inputs.spare_truths]
        work = partial(_count_labels, inputs.task.reader, inputs.spare_truths)
        yield Pass("count the labels of", work, stamps, is_shared=False)


def _count_labels(reader: TaskReader, truths: Sequence[Truth], plan: Plan, *_: object) -> Tally:
    return stack(count_labels(plan, reader, truth, [None]) for truth in truths)


def run_passes(
    passes: Iterable[Pass],
    inputs: Inputs,
    counted: Tally,
    cache: Cache,
    keep_in: str | None,
    runner: Runner,
) -> Tally:
    """Return the tables of all `passes`, from the cache where it has them."""
    tallies: list[Tally] = []
    jobs: dict[Job, Pass] = {}

    def finish(pass_: Pass, tally: Tally) -> None:
        tallies.append(tally)
        cache.store_pass((pass_.name, pass_.depends_on), tally)

    for pass_ in passes if inputs.sources else ():
        if (stored := cache.stored_pass((pass_.name, pass_.depends_on))) is not None:
            tallies.append(stored)
            continue
        name = f"{pass_.name} {inputs.plan.dataset}"
        parts = parts_again(inputs, keep_in, pieces_of_files(counted, pass_.reads))
        # Workers that could keep a file's rows can also hand rows to each other.
        if pass_.is_shared and parts[0].kept is not None and (count := runner.processes()) > 1:
            with suppress(DamagedError):
                finish(pass_, pass_.work(inputs.plan, parts, Workers(name, runner, count)))
                continue
        jobs[Job(name, partial(_run, pass_.work, inputs, parts, Workers(name)))] = pass_
    for job, (tally, is_damaged) in runner.map(list(jobs)):
        if is_damaged:
            cache.drop_pieces()
        finish(jobs[job], tally)
    return stack(tallies)


def _run(work: Work, inputs: Inputs, parts: Sequence[Part], workers: Workers) -> tuple[Tally, bool]:
    """Also tell whether the files had to be read again, since what counting kept is damaged."""
    with suppress(DamagedError):
        return work(inputs.plan, parts, workers), False
    return work(inputs.plan, make_parts(inputs.sources, inputs), workers), True
