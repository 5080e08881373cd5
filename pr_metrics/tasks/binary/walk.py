"""One walk over a large batch: it bins each score, counts every slicing, and keeps the worst rows.

It gives what `count_scores` and `find_mistakes` give. Those serve every task, and this one too
where the table is small or the counts would be mostly empty.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded, constant
from pr_metrics.columns.headers import FILE, ROW
from pr_metrics.config.plan import Plan
from pr_metrics.count.decide import POSITIVE, decide, is_positive
from pr_metrics.count.mistakes import KEPT
from pr_metrics.count.scores import truth_of
from pr_metrics.count.tabulate import Groups, flags, is_dense, table_of_cells, texts
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.loops import loop
from pr_metrics.plumbing.sorting import guide_to, steps_below
from pr_metrics.rows.convert import Output, Rows
from pr_metrics.rows.notes import file_starts
from pr_metrics.tally.thresholds import least_scores, levels, oriented

_BLOCK = 2**11
"""Rows are binned and counted in such blocks, since one by one each waits for the last count."""


def walked(
    rows: Rows, model: str, slicings: Sequence[Groups], plan: Plan
) -> tuple[list[pl.DataFrame], Rows] | None:
    """Return each slicing's table of scores, and a few rows among which the worst mistakes are.

    None means that the walk does not serve this batch.
    """
    scores, thresholds = rows.outputs[model].scores, plan.needs.thresholds
    width = 2 * (len(thresholds) + 1)
    sizes = [groups.size * width for groups in slicings]
    if scores is None or plan.needs.every_score or not is_dense(max(sizes), rows.height):
        return None
    if not _walk.is_worth_preparing(rows.height):
        return None
    ends = np.cumsum(sizes)
    truth, weight = truth_of(rows, scores, plan), slicings[0].weight
    places = np.empty((len(slicings), rows.height), np.uint32)
    for own, groups in zip(places, slicings, strict=True):
        own[:] = groups.places()
    steps = least_scores(thresholds, plan.rule, scores.dtype)
    flagged = _flagged(rows, model, plan)
    has_baseline = plan.baseline != model and plan.baseline in rows.outputs
    counts, sums = np.zeros(ends[-1], np.uint32), np.zeros((0 if weight is None else ends[-1], 2))
    is_near = np.zeros(rows.height, bool)
    if not _walk.run_if_compiled(
        *(oriented(scores, plan.rule), truth, weight, places, ends - sizes, counts, sums),
        *(steps_below, steps, *guide_to(steps, steps)),
        *(flagged, _flagged(rows, plan.baseline or "", plan) if has_baseline else flagged),
        *(file_starts(rows.frame), bool(plan.columns.id), np.empty((4, KEPT)), is_near),
        np.empty(_BLOCK, np.uint32),
    ):
        return None
    keys = (
        texts("class", constant(POSITIVE)),
        flags("truth", truth),
        Coded(truth, pl.Series("reached", levels(thresholds, plan.rule))),
    )
    names = () if weight is None else ("weight", "weight_squared")
    tables = [
        table_of_cells([*groups.keys, *keys], own, dict(zip(names, its.T, strict=False)))
        for groups, own, its in zip(
            slicings, np.split(counts, ends), np.split(sums, ends), strict=False
        )
    ]
    return tables, _some(rows, np.flatnonzero(is_near), plan)


def _flagged(rows: Rows, model: str, plan: Plan) -> Array:
    decision = decide(rows.outputs[model], plan.model(model), plan)
    if not isinstance(decision, Coded):
        return np.zeros(rows.height, np.uint8)
    return decision.look_up(is_positive, bool).view(np.uint8)


def _some(rows: Rows, at: Array, plan: Plan) -> Rows:
    """Take what `find_mistakes` needs of some rows."""

    def taken(column: Any) -> Any:
        return None if column is None else column.take(at)

    frame = rows.frame[[FILE, ROW, *filter(None, [plan.columns.id])]][at]
    outputs = {n: Output(taken(o.scores), taken(o.prediction)) for n, o in rows.outputs.items()}
    return replace(rows, frame=frame, label=taken(rows.label), outputs=outputs)


@loop(microseconds=0.15)
def _walk(
    scores: Array,
    truth: Array,
    weight: Array | None,
    places: Array,
    offsets: Array,
    counts: Array,
    sums: Array,
    count_steps: Callable[..., Any],
    steps: Array,
    guide: Array,
    low: float,
    scale: float,
    flagged: Array,
    was_flagged: Array,
    starts: Array,
    keeps_ties: int,
    worst: Array,
    is_near: Array,
    cells: Array,
) -> None:
    """`worst` holds a file's highest confidences so far, rising, for each kind of mistake.

    A kind is the row's truth, and whether the baseline has the row right.
    """
    width = np.uint32(len(steps) + 1)
    for file in range(len(starts) - 1):
        for kind in range(4):
            for at in range(worst.shape[1]):
                worst[kind, at] = -np.inf
        for first in range(starts[file], starts[file + 1], len(cells)):
            start, size = np.uint64(first), np.uint64(min(len(cells), starts[file + 1] - first))
            for at in range(size):
                row = start + np.uint64(at)
                score, side = np.float64(scores[row]), truth[row]
                cells[at] = side * width + np.uint32(count_steps(score, steps, guide, low, scale))
                own = np.uint32(2 * side + (was_flagged[row] == side))
                confidence = score * (1 - 2 * np.float64(side))
                if (flagged[row] != side) & (confidence >= worst[own, 0]):
                    is_near[row] = keeps_ties > 0 or confidence > worst[own, 0]
                    _replace_least(worst[own], confidence)
            for slicing in range(len(offsets)):
                for at in range(size):
                    row = start + np.uint64(at)
                    cell = np.uint32(
                        offsets[slicing] + places[slicing, row] * 2 * width + cells[at]
                    )
                    counts[cell] += 1
                    if weight is not None:
                        sums[cell, 0] += weight[row]
                        sums[cell, 1] += weight[row] * weight[row]


def _replace_least(rising: Array, value: Any) -> None:
    at = 1
    while at < len(rising) and rising[at] < value:
        rising[at - 1] = rising[at]
        at += 1
    rising[at - 1] = value
