"""Goes through one model's scores in rising order, and keeps the sums of every curve.

A curve is one class in one slice. A row's influence is how much an area would change if the row
weighed a little more; for the ROC AUC, these are DeLong's placement values. A sweep of one range
of scores finds each influence but for an offset, which follows once all ranges are in.

Arrays are indexed by curve, then by the class whose area it is, and then by the row's truth. The
class 0 is the negative one of two that share a score, and is flagged by low scores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pr_metrics.formulas.kinds import Area
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.plumbing.loops import loop

# A curve's state is one record of numbers. It starts with three weights, each for both truths: the
# curve's total, that below the present score, and that at it.
TOTAL, BELOW, TIED, _WEIGHTS = 0, 2, 4, 6
# These sums follow, for each class and truth. `a` is a row's influence, and `b` that on the
# baseline. Those and their products have the squared weights, and PLAIN is `a` with the weights.
MOVED, CARRY, CREDIT, PLAIN, A, AA, B, AB, BB = range(9)
_SUMS = 9


def new_state(totals: Array, below: Array) -> Array:
    """Start a sweep, given each curve's weights by truth: in all, and below the range."""
    return np.hstack([totals, below, np.zeros((len(totals), 2 + 4 * _SUMS))])


def add_tie(states: Array, weights: Array) -> None:
    """Enter each curve's weights by truth at the next score, whose rows are too many to hold."""
    states[:, TIED : TIED + 2] += weights


@loop(microseconds=12)
def sweep(
    keys: Array,
    order: Array,
    are_weighed: int,
    curves: Array,
    truth: Array,
    weight: Array | None,
    credit_of: Callable[..., Any],
    tie: float,
    first_class: int,
    states: Array,
    influences: Array | None,
    of_baseline: Array | None,
    origin: Array | None,
    offsets: Array | None,
    budgets: Array | None,
    flagged: Array | None,
) -> None:
    """Add rows whose sorted `keys` stand at the places `order`, each to all of its `curves`.

    With `are_weighed`, they all have one score, whose weights `add_tie` has put into the `states`.
    A row's influences on the baseline came from the range `origin`, and still lack its `offsets`.
    An empty array counts as None, so that one compiled loop serves both models of a pair.
    """
    end = len(keys) if are_weighed else 0
    for at in range(len(keys)):
        if at == end:
            # All rows of one score are weighed before any of them is credited.
            while end < len(keys) and keys[np.uint64(end)] == keys[at]:
                row = order[np.uint64(end)]
                for view in range(curves.shape[1]):
                    if curves[row, view] >= 0:
                        state = states[np.uint32(curves[row, view])]
                        state[TIED + truth[row]] += 1.0 if weight is None else weight[row]
                end += 1
        row = order[at]
        side, heft = np.int64(truth[row]), 1.0 if weight is None else weight[row]
        for view in range(curves.shape[1]):
            if curves[row, view] < 0:
                continue
            curve = np.uint32(curves[row, view])
            state = states[curve]
            if state[TIED] + state[TIED + 1] > 0:
                if first_class < 1:
                    _credit(state, 0, credit_of, tie)
                if first_class < 2:
                    _credit(state, 1, credit_of, tie)
                if budgets is not None and flagged is not None:
                    _flag(state, budgets, flagged[curve])
                state[BELOW], state[TIED] = state[BELOW] + state[TIED], 0.0
                state[BELOW + 1], state[TIED + 1] = state[BELOW + 1] + state[TIED + 1], 0.0
            for own in range(2):
                if own < first_class:
                    continue
                sums, place = _start(own, side), np.uint64(own - first_class)
                a = heft * state[sums + MOVED]
                state[sums + PLAIN] += a
                state[sums + A] += heft * a
                state[sums + AA] += a * a
                if influences is not None and len(influences):
                    influences[row, view, place] = state[sums + MOVED]
                if (
                    of_baseline is not None
                    and origin is not None
                    and offsets is not None
                    and len(origin)
                ):
                    b = heft * (
                        of_baseline[row, view, place] + offsets[origin[row], curve, own, side]
                    )
                    state[sums + B] += heft * b
                    state[sums + AB] += a * b
                    state[sums + BB] += b * b


def _start(own: int, side: Any) -> Any:
    return _WEIGHTS + (2 * own + side) * _SUMS


