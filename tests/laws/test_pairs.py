"""Every task agrees with a plain evaluator, whichever two features meet."""

from itertools import product

import plain
import polars as pl
import pytest
from pairs import FEATURES, Case, covering, is_refused

import pr_metrics

HAIR, WIDE = 1e-6, 0.35


def named(value):
    if isinstance(value, dict):
        return ",".join(f"{name}={form}" for name, form in value.items() if form).replace(" ", "_")
    return type(value).__name__.lower() if isinstance(value, plain.Task) else str(value)


class Expected:
    """The plain evaluator's answers for a case, whose unlucky unit may end in another way."""

    def __init__(self, case, unlucky=...):
        self.case, self._counts = case, {}
        self.slices = {
            name: plain.in_slices(case.counted(name, unlucky), case.slicings) for name in case.units
        }

    def counts(self, datasets, model, slice_):
        if (key := (*datasets, model, slice_)) not in self._counts:
            units = [unit for name in datasets for unit in self.slices[name][slice_]]
            self._counts[key] = plain.counts_by_class(self.case.task, units, model)
        return self._counts[key]

    def values(self, datasets, model, slice_, metric):
        return plain.values(self.case.task, self.counts(datasets, model, slice_), metric)

    def aggregate(self, method, model, slice_, metric, owner, is_high_bad):
        if method in (None, "pooled"):
            return self.values(list(self.slices), model, slice_, metric)[owner]
        own = [self.values([name], model, slice_, metric)[owner] for name in self.slices]
        rows = [len(slices[slice_]) for slices in self.slices.values()]
        return plain.combined(method, own, rows, is_high_bad)

    def worst(self, metric):
        """Find the value of the gate's checks that lies nearest to its kind of limit."""
        case, kind = self.case, self.case.limit_form
        owner = next(iter(case.task.gate.values()), None)
        is_high_bad = {"min": False, "max": True}.get(kind, metric == "fnr")

        def of(model):
            return [
                self.aggregate(case.aggregate_form, model, slice_, metric, owner, is_high_bad)
                for slice_ in (["g=x", "g=y"] if case.slicings else ["overall"])
            ]

        new = of(case.models[-1])
        if kind == "max_drop":
            drops = (old - own for old, own in zip(of("old"), new, strict=True))
            return float(max(-drop if is_high_bad else drop for drop in drops))
        return float({"min": min(new), "max": max(new), "max_gap": max(new) - min(new)}[kind])


def gates_of(case, expected, metric):
    """Make gates whose limits are just met, just missed and far off, with their verdicts."""
    task, kind = case.task, case.limit_form
    sign, worst = -1 if kind == "min" else 1, expected.worst(metric)
    gate = {"metric": metric, **task.gate, **task.cut}
    gate |= {"each": "g"} if case.slicings else {}
    gate |= {"aggregate": case.aggregate_form} if case.aggregate_form else {}
    endings = [Expected(case, unit).worst(metric) for unit in case.other_endings()]
    could_turn = any(sign * (other - worst) > 2 * HAIR for other in endings)
    is_in_doubt = case.lost_form in ("set aside", "no prediction")
    # Nothing bounds the weight of a row that never came, nor what a query would have found.
    is_unbounded = case.lost_form == "no prediction" and (
        case.weights_form == "column" or task.key == "query"
    )
    limits = {
        "met": (HAIR, "failed" if could_turn else None if is_in_doubt else "passed"),
        "missed": (-HAIR, "failed"),
        "far off": (WIDE, None if is_unbounded else "passed"),
    }
    for name, (room, verdict) in limits.items():
        limit = worst + sign * room
        if verdict and (0 < limit < 1 or kind == "max_drop"):
            yield gate | {"name": name, kind: limit}, verdict
    if not is_unbounded:
        proof = {"metric": "recall", **task.gate, **task.cut, "evidence": "to_pass", "min": 0.01}
        yield proof | {"name": "proof"}, "failed" if case.groups_form == "two" else "passed"


def reported(table, task, first_key):
    """Key a report's rows at the task's cut, by dataset or method, model, slice and owner."""
    cuts = [key for key in ("threshold", "k", "tolerance") if key in table.columns]
    rows = table.filter(True, *(pl.col(key).eq_missing(task.cut.get(key)) for key in cuts))
    return {
        (row[first_key], row["model"], row["slice"], row.get("class") or row.get("average")): row
        for row in rows.to_dicts()
    }


