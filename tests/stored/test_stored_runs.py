"""Runs that a release stored open, whole, in every later one.

Each format's folder has a run of each task, written by the release that introduced the format,
with the config that made it. Never write them again: `store_runs.py` adds a folder for a new
format. Their pages are left out, since nothing reads them.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pr_metrics.store.runs import FORMAT_VERSION
from pr_metrics.tasks.known import TASKS
from pr_metrics.uncertainty.bias import of_precision

HERE = Path(__file__).parent
OUTPUTS = sorted(path.parent for path in HERE.glob("format-*/*/config.yaml"))
BEFORE_HEAVY_ROWS = {("format-1", "binary"), ("format-2", "binary")}
"""These have weights, and their intervals did not yet allow for a heavy row that was missed."""
BEFORE_THE_EXCESS = {("format-2", "detection"), ("format-3", "detection")}
"""Their lower bounds did not yet subtract the excess of average precision on few boxes."""
PRECISIONS = ("average_precision", "coco_ap")


def excesses(run):
    """The excess of each row of a run's summary: a class's own, or the mean of the classes'."""
    summary, support = pl.read_parquet(run / "summary.parquet"), pl.col("support")
    of_classes = summary.with_columns(
        pl.Series(name, of_precision(*summary.select(name, support).to_numpy().T, True))
        for name in PRECISIONS
    )
    own = pl.when(pl.col("class").is_not_null()).then(pl.col(PRECISIONS).fill_nan(None))
    weighted = (own * support).sum() / support.filter(pl.col("class").is_not_null()).sum()
    return of_classes.with_columns(
        pl.when(average="macro")
        .then(own.mean().over("slice"))
        .when(average="weighted")
        .then(weighted.over("slice"))
        .otherwise(own)
    )


def test_the_current_format_has_a_run_of_each_task():
    names = {path.name for path in OUTPUTS if path.parent.name == f"format-{FORMAT_VERSION}"}
    assert names == set(TASKS)


@pytest.mark.parametrize("output", OUTPUTS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_gives_what_it_gave(output, cli):
    from pr_metrics.pipeline import stored
    from pr_metrics.tasks.known import load_config

    (run,) = (output / "runs").iterdir()
    judged = stored.gate(load_config(output / "config.yaml"), str(run))
    before = pl.read_parquet(run / "gates.parquet").drop("reason")
    assert before["value"].count() > 0
    if is_without_excess := (output.parent.name, output.name) in BEFORE_THE_EXCESS:
        macro = excesses(run).filter(average="macro").select("slice", excess="coco_ap")
        excess = before.join(macro, "slice", "left", maintain_order="left")["excess"]
        before = before.with_columns((before["bound"] - excess).clip(0))
        if "rows_needed" in before:
            more = judged.gates["rows_needed"] > before.drop_in_place("rows_needed")
            assert more.count() and more.all()
    assert_frame_equal(judged.gates.select(before.columns), before)
    combined = cli("aggregate", run, "--json")
    for name in ("metrics", "summary", "confusion"):
        before = pl.read_parquet(run / f"{name}.parquet")
        found = combined.table(name).select(before.columns)
        if (output.parent.name, output.name) in BEFORE_HEAVY_ROWS:
            ends = pl.selectors.ends_with("_low", "_high")
            assert_frame_equal(found.select(ends), before.select(ends), abs_tol=0.012)
            found, before = found.drop(ends), before.drop(ends)
        if is_without_excess and name == "summary":
            before = before.with_columns(
                (before[f"{metric}_low"] - excesses(run)[metric]).clip(0) for metric in PRECISIONS
            )
        assert_frame_equal(found, before)
    assert run.name in cli("history", output / "config.yaml", "--output", output).out


def test_a_run_of_a_later_format_is_refused(tmp_path, cli):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    done = cli("aggregate", tmp_path)
    assert (done.code, "later version" in done.err) == (2, True)


def test_gate_warns_of_rows_that_a_run_of_format_1_left_out(tmp_path, cli):
    output = shutil.copytree(HERE / "format-1/binary", tmp_path / "binary")
    (run,) = (output / "runs").iterdir()
    arguments = ("gate", output / "config.yaml", "--run", run)
    assert "left out" not in "".join(vars(cli(*arguments))[name] for name in ("out", "err"))
    manifest = json.loads((run / "manifest.json").read_text())
    next(iter(manifest["datasets"].values()))["rows_set_aside"] = 7
    (run / "manifest.json").write_text(json.dumps(manifest))
    done = cli(*arguments)
    assert "left out 7 of the rows" in done.out + done.err
    with (output / "config.yaml").open("a") as config:
        config.write("\nchecks: {unaccounted_rows: error}\n")
    assert cli(*arguments).code == 3
