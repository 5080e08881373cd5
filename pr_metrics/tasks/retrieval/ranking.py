"""Turns the results and judgments of a dataset into its tally, which is by query.

Every model has every judged query. A query's numbers are final, so these tables are never summed.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.config.limits import enforce
from pr_metrics.config.plan import Plan
from pr_metrics.count.ledger import LEDGER
from pr_metrics.count.mistakes import MISTAKES
from pr_metrics.errors import shareable
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.findings import EXAMPLES, has_errors, shown
from pr_metrics.rows.notes import Notes
from pr_metrics.sources.batches import FILE
from pr_metrics.sources.source import Source
from pr_metrics.tally.tables import MODEL_AND_SLICE, Table, Tally, as_lost, stack
from pr_metrics.tasks.retrieval.gather import ScatteredError, as_they_come, pieces, sorted_by_query
from pr_metrics.tasks.retrieval.judgments import Judgments, load_judgments, report_repeated_items
from pr_metrics.tasks.retrieval.queries import GRADE, ITEM, QUERY, Queries
from pr_metrics.tasks.retrieval.results import GROUP, Results, reached_column, score_column
from pr_metrics.tasks.retrieval.sums import Rankings, ideal

_QUERIES_SHOWN = 100
_QUERY = MODEL_AND_SLICE | {QUERY: pl.String}
# `first_hit` is a rank, or 0. `early_hits` are those within the first `relevant` results.
_COUNTS = ("rows", "relevant", "first_hit", "early_hits")
Table("queries", _QUERY, dict.fromkeys(_COUNTS, pl.Int64), "stack")
# Sums up to the rank k, which is null for all ranks. `precisions` is summed over the hits.
_GAINS = dict.fromkeys(("precisions", "gain", "ideal_gain"), pl.Float64)
Table("query_ranks", _QUERY | {"k": pl.Int64}, {"hits": pl.Int64, **_GAINS}, "stack")
_HITS = {"rows": pl.Int64, "hits": pl.Int64}
Table("query_scores", _QUERY | {"reached": pl.Float64}, _HITS, "stack")
# The slice columns in which a query's value is unknown.
Table("unplaced", _QUERY | {"column": pl.String}, {}, "stack")
# Each query's value in each searched column.
Table(
    "query_values",
    {"model": pl.String, QUERY: pl.String, "column": pl.String},
    {"value": pl.String},
    "stack",
    "results",
)
# Hashes of the queries that a part met, judged or not, each with all the models that the part has.
MET = Table("queries_met", {QUERY: pl.UInt64}, {"models": pl.String}, "stack", "files")


def rank_queries(plan: Plan, parts: Sequence[Part]) -> Tally:
    """Rank every query. The `parts` hold all of its results, and have one truth table."""
    tally = _rank(plan, parts)
    if (LEDGER.of(tally)["fate"] == "lost").any():
        # Made-up scores lie beyond 0 to 1, which retrieval allows.
        again = _rank(plan, [replace(part, with_lost=True) for part in parts])
        tally |= as_lost(again) | {MET.name: pl.concat(map(MET.of, (tally, again))).unique()}
    return tally


def with_only_the_worst(tally: Tally) -> Tally:
    """Keep the listed results of the worst of all queries, where each worker listed its own."""
    if (listed := tally.get(MISTAKES.name)) is None:
        return tally
    keys, whole = ["model", "class"], tally["query_ranks"].filter(pl.col("k").is_null())
    whole = whole.join(tally["queries"], ["model", "slice", QUERY]).rename({QUERY: "class"})
    whole = whole.cast({"model": pl.String}).join(listed, keys, "semi").unique(keys)
    return tally | {MISTAKES.name: listed.join(_worst_queries(whole), keys, "semi")}


def _rank(plan: Plan, parts: Sequence[Part]) -> Tally:
    part, sources = parts[0], [source for part in parts for source in part.sources]
    queries, judgments, of_truth = Queries(plan), None, {}
    if truth := part.truth:
        truth_notes = Notes(truth.sources)
        judgments = load_judgments(plan, part.reader, queries, truth_notes)
        if has_errors((of_truth := truth_notes.tally()).get("findings")):
            return of_truth
    for gather in (as_they_come, partial(sorted_by_query, memory_mb=plan.limits.memory_mb)):
        notes, results = (
            Notes(sources),
            Results(plan, queries, judgments, part.with_lost),
        )
        with suppress(ScatteredError), closing(gather(results.read(parts))) as buckets:
            sums = _ranked(buckets, results.groups, queries, judgments, plan, notes)
            break
    tables = _completed(sums, queries, judgments, plan, notes) if "queries" in sums else {}
    if "queries" in tables and MISTAKES.name in sums and not part.with_lost:
        tables[MISTAKES.name] = _results_of_worst(sums, queries, sources)
    models = sorted(sums["queries"]["model"].unique()) if "queries" in sums else []
    tables[MET.name] = queries.names().hash().to_frame().with_columns(models=pl.lit(repr(models)))
    return tables | stack(
        [
            of_truth,
            *(own_notes.tally() for own_notes in (*results.all_notes, notes)),
            *(ledger.tally() for ledger in results.ledgers),
        ]
    )


def _results_of_worst(sums: Tally, queries: Queries, sources: Sequence[Source]) -> pl.DataFrame:
    """Keep the listed results of each model's worst queries, with names in place of numbers."""
    listed, judged = sums[MISTAKES.name], sums["judged"]
    whole = sums["query_ranks"].filter(pl.col("k").is_null()).join(listed, ["model", QUERY], "semi")
    whole = whole.join(judged, on=[key for key in ("model", QUERY) if key in judged])
    names = queries.names()
    worst = _worst_queries(whole.with_columns(names.gather(whole[QUERY]).alias("class")))
    listed = listed.join(worst.select("model", QUERY, "class"), ["model", QUERY])
    files = pl.Series("file", [source.path for source in sources])
    return listed.with_columns(files.gather(listed[FILE])).drop(QUERY, FILE)


