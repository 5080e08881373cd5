"""The one reducer of variances. A metric says how far each unit moves it, and this sums that up.

A unit is a row, a group, a text, an image or a query. Its move is the change in the value when it
is left out (the jackknife). The sums add up over any ranges of units.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.count.means import OWNER_KEYS, Owner
from pr_metrics.plumbing.arrays import Array, divide
from pr_metrics.tally.tables import Table, Tally

# `unit` is "row" or "group". `share_squares` is one over the effective number of units.
_KEYS = OWNER_KEYS | {"threshold": pl.Float64, "unit": pl.String}
_OWN = ("variance", "freedom", "units", "share_squares", "per_share")
SPREADS = Table("spreads", _KEYS, dict.fromkeys(_OWN, pl.Float64), "stack", "results")
# The variances of a model and its baseline, their covariance, and their difference's third moment.
_PAIR = ("own", "baseline", "product", "third", "freedom", "share_squares")
PAIR_SPREADS = Table("pair_spreads", _KEYS, dict.fromkeys(_PAIR, pl.Float64), "stack", "results")


_CRUMB = 1e-13
"""Rounding leaves a unit such a share of a value that it has no part in."""
_OF_ONE_MODEL: dict[str, Callable[[Array, Array], Array]] = {
    "squares": lambda move, _: move * move,
    "fourths": lambda move, _: np.square(move * move),
    "units": lambda _, share: share > _CRUMB,
    "share_squares": lambda _, share: share * share,
    "per_share": lambda move, share: move * move / np.where(share > _CRUMB, share, np.inf),
}
_OF_A_PAIR: dict[str, Callable[[Array, Array], Array]] = {
    "product": lambda move, before: move * before,
    "change_squares": lambda move, before: np.square(move - before),
    "third": lambda move, before: np.square(move - before) * (move - before),
    "change_fourths": lambda move, before: np.square(np.square(move - before)),
}


def reduced(
    names: Iterable[str],
    summed: Callable[[Array], Array],
    move: Array,
    share: Any = None,
    before: Any = None,
) -> dict[str, Array]:
    """Make the named sums over units, from their moves, shares and moves of the baseline."""
    return {
        name: summed(
            _OF_A_PAIR[name](move, before)
            if name in _OF_A_PAIR
            else _OF_ONE_MODEL[name](move, share)
        )
        for name in names
    }


def report_rows(classes: Iterable[str]) -> list[list[Owner]]:
    """List the owners that a slice of a classifier has: its classes, and then three averages."""
    averages: list[list[Owner]] = [[(None, name)] for name in ("micro", "macro", "weighted")]
    own: list[list[Owner]] = [[(name, None)] for name in classes]
    return own + averages


def ratio_move(own_top: Array, own_bottom: Array, top: Array, bottom: Array) -> Array:
    """Compute how far a unit moves the ratio `top / bottom`, given its own part of each sum.

    >>> ratio_move(np.array([1.0]), np.array([1.0]), np.array([2.0]), np.array([5.0])).round(2)
    array([0.15])
    """
    move = divide(own_top - divide(top, bottom) * own_bottom, bottom - own_bottom)
    return np.where(np.isinf(move), np.nan, move)


class Moves:
    """The moves of one metric in one slicing. Arrays are slices by owners."""

    def __init__(self, keys: pl.Series, owners: list[list[Owner]], baseline: str | None) -> None:
        self._keys, self._owners, self._baseline = keys, owners, baseline
        self._size = len(keys) * len(owners)
        self._sums: dict[str, dict[str, Array]] = {}

    @classmethod
    def together(cls, ranges: Sequence["Moves"]) -> "Moves":
        """Add up the moves of different units."""
        whole = cls(ranges[0]._keys, ranges[0]._owners, ranges[0]._baseline)
        for moves in ranges:
            for model, sums in moves._sums.items():
                whole._add_sums(model, sums)
        return whole

    def add(
        self, places: Array, moves: Mapping[str, tuple[Array, Array]], times: Array | None = None
    ) -> None:
        """Add each model's moves, with the units' shares of the rows that the value rests on.

        `places` holds slice * owners + owner. `times` says how many units are alike.
        """

        def summed(terms: Array) -> Array:
            weighed = terms if times is None else terms * times
            return np.bincount(places.ravel("F"), weighed.ravel("F"), self._size)

        for model, (move, share) in moves.items():
            before = moves.get(self._baseline or "") if model != self._baseline else None
            names = [*_OF_ONE_MODEL, *(_OF_A_PAIR if before else ())]
            self._add_sums(model, reduced(names, summed, move, share, before and before[0]))

    def _add_sums(self, model: str, sums: Mapping[str, Array]) -> None:
        own = self._sums.setdefault(model, {})
        own |= {name: values + own.get(name, 0.0) for name, values in sums.items()}

    def tally(self, metric: str, threshold: float | None, unit: str) -> Tally:
        own, pairs = [], []
        for model, sums in self._sums.items():
            scale = 1 - divide(1, np.maximum(sums["units"], 2))
            columns = {name: sums[name] for name in _OWN[2:]}
            freedom = _freedom(sums["share_squares"], sums["squares"], sums["fourths"])
            own.append((model, columns | {"variance": sums["squares"] * scale, "freedom": freedom}))
            if "product" in sums:
                before = self._sums[self._baseline or ""]
                shares = np.maximum(sums["share_squares"], before["share_squares"])
                paired = {"own": sums["squares"], "baseline": before["squares"]}
                paired |= {name: sums[name] for name in ("product", "third")}
                paired = {name: values * scale for name, values in paired.items()}
                freedom = _freedom(shares, sums["change_squares"], sums["change_fourths"])
                pairs.append((model, paired | {"freedom": freedom, "share_squares": shares}))
        keys = {"metric": metric, "threshold": threshold, "unit": unit}
        return {
            table.name: pl.concat(
                by_owner(table, self._keys, self._owners, columns, model=model, **keys)
                for model, columns in found
            )
            for table, found in ((SPREADS, own), (PAIR_SPREADS, pairs))
            if found
        }


def by_owner(
    table: Table,
    slices: pl.Series,
    owners: list[list[Owner]],
    columns: Mapping[str, Array],
    **keys: object,
) -> pl.DataFrame:
    """Make rows of `table` from flat arrays of slices by owners. Its other columns are null."""
    named = [(place, *owner) for place, some in enumerate(owners) for owner in some]
    of_owners, classes, averages = zip(*named, strict=True)
    at, own = np.divmod(np.arange(len(slices) * len(named)), len(named))
    places = at * len(owners) + np.array(of_owners)[own]

    def column(name: str, kind: Any) -> pl.Series:
        if name in columns:
            return pl.Series(name, columns[name][places], kind, nan_to_null=True)
        if name == "slice":
            return slices.cast(kind).alias(name)[at]
        if name in ("class", "average"):
            return pl.Series(name, classes if name == "class" else averages, kind)[own]
        one = pl.Series(name, [keys.get(name)], kind)
        return one.new_from_index(0, len(at)) if len(at) else one.clear()

    return pl.DataFrame([column(name, kind) for name, kind in table.schema.items()])


def _freedom(share_squares: Array, squares: Array, fourths: Array) -> Array:
    """Count the units that the variance really rests on, by their shares and by their moves.

    For moves that are normal, three times the second ratio is the number of units.
    """
    return np.maximum(np.fmin(divide(1, share_squares) - 1, divide(3 * squares**2, fourths)), 1)
