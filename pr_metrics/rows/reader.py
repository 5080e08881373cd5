"""The part of a task that says which columns are read, and converts them."""

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.columns.values import has_any, to_text
from pr_metrics.config.data import Model
from pr_metrics.config.plan import Plan, class_key
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.convert import TRUTH, Converter, Field, Output, Rows
from pr_metrics.rows.draws import CHANCE
from pr_metrics.sources.batches import Wanted


class TaskReader:
    """A task whose rows are not labels with outputs needs only the first four methods."""

    def wanted(self, plan: Plan, wanted: Wanted) -> Wanted:
        """Adjust which columns are read, and in which types."""
        return wanted

    def wanted_truth(self, plan: Plan, wanted: Wanted) -> Wanted:
        """Adjust the same for a truth table."""
        return self.wanted(plan, wanted)

    def truth_key(self, plan: Plan) -> tuple[str, ...]:
        """Name the columns that say what a row of a truth table is about."""
        return (plan.join_key,)

    def has_label(self, frame: pl.DataFrame, plan: Plan) -> pl.Series | None:
        """Mark the rows of a truth table that have a label to convert. None stands for all."""
        return has_any(frame, plan.label_columns) if plan.null_label == "skip" else None

    def convert_labels(self, converter: Converter, prefix: str) -> Rows:
        """Convert a batch's labels. `prefix` stands before their columns' names."""
        raise NotImplementedError

    def convert_output(self, converter: Converter, model: Model) -> Output:
        """Convert a batch's columns of one model."""
        raise NotImplementedError

    def worst_output(self, rows: Rows, batch: Rows, model: Model, plan: Plan) -> Output:
        """Make up an output that is wrong for each of the `rows`, which are some of `batch`."""
        raise NotImplementedError

    def plain_labels(self, labels: pl.Series, plan: Plan) -> pl.Series:
        """Give a truth table's label column one type, whatever type each file has."""
        raise NotImplementedError

    def convert(self, converter: Converter, models: dict[str, Model]) -> Rows:
        """Convert a whole batch: its labels, weights, keys, slices and the models' outputs."""
        plan = converter.plan
        rows = self.convert_labels(converter, TRUTH if plan.has_truth else "")
        converter.label = rows.label
        if plan.columns.weight:
            rows.weight = converter.numbers(plan.columns.weight, "weight").astype(np.float64)
        if plan.class_weights and isinstance(rows.label, Coded):
            weights = {class_key(name): weight for name, weight in plan.class_weights.items()}
            names = rows.spelt or rows.label
            by_class = names.look_up(lambda name: weights.get(class_key(name or ""), 1), float)
            rows.weight = by_class if rows.weight is None else by_class * rows.weight
        if plan.labelled:
            rows.weight = _stands_for(converter, plan.labelled.chance) * (
                1 if rows.weight is None else rows.weight
            )
        if plan.columns.id:
            converter.key(plan.columns.id)
        if plan.columns.group:
            converter.key(plan.columns.group)
        rows.costs = {name: converter.numbers(name, "cost") for name in plan.cost_columns}
        rows.slices = {name: converter.slice(name) for name in plan.slice_columns}
        for name in (name for name in plan.needs.searched if name not in rows.slices):
            if name in plan.bins:
                rows.slices[name] = converter.slice(name)
            else:
                # The search codes it later. This only refuses a type that has no values.
                to_text(converter.frame[name].clear())
        rows.outputs = {
            name: self.convert_output(converter, model) for name, model in models.items()
        }
        return rows


def _stands_for(converter: Converter, column: str | None) -> Array:
    """How many rows each labelled row stands for, by its chance."""
    if column is None:
        return np.ones(converter.frame.height)
    chances = converter.frame[CHANCE]
    written = converter.frame.get_column(column, default=chances)
    converter.fields.append(Field(column, "chance", chances, written))
    return (1 / chances.fill_null(1)).to_numpy()
