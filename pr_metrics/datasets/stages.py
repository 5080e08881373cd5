"""A dataset's stages in order: count, settle the classes, run the passes, check."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pr_metrics.config.model import Config
from pr_metrics.config.plan import Plan
from pr_metrics.count.counter import Pass
from pr_metrics.count.kinds import KINDS
from pr_metrics.count.lacking import lacking_marks, models_apart
from pr_metrics.count.ledger import COUNTED, LEDGER, SET_ASIDE
from pr_metrics.datasets.completeness import (
    check_complete,
    check_weighted_classes,
    left_out,
    note_left_out,
    rows_of,
)
from pr_metrics.datasets.counting import Advance, count_files
from pr_metrics.datasets.coverage import without_prediction
from pr_metrics.datasets.decision import without_false_cut
from pr_metrics.datasets.empty_files import check_written, without_rows
from pr_metrics.datasets.examples import with_examples_shown
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.newest import estimated
from pr_metrics.datasets.passes import checking, measuring, run_passes, spare_labels
from pr_metrics.datasets.suspicions import suspect
from pr_metrics.datasets.unfinished import note_unfinished
from pr_metrics.labels.weights import weighed
from pr_metrics.plumbing.jobs import Runner
from pr_metrics.rows.arrival import has_two_precisions
from pr_metrics.rows.doubts import settled
from pr_metrics.rows.findings import Findings, has_errors
from pr_metrics.rows.repeats import keys_to_check
from pr_metrics.storage.scratch import ScratchFolder
from pr_metrics.store.cache import Cache
from pr_metrics.store.tallies import Counted
from pr_metrics.tally.tables import Tally, models_in, stack


@dataclass(frozen=True)
class Checked:
    counted: Counted
    findings: pl.DataFrame
    files_read: int
    estimated: pl.DataFrame | None = None


@dataclass(frozen=True)
class _Counting:
    """One count of a dataset's files, with what its passes need."""

    inputs: Inputs
    tally: Tally
    cache: Cache
    keep_in: str | None
    files_read: set[str]


def count_and_check(config: Config, inputs: Inputs, runner: Runner, advance: Advance) -> Checked:
    findings, counter = Findings(), inputs.task.counter
    findings.extend(inputs.findings.table())
    with ExitStack() as closing:
        closing.callback(_forget_labels, inputs)
        counting, plan = _counted(config, inputs, runner, advance, closing, findings)
        inputs, tally, cache = (
            counting.inputs,
            counting.tally,
            closing.enter_context(counting.cache),
        )
        of_labels, kinds = Findings(), KINDS.of(tally)
        found = weighed(
            plan,
            tally,
            [
                gate.slicing
                for gate in config.gates
                if plan.dataset in (gate.dataset or [plan.dataset])
            ],
            of_labels,
        )
        inputs, tally = replace(inputs, factors=found.factors), found.tally
        if counting.keep_in:
            _forget_labels(inputs)

        def with_passes(tally: Tally, passes: Iterable[Pass]) -> Tally:
            return stack(
                [tally, run_passes(passes, inputs, tally, cache, counting.keep_in, runner)]
            )

        tally = with_passes(tally, [*checking(plan, inputs), *spare_labels(inputs)])
        tally = _with_lacking_rows(plan, tally)
        # Every part repeats what is wrong with a truth table that they share.
        findings.extend(_once_each(tally.pop("findings", Findings().table()), inputs))
        if not has_errors(findings.table()):
            findings.extend(of_labels.table())
        table = _checked(config, plan, tally, inputs, findings)
        if not has_errors(table):
            tally = with_passes(tally, measuring(counter, plan, tally))
            tally = with_examples_shown(tally, inputs, cache, runner)
    newest = None
    if config.estimate and not has_errors(table):
        more = Findings()
        newest = estimated(config, inputs.task, plan, kinds, found.factors, runner, more)
        table = pl.concat([table, settled(more.table(), config, plan.dataset)])
    stamps = {source.path: source.listed_stamp for source in inputs.sources}
    counted = Counted(plan, tally, stamps, _about(plan, tally, inputs))
    return Checked(counted, table, len(counting.files_read), newest)