def assert_same_numbers(case, expected, result):
    task = case.task
    tables = ("metrics", "aggregate") if task.averages else ("relevance", "aggregate_relevance")
    rows = reported(getattr(result, tables[0]), task, "dataset")
    summary = reported(result.summary, task, "dataset") if task.area else {}
    places = [(n, m, s) for n in case.units for m in case.models for s in expected.slices[n]]
    assert {key[:3] for key in rows} == set(places)
    for (name, model, slice_), metric in product(places, task.metrics):
        for owner, value in expected.values([name], model, slice_, metric).items():
            found = rows[name, model, slice_, owner][metric]
            assert found == (value and pytest.approx(float(value))), (
                name,
                model,
                slice_,
                owner,
                metric,
            )
    for name, model, slice_ in places if task.area else ():
        area = task.area_of(expected.slices[name][slice_], model, "a")
        assert summary[name, model, slice_, "a"][task.area] == pytest.approx(float(area)), slice_
    if case.aggregate_form:
        rows = reported(getattr(result, tables[1]), task, "method")
        # A ranking's rows are its results, which the plain evaluator does not count.
        methods = [m for m in case.methods if (m, task.key) != ("weighted", "query")]
        for method, (_, model, slice_), metric in product(methods, places, task.metrics):
            for owner in [*task.gate.values(), *task.averages] or [None]:
                value = expected.aggregate(method, model, slice_, metric, owner, metric == "fnr")
                found = rows[method, model, slice_, owner][metric]
                assert found == pytest.approx(float(value)), (method, model, slice_, owner, metric)


CASES = [
    # The first cases of a task hold the most pairs. The others run with --all.
    pytest.param(task, forms, marks=[pytest.mark.slow] * (number > 1))
    for task in plain.TASKS
    for number, forms in enumerate(covering(task))
]


@pytest.mark.parametrize(("task", "forms"), CASES, ids=named)
def test_numbers_and_verdicts_are_those_of_the_plain_evaluator(task, forms, tmp_path, request):
    case = Case(task, forms, tmp_path)
    if case.memory_form:
        # Tables that outgrow their memory also go through the loops that small ones skip.
        request.getfixturevalue("every_loop")
    if case.workers_form:
        request.getfixturevalue("three_workers")
    expected = Expected(case)
    metrics = task.metrics[:3] if case.limit_form == "max_drop" else task.metrics
    gates = list(gates_of(case, expected, case.random.choice(metrics)))
    config = case.config() | {"gates": [gate for gate, _ in gates]}
    if case.cache_form:
        case.write(is_final=False)
        pr_metrics.evaluate(config, as_of=case.as_of)
    case.write()
    result = pr_metrics.evaluate(config, as_of=case.as_of)

    assert_same_numbers(case, expected, result)
    for gate, verdict in gates:
        checks = result.gates.filter(gate=gate["name"])
        found = "passed" if set(checks["status"]) == {"passed"} else "failed"
        assert found == verdict, (gate, checks["reason"].to_list())


@pytest.mark.parametrize("task", plain.TASKS, ids=named)
def test_a_feature_that_a_task_cannot_take_is_refused_before_any_file_is_read(task, tmp_path):
    usual = {"truth": "table", "limit": "min"}
    for name, forms in FEATURES.items():
        for refused in (usual | {name: form} for form in forms):
            if is_refused(task, refused):
                with pytest.raises(pr_metrics.ConfigError):
                    pr_metrics.evaluate(Case(task, refused, tmp_path).config())


@pytest.mark.parametrize(
    ("task", "truth"),
    [
        (t, form)
        for t in plain.TASKS
        for form in FEATURES["truth"]
        if not is_refused(t, {"truth": form})
        and (form == "alike" or (t.name == "binary" and form != "position"))
    ],
    ids=named,
)
def test_a_day_without_predictions_is_invalid(task, truth, tmp_path):
    case = Case(task, {"truth": truth, "window": "folders"}, tmp_path)
    case.write(without_day=2)
    with pytest.raises(pr_metrics.DataError, match="has no rows: 2026-03-03"):
        pr_metrics.evaluate(case.config(), as_of=case.as_of)
