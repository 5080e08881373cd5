"""The retrieval task: each query has a ranking of items, of which some are relevant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import polars as pl

from pr_metrics.config.data import Dataset
from pr_metrics.config.gate_rules import no_test_for
from pr_metrics.config.gates import Gate
from pr_metrics.config.messages import Problem
from pr_metrics.config.model import Config
from pr_metrics.config.plan import Plan
from pr_metrics.config.resolve import columns_of
from pr_metrics.config.task_rules import TaskRules
from pr_metrics.config.task_spec import TaskSpec
from pr_metrics.count.counter import TaskCounter
from pr_metrics.count.mistakes import rows_of
from pr_metrics.formulas.catalog import Metric
from pr_metrics.formulas.targets import Target
from pr_metrics.metrics.measures import Measures, TaskMeasurer
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.reader import TaskReader
from pr_metrics.sources.batches import Wanted
from pr_metrics.sources.source import Source
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.tasks.retrieval import searched
from pr_metrics.tasks.retrieval.measures import QueryMeasures, thresholds_of
from pr_metrics.tasks.retrieval.queries import QUERY, as_text
from pr_metrics.tasks.retrieval.query_table import AVERAGES
from pr_metrics.tasks.retrieval.ranking import MET, rank_queries, with_only_the_worst
from pr_metrics.tasks.task import Task

_SPEC = TaskSpec(
    name="retrieval",
    keys=frozenset({"query", "item", "ranks", "relevant_from", "thresholds", "operating_points"}),
    output_forms=("score",),
    formats={"trec": {name: name for name in ("query", "item", "score", "label")}},
    score_of="each result",
    averages=AVERAGES,
    headline=("macro",),
    units_as_classes="queries",
    counted_by="dataset",
    model_chooses_rows=True,
)


class RetrievalRules(TaskRules):
    def dataset_problems(self, config: Config, name: str) -> Iterator[Problem]:
        if config.datasets[name].format == "trec" and not config.datasets[name].truth:
            yield ("datasets", name), "a TREC run needs its qrels. Name them as truth."

    def column_problems(self, config: Config, dataset: Dataset) -> Iterator[str]:
        columns = columns_of(config, dataset)
        if not (columns.label or dataset.truth):
            yield "give label, the column that holds the truth, or the relevant items as truth."
        if not columns.label and config.relevant_from is not None:
            yield "relevant_from needs label, the column that holds the grades."
        if not (columns.query and columns.item):
            yield "retrieval needs query and item."

    def metric_problem(self, config: Config, entry: Metric, datasets: list[Dataset]) -> str | None:
        return (
            None if entry.in_retrieval else f"{entry.name} is not defined in retrieval. Remove it."
        )

    def gate_problems(
        self, config: Config, gate: Gate, datasets: list[Dataset]
    ) -> Iterator[tuple[str, str]]:
        if gate.average == "micro" and gate.entry.needs != "counts":
            yield "average", f"in retrieval, {gate.metric} has no such average. Take macro."
        if gate.class_ and gate.evidence != "none":
            yield no_test_for("one query, since tests are over queries. Gate an average")

    def holding_problem(self, gate: Gate) -> str | None:
        return "one query" if gate.class_ else None


class RetrievalReader(TaskReader):
    def wanted(self, plan: Plan, wanted: Wanted) -> Wanted:
        grades = set() if plan.has_truth else {plan.columns.label or ""}
        return replace(wanted, coded=frozenset(), numeric=wanted.numeric | grades)

    def wanted_truth(self, plan: Plan, wanted: Wanted) -> Wanted:
        return replace(wanted, numeric=wanted.numeric | set(plan.label_columns))

    def truth_key(self, plan: Plan) -> tuple[str, ...]:
        return plan.columns.query or "", plan.columns.item or ""

    def has_label(self, frame: pl.DataFrame, plan: Plan) -> pl.Series | None:
        return super().has_label(frame, plan) if plan.columns.label else None


class RetrievalCounter(TaskCounter):
    def count(self, plan: Plan, part: Part, by_file: bool) -> Tally:
        # A batch must not join the files of two models.
        sources = sorted(part.sources, key=lambda one: (one.model or "", one.path))
        of_models = (tuple(files) for _, files in groupby(sources, key=lambda one: one.model))
        return rank_queries(plan, [replace(part, sources=files) for files in of_models])

    def join_shares(self, tallies: Sequence[Tally]) -> Tally | None:
        return with_only_the_worst(tally) if self.days_are_apart(tally := stack(tallies)) else None

    def look_up(
        self,
        plan: Plan,
        reader: TaskReader,
        source: Source,
        truth: Sequence[Source],
        mistakes: pl.DataFrame,
    ) -> pl.DataFrame:
        name = plan.columns.item or ""
        rows = rows_of(
            source, Wanted((name, plan.columns.query or ""), plan.read), [name], mistakes["row"]
        )
        return mistakes.with_columns(id=as_text(rows[name]))

    def days_are_apart(self, tally: Tally) -> bool:
        met = MET.of(tally)
        return met["models"].n_unique() == 1 and not met[QUERY].is_duplicated().any()


class RetrievalMeasurer(TaskMeasurer):
    def measure(self, plan: Plan, tally: Tally) -> Measures:
        return QueryMeasures(self, plan, tally)

    def search_targets(self, plan: Plan) -> list[Target]:
        k = min(plan.report.ranks, default=None)
        return [searched.target(name, "macro", k) for name in ("recall", "precision", "f1")]

    def target_of(self, plan: Plan, check: Mapping[str, Any]) -> Target | None:
        if check["metric"] in plan.report.custom:
            return None
        return searched.target(check["metric"], check["average"] or "macro", check["k"])

    def searched_tally(self, measures: Measures, model: str, target: Target) -> Tally:
        assert isinstance(measures, QueryMeasures)
        return searched.count_queries(measures, model, target)

    def thresholds(self, plan: Plan, tally: Tally) -> Array:
        return thresholds_of(plan, tally)

    def with_lost(self, own: Tally, lost: Tally) -> Tally:
        # Only the parts that lost a result were ranked again, so the other queries stay.
        is_other = ~pl.col(QUERY).is_in(lost["queries"][QUERY].implode())
        return own | stack([{name: own[name].filter(is_other) for name in lost.keys() & own}, lost])

    def pool(self, tallies: Mapping[str, Tally]) -> list[Tally]:
        # Equal ids in different datasets are different queries.
        return [
            {name: table.with_columns(dataset=pl.lit(dataset)) for name, table in tally.items()}
            for dataset, tally in tallies.items()
        ]

    def different_rows(self, measures: Measures, model: str, for_drop: bool) -> str | None:
        # Models return different items by design, so a plain limit asks nothing of the baseline.
        if not for_drop:
            return None
        # Where the results hold the grades, a model could gain by leaving relevant items out.
        plan, tally = measures.plan, measures.tally
        whole = tally["query_ranks"].filter(pl.col("k").is_null())
        uneven: set[str] = set()
        for table, name in ((tally["queries"], "relevant"), (whole, "ideal_gain")):
            own, other = (table.filter(model=name) for name in (model, plan.baseline))
            both = own.join(other, on=["slice", "query"])
            uneven |= set(both.filter(~pl.col(name).is_close(pl.col(f"{name}_right")))["query"])
        if not uneven:
            return None
        return (
            f"{model} and {plan.baseline} have other relevant items in {plan.dataset}, for "
            f"{len(uneven):,} of the queries. Give the judgments as truth."
        )


TASK = Task(_SPEC, RetrievalRules(), RetrievalReader(), RetrievalCounter(), RetrievalMeasurer())
