"""Bounds how far the rows that a model lost or lacks could move a value, up or down.

Counting them as errors settles most checks. It settles none that right answers could turn, such as
a gap or a rate of flags, and for some values the rows that a model lacks cannot be counted in.
"""

from collections.abc import Iterable, Iterator, Mapping
from math import inf, log1p

import polars as pl

from pr_metrics.config.custom import CustomMetric
from pr_metrics.config.gates import GAPS
from pr_metrics.count.lacking import LACKING_MARKS
from pr_metrics.count.ledger import LEDGER, of_model
from pr_metrics.formulas.catalog import Metric, metric
from pr_metrics.gates.check import ROUNDING, Check
from pr_metrics.gates.lacking_rows import is_counted_at_a_cut
from pr_metrics.metrics.measures import Cut, Measures
from pr_metrics.tally.slices import describe

Place = frozenset[tuple[str, str | None]]


def are_errors_the_worst(check: Check) -> bool:
    """Tell whether no output could bring the check nearer to its limit than a wrong one."""
    entry = check.gate.entry
    if check.kind in GAPS or {"tp", "fp"} <= set(entry.hits):
        return False
    if check.is_drop:
        # Right answers may lift the baseline's worst dataset, and leave the model's as it is.
        return check.gate.aggregate != "worst"
    return entry.higher_is_better == (check.kind == "min")


def within_reach(
    checks: Iterable[Check],
    datasets: Mapping[str, Measures],
    with_errors: Mapping[str, Measures],
    lacking: Mapping[tuple[str, str], int],
) -> Iterator[Check]:
    """Yield each check that the rows could turn, though it passes with them as errors."""
    reaches: dict[tuple[str, str], _Reach] = {}

    def reach_of(name: str, model: str) -> _Reach:
        if (key := (name, model)) not in reaches:
            sides = datasets[name], with_errors.get(name, datasets[name])
            reaches[key] = _Reach(*sides, model, lacking.get(key, 0))
        return reaches[key]

    for check in checks:
        if check.status == "failed" or check.obstacle or check.model is None:
            continue
        names = [check.dataset] if check.dataset else check.gate.dataset or datasets
        parts = check.gap.compared if check.gap else [check]
        moves = [sum(reach_of(name, check.model).of(part) for name in names) for part in parts]
        lift = sum(
            reach_of(name, baseline).lift(check)
            for name in (names if check.is_drop else ())
            if (baseline := datasets[name].plan.baseline) and baseline in datasets[name].models
        )
        slack = min(s for m in check.margins for s in (m.slack, m.sure_slack) if s is not None)
        if (any(moves) or lift) and slack - _towards_limit(check, moves) - lift < -ROUNDING:
            yield check


def _towards_limit(check: Check, moves: list[float]) -> float:
    """Turn the moves of the check's value, or of each slice of its gap, into one of its margin."""
    if not check.gap:
        return moves[0] * (2 if check.is_drop else 1)
    values = (part.value or 0 for part in check.gap.compared)
    ends = [
        value + side * move for value, move in zip(values, moves, strict=True) for side in (1, -1)
    ]
    if check.kind == "max_gap":
        return max(ends) - min(ends) - (check.value or 0)
    return (check.value or 0) - max(min(ends), 0) / max(ends)


