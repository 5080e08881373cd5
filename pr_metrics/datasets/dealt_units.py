"""On a cluster, deals out the queries or images of files that must be counted together.

Each goes to one worker, which reads only the files that hold its own. Ids settle ties, and none may
pass through the cache's folder, so workers hand no rows to each other. Where anything is wrong, one
job counts all as on one machine, which names it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.columns.ids import runs_of
from pr_metrics.config.plan import Plan
from pr_metrics.count.kept import KEPT, delete_pieces
from pr_metrics.datasets.inputs import Inputs
from pr_metrics.datasets.parts import make_parts
from pr_metrics.plumbing.jobs import Runner, Workers
from pr_metrics.rows.arrival import FILES, Part
from pr_metrics.rows.findings import has_errors
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.sources.batches import read_batches
from pr_metrics.tally.tables import Tally, merge, stack

_PIECE, _WORKER = "piece", "worker"


def count_by_unit(inputs: Inputs, part: Part, runner: Runner) -> Tally | None:
    """Count one set of files on several workers. None leaves it to a single job."""
    plan, counter = inputs.plan, inputs.task.counter
    pieces = [
        replace(part, sources=piece.sources, span=piece.span)
        for piece in make_parts(part.sources, replace(inputs, sets={}))
    ]
    if (count := min(runner.processes(), len(pieces))) < 2:
        return None
    homes = pl.int_range(len(pieces), eager=True) * count // len(pieces)
    numbered = [[(at, pieces[at]) for at in (homes == own).arg_true()] for own in range(count)]
    finding = Workers(f"find the ids of {plan.dataset}", runner, count)
    found = finding.map(partial(_units_in, plan), numbered)
    met = pl.concat(table for tables in found for table in tables)
    if not met.height or met["rows"].has_nulls():
        return None
    shares = _shares(pieces, met.with_columns(homes.gather(met[_PIECE]).alias(_WORKER)))
    counting = replace(finding, name=f"count {plan.dataset}")
    tallies = counting.map(partial(counter.count_share, plan), shares)
    whole = stack(tallies)
    has_all = FILES.of(whole)["rows"].sum() == met["rows"].sum()
    # The passes take a set's kept rows either all from the cache, or all from the files.
    is_sound = not (has_errors(whole.get("findings")) or KEPT.of(whole)["piece"].has_nulls())
    if not (has_all and is_sound and (joined := counter.join_shares(tallies))):
        delete_pieces(part.keep_in or "", whole)
        return None
    return merge([joined], keep_files=True)


def _units_in(plan: Plan, pieces: Sequence[tuple[int, Part]]) -> list[pl.DataFrame]:
    """Count the rows of each id in each piece. A piece that cannot be read has null `rows`."""
    found = []
    for number, part in pieces:
        name, notes = part.reader.truth_key(plan)[0], Notes(part.sources)
        wanted = replace(wanted_predictions(plan, part.reader), columns=(name,), patterns={})
        counts = [pl.DataFrame(schema={"id": pl.String, "rows": pl.UInt32})]
        for frame in read_batches(part.sources, wanted, notes.findings.refuse, part.span):
            with notes.refusing(frame):
                counts.append(runs_of(frame[name]).cast({"id": pl.String}))
        table = pl.concat(counts).group_by("id").agg(pl.col("rows").cast(pl.Int64).sum())
        table = table.clear(1) if notes.findings else table
        found.append(table.with_columns(pl.lit(number).alias(_PIECE)))
    return found


def _shares(pieces: Sequence[Part], met: pl.DataFrame) -> list[list[Part]]:
    """Give each id to one of the workers in whose pieces it was met, chosen by its hash."""
    chosen = pl.col(_WORKER).get(pl.col("id").first().hash() % pl.len()).over("id")
    shares = met.with_columns(chosen).partition_by(_WORKER)
    ids, rows_of = [share["id"].unique() for share in shares], partial(_rows_of, pieces[0].reader)
    filters = [partial(rows_of, own, False) for own in ids]
    # The first share also takes the ids that only the truth table has.
    filters[0] = partial(rows_of, pl.concat([ids[0].clear(), *ids[1:]]), True)
    return [
        [replace(pieces[at], only=only) for at in share[_PIECE].unique().sort()]
        for share, only in zip(shares, filters, strict=True)
    ]


def _rows_of(
    reader: TaskReader, ids: pl.Series, all_but: bool, plan: Plan, frame: pl.DataFrame
) -> pl.DataFrame:
    runs = runs_of(frame[reader.truth_key(plan)[0]])
    is_own = runs["id"].cast(pl.String).is_in(ids.implode(), nulls_equal=True) != all_but
    return frame if is_own.all() else frame.filter(np.repeat(is_own.to_numpy(), runs["rows"]))
