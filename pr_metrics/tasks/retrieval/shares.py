"""On a cluster, gives each query to one worker, which reads only the files that hold its queries.

Items settle ties as text, and no id may pass through the cache's folder. So workers hand no rows to
each other. Where anything is wrong, one job ranks all queries as on one machine, which names it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.count.mistakes import MISTAKES
from pr_metrics.plumbing.jobs import Workers
from pr_metrics.rows.arrival import FILES, Part
from pr_metrics.rows.findings import has_errors
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.sources.batches import read_batches
from pr_metrics.tally.tables import Tally, stack
from pr_metrics.tasks.retrieval.queries import QUERY, runs_of
from pr_metrics.tasks.retrieval.ranking import rank_queries, were_apart, worst_queries

_PIECE, _WORKER = "piece", "worker"


def rank_on_workers(plan: Plan, pieces: Sequence[Part], workers: Workers) -> Tally | None:
    """Return None unless the workers' tallies are together that of all queries."""
    if (count := min(workers.count, len(pieces))) < 2:
        return None
    homes = pl.int_range(len(pieces), eager=True) * count // len(pieces)
    numbered = [[(at, pieces[at]) for at in (homes == own).arg_true()] for own in range(count)]
    finding = replace(workers, name=f"find the queries of {plan.dataset}")
    found = finding.map(partial(_queries_in, plan), numbered)
    met = pl.concat(table for tables in found for table in tables)
    if not met.height:
        return None
    # A query goes to one of the workers at whose pieces it was met, which its hash chooses.
    chosen = pl.col(_WORKER).get(pl.col(QUERY).first().hash() % pl.len()).over(QUERY)
    met = met.with_columns(homes.gather(met[_PIECE]).alias(_WORKER)).with_columns(chosen)
    shares = met.partition_by(_WORKER)
    names = [share[QUERY].unique() for share in shares]
    # The first share also takes the judged queries that have no results.
    filters = [partial(_rows_of, own, False) for own in names]
    filters[0] = partial(_rows_of, pl.concat([names[0].clear(), *names[1:]]), True)
    parts = [
        [replace(pieces[at], only=only) for at in share[_PIECE].unique().sort()]
        for share, only in zip(shares, filters, strict=True)
    ]
    tally = stack(workers.map(partial(rank_queries, plan), parts))
    has_all = FILES.of(tally)["rows"].sum() == met["rows"].sum() and met["rows"].count() == len(met)
    if has_errors(tally.get("findings")) or not has_all or not were_apart(tally):
        return None
    return _with_only_the_worst(tally) if MISTAKES.name in tally else tally


def _queries_in(plan: Plan, pieces: Sequence[tuple[int, Part]]) -> list[pl.DataFrame]:
    """Count the rows of each query in each piece. A piece that cannot be read has null `rows`."""
    name, found = plan.columns.query or "", []
    for number, part in pieces:
        wanted, notes = wanted_predictions(plan, part.reader), Notes(part.sources)
        wanted = replace(wanted, columns=(name,), patterns={})
        counts = [pl.DataFrame(schema={QUERY: pl.String, "rows": pl.UInt32})]
        for frame in read_batches(part.sources, wanted, notes.findings.refuse, part.span):
            with notes.refusing(frame):
                counts.append(runs_of(frame[name]).cast({QUERY: pl.String}))
        table = pl.concat(counts).group_by(QUERY).agg(pl.col("rows").cast(pl.Int64).sum())
        table = table.clear(1) if notes.findings else table
        found.append(table.with_columns(pl.lit(number).alias(_PIECE)))
    return found


def _rows_of(queries: pl.Series, all_but: bool, plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    runs = runs_of(frame[plan.columns.query or ""])
    is_own = runs[QUERY].cast(pl.String).is_in(queries.implode(), nulls_equal=True) != all_but
    return frame if is_own.all() else frame.filter(np.repeat(is_own.to_numpy(), runs["rows"]))


def _with_only_the_worst(tally: Tally) -> Tally:
    """Each worker has listed results of its own worst queries."""
    keys, listed = ["model", "class"], tally[MISTAKES.name]
    whole = tally["query_ranks"].filter(pl.col("k").is_null())
    whole = whole.join(tally["queries"], ["model", "slice", QUERY]).rename({QUERY: "class"})
    whole = whole.cast({"model": pl.String}).join(listed, keys, "semi").unique(keys)
    return tally | {MISTAKES.name: listed.join(worst_queries(whole), keys, "semi")}