def _counted(
    config: Config,
    inputs: Inputs,
    runner: Runner,
    advance: Advance,
    closing: ExitStack,
    findings: Findings,
) -> tuple[_Counting, Plan]:
    """Count the files, and return the plan with the classes that they hold.

    Files are counted again only where the counts refute what had to be assumed to make them.
    """
    counter, read = inputs.task.counter, set[str]()

    def count(inputs: Inputs) -> _Counting:
        files = inputs.sources, inputs.truths, inputs.sets
        with Cache(config, inputs.plan, *files, counter.passes_read_rows(inputs.plan)) as cache:
            keep_in = _place_to_keep(inputs, cache, runner, closing)
            progress = advance if inputs is first else lambda _: None
            tally, paths = count_files(inputs, cache, keep_in, runner, progress)
        read.update(paths)
        return _Counting(inputs, tally, cache, keep_in, read)

    counting = count(first := inputs)
    if inputs.as_one_set and not counter.days_are_apart(counting.tally):
        counting = count(inputs := inputs.as_one_set)
    classes = counter.settle_classes(inputs.plan, counting.tally, findings)
    revised = without_false_cut(config, inputs.plan, counting.tally)
    if counter.must_recount(inputs.plan, counting.tally, classes):
        # With the classes known, each stray row is refused, set aside or abstains as it should.
        revised = revised.with_classes(classes)
    if counter.passes_read_rows(inputs.plan) and has_two_precisions(counting.tally):
        revised = revised.with_found(has_two_precisions=True)
    if revised is not inputs.plan and not findings:
        counting = count(replace(inputs, plan=revised))
    return counting, counting.inputs.plan.with_classes(classes)


def _with_lacking_rows(plan: Plan, tally: Tally) -> Tally:
    """Add the labels without a prediction, and the rows that only some of the models have."""
    tally = stack([tally, {LEDGER.name: without_prediction(plan, tally)}])
    tally |= models_apart(tally)
    return tally | lacking_marks(plan, tally)


def _checked(
    config: Config, plan: Plan, tally: Tally, inputs: Inputs, findings: Findings
) -> pl.DataFrame:
    """Check the dataset as a whole. An error holds back the checks that it would confuse."""
    note_unfinished(config, plan, inputs.unfinished, findings)

    def is_valid() -> bool:
        return not has_errors(settled(findings.table(), config, plan.dataset))

    if is_valid():
        check_complete(config, plan, tally, inputs.sources, findings)
        truths = dict.fromkeys(inputs.truths.values())
        labels = (source for truth in truths for source in truth.sources)
        check_written(without_rows(inputs.sources, tally), labels, findings)
    if is_valid():
        check_weighted_classes(plan, findings)
        suspect(plan, tally, inputs.sources, findings)
        inputs.task.counter.suspect(plan, tally, findings)
    note_left_out(plan, tally, findings)
    return settled(findings.table(), config, plan.dataset)


def _forget_labels(inputs: Inputs) -> None:
    for truth in set(inputs.truths.values()):
        truth.forget()


def _place_to_keep(inputs: Inputs, cache: Cache, runner: Runner, closing: ExitStack) -> str | None:
    """Choose the folder for what the passes need. A table in memory is quick to go over again."""
    if cache.is_on:
        return cache.folder
    plan = inputs.plan
    is_needed = keys_to_check(plan) or inputs.task.counter.passes_read_rows(plan)
    is_needed = is_needed or runner.processes() > 1
    if not is_needed or all(source.frame is not None for source in inputs.sources):
        return None
    with suppress(OSError):
        return closing.enter_context(ScratchFolder())
    return None


def _once_each(findings: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    is_own = pl.col("file").is_in([source.path for source in inputs.sources]).fill_null(False)
    if not findings.height:
        return findings
    return pl.concat(
        [findings.filter(is_own), findings.filter(~is_own).unique(maintain_order=True)]
    )


def _about(plan: Plan, tally: Tally, inputs: Inputs) -> dict[str, Any]:
    """Make the dataset's entry in the manifest."""
    models, unlabelled = models_in(tally, plan.models), left_out(plan, tally)
    cuts = plan.spec.score_of == "each prediction"
    return {
        "rows": rows_of(tally, plan, *COUNTED),
        "rows_unlabelled": unlabelled["unlabelled"],
        "rows_null_label": unlabelled["null_label"],
        "rows_set_aside": rows_of(tally, plan, *SET_ASIDE),
        "is_estimated": bool(plan.labelled and unlabelled["unlabelled"] + unlabelled["null_label"]),
        "files": len(inputs.sources),
        "models": models,
        "classes": list(plan.classes or ()),
        "positive_label": plan.positive_class,
        "window": [str(day) for day in plan.window] if plan.window else None,
        "decide_at": {
            name: plan.model(name).decide_at if cuts or not plan.model(name).prediction else None
            for name in models
        },
    }