def _credit(state: Array, own: int, credit_of: Callable[..., Any], tie: float) -> None:
    """Credit the rows of the class `own` at the present score, and find what a row there moves."""
    other, tied = 1 - own, state[TIED + own]
    same, opposite = _start(own, own), _start(own, other)
    # A row moves the credit of the class's rows that it outscores. CARRY sums their slopes.
    credit, by_own, by_other = 0.0, 0.0, 0.0
    if tied > 0:
        if own:
            owns = max(state[TOTAL + 1] - state[BELOW + 1], tied)
            others = max(state[TOTAL] - state[BELOW] - (1 - tie) * state[TIED], 0.0)
        else:
            owns, others = state[BELOW] + tied, state[BELOW + 1] + tie * state[TIED + 1]
        credit, by_own, by_other = credit_of(owns, others, state[TOTAL + other])
        if not abs(by_other) < np.inf:
            credit, by_own, by_other = 0.0, 0.0, 0.0
        by_own, by_other = tied * by_own, tied * by_other
        state[same + CREDIT] += tied * credit
        state[same + CARRY] += by_own
        state[opposite + CARRY] += by_other
    if own:
        state[same + MOVED] = credit + state[same + CARRY]
        state[opposite + MOVED] = state[opposite + CARRY] - (1 - tie) * by_other
    else:
        state[same + MOVED] = credit + by_own - state[same + CARRY]
        state[opposite + MOVED] = tie * by_other - state[opposite + CARRY]


def _flag(state: Array, budgets: Array, flagged: Array) -> None:
    """Flag the highest scores up to each budget. Those that are tied at the cut share the rest."""
    tied = state[TIED] + state[TIED + 1]
    above = state[TOTAL] + state[TOTAL + 1] - state[BELOW] - state[BELOW + 1] - tied
    for at in range(len(budgets)):
        share = min(max((budgets[at] - above) / tied, 0.0), 1.0)
        for side in range(2):
            flagged[at, side] += share * state[TIED + side]


@dataclass(frozen=True)
class Areas:
    """One metric of one model in every curve, from the sweeps of all ranges."""

    values: Array
    offsets: Array
    """By range: what completes the influences, so that they sum to 0."""
    row_shares: Array
    """By curve and truth: one over the effective number of rows."""
    scarce_side: Array
    """The truth of the rows that the area mostly rests on."""
    covariances: dict[str, Array]
    """With the rows as independent: `own`, that of the `baseline`, and their `product`."""

    @classmethod
    def of(cls, area: Area, states: Sequence[Array], weights: Array, squares: Array) -> "Areas":
        """`weights` and `squares` are the rows' sums by range, curve and truth."""
        sums = np.stack(states)[..., _WEIGHTS:].reshape(len(states), -1, 2, 2, _SUMS)
        totals = weights.sum(axis=0)
        weights, squares = weights[:, :, None], squares[:, :, None]
        needed = totals.prod(axis=1, keepdims=True) if area.is_symmetric else totals
        values = np.where(needed > 0, divide(sums[..., CREDIT].sum(axis=(0, 3)), totals), np.nan)

        carry = sums[..., CARRY]
        offsets = (np.cumsum(carry, axis=0) - carry) * np.array([[-1], [1]])
        offsets[:, :, 0, 0] += carry[:, :, 0, 0].sum(axis=0)
        for own in range(2):
            offsets[:, :, own, own] -= values[:, own]
            rest = (sums[..., PLAIN] + offsets * weights)[:, :, own].sum(axis=(0, 2))
            lacking = divide(-rest, totals[:, 1 - own])
            offsets[:, :, own, 1 - own] += np.nan_to_num(lacking, posinf=0, neginf=0)

        products = {
            "own": sums[..., AA] + 2 * offsets * sums[..., A] + offsets**2 * squares,
            "baseline": sums[..., BB],
            "product": sums[..., AB] + offsets * sums[..., B],
        }
        shares = np.nan_to_num(divide(squares.sum(axis=(0, 2)), totals**2))
        # Each side loses a degree of freedom to its own mean.
        kept = 1 - np.minimum(shares, 0.5)[:, None]
        covariances = {
            name: divide((terms.sum(axis=0) / kept).sum(axis=2), totals**2)
            for name, terms in products.items()
        }
        scarce = shares.argmax(axis=1)[:, None] if area.is_symmetric else np.arange(2)
        return cls(values, offsets, shares, np.broadcast_to(scarce, values.shape), covariances)
