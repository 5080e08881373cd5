"""`rank_queries`: from the results and judgments of a dataset to its tally, which is by query.

| table | keys, besides model, slice and query | values |
|---|---|---|
| queries | | rows returned; relevant items; first_hit, a rank or 0; early_hits, within as many ranks as items are relevant |
| query_ranks | k, null for all ranks | up to k: hits; precisions, summed over the hits; gain and ideal_gain, discounted |
| query_scores | reached: the strictest threshold met, times the rule's direction | rows, hits |
| unplaced | column: a slice column whose value for the query is unknown | |

Every model has every judged query. A query's numbers are final, so these tables are never summed.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import polars as pl

from pr_metrics.catalog import Array
from pr_metrics.limits import enforce
from pr_metrics.passes.buckets import Buckets
from pr_metrics.passes.ranking_judgments import Judgments, load_judgments, report_repeated_items
from pr_metrics.passes.ranking_queries import GRADE, ITEM, QUERY, Queries, run_starts
from pr_metrics.passes.ranking_results import GROUP, Results, reached_column, score_column
from pr_metrics.passes.ranking_sums import Rankings, ideal
from pr_metrics.plan import Plan
from pr_metrics.read.batches import FILE
from pr_metrics.read.headers import ROW
from pr_metrics.tally import Tally, stack
from pr_metrics.validate.clean import Part
from pr_metrics.validate.findings import EXAMPLES, has_errors, shown
from pr_metrics.validate.log import Log

_ROWS_AT_ONCE = 2**17
"""So that the arrays of one step stay in the processor's cache."""


def rank_queries(plan: Plan, parts: Sequence[Part]) -> Tally:
    """One job for a whole dataset, since a query's rows may lie in any of its files."""
    # A large file comes as several parts, and is read whole here.
    sources = tuple({(one.path, one.model): one for p in parts for one in p.sources}.values())
    log, queries = Log(sources, plan.set_aside), Queries(plan)
    judgments, of_truth = None, {}
    if truth := parts[0].truth:
        truth_log = Log(truth.sources)
        judgments = load_judgments(plan, queries, truth_log)
        if has_errors((of_truth := truth_log.tally()).get("findings")):
            return of_truth
        low, high = judgments.days
        for source in sources:
            log.note(source.path, None, "labels", 0, low=low, high=high, text=truth.stamp)
    results = Results(plan, queries, judgments, log)
    with Buckets(QUERY, plan.limits.memory_mb) as buckets:
        for frame in results.read(Part(sources)):
            buckets.add(frame)
        sums = _ranked(buckets, list(results.groups), queries, judgments, plan, log)
    tables = _completed(sums, queries, judgments, plan, log) if "queries" in sums else {}
    return tables | stack([of_truth, log.tally()])


