"""One sheet of a workbook."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import fastexcel
import polars as pl

from pr_metrics import storage
from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import UnreadableError, did_you_mean, listed
from pr_metrics.read.cells import CellReader
from pr_metrics.read.files import Source
from pr_metrics.read.headers import ROW, TITLE_ROWS, check_title, find_header, match_columns
from pr_metrics.read.values import to_text


def header(source: Source, options: ReadOptions, wanted: Sequence[str]) -> list[str]:
    with _refusals():
        found = _find_sheet(source, options, wanted)
    return found[3] if found else []


def read(
    source: Source, options: ReadOptions, wanted: Sequence[str], numeric: Collection[str]
) -> Iterator[pl.DataFrame]:
    with _refusals():
        found = _find_sheet(source, options, wanted)
        if found is None:
            return
        workbook, sheet, top, names = found
        texts = _load(workbook, sheet, "string")
        numbers = _load(workbook, sheet, "float")
    columns = {
        name: _exact(texts.to_series(names.index(own)), numbers.to_series(names.index(own)))
        for name, own in match_columns(names, wanted).items()
    }
    filled = texts.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    rows = pl.int_range(1, texts.height + 1, eager=True)
    table = pl.DataFrame(columns | {ROW: rows}).filter(filled & (rows > top + 1))
    cells = CellReader(options, numeric, typed=True)
    for batch in table.iter_slices(500_000):
        yield cells.clean(batch)


def _find_sheet(
    source: Source, options: ReadOptions, wanted: Sequence[str]
) -> tuple[Any, str, int, list[str]] | None:
    """The workbook, the sheet, the header's index and its names. None if all is empty."""
    content = storage.read_bytes(source.path)
    if not content:
        return None
    workbook = fastexcel.read_excel(content)
    if options.sheet is not None and options.sheet not in workbook.sheet_names:
        raise UnreadableError(
            f"`read.sheet` is {options.sheet!r}, but there is no such sheet. "
            + did_you_mean(options.sheet, workbook.sheet_names)
        )
    tables = {}
    for sheet in workbook.sheet_names if options.sheet is None else [options.sheet]:
        texts = _load(workbook, sheet, "string")
        if texts.is_empty():
            continue
        rows = texts.head(options.header_row or TITLE_ROWS).fill_null("").rows()
        top = options.header_row - 1 if options.header_row else find_header(rows, wanted)
        tables[sheet] = (rows, top) if top is not None and top < len(rows) else ([()], 0)
    # A sheet of notes names none of the columns. Of two that do, neither may be left out unsaid.
    fitting = [name for name, (rows, top) in tables.items() if match_columns(rows[top], wanted)]
    sheets = fitting or list(tables)
    if len(sheets) > 1:
        raise UnreadableError(
            f"The table could be on several sheets: {listed(map(repr, sheets))}. Set `read.sheet`."
        )
    if not sheets:
        return None
    rows, top = tables[sheets[0]]
    if not any(rows[top]):
        raise UnreadableError("No row of column names was found. Check `read.header_row`.")
    if options.header_row is None:
        check_title(rows[:top], rows[top])
    return workbook, sheets[0], top, [name.strip() for name in rows[top]]


def _load(workbook: Any, sheet: str, dtype: str) -> pl.DataFrame:
    return workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _exact(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds a number that it gives as text, and adds midnight to a date."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    exact = to_text(numbers).zip_with(rounded, texts)
    return exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A Rust panic arrives as a BaseException whose class cannot be imported.
        panic = type(error).__name__ == "PanicException"
        if not panic and not isinstance(error, fastexcel.FastExcelError):
            raise
        cause = str(error).partition("\n")[0]
        raise UnreadableError(
            f"The workbook is damaged, protected or not a workbook ({cause}). "
            "Save it again, or set the dataset's `format`."
        ) from None
