"""A dataset's stages in order: count, settle the classes, run the passes, check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from pr_metrics.catalog import metric
from pr_metrics.config.model import Config
from pr_metrics.datasets.classes import has_strays, settled_classes
from pr_metrics.datasets.completeness import (
    check_complete,
    check_weighted_classes,
    check_written,
    note_left_out,
    rows_of,
)
from pr_metrics.datasets.counting import Advance, count_files
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.parts import make_parts
from pr_metrics.datasets.suspicions import suspect
from pr_metrics.jobs import Job, Runner
from pr_metrics.passes.curves import exact_curves
from pr_metrics.passes.pairing import pair_models
from pr_metrics.passes.unique import check_unique, ids_are_known_unique
from pr_metrics.plan import Plan
from pr_metrics.store.cache import Cache
from pr_metrics.store.tallies import Counted
from pr_metrics.tally import Tally, models_in, stack
from pr_metrics.validate.findings import Findings, has_errors
from pr_metrics.validate.log import Log
from pr_metrics.validate.own_schema import unique_keys

Pass = tuple[str, Callable[..., Tally]]


@dataclass(frozen=True)
class Checked:
    counted: Counted
    findings: pl.DataFrame
    files_read: int


def count_and_check(config: Config, inputs: Inputs, runner: Runner, advance: Advance) -> Checked:
    findings = Findings()
    findings.extend(inputs.findings.table())
    declared = inputs.plan.classes is not None
    with Cache(config, inputs.plan, inputs.sources, inputs.truths) as cache:
        tally, read = _count(inputs, cache, runner, advance)
    classes = settled_classes(inputs.plan, tally, findings)
    if has_strays(inputs.plan, tally, classes) and not findings:
        # With the classes known, each stray row is refused, set aside or abstains as it should.
        inputs = replace(inputs, plan=inputs.plan.replace(classes=classes))
        with Cache(config, inputs.plan, inputs.sources, inputs.truths) as cache:
            tally, read_again = _count(inputs, cache, runner, lambda _: None)
        read |= read_again
    plan = inputs.plan.replace(classes=classes)
    with cache:
        tally = stack([tally, *_run(inputs, _checking(plan, tally), cache, runner, read)])
        # Every part repeats what is wrong with a truth table that they share.
        findings.extend(_once_each(tally.pop("findings", Findings().table()), inputs))
        if not has_errors(findings.table()):
            check_complete(config, plan, tally, findings)
            check_written(() if "empty_file" in config.checks else inputs.sources, findings)
        if not has_errors(findings.table()):
            check_weighted_classes(plan, findings)
            suspect(plan, declared, tally, inputs.sources, findings)
        note_left_out(plan, tally, findings)
        found = _with_chosen_severity(findings.table(), config)
        if not has_errors(found):
            tally = stack([tally, *_run(inputs, _measuring(plan, tally), cache, runner, read)])
    stamps = {source.path: source.stamp for source in inputs.sources}
    return Checked(Counted(plan, tally, stamps, _about(plan, tally, inputs)), found, len(read))


def _count(
    inputs: Inputs, cache: Cache, runner: Runner, advance: Advance
) -> tuple[Tally, set[str]]:
    read: set[str] = set()
    if inputs.plan.task == "retrieval":
        from pr_metrics.passes.ranking import rank_queries

        tally = stack(_run(inputs, iter([("rank", rank_queries)]), cache, runner, read))
        advance(len(inputs.sources))
    else:
        tally, read = count_files(inputs, cache, runner, advance)
    return Log([]).tally() | tally, read


def _checking(plan: Plan, tally: Tally) -> Iterator[Pass]:
    keys = unique_keys(plan.user_schema)
    if plan.columns.id and not ids_are_known_unique(tally["facts"]):
        keys.append((plan.columns.id,))
    for key in dict.fromkeys(keys):
        yield f"check {', '.join(key)} of", partial(check_unique, key=key)


def _measuring(plan: Plan, tally: Tally) -> Iterator[Pass]:
    if plan.task == "retrieval":
        return
    if any(metric(name).needs == "scores" for name in plan.report.metrics):
        yield "sort the scores of", exact_curves
    if plan.model_rows and plan.baseline and plan.columns.id and len(models_in(tally)) > 1:
        yield "pair the models of", pair_models


def _run(
    inputs: Inputs, passes: Iterator[Pass], cache: Cache, runner: Runner, read: set[str]
) -> Iterator[Tally]:
    """A pass needs all files at once. Ranking is also their count, so it adds them to `read`."""
    names = {}
    for name, work in passes if inputs.sources else ():
        if (stored := cache.stored_pass(name)) is not None:
            yield stored
            continue
        parts = make_parts(inputs.sources, inputs.truths)
        names[Job(f"{name} {inputs.plan.dataset}", partial(work, inputs.plan, parts))] = name
        if name == "rank":
            read.update(source.path for source in inputs.sources)
    for job, tally in runner.map(list(names)):
        cache.store_pass(names[job], tally)
        yield tally


def _once_each(findings: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    is_own = pl.col("file").is_in([source.path for source in inputs.sources]).fill_null(False)
    if not findings.height:
        return findings
    return pl.concat(
        [findings.filter(is_own), findings.filter(~is_own).unique(maintain_order=True)]
    )


def _with_chosen_severity(findings: pl.DataFrame, config: Config) -> pl.DataFrame:
    if not config.checks:
        return findings
    choice = pl.col("check").replace_strict(config.checks, default="warn", return_dtype=pl.String)
    choice = pl.when(pl.col("severity") == "warning").then(choice).otherwise(pl.lit("warn"))
    severity = pl.when(choice == "error").then(pl.lit("error")).otherwise("severity")
    chosen = findings.filter(choice != "off").with_columns(severity=severity)
    return chosen.sort(pl.col("severity") != "error", maintain_order=True)


def _about(plan: Plan, tally: Tally, inputs: Inputs) -> dict[str, Any]:
    """The dataset's entry in the manifest."""
    models = models_in(tally, plan.models)
    return {
        "rows": rows_of(tally, "counted"),
        **{f"rows_{f}": rows_of(tally, f) for f in ("unlabelled", "null_label", "set_aside")},
        "files": len(inputs.sources),
        "models": models,
        "classes": list(plan.classes or ()),
        "positive_label": plan.classes[1] if plan.task == "binary" and plan.classes else None,
        "window": [str(day) for day in plan.window] if plan.window else None,
        "decide_at": {
            name: None if plan.model(name).prediction else plan.model(name).decide_at
            for name in models
        },
    }