class _Reach:
    """How far one model's missing rows in one dataset could move a value, at the most."""

    def __init__(self, measures: Measures, with_errors: Measures, model: str, lacking: int) -> None:
        self._measures, self._with_errors = measures, with_errors
        self._model, self._lacking = model, lacking
        self._tables: dict[object, dict[Place, pl.DataFrame]] = {}
        lost = of_model(LEDGER.of(measures.tally), model).filter(fate="lost")
        lost = lost.group_by(key="slice").agg(pl.sum("rows"))
        lost = describe(lost["key"], measures.plan.report.slicings).join(lost, on="key")
        self._set_aside = {place: rows["rows"].sum() for place, rows in _by_place(lost).items()}

    def of(self, check: Check) -> float:
        plan, gate = self._measures.plan, check.gate
        is_by_row = "shapes" in self._measures.tally and check.average == "samples"
        is_settled = are_errors_the_worst(check)
        set_aside = 0 if is_settled else int(self._set_aside.get(_place(check), 0))
        if self._lacking and (plan.columns.weight or gate.metric in plan.report.custom):
            return inf
        is_counted_in = is_settled and is_counted_at_a_cut(gate) and not is_by_row
        lacking = 0 if is_counted_in else self._lacking
        return self._move(check, lacking, set_aside)

    def lift(self, check: Check) -> float:
        """Bound how much better a baseline could be, where its lost rows leave things missed."""
        are_missed = self._measures.plan.spec.model_chooses_rows
        return self._move(check, 0, int(self._set_aside.get(_place(check), 0)) * are_missed)

    def _move(self, check: Check, lacking: int, set_aside: int) -> float:
        if not (lacking or set_aside):
            return 0
        entry = check.gate.entry
        is_by_row = "shapes" in self._measures.tally and check.average == "samples"
        share, (low, high) = self._share(check, lacking, set_aside), entry.range
        if share in (0, inf):
            return share
        if entry.name == "average_precision":
            # A false alarm at the very top lowers the precision at every row of the class.
            return share * (1 + log1p(1 / share))
        # F1 and the like count a row twice.
        is_plain = {*entry.hits.values(), *entry.misses.values()} == {1}
        is_once = is_plain or entry.row_mean or entry.area or is_by_row
        return share * (high - low) * (1 if is_once else 2)

    def _share(self, check: Check, lacking: int, set_aside: int) -> float:
        """Weigh the missing rows against the fewest that the value, or a term of it, rests on."""
        plan, entry = self._measures.plan, check.gate.entry
        weights = [1, *plan.class_weights.values()]
        if plan.columns.weight or plan.labelled:
            every = _sum_of("tp + fp + fn + tn")
            before, after = (
                _number(self._rows(check, every, Cut(), side).drop_nulls("class")["value"].max())
                for side in (self._measures, self._with_errors)
            )
            missing, least = after - before if set_aside else lacking, self._least_weight(check)
        else:
            missing, least = lacking + set_aside, self._fewest_rows(check) * min(weights)
            if plan.spec.unit:
                # A text or an image may hold several things.
                things = LACKING_MARKS.of(self._measures.tally).filter(model=self._model)["rows"]
                before, after = (
                    _number(self._rows(check, entry, check.cut, side)["support"].max())
                    for side in (self._measures, self._with_errors)
                )
                missing = max(missing, int(things.sum()) * bool(lacking), after - before)
            missing *= max(weights)
        return missing / least if least else inf

    def _fewest_rows(self, check: Check) -> float:
        entry, of_queries = check.gate.entry, self._measures.plan.spec.units_as_classes
        own = self._own(check, self._rows(check, entry, check.cut))
        if check.gate.tolerance is not None:
            return min(_number(own["measured_on"].min()), _number(own["support"].min()))
        if of_queries or (entry.hits and (check.class_ or check.average in ("micro", "samples"))):
            return _number(own["measured_on"].min())
        table = self._rows(check, metric("recall"), Cut())
        table = table.filter(pl.col("class").is_not_null(), pl.col("measured_on") > 0)
        others = pl.col("rows") - pl.col("measured_on")
        rarest = pl.min_horizontal("measured_on", pl.when(others > 0).then(others)).min()
        return _number(table.select(rarest).item())

    def _least_weight(self, check: Check) -> float:
        entry = check.gate.entry
        if check.gate.tolerance is not None:
            return _number(self._rows(check, entry, check.cut)["support"].min())
        cells = " + ".join(entry.measured_cells) if entry.hits else "LEAST(tp + fn, fp + tn)"
        table = self._rows(check, _sum_of(cells), check.cut).drop_nulls("class")
        table = self._own(check, table) if check.class_ else table
        return _number(table.filter(pl.col("value") > 0)["value"].min())

    def _own(self, check: Check, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(
            pl.col("class").eq_missing(check.class_), pl.col("average").eq_missing(check.average)
        )

    def _rows(
        self, check: Check, entry: Metric, cut: Cut, measures: Measures | None = None
    ) -> pl.DataFrame:
        """Return the estimates of all classes and averages in the check's slice."""
        measures = measures or self._measures
        if (key := (entry.name, cut, measures is self._measures)) not in self._tables:
            table = measures.estimates(self._model, entry, cut)
            self._tables[key] = {**_by_place(table), _NOWHERE: table.clear()}
        return self._tables[key].get(_place(check), self._tables[key][_NOWHERE])


_NOWHERE: Place = frozenset({("", None)})


def _sum_of(cells: str) -> Metric:
    return metric(cells, {cells: CustomMetric(formula=cells, better="higher")})


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float) else 0


def _place(check: Check) -> Place:
    return frozenset(check.slice_values.items())


def _by_place(table: pl.DataFrame) -> dict[Place, pl.DataFrame]:
    return {
        frozenset(zip(rows["slice_by"][0], rows["slice_values"][0], strict=True)): rows
        for rows in table.partition_by("key")
    }
