"""The slices and classes that a gate checks. One that should be there and is not fails."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from pr_metrics.config.gates import Gate
from pr_metrics.config.plan import Plan, class_key
from pr_metrics.errors import did_you_mean
from pr_metrics.gates.check import Check, Estimate, Obstacle, Slice
from pr_metrics.metrics.units import FEW_GROUPS
from pr_metrics.uncertainty.bias import BIAS
from pr_metrics.uncertainty.intervals import EVIDENCE

_TEXTS = pl.List(pl.String)


def chosen_rows(start: Check, plan: Plan, table: pl.DataFrame) -> tuple[pl.DataFrame, list[Check]]:
    """Return the rows of `table` that the gate checks, and a check for each that it lacks."""
    gate = start.gate
    slicing = gate.slicing_in(plan.report.slicings)
    table = table.filter(pl.col("slice_by") == pl.lit(list(slicing), _TEXTS))
    classes = table["class"].drop_nulls().unique(maintain_order=True).to_list()
    names, average = _owners(gate, plan)
    absent: list[Check] = []
    for column, value in gate.slice.items():
        values = pl.col("slice_values").list.get(slicing.index(column))
        present = table.select(values.unique()).to_series().to_list()
        if not (found := spelt_as(value, present)):
            return table.clear(), [_absent_slice(start, plan, column, value, present)]
        table = table.filter(values.eq_missing(pl.lit(found[0], pl.String)))
    for column, listed in gate.each.items():
        values = pl.col("slice_values").list.get(slicing.index(column))
        present = table.select(values.unique()).to_series().to_list()
        absent += [
            _absent_slice(start, plan, column, value, present)
            for value in listed
            if not spelt_as(value, present)
        ]
    if not names:
        table = table.filter(pl.col("class").is_null(), pl.col("average").eq_missing(average))
    else:
        wanted = classes if "*" in names else []
        for name in (name for name in names if name != "*"):
            wanted = wanted + (found := spelt_as(name, classes))
            if not found:
                text = f"the class {name!r} is not in the data. {did_you_mean(name, classes)}"
                absent.append(start.about(Slice.of(gate.slice), name, obstacle=Obstacle(text)))
        table = table.filter(pl.col("class").is_in(wanted))
    if table.is_empty() and not absent:
        absent.append(start.about(obstacle=Obstacle("there is no row to check.")))
    return table, absent


def slice_in(row: Mapping[str, Any]) -> Slice:
    return Slice(tuple(row["slice_by"]), tuple(row["slice_values"]))


def estimate_in(row: Mapping[str, Any], prefix: str = "") -> Estimate | None:
    """Read a row of `Measures.estimates`, or with `prefix` one side of a comparison."""
    if row.get(f"{prefix}measured_on") is None:
        return None
    return Estimate(
        row[f"{prefix}value"],
        row[f"{prefix}measured_on"],
        row[f"{prefix}support"],
        tuple(row[prefix + name] for name in EVIDENCE),
        row.get(prefix + FEW_GROUPS),
        is_from_sample=(row.get(f"{prefix}labels") or row[f"{prefix}rows"]) < row[f"{prefix}rows"],
        bias=row.get(prefix + BIAS) or 0,
    )


def spelt_as(wanted: str | None, present: Sequence[str | None]) -> list[str | None]:
    """`wanted` as the data spells it, such as 1.0 for 1; nothing where it is not there."""
    if wanted in present:
        return [wanted]
    if wanted is None:
        return []
    alike = [name for name in present if name is not None and class_key(name) == class_key(wanted)]
    return [*alike[:1]]


def whole_slice(start: Check, plan: Plan, slice_: Slice, obstacle: Obstacle | None = None) -> Check:
    """Make the one check that stands for all of the gate's classes in a slice without counts."""
    classes, average = _owners(start.gate, plan)
    class_ = classes[0] if len(classes) == 1 and classes != ("*",) else None
    return start.about(slice_, class_, average, obstacle)


def _owners(gate: Gate, plan: Plan) -> tuple[tuple[str, ...], str | None]:
    """The classes to check, or else the average."""
    if gate.class_ or gate.average or gate.tolerance is not None:
        return gate.class_ or (), gate.average
    average = plan.spec.average_for(gate.entry)
    return ((), average) if average else ((plan.positive_class or "",), None)


def _absent_slice(
    start: Check, plan: Plan, column: str, value: str | None, present: Sequence[str | None]
) -> Check:
    hint = did_you_mean(value or "null", sorted(name for name in present if name is not None))
    obstacle = Obstacle(f"no row has {Slice.of({column: value}).name}. {hint}")
    return whole_slice(start, plan, Slice.of(start.gate.slice | {column: value}), obstacle)
