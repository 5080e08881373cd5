"""Collects what one part's files turn out to hold: failures, bad rows, and notes on each file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.errors import UnreadableError
from pr_metrics.plumbing.arrays import Array, run_starts
from pr_metrics.rows.checks import Failure
from pr_metrics.rows.findings import EXAMPLES, Findings, shown
from pr_metrics.sources.batches import FILE
from pr_metrics.sources.files import Source
from pr_metrics.tally.tables import Table, Tally, stack

Fate = Literal[
    "counted", "defaulted", "unlabelled", "unplaced", "null_label", "lost", "set_aside", "invalid"
]
"""What became of a row. `count.ledger` explains each."""
Account = Callable[[pl.DataFrame, str | None, Fate], object]
"""Takes some rows, their model where each model has its own rows, and their fate."""

FOUND = "__found"
"""The column that says whether the truth table has a label for the row."""
GIVEN = "__given"
"""The column that holds the day on which a row's label was given."""

SET_ASIDE = Table(
    "set_aside",
    {"file": pl.String, "row": pl.Int64},
    {"reasons": pl.List(pl.String), "values": pl.String},
    "stack",
    "files",
)


def file_table(name: str, /, **columns: Any) -> Table:
    """Declare a table of notes, with one or more rows for each file."""
    return Table(name, {"file": pl.String}, columns, "stack", "files")


def file_starts(frame: pl.DataFrame) -> Array:
    """Find the row at which each file of a batch starts, and then the batch's end."""
    files = frame[FILE]
    return np.array([0, frame.height]) if files[0] == files[-1] else run_starts(files.to_numpy())


class Notes:
    """`account` is told of every row that is left out. Passes, which read again, give none."""

    def __init__(
        self, sources: Sequence[Source], set_aside: bool = False, account: Account | None = None
    ) -> None:
        self.sources = sources
        self.findings = Findings()
        self._sets_aside = set_aside
        self.account = account
        self._notes: dict[str, tuple[Table, list[tuple[Any, ...]]]] = {}
        self._aside: list[Tally] = []

    def runs(self, frame: pl.DataFrame) -> tuple[list[str], Array]:
        """Return the files of a batch, and the row at which each starts, then the batch's end."""
        files, starts = frame[FILE], file_starts(frame)
        return [self.sources[files[start]].path for start in starts[:-1].tolist()], starts

    def note(self, table: Table, rows: Iterable[tuple[Any, ...]]) -> None:
        self._notes.setdefault(table.name, (table, []))[1].extend(rows)

    def note_files(self, table: Table, frame: pl.DataFrame, **columns: Any) -> None:
        """Add a row to `table` for each file of `frame`.

        A column is one value for all files, or an array with one for each. `rows` is filled in.
        """
        if not frame.height:
            return
        files, starts = self.runs(frame)
        given = {"file": files, "rows": np.diff(starts), **columns}
        lists = (np.broadcast_to(np.array(given.get(n)), len(files)).tolist() for n in table.schema)
        self.note(table, zip(*lists, strict=True))

    def extremes(self, frame: pl.DataFrame, values: Array) -> dict[str, Array]:
        """Find the `low` and the `high` of `values` within each file of `frame`."""
        starts = self.runs(frame)[1][:-1] * (values.size // frame.height)
        flat = values.ravel()
        return {"low": np.minimum.reduceat(flat, starts), "high": np.maximum.reduceat(flat, starts)}

    def leave_out(self, frame: pl.DataFrame, model: str | None, fate: Fate) -> None:
        if self.account and frame.height:
            self.account(frame, model, fate)

    @contextmanager
    def refusing(self, frame: pl.DataFrame) -> Iterator[None]:
        """Note the files of a batch as unreadable, if the work on it shows that they are."""
        try:
            yield
        except UnreadableError as error:
            self.refuse_batch(frame, error)

    def refuse_batch(self, frame: pl.DataFrame, error: UnreadableError) -> None:
        for index in frame[FILE].unique():
            self.findings.refuse(self.sources[index], error)

    def without(
        self,
        frame: pl.DataFrame,
        failures: Sequence[Failure],
        model: str | None = None,
        lost: Array | None = None,
    ) -> pl.DataFrame:
        """Record the failures, and return the rows that have none.

        `lost` marks the rows whose only fault lies in a model's output.
        """
        good = np.ones(frame.height, bool)
        for failure in failures:
            good[failure.rows] = False
            self._record(frame, failure)
        if self._sets_aside:
            self._set_aside(frame, failures)
        lost = np.zeros(frame.height, bool) if lost is None else lost
        self.leave_out(frame.filter(lost), model, "lost")
        fate: Fate = "set_aside" if self._sets_aside else "invalid"
        self.leave_out(frame.filter(~good & ~lost), model, fate)
        return frame.filter(good)

    def _record(self, frame: pl.DataFrame, failure: Failure) -> None:
        places = frame.select(FILE, ROW)[failure.rows].with_columns(value=failure.values)
        by_file = places.group_by(FILE, maintain_order=True).agg(
            pl.len(), pl.col(ROW).head(EXAMPLES), pl.col("value").head(EXAMPLES)
        )
        for index, count, numbers, values in by_file.iter_rows():
            self.findings.add(
                failure.check,
                failure.message,
                file=self.sources[index].path,
                column=failure.column,
                severity="warning" if self._sets_aside else "error",
                failures=count,
                examples=[f"{shown(v)} (row {n})" for n, v in zip(numbers, values, strict=True)],
            )

    def _set_aside(self, frame: pl.DataFrame, failures: Sequence[Failure]) -> None:
        reasons = pl.concat(
            pl.DataFrame({"place": failure.rows.astype(np.int64)}).with_columns(
                reasons=pl.lit(f"{failure.column or 'row'}: {failure.check}")
            )
            for failure in failures
        )
        reasons = reasons.unique(maintain_order=True).group_by("place").agg("reasons").sort("place")
        bad = frame[reasons["place"]].with_columns(pl.col(pl.Binary).bin.encode("hex"))
        paths = pl.Series([source.path for source in self.sources])
        table = pl.DataFrame(
            {
                "file": paths.gather(bad[FILE]),
                "row": bad[ROW].cast(pl.Int64),
                "reasons": reasons["reasons"],
                "values": bad.drop(FILE, ROW, FOUND, GIVEN, strict=False)
                .to_struct()
                .struct.json_encode(),
            }
        )
        self._aside.append({"set_aside": table})

    def tally(self) -> Tally:
        tables = {
            name: pl.DataFrame(rows, table.schema, orient="row")
            for name, (table, rows) in self._notes.items()
        }
        findings = {"findings": self.findings.table()} if self.findings else {}
        return tables | stack(self._aside) | findings