def _ranked(
    buckets: Buckets,
    groups: list[tuple[str, ...]],
    queries: Queries,
    judgments: Judgments | None,
    plan: Plan,
    log: Log,
) -> Tally:
    """The sums of each model's queries, and what could have been scored."""
    found: list[Tally] = []
    relevant = None
    if judgments:
        numbers, table = np.arange(judgments.queries, dtype=np.int32), judgments.table
        found.append(ideal(numbers, table[QUERY].to_numpy(), table[GRADE].to_numpy(), plan))
        relevant = np.pad(found[0]["judged"]["relevant"].to_numpy(), (0, len(queries)))

    def summed(piece: tuple[pl.DataFrame, slice | Array]) -> Tally:
        rows = piece[0][piece[1]]
        rankings, tallies = Rankings(rows, plan, judgments), []
        for place, model in enumerate(groups[rows[GROUP][0]]):
            tables = rankings.sums(score_column(place), reached_column(place), relevant)
            tables |= {} if judgments else rankings.own_ideal
            tallies.append({k: t.with_columns(model=pl.lit(model)) for k, t in tables.items()})
        if rankings.may_repeat():
            tallies.append({"suspects": rows.select(QUERY, ITEM, FILE, ROW)})
        return stack(tallies)

    names, levels = queries.names(), 0
    with ThreadPoolExecutor(min(pl.thread_pool_size(), 8)) as pool:
        for bucket in buckets:
            for tally in pool.map(summed, _pieces(bucket, len(groups))):
                if (suspects := tally.pop("suspects", None)) is not None:
                    suspects = suspects.with_columns(names.gather(suspects[QUERY]))
                    report_repeated_items(suspects, [], plan, log)
                levels += tally["query_scores"].height if "query_scores" in tally else 0
                enforce(plan, "report_rows", levels // len(plan.models or groups), "report rows")
                found.append(tally)
    return stack(found)


def _pieces(bucket: pl.DataFrame, groups: int) -> Iterator[tuple[pl.DataFrame, slice | Array]]:
    """The bucket with the places of some of its rows: whole queries, of one group of models."""
    keys = bucket[QUERY].to_numpy()
    group = bucket[GROUP].to_numpy()
    if groups > 1:
        keys = (group.astype(np.int64) << 32) | keys
    starts, order = run_starts(keys), None
    heads = np.sort(keys[starts[:-1]])
    if (heads[1:] == heads[:-1]).any() or (groups > 1 and len(run_starts(group)) > groups + 1):
        order = pl.Series(keys).arg_sort().to_numpy()
        starts, group = run_starts(keys[order]), group[order]
    edges = starts[np.searchsorted(starts, np.arange(0, bucket.height, _ROWS_AT_ONCE))]
    for first, last in pairwise(np.union1d(edges, run_starts(group)).tolist()):
        yield bucket, slice(first, last) if order is None else order[first:last]


def _completed(
    sums: Tally, queries: Queries, judgments: Judgments | None, plan: Plan, log: Log
) -> Tally:
    """Starts from the queries that should be there, so that one without results scores 0."""
    count, names = judgments.queries if judgments else len(queries), queries.names()
    if count < len(queries):
        text = "queries have no judgments, and are left out. Judge them, or check their ids."
        _warn(log, "unjudged_queries", plan.columns.query, text, names[count:])
    if not count:
        return {}
    models = sums["queries"].select(pl.col("model").unique(maintain_order=True))
    judged = _for_each_model(sums["judged"], models, [QUERY])
    judged_ranks = _for_each_model(sums["judged_ranks"], models, [QUERY, "k"])
    tables = {
        "queries": _joined(judged, sums["queries"], ["model", QUERY]),
        "query_ranks": _joined(judged_ranks, sums["query_ranks"], ["model", QUERY, "k"]),
    }
    if "query_scores" in sums:
        tables["query_scores"] = sums["query_scores"]
    for (model,), silent in tables["queries"].filter(rows=0).group_by("model"):
        whose = f" of the model {model!r}" if models.height > 1 else ""
        text = f"judged queries have no results{whose}, and score 0."
        _warn(log, "labels_without_prediction", plan.columns.query, text, names[silent[QUERY]])
    for column, numbers in queries.unplaced(count):
        text = (
            "judged queries have no value here. They are reported in the null slice, and gates "
            "on this column fail. Add it to the judgments."
        )
        _warn(log, "unknown_slice", column, text, names[numbers])
        unplaced = models.join(pl.DataFrame({QUERY: numbers, "column": column}), how="cross")
        tables = stack([tables, {"unplaced": unplaced}])
    slices = queries.slices(count)
    for name, table in tables.items():
        table = table.join(slices, on=QUERY)
        table = table.with_columns(names.gather(table[QUERY]), pl.col("model").cast(pl.Categorical))
        tables[name] = table.select("model", "slice", pl.exclude("model", "slice"))
    return tables


def _for_each_model(judged: pl.DataFrame, models: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Where grades stand in the results, a model that lacks a query missed what the best found."""
    if "model" not in judged.columns:
        return models.join(judged, how="cross")
    most = models.join(judged.drop("model").group_by(keys).max(), how="cross")
    lacking = most.join(judged, on=["model", *keys], how="anti", nulls_equal=True)
    return pl.concat([judged, lacking], how="diagonal")


def _joined(expected: pl.DataFrame, found: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    both = expected.join(found, on=keys, how="left", nulls_equal=True)
    return both.with_columns(pl.exclude(keys).fill_null(0))


def _warn(log: Log, check: str, column: str | None, message: str, queries: pl.Series) -> None:
    examples = [shown(name) for name in queries.sort().head(EXAMPLES)]
    log.findings.add(
        check, message, column=column, severity="warning", failures=len(queries), examples=examples
    )
