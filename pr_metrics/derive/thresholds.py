"""The thresholds that a report lists."""

import numpy as np

from pr_metrics.catalog import Array
from pr_metrics.limits import enforce
from pr_metrics.plan import Plan
from pr_metrics.tally import Tally
from pr_metrics.thresholds import direction, is_strict


def chosen_among(plan: Plan, tally: Tally) -> Array:
    """The configured thresholds, rising. With `thresholds: all`, the tally's distinct scores."""
    if plan.report.thresholds or not plan.needs.every_score:
        return np.array(plan.report.thresholds, float)
    table = tally["scores"] if "scores" in tally else tally["decisions"]
    reached = table["reached"].unique().to_numpy()
    reached = reached[np.isfinite(reached)]
    enforce(plan, "thresholds", len(reached), "distinct scores for thresholds: all")
    if is_strict(plan.rule):
        reached = np.nextafter(reached, np.inf)
    return np.unique(reached * direction(plan.rule) + 0.0)
