"""Encodes a large metrics table as Parquet while it is derived, so that it is never held whole."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import polars as pl

from pr_metrics.config.plan import Plan
from pr_metrics.pipeline.tables import Pieces, joined
from pr_metrics.result import main_rows
from pr_metrics.storage.scratch import scratch_file, writing_scratch

_LARGE = 2**19
_ROWS_AT_ONCE = 2**17
_NAMES = ("dataset", "model", "slice", "class", "average")
_LISTS = ("slice_by", "slice_values")
_FEW_VALUES = ("threshold", "k", "support", "rows", "labels")


class LargeMetrics:
    def __init__(self, plans: Iterable[Plan]) -> None:
        self._main_rows = main_rows({t for plan in plans for t in plan.report.gate_thresholds})
        self.parquet: IO[bytes] | None = None
        """The whole table in a temporary file, if it turned out to be large."""
        self._writer: Any = None
        self._last = pl.DataFrame()
        """One row of what was written, which shows its columns."""

    def thinned(self, pieces: Pieces) -> Iterator[tuple[str, pl.DataFrame]]:
        """Pass the pieces on. Of a large metrics table, only the main rows get through."""
        waiting: list[pl.DataFrame] = []
        with ThreadPoolExecutor(1) as pool:
            writing = None
            for name, piece in pieces:
                if name != "metrics":
                    yield name, piece
                    continue
                # One slice alone may have millions of thresholds.
                for rows in piece.iter_slices(_ROWS_AT_ONCE) if piece.height else [piece]:
                    waiting.append(rows)
                    if sum(map(len, waiting)) >= (_ROWS_AT_ONCE if writing else _LARGE):
                        if writing:
                            yield "metrics", writing.result()
                        writing, waiting = pool.submit(self._write, waiting), []
            if writing:
                yield "metrics", writing.result()
                waiting = [self._write(waiting)]
                with writing_scratch():
                    self._writer.close()
                    self.parquet.flush()  # type: ignore[union-attr]
        yield from (("metrics", piece) for piece in waiting)

    def _write(self, pieces: list[pl.DataFrame]) -> pl.DataFrame:
        table = joined("metrics", [self._last, *pieces]).slice(self._last.height)
        with writing_scratch():
            if table.columns != self._last.columns:
                self._start_anew(table.clear())
            self._writer.write_table(_to_arrow(table))
        self._last = table[[0]] if table.height else self._last
        return table[table.select(self._main_rows).to_series().arg_true()]

    def _start_anew(self, empty: pl.DataFrame) -> None:
        """Open the file. If a later dataset has more metrics, copy the rows so far into it."""
        from pyarrow.parquet import ParquetFile, ParquetWriter

        if earlier := self.parquet:
            self._writer.close()
        texts = [name for name in empty.columns if empty[name].dtype == pl.String]
        lists = [f"{name}.list.element" for name in _LISTS]
        self.parquet = scratch_file()
        self._writer = ParquetWriter(
            self.parquet,
            _to_arrow(empty).schema,
            use_dictionary=[*texts, *lists, *_FEW_VALUES],
            write_statistics=["dataset", "model", "slice"],
            write_batch_size=2**14,
            # Readers then see plain text where it was handed over as a dictionary.
            store_schema=False,
        )
        for batch in ParquetFile(earlier).iter_batches(_ROWS_AT_ONCE) if earlier else ():
            rows = pl.concat([empty, pl.DataFrame(batch)], how="diagonal")
            self._writer.write_table(_to_arrow(rows))


def _to_arrow(table: pl.DataFrame) -> Any:
    """Hand the names over as dictionaries, since they stay the same for all rows of a curve.

    The lists need no comparing. A slice starts with a class or an average other than its last.
    """
    import pyarrow as pa

    is_first = np.arange(table.height) == 0
    for name in _NAMES:
        is_first[1:] |= table[name][1:].ne_missing(table[name][:-1]).to_numpy()
    firsts = table[[*_NAMES, *_LISTS]][np.flatnonzero(is_first)].to_arrow()
    coded = pa.dictionary(pa.int32(), pa.large_string())
    runs, columns = np.cumsum(is_first, dtype=np.int32) - 1, {}
    for name, column in zip(firsts.column_names, firsts.columns, strict=True):
        columns[name] = column.cast(pa.large_list(coded) if name in _LISTS else coded).take(runs)
    numbers = table.drop(*columns).to_arrow()
    return pa.table({n: columns[n] if n in columns else numbers[n] for n in table.columns})
