"""Counts matched things, and runs the passes that test them by unit."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import isnan

import polars as pl

from pr_metrics.config.limits import enforce
from pr_metrics.config.plan import Plan, cuts_of_classes
from pr_metrics.count.counter import Pass, TaskCounter
from pr_metrics.count.kept import Keeper, kept_frames
from pr_metrics.count.ledger import Ledger
from pr_metrics.count.marks import TOTALS
from pr_metrics.count.search_ranges import column_edges
from pr_metrics.count.searched import tables_of
from pr_metrics.errors import listed, shareable
from pr_metrics.metrics.measures import TaskMeasurer
from pr_metrics.passes.sharing import BatchSource, Sharing, batches_of
from pr_metrics.plumbing.jobs import Workers
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.notes import Notes
from pr_metrics.tally.slices import in_natural_order
from pr_metrics.tally.tables import LOST, Tally, as_lost, declaration, merge, models_in, stack
from pr_metrics.tasks.classifier import suspicions as classifier_warnings
from pr_metrics.tasks.matching.by_unit import OwnCurves, by_unit, search_by_group
from pr_metrics.tasks.matching.counting import count_matched, of_all_sizes
from pr_metrics.tasks.matching.kept import to_frame
from pr_metrics.tasks.matching.matched import Matched
from pr_metrics.uncertainty.spreads import PAIR_SPREADS


class MatchingCounter(TaskCounter):
    curves: OwnCurves | None = None

    def __init__(self, measurer: TaskMeasurer) -> None:
        self._measurer = measurer

    @abstractmethod
    def matched(
        self, plan: Plan, part: Part, notes: Notes, ledger: Ledger, keeper: Keeper
    ) -> Iterator[Matched]:
        """Read, validate and match a part, and enter its rows in the `ledger`."""

    @abstractmethod
    def pairs_models(self, plan: Plan) -> bool:
        """Whether a unit has the same key under every model."""

    def count(self, plan: Plan, part: Part, by_file: bool) -> Tally:
        ledger = Ledger(plan, part, by_file)
        notes = Notes(part.sources, plan.set_aside, ledger.enter_left_out)
        keeper = Keeper(plan, part, notes)

        def tallies() -> Iterator[Tally]:
            for things in self.matched(plan, replace(part, with_lost=True), notes, ledger, keeper):
                if part.keep_in:
                    keeper.keep_frame(to_frame(things), things.is_lost)
                tables = count_matched(things, ledger.files if by_file else None)
                counted = stack({name: table} for name, table in tables)
                yield as_lost(counted) if things.is_lost else counted

        return merge(tallies(), keep_files=True) | ledger.tally() | notes.tally()

    def passes_read_rows(self, plan: Plan) -> bool:
        return True

    def settle_classes(self, plan: Plan, tally: Tally, findings: Findings) -> tuple[str, ...]:
        if plan.classes or "marks" not in tally:
            return plan.classes or ()
        classes = of_all_sizes(tally)["marks"]["class"].unique()
        enforce(plan, "classes", len(classes), "classes")
        return tuple(in_natural_order(classes))

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:
        if not plan.classes:
            message = (
                f"no {plan.spec.unit} has anything to find, or any prediction. Check the columns."
            )
            findings.add("any_class", shareable(message), column=plan.columns.label)
        for model in models_in(tally):
            own, form = tally["marks"].filter(model=model), plan.model(model)
            true, given = (
                classifier_warnings.rows_by_class(
                    own.filter(side), "class", len(plan.needs.slicings)
                )
                for side in ("truth", "predicted")
            )
            classifier_warnings.about_common_classes(plan, model, true, {*given}, findings)
            if isinstance(form.decide_at, dict):
                cuts = zip(
                    plan.classes or (), cuts_of_classes(form, plan.classes or ()), strict=True
                )
                if lacking := [name for name, cut in cuts if isnan(cut)]:
                    message = (
                        f"decide_at has no threshold for {listed(lacking)}. Give each class one."
                    )
                    findings.add(
                        "decide_at", shareable(message, listed(lacking)), column=form.prediction
                    )

    def passes(self, plan: Plan, tally: Tally) -> Iterator[Pass]:
        models = models_in(tally, plan.models)
        totals = [table["slice"] for name, table in tally.items() if declaration(name) is TOTALS]
        lost = set(tally[LOST + "marks"]["class"].unique()) if LOST + "marks" in tally else set()
        keys = pl.concat(totals).unique().cast(pl.String)
        classes = plan.classes or ()
        summing = partial(by_unit, self.curves, keys, models)
        work = partial(self._run, summing, classes, sorted(lost))
        settings = plan.report.model_dump_json(exclude={"thresholds"}), plan.classes
        yield Pass(f"test the {plan.spec.unit}s of", work, settings)
        if plan.columns.group and plan.report.explain:
            edges = {model: column_edges(plan, [tables_of(tally, model)]) for model in models}
            columns = {
                model: {name: cuts for name, cuts in own.items() if cuts is not None}
                for model, own in edges.items()
            }
            search = partial(search_by_group, self._measurer.search_targets(plan), columns)
            work = partial(self._run, search, classes, [])
            yield Pass("search the groups of", work, columns)

    def _run(
        self,
        work: Callable[[Plan, Sequence[Part], Sequence[BatchSource], Sharing], Tally],
        settled: Sequence[str],
        lost_classes: Sequence[str],
        plan: Plan,
        parts: Sequence[Part],
        workers: Workers,
    ) -> Tally:
        more = lost_classes if parts[0].with_lost else ()
        classes = tuple(dict.fromkeys([*settled, *more]))
        sources = batches_of(parts, partial(self._frames, plan))
        with Sharing(plan, parts, workers) as sharing:
            found = work(plan.with_classes(classes), parts, sources, sharing)
        if not self.pairs_models(plan):
            found.pop(PAIR_SPREADS.name, None)
        return found

    def _frames(self, plan: Plan, parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
        for part in parts:
            yield from (frame for frame, _ in kept_frames(part))
            if part.kept is None:
                # Counting has already reported what these hold.
                notes, ledger = (
                    Notes(part.sources, plan.set_aside),
                    Ledger(plan, part, False),
                )
                found = self.matched(plan, part, notes, ledger, Keeper(plan, part, notes))
                yield from map(to_frame, found)
