"""Judges again with the rows that a model lost or lacks, counted as its errors."""

from collections.abc import Iterable, Mapping

import polars as pl

from pr_metrics.config.gates import Gate
from pr_metrics.config.model import Config
from pr_metrics.count.decide import ANY_WRONG
from pr_metrics.count.ledger import overall_of_report, rows_with
from pr_metrics.gates.check import Check
from pr_metrics.gates.lacking_rows import (
    as_lost_tables,
    count_lacking,
    is_accounted_for,
)
from pr_metrics.gates.reach import within_reach
from pr_metrics.metrics.measures import Measures
from pr_metrics.rows.doubts import answer_to, blocks
from pr_metrics.tally.tables import LOST, Tally, declaration, stack

_LACKING = "labels_without_prediction"


class LostRows:
    """The rows that were set aside for a model's output, and those that a model lacks."""

    def __init__(self, config: Config, datasets: Mapping[str, Measures]) -> None:
        self._datasets = datasets
        ledgers = (overall_of_report(measures.tally) for measures in datasets.values())
        self._set_aside = sum(ledger.select(rows_with("lost")).item() for ledger in ledgers)
        self._lacking = {
            (name, model): count_lacking(measures, model)
            for name, measures in datasets.items()
            if blocks(config, _LACKING) and is_accounted_for(measures)
            for model in measures.models
        }

    def as_errors(self, gate: Gate) -> dict[str, Measures]:
        """Return the measures that the datasets would have if those rows, if any, were errors."""
        if not (self._set_aside or self._lacking):
            return {}
        return {
            name: _as_errors(
                gate, measures, as_lost_tables(gate, measures) if self._lacking else {}
            )
            for name, measures in self._datasets.items()
        }

    def fail_where_worst_fails(self, checks: Iterable[Check], worst: Iterable[Check]) -> None:
        """Fail each of the `checks` whose twin in `worst` fails, and give that one's reason."""
        failed = {twin.identity: twin for twin in worst if twin.status == "failed"}
        for check in checks:
            if check.status != "failed" and (twin := failed.get(check.identity)):
                self._fail(check, f"With those as errors, {twin.reason}")

    def fail_within_reach(self, checks: Iterable[Check], worst: Mapping[str, Measures]) -> None:
        """Fail the checks that the rows could turn in a way that `worst` does not show."""
        for check in within_reach(checks, self._datasets, worst, self._lacking) if worst else ():
            self._fail(check, f"Without those, {check.reason} They could change that.")

    def _fail(self, check: Check, reason: str) -> None:
        count, lacking = self._set_aside, self._lacked_by(check)
        aside = f"{count:,} row{'s are' if count != 1 else ' is'} set aside"
        causes = [f"{aside} for a bad score or prediction."] * bool(count)
        causes += [f"{_without_prediction(lacking)}."] * bool(lacking)
        check.status = "failed"
        check.reason = " ".join([*causes, reason]) + answer_to(_LACKING) * bool(lacking)

    def _lacked_by(self, check: Check) -> int:
        names = [check.dataset] if check.dataset else check.gate.dataset or self._datasets
        return sum(self._lacking.get((name, check.model or ""), 0) for name in names)


def _without_prediction(count: int) -> str:
    return f"{count:,} label{'s have' if count != 1 else ' has'} no prediction"


def _as_errors(gate: Gate, measures: Measures, lacking: Tally) -> Measures:
    plan, task, tally = measures.plan, measures.plan.spec, stack([measures.tally, lacking])
    own = {n: table for n, table in tally.items() if not n.startswith(LOST)}
    lost = {n.removeprefix(LOST): table for n, table in tally.items() if n not in own}
    if not lost:
        return measures
    if not task.class_roles:
        plan = plan.replace(classes=tuple(dict.fromkeys([*(plan.classes or ()), *_classes(lost)])))
    if not (gate.class_ or "abstained" in gate.entry.hits):
        lost = _with_one_wrong_class(lost, plan.classes or ())
    # Tables that add up hold the lost rows alone. The others were made again, with them.
    added = {name: table for name, table in lost.items() if declaration(name).merge == "sum"}
    return measures.measurer.measure(
        plan,
        measures.measurer.with_lost(own, lost)
        | stack(
            [
                {n: t for n, t in own.items() if declaration(n).merge == "sum"},
                measures.measurer.complete_tally(plan, added),
            ]
        ),
    )


def _classes(lost: Tally) -> list[str]:
    columns = (lost[n][key] for n, key in (("decisions", "label"), ("marks", "class")) if n in lost)
    return sorted(name for column in columns for name in column.unique().drop_nulls())


def _with_one_wrong_class(lost: Tally, classes: tuple[str, ...]) -> Tally:
    """In an average, a lost row is one false alarm, and not one for every other class."""
    if "decisions" not in lost or len(classes) < 2:
        return lost
    following = dict(zip(classes, (*classes[1:], classes[0]), strict=True))
    wrong = pl.col("label").cast(pl.String).replace(following).cast(pl.Categorical)
    prediction = pl.when(pl.col("prediction") == ANY_WRONG).then(wrong).otherwise("prediction")
    return lost | {"decisions": lost["decisions"].with_columns(prediction=prediction)}
