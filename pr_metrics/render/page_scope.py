"""Which datasets, models and classes a page has room for."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from pr_metrics.result import Result

VIEW = ["dataset", "model"]
OWNER = [*VIEW, "class", "average"]
OVERALL = pl.col("slice") == "overall"

_MOST_VIEWS = 120
_MOST_MODELS = 24


@dataclass
class Scope:
    """A view is one model on one dataset. Each list has what matters most first."""

    datasets: list[str]
    models: list[str]
    share: float
    """How much of each budget may be used."""
    classes: list[str] = field(default_factory=list)
    positives: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def in_view(self) -> pl.Expr:
        return _among("dataset", self.datasets) & _among("model", self.models)

    def each(self, budget: int, groups: int = 1) -> int:
        """The rows that each of `groups` in each view gets."""
        views = len(self.datasets) * len(self.models)
        return max(int(budget * self.share / max(views * groups, 1)), 1)

    def owners(self, most: int) -> pl.Expr:
        """The averages, the positive classes, and the first `most` classes."""
        return pl.col("class").is_null() | _among("class", [*self.positives, *self.classes[:most]])

    def note(self, shown: int, count: int, sentence: str) -> None:
        if shown < count:
            self.left_out.append(sentence.format(f"{shown:,} of {count:,}"))


def scope_of(result: Result, history: pl.DataFrame, share: float) -> Scope:
    abouts = result.manifest["datasets"]
    failed = result.gates.filter(pl.col("status") == "failed")
    datasets = _distinct([*abouts] or history["dataset"])
    listed = [model for about in abouts.values() for model in about.get("models") or ()]
    models = _distinct(listed or history["model"])
    baseline = [name for name in models if name == result.manifest["config"]["baseline"]]
    others = [name for name in models if name not in baseline]
    ranked = _distinct([*failed["model"].unique(maintain_order=True), *others])
    kept = _distinct([*ranked[:1], *baseline, *ranked])[: max(int(_MOST_MODELS * share), 2)]
    places = _distinct([*failed["dataset"].unique(maintain_order=True), *datasets])
    scope = Scope(places[: max(int(_MOST_VIEWS * share) // max(len(kept), 1), 1)], kept, share)
    scope.positives = _distinct(
        abouts.get(name, {}).get("positive_label") for name in scope.datasets
    )
    scope.classes = _distinct(failed["class"].unique(maintain_order=True))
    scope.note(len(scope.datasets), len(datasets), "It shows {} datasets, the failing ones first.")
    scope.note(len(kept), len(models), "It shows {} models, the failing ones first.")
    return scope


def _among(column: str, names: list[str]) -> pl.Expr:
    return pl.col(column).is_in(pl.Series(names, dtype=pl.String).implode())


def _distinct(names: Iterable[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name is not None]