def _worst_queries(whole: pl.DataFrame) -> pl.DataFrame:
    """Keep each model's queries with the lowest average precision. `class` has their names."""
    worst = whole.sort(pl.col("precisions") / pl.col("relevant"), "class")
    return worst.filter(pl.int_range(pl.len()).over("model") < _QUERIES_SHOWN)


def _ranked(
    buckets: Iterable[pl.DataFrame],
    groups: Sequence[tuple[str, ...]],
    queries: Queries,
    judgments: Judgments | None,
    plan: Plan,
    notes: Notes,
) -> Tally:
    """The sums of each model's queries, and what could have been scored."""
    found: list[Tally] = []
    relevant = None
    if judgments:
        numbers, table = np.arange(judgments.queries, dtype=np.int32), judgments.table
        found.append(ideal(numbers, table[QUERY].to_numpy(), table[GRADE].to_numpy(), plan))
        relevant = np.append(found[0]["judged"]["relevant"].to_numpy(), 0)

    def summed(bucket: pl.DataFrame, places: slice | Array) -> Tally:
        rows = bucket[places]
        rankings, tallies = Rankings(rows, plan, judgments), []
        for place, model in enumerate(groups[rows[GROUP][0]]):
            tables = rankings.sums(
                score_column(place), reached_column(place), relevant, _QUERIES_SHOWN
            )
            tables |= {} if judgments else rankings.own_ideal
            tallies.append({k: t.with_columns(model=pl.lit(model)) for k, t in tables.items()})
        if rankings.may_repeat():
            tallies.append({"suspects": rows.select(QUERY, ITEM, FILE, ROW)})
        return stack(tallies)

    def tallies() -> Iterator[Tally]:
        """One bucket is ranked while the next is read."""
        with ThreadPoolExecutor(min(pl.thread_pool_size(), 8)) as pool:
            running: Iterable[Tally] = ()
            for bucket in buckets:
                yield from running
                running = pool.map(partial(summed, bucket), pieces(bucket))
            yield from running

    levels = 0
    for tally in tallies():
        if (suspects := tally.pop("suspects", None)) is not None:
            suspects = suspects.with_columns(queries.names().gather(suspects[QUERY]))
            report_repeated_items(suspects, [], plan, notes)
        levels += tally["query_scores"].height if "query_scores" in tally else 0
        enforce(plan, "report_rows", levels // sum(map(len, groups)), "report rows")
        found.append(tally)
    return stack(found)


def _completed(
    sums: Tally, queries: Queries, judgments: Judgments | None, plan: Plan, notes: Notes
) -> Tally:
    """Starts from the queries that should be there, so that one without results scores 0."""
    count, names = judgments.queries if judgments else len(queries), queries.names()
    if count < len(queries):
        text = "queries have no judgments, and are left out. Judge them, or check their ids."
        _warn(notes, "unjudged_queries", plan.columns.query, text, names[count:])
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
    for (model,), silent in tables["queries"].filter(rows=0).group_by("model", maintain_order=True):
        whose = f" of the model {model!r}" if models.height > 1 else ""
        text = f"judged queries have no results{whose}, and score 0."
        check = "labels_without_prediction"
        _warn(notes, check, plan.columns.query, text, names[silent[QUERY]], model)
    if len(uneven := judged.filter(pl.col("relevant").n_unique().over(QUERY) > 1)[QUERY].unique()):
        text = (
            "queries have more relevant items for one model than for another, so recall and the "
            "measures that rest on it cannot be compared. Give the judgments as truth."
        )
        _warn(notes, "same_judgments", plan.columns.label, text, names[uneven])
    for column, numbers in queries.unplaced(count):
        text = (
            "judged queries have no value here. They are reported in the null slice, and gates "
            "on this column fail. Add it to the judgments."
        )
        _warn(notes, "unknown_slice", column, text, names[numbers])
        unplaced = models.join(pl.DataFrame({QUERY: numbers, "column": column}), how="cross")
        tables = stack([tables, {"unplaced": unplaced}])
    slices = queries.slices(count)
    for name, table in tables.items():
        table = table.join(slices, on=QUERY)
        table = table.with_columns(names.gather(table[QUERY]), pl.col("model").cast(pl.Categorical))
        tables[name] = table.select("model", "slice", pl.exclude("model", "slice"))
    columns, _ = queries.slices_of(np.arange(count))
    for name in plan.needs.searched:
        values = {QUERY: names[:count], "column": name, "value": columns[name].to_series()}
        tables = stack([tables, {"query_values": models.join(pl.DataFrame(values), how="cross")}])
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


def _warn(
    notes: Notes,
    check: str,
    column: str | None,
    message: str,
    queries: pl.Series,
    model: str | None = None,
) -> None:
    examples = [shown(name) for name in queries.sort().head(EXAMPLES)]
    notes.findings.warn(
        check, shareable(message), column, failures=len(queries), examples=examples, model=model
    )
