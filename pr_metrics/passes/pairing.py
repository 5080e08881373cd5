"""Brings together the rows of models that each have their own, by id."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.count.kept import rows_again
from pr_metrics.count.pairs import count_paired
from pr_metrics.count.tabulate import Groups, slice_keys
from pr_metrics.passes.sharing import Arranged, BatchSource, Sharing, batches_of
from pr_metrics.passes.unique import place_of_id
from pr_metrics.plumbing.jobs import Workers
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.convert import Rows
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.row_frames import ID, OUTPUT, from_frame, to_frame
from pr_metrics.storage.blocks import FRAME
from pr_metrics.storage.sorted_rows import KEY, Range, SortedRun, stretches
from pr_metrics.tally.tables import Table, Tally, merge, stack
from pr_metrics.uncertainty.spreads import PAIR_SPREADS

_BASELINE = " of baseline"
_ROWS_AT_ONCE = 2**19

# How many ids a model does not share with its baseline, and the row of one of them.
UNPAIRED = Table(
    "unpaired", {"model": pl.String}, {"rows": pl.Int64, "example": pl.String}, "stack", "results"
)

OfModels = Callable[[Sequence[str], Sequence[BatchSource], Sharing], Tally]
"""Takes some models, and batches of rows that have the outputs of all of them."""


def for_all_models(
    work: OfModels,
    models: Sequence[str],
    plan: Plan,
    parts: Sequence[Part],
    workers: Workers,
    pairs: bool = True,
) -> Tally:
    """Run `work` so that it sees each model on its own rows and, with `pairs`, beside its baseline.

    Of a run on paired rows, only the spreads of the differences are kept.
    """
    with Sharing(plan, parts, workers) as sharing:
        if not plan.model_rows:
            return work(models, batches_of(parts, partial(rows_again, plan)), sharing)
        tallies = []
        for model in models:
            own = [part for part in parts if part.sources[0].model in (None, model)]
            tallies.append(work([model], batches_of(own, partial(_rows_of, plan, model)), sharing))
        baseline = plan.baseline or ""
        if pairs and plan.columns.id and baseline in models and len(models) > 1:
            runs = _by_id(plan, parts, sharing)
            for model in (model for model in models if model != baseline):
                both = [*runs[model], *runs[baseline]]
                read = partial(_paired_rows, plan, model, both, None)
                sources = [BatchSource(partial(read, within)) for within in sharing.ranges(both)]
                found = work([baseline, model], sources, sharing)
                tallies.append({n: table for n, table in found.items() if n == PAIR_SPREADS.name})
        return stack(tallies)


def _rows_of(plan: Plan, model: str, parts: Sequence[Part]) -> Iterator[Rows]:
    return (rows for rows in rows_again(plan, parts) if model in rows.outputs)


def pair_models(plan: Plan, parts: Sequence[Part], workers: Workers) -> Tally:
    """Count the paired tables, and note the rows that a model does not share with its baseline."""
    with Sharing(plan, parts, workers) as sharing:
        runs = _by_id(plan, parts, sharing)
        shares = [
            (model, both, within)
            for model in sorted(set(runs) - {plan.baseline})
            for both in [[*runs[model], *runs[plan.baseline or ""]]]
            for within in sharing.ranges(both)
        ]
        paired = merge(sharing.map(partial(_count_pairs, plan), shares))
    if not (odd := UNPAIRED.of(paired)).height:
        return paired
    odd = odd.group_by("model").agg(pl.sum("rows"), pl.col("example").cast(pl.Int64).min())
    places = workers.map(partial(place_of_id, plan, parts), odd["example"].to_list())
    return paired | {UNPAIRED.name: odd.with_columns(example=pl.Series(places))}


def _count_pairs(plan: Plan, share: tuple[str, Sequence[SortedRun], Range]) -> Tally:
    (model, runs, within), notes = share, Notes([])

    def tallies() -> Iterator[Tally]:
        for rows in _paired_rows(plan, model, runs, notes, within):
            keys = slice_keys(rows.slices, rows.height, plan)
            groups = [Groups(rows.height, (key,), rows.weight).of_model(model) for key in keys]
            yield from ({name: table} for name, table in count_paired(rows, model, groups, plan))

    paired = merge(tallies())
    return paired | ({UNPAIRED.name: odd} if (odd := UNPAIRED.of(notes.tally())).height else {})


def _by_id(plan: Plan, parts: Sequence[Part], sharing: Sharing) -> dict[str, list[SortedRun]]:
    """Sort each model's rows by the hash of their id."""
    sources = batches_of(parts, partial(rows_again, plan))
    return sharing.sorted_runs("ids", sources, partial(_arrange, plan))


def _arrange(plan: Plan, rows: Rows, _: int) -> Arranged:
    for model in rows.outputs:
        frame = _as_frame(rows, model, plan)
        yield model, {KEY: frame[ID].to_numpy(), FRAME: frame.drop(ID)}, {}


def _paired_rows(
    plan: Plan, model: str, runs: Sequence[SortedRun], notes: Notes | None, within: Range
) -> Iterator[Rows]:
    """Yield batches with the outputs of the baseline and `model`. Note the other ids."""
    for rows in stretches(runs, within, _ROWS_AT_ONCE):
        both = rows[FRAME].with_columns(pl.Series(ID, rows[KEY]))
        if (frame := _joined(both, model, plan, notes or Notes([]))).height:
            yield from_frame(frame, plan)


def _as_frame(rows: Rows, model: str, plan: Plan) -> pl.DataFrame:
    """All models' outputs have the same columns, so that their rows can be stacked."""
    frame = to_frame(replace(rows, outputs={"": rows.outputs[model]}), plan)
    return frame.with_columns(
        pl.selectors.enum().cast(pl.Categorical),
        model=pl.lit(model, pl.Categorical),
    )


def _joined(rows: pl.DataFrame, model: str, plan: Plan, notes: Notes) -> pl.DataFrame:
    outputs = [name for name in rows.columns if name.startswith(OUTPUT)]
    shared = [name for name in rows.columns if name not in (*outputs, ID, "model")]
    own, other = (
        rows.filter(model=owner).drop("model").rename({n: n + owner for n in outputs})
        for owner in (model, plan.baseline or "")
    )
    alike = [
        pl.col(name).is_close(pl.col(name + _BASELINE), rel_tol=1e-6)
        if name == "weight"
        else pl.col(name).eq_missing(pl.col(name + _BASELINE))
        for name in shared
    ]
    both = own.join(other, on=ID, suffix=_BASELINE).filter(alike)
    if not both.height == own.height == other.height:
        ids = pl.concat([own[ID], other[ID]]).unique().to_frame()
        odd = ids.join(both, on=ID, how="anti")[ID]
        notes.note(UNPAIRED, [(model, len(odd), str(odd.min()))])
    return both.drop(name + _BASELINE for name in shared)
