"""The part of a task that counts its rows, and looks at the counts of a whole dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from pr_metrics.columns.ids import as_ids
from pr_metrics.config.plan import Plan
from pr_metrics.count.mistakes import rows_of
from pr_metrics.plumbing.jobs import Workers
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.sources.source import Source
from pr_metrics.tally.tables import Tally

Work = Callable[[Plan, Sequence[Part], Workers], Tally]


@dataclass(frozen=True)
class Pass:
    """Work that needs the rows of all files together, such as sorting the scores."""

    name: str
    work: Work
    depends_on: object = None
    """What its result depends on, besides the files and the plan's fingerprint."""
    reads: Literal["rows", "keys"] = "rows"
    """What it takes of that which counting kept."""
    is_shared: bool = True
    """Whether it leaves all rows to its workers, so that a cluster may be those."""


class TaskCounter(ABC):
    """Its methods stand in the order in which a run calls them."""

    def passes_read_rows(self, plan: Plan) -> bool:
        """Whether the plan is sure to need passes, so that counting should keep the rows."""
        return False

    @abstractmethod
    def count(self, plan: Plan, part: Part, by_file: bool) -> Tally:
        """Validate and count a part. With `by_file`, each table keeps a `file` column."""

    def join_shares(self, tallies: Sequence[Tally]) -> Tally | None:
        """Join the counts of one set's units, or return None if one job would count otherwise."""
        return None

    def days_are_apart(self, tally: Tally) -> bool:
        """Whether no unit spans two days, so that each day can be counted and cached alone."""
        return False

    def settle_classes(self, plan: Plan, tally: Tally, findings: Findings) -> tuple[str, ...]:
        """Return the dataset's classes, which no single file need show in full."""
        return plan.classes or ()

    def must_recount(self, plan: Plan, tally: Tally, classes: tuple[str, ...]) -> bool:
        """Whether knowing `classes` beforehand would have changed the counts."""
        return False

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:  # noqa: B027
        """Add findings about the mistakes that are typical of this task."""

    def passes(self, plan: Plan, tally: Tally) -> Iterable[Pass]:
        """List the passes that the plan's metrics need, once the data is known to be valid."""
        return ()

    def look_up(
        self,
        plan: Plan,
        reader: TaskReader,
        source: Source,
        truth: Sequence[Source],
        mistakes: pl.DataFrame,
    ) -> pl.DataFrame:
        """Fill in what the cache does not hold of some `mistakes` that all lie in `source`.

        `truth` is the files of labels that go with it, or that it is one of.
        """
        name = plan.columns.id or ""
        rows = rows_of(source, wanted_predictions(plan, reader), [name], mistakes["row"])
        return mistakes.with_columns(id=as_ids(rows[name]).cast(pl.String))
