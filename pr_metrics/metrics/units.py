"""Turns the spreads, which say how far each row or group moves a value, into tests.

A test by group starts from the test by row, and widens it by the ratio of the two variances
(Korn and Graubard's effective sample size). So it is never the narrower of the two.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.formulas.catalog import Metric
from pr_metrics.formulas.kinds import Cells
from pr_metrics.metrics.averages import Averaging
from pr_metrics.metrics.counts import Counts
from pr_metrics.metrics.grid import MetricGrid
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.tally.tables import Table, Tally
from pr_metrics.uncertainty.intervals import EVIDENCE, Z95, as_proportion, of_size, span, to_share

FEW_GROUPS = "few_groups"
"""The column that holds the effective number of groups, where that is too few for a test."""
LEAST_GROUPS = 5

Columns = dict[str, Array]


def spread_of(
    table: Table, tally: Tally, grid: MetricGrid, metric: Metric, at: float | None, unit: str
) -> Columns | None:
    """Lay out one model's rows of a table of spreads. None means that it has none."""
    if table.name not in tally:
        return None
    rows = table.of(tally).filter(pl.col("threshold").eq_missing(at), metric=metric.name, unit=unit)
    return grid.laid_out(rows, list(table.values)) if rows.height else None


def by_row(metric: Metric, values: Array, evidence: Columns, spread: Columns) -> Columns:
    """Fill in the `EVIDENCE` that the counts alone cannot give."""
    # A row that is ranked at random is half right for ROC AUC. For average precision it may be
    # all wrong.
    step = spread["share_squares"] * (0.5 if metric.area and metric.area.is_symmetric else 1)
    return _filled(evidence, as_proportion(metric, values, spread["variance"], step), "hits")


def by_group(metric: Metric, values: Array, evidence: Columns, spread: Columns) -> Columns:
    """Widen the `EVIDENCE` by row. Where groups are too few, it stays, and `FEW_GROUPS` is set."""
    from scipy.special import stdtrit

    hits, misses, hit_squares, miss_squares = (evidence[name] for name in EVIDENCE[:4])
    total, shares, groups = hits + misses, spread["share_squares"], spread["units"]
    of_rows = divide(misses**2 * hit_squares + hits**2 * miss_squares, total**4)
    per_row = divide(hit_squares + miss_squares, total**2)
    # Where a few groups hold most rows, the jackknife rests on those few. The variance between
    # groups, estimated from all of them alike, says what the large ones could have done.
    rest = np.where(groups * per_row < 0.5, 1 - groups * per_row, np.nan)
    between = (spread["per_share"] / span(metric) ** 2 - groups * of_rows) / rest
    variance = np.fmax(
        spread["variance"] / span(metric) ** 2, of_rows + between * (shares - per_row)
    )
    variance *= (stdtrit(spread["freedom"], 0.975) / Z95) ** 2
    share = np.clip(to_share(metric, values), 0, 1)
    # A perfect value shows no variance, so each group then counts as one row.
    varies = share * (1 - share) > 1e-12
    effect = np.maximum(np.where(varies, divide(variance, of_rows), divide(shares, per_row)), 1)
    is_few = divide(1, shares) < LEAST_GROUPS - 1e-9
    effect = np.where(is_few, 1, effect)
    widened = {"hits": hits + 0 * effect, "misses": misses}
    widened |= {name: evidence[name] * effect for name in EVIDENCE[2:]}
    # Where no group moves the value, rounding may still leave a crumb of variance.
    is_moved = varies & (variance > 1e-12 * share * (1 - share) * shares)
    size = np.where(is_moved, divide(share * (1 - share), variance), divide(1, shares))
    alone = of_size(share, np.where(np.isnan(variance), np.nan, size))
    return _filled(widened, alone, "hits") | _few(shares)


def paired_by_row(metric: Metric, known: Columns, spread: Columns, scale: float) -> Columns:
    """Fill in the `SPREAD` and `TAIL` of a difference that the counts alone cannot give."""
    found, step = _difference(metric, spread, scale), spread["share_squares"]
    if metric.area:
        return _filled(known, found | {"unseen": step / 2}, "variance")
    found |= {"variance": found["variance"] + step**2, "step": step, "unseen": step}
    return _filled(known, found, "variance")


def paired_by_group(metric: Metric, known: Columns, spread: Columns, scale: float) -> Columns:
    """Widen the `SPREAD` and `TAIL` by row. One more group could be lost as a whole."""
    found, few = _difference(metric, spread, scale), _few(spread["share_squares"])
    found["variance"] = np.maximum(found["variance"], np.nan_to_num(known["variance"]))
    found |= {"step": np.nan_to_num(known["step"]), "unseen": spread["share_squares"]}
    stays = ~np.isnan(few[FEW_GROUPS]) & ~np.isnan(known["variance"])
    return known | {name: np.where(stays, known[name], one) for name, one in found.items()} | few


def values_of_cells(
    plan: Plan, is_multilabel: bool, cells: Cells, is_exclusive: bool, metrics: Sequence[Metric]
) -> Mapping[str, tuple[Array, Array]]:
    """Give the jackknife each metric's values, and the weights that they rest on."""
    counts, kept = (
        Counts(cells, cells, cells, {}),
        np.array(plan.kept_classes),
    )
    averaging = Averaging(counts, kept, is_exclusive, is_multilabel, plan.report.zero_division)
    found = {}
    for metric in metrics:
        per_class, size = metric.of(cells), metric.denominator(cells)
        averages = [average[:, None] for average in averaging.of(metric, per_class)]
        sizes = [size[:, kept].sum(axis=1, keepdims=True)] * len(averages)
        values = np.hstack([per_class, *averages])[..., 0]
        found[metric.name] = values, np.hstack([size, *sizes])[..., 0]
    return found


def _difference(metric: Metric, spread: Columns, scale: float) -> Columns:
    variance = spread["own"] + scale**2 * spread["baseline"] - 2 * scale * spread["product"]
    variance = np.where(variance < 1e-12 * spread["own"], 0, variance)
    third = spread["third"] * (-1 if metric.higher_is_better else 1)
    skew = np.nan_to_num(divide(third, variance), posinf=0, neginf=0)
    found = {"variance": variance, "freedom": spread["freedom"], "skew": skew}
    return found | {"step": np.zeros(variance.shape)}


def _few(share_squares: Array) -> Columns:
    groups = divide(1, share_squares)
    return {FEW_GROUPS: np.where(groups < LEAST_GROUPS - 1e-9, groups, np.nan)}


def _filled(known: Columns, other: Columns, witness: str) -> Columns:
    lacks = np.isnan(known[witness])
    return known | {name: np.where(lacks, array, known[name]) for name, array in other.items()}
