"""The pass that finds how far each text or image moves the metrics, for intervals and tests."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import polars as pl

from pr_metrics.columns.coded import code
from pr_metrics.config.plan import Plan
from pr_metrics.count.searched import Outcomes
from pr_metrics.formulas.targets import Target
from pr_metrics.metrics.units import values_of_cells
from pr_metrics.passes.jackknife import FN, FP, TP, Codes, spreads_of_cells
from pr_metrics.passes.searched_groups import sum_by_group
from pr_metrics.passes.sharing import Arranged, BatchSource, Sharing
from pr_metrics.passes.slicing import SLICES, SliceNumbers, own_numbers, sliced_by
from pr_metrics.passes.units import MODEL
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.convert import Output, Rows
from pr_metrics.storage.blocks import Columns
from pr_metrics.storage.sorted_rows import KEY, SortedRun, joined, taken
from pr_metrics.tally import slices
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.tally.thresholds import direction
from pr_metrics.tasks.matching.counting import outcomes
from pr_metrics.tasks.matching.kept import UNIT, as_rows
from pr_metrics.tasks.matching.matched import FALSE, IS_SIZED, TRUE, is_by_size


class OwnCurves(Protocol):
    """A task's own metrics, which need the things of each class in the order of their scores."""

    def arrange(self, frame: pl.DataFrame, classes: Array) -> Columns:
        """Give the kept rows their KEY, and the columns that `tally` needs."""

    def tally(
        self,
        plan: Plan,
        numbers: SliceNumbers,
        models: Sequence[str],
        runs: Sequence[SortedRun],
        parts: Sequence[Part],
        sharing: Sharing,
    ) -> Tally:
        """The runs' rows also have SLICES and MODEL."""


def by_unit(
    curves: OwnCurves | None,
    keys: pl.Series,
    models: Sequence[str],
    plan: Plan,
    parts: Sequence[Part],
    sources: Sequence[BatchSource],
    sharing: Sharing,
) -> Tally:
    """The `sources` yield kept frames. `keys` are those of the counted slices."""
    plans, codes, tallies = dict(_plans_by_size(plan)), Codes(plan, models), []
    found = sharing.sorted_runs(
        models, sources, partial(_arrange, plans, codes, curves), plan.classes
    )
    for is_sized, own in plans.items():
        if all((numbers := SliceNumbers(own, keys)).sizes):
            values_of, marks = partial(values_of_cells, own, False), found[f"marks {is_sized}"]
            tallies.append(spreads_of_cells(own, numbers, codes, values_of, marks, sharing))
            if curves:
                runs = numbers.renumbered(found[f"curves {is_sized}"])
                tallies.append(curves.tally(own, numbers, models, runs, parts, sharing))
    return stack(tallies)


def _arrange(
    plans: Mapping[bool, Plan], codes: Codes, curves: OwnCurves | None, frame: pl.DataFrame, _: int
) -> Arranged:
    if not frame.height or (is_sized := frame[IS_SIZED][0]) not in plans:
        return
    plan, model = plans[is_sized], frame["model"][0]
    place = {name: place for place, name in enumerate(codes.classes)}
    classes = code(frame["class"]).look_up(lambda name: place.get(name, -1), np.int32)
    if not (is_known := classes >= 0).all():
        # A class that only excused predictions have is not in the report.
        frame, classes = frame.filter(is_known), classes[is_known]
    if not frame.height:
        return
    numbers, keys = own_numbers(plan, as_rows(frame, plan).slices, frame.height)
    placed, truth = {KEY: frame[UNIT].to_numpy(), SLICES: numbers}, frame["truth"].to_numpy()
    cases, marks = [case for case, (name, _) in enumerate(codes.cases) if name == model], []
    for case in cases:
        flagged, at = frame["decided"].to_numpy(), codes.cases[case][1]
        if at is not None and "reached" in frame.columns:
            flagged = frame["reached"].to_numpy() >= at * direction(plan.rule)
        rows = np.flatnonzero((truth == TRUE) | (truth == FALSE) & flagged)
        kinds = np.where(truth[rows] == TRUE, np.where(flagged[rows], TP, FN), FP)
        marks.append(taken(placed, rows) | {"code": codes.of(case, classes[rows], kinds)})
    about = {SLICES: keys, "cases": [(case, True) for case in cases]}
    yield f"marks {is_sized}", joined(marks), about
    if curves:
        # The cases at the decision come first, one for each model.
        whose = {SLICES: numbers, MODEL: np.full(frame.height, cases[0], np.uint16)}
        yield f"curves {is_sized}", curves.arrange(frame, classes) | whose, {SLICES: keys}


def _plans_by_size(plan: Plan) -> Iterator[tuple[bool, Plan]]:
    for is_sized in (False, True):
        if reported := tuple(
            slicing for slicing in plan.report.slicings if is_by_size(plan, slicing) == is_sized
        ):
            roots = (slices.container(own, plan.needs.slicings) or () for own in reported)
            yield is_sized, sliced_by(plan, reported, [*dict.fromkeys(roots)])


def search_by_group(
    targets: Sequence[Target],
    columns: dict,
    plan: Plan,
    _: Sequence[Part],
    sources: Sequence[BatchSource],
    sharing: Sharing,
) -> Tally:
    """Sum the searched cells by group, where groups hold several texts or images."""
    of_rows = [replace(own, read=partial(_searched_rows, plan, own.read)) for own in sources]
    grouped = plan.replace(columns=plan.columns.model_copy(update={"group": UNIT}))
    return sum_by_group(targets, _outcomes_of, columns, grouped, of_rows, sharing)


def _searched_rows(plan: Plan, read: Callable[[], Iterable[pl.DataFrame]]) -> Iterator[Rows]:
    for frame in (frame for frame in read() if frame.height and not frame[IS_SIZED][0]):
        if any(f"searched {name}" not in frame.columns for name in plan.needs.searched):
            continue  # The texts that are set aside are not searched.
        searched = {name: code(frame[f"searched {name}"]) for name in plan.needs.searched}
        yield replace(as_rows(frame, plan), slices=searched, outputs={frame["model"][0]: Output()})


def _outcomes_of(rows: Rows, model: str, plan: Plan) -> Iterator[Outcomes]:
    truth, decided = (rows.frame[name].to_numpy() for name in ("truth", "decided"))
    return outcomes(np.arange(rows.height), code(rows.frame["class"]), truth, decided, plan)
