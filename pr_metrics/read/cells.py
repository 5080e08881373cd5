"""Cells of CSV files and workbooks: padding, missing values, and the decimal mark."""

from collections.abc import Collection

import polars as pl

from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import UnreadableError
from pr_metrics.read.headers import ROW
from pr_metrics.read.values import to_canonical

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_LEADING = r"[-+]?[1-9][0-9]{0,2}"


def _grouped(mark: str) -> str:
    """Numbers in groups of three digits, where `mark` is the decimal mark."""
    group = "[,' \u00a0\u202f\u2019]" if mark == "." else "[.' \u00a0\u202f\u2019]"
    return rf"^{_LEADING}(?:{group}[0-9]{{3}})+(?:[{mark}][0-9]+)?$"


def _two_ways(mark: str) -> str:
    """Numbers such as 1,234, where `mark` could set off decimals or thousands."""
    return rf"^{_LEADING}[{mark}][0-9]{{3}}$"


_WITH_COMMA = rf"^[-+]?[0-9]*,[0-9]+{_EXPONENT}$"


class CellReader:
    """Cleans the batches of one file, and remembers whether it has shown a decimal comma."""

    def __init__(self, options: ReadOptions, numeric: Collection[str], typed: bool = False) -> None:
        """`typed` says that numbers with a point were stored as numbers, as in a workbook."""
        self._missing = ["", *(text.strip() for text in options.null_values)]
        self._numeric = numeric
        self._stated = options.decimal
        self._typed = typed
        self._comma = options.decimal == ","

    def clean(self, batch: pl.DataFrame) -> pl.DataFrame:
        """`batch` holds text columns and ROW."""
        columns = {cells.name: self._trimmed(cells) for cells in batch if cells.name != ROW}
        numbers = {
            name: cells.cast(pl.Float64, strict=False)
            for name, cells in columns.items()
            if name in self._numeric
        }
        unparsed = [n for n in numbers if numbers[n].null_count() > columns[n].null_count()]
        if self._stated is None and not self._comma:
            self._comma = any(_shows_comma(columns[name]) for name in unparsed)
        for name, cells in columns.items():
            if name not in numbers:
                columns[name] = self._as_values(cells)
            elif name in unparsed or self._comma:
                columns[name] = self._as_numbers(cells, batch[ROW])
            else:
                columns[name] = numbers[name]
        return pl.DataFrame([*columns.values(), batch[ROW]])

    def _trimmed(self, cells: pl.Series) -> pl.Series:
        cells = cells.str.strip_chars()
        missing = cells == "" if len(self._missing) == 1 else cells.is_in(self._missing)
        return cells.set(missing.fill_null(False), None) if missing.any() else cells

    def _as_values(self, cells: pl.Series) -> pl.Series:
        # Only a whole column of them tells the number 1,0 from a list of two classes.
        if self._comma and cells.str.contains("^-?[0-9]+,0+$").all():
            cells = cells.str.replace(",", ".", literal=True)
        return to_canonical(cells)

    def _as_numbers(self, cells: pl.Series, rows: pl.Series) -> pl.Series:
        mark, other = (",", ".") if self._comma else (".", ",")
        cells = cells.str.replace("\u2212", "-", literal=True)
        if cells.str.contains(f"[{other}' \u00a0\u202f\u2019]").any():
            grouped = cells.str.contains(_grouped(mark))
            unclear = cells.str.contains(_two_ways(other))
            if self._typed and other == ".":
                grouped &= ~unclear
            elif self._stated is None and unclear.any():
                raise UnreadableError(
                    f"{cells.filter(unclear)[0]!r} in row {rows.filter(unclear)[0]} could have "
                    "decimals or thousands. Set `read.decimal` to ',' or '.'.",
                    column=cells.name,
                )
            if grouped.any():
                bare = cells.str.replace_all(f"[^-0-9{mark}]", "")
                cells = bare.zip_with(grouped.fill_null(False), cells)
        if self._comma:
            pointed = cells.str.replace(",", ".", literal=True)
            cells = pointed.zip_with(cells.str.contains(_WITH_COMMA).fill_null(False), cells)
        numbers = cells.cast(pl.Float64, strict=False)
        return numbers if numbers.null_count() == cells.null_count() else cells


def _shows_comma(cells: pl.Series) -> bool:
    comma = cells.str.contains(f"{_WITH_COMMA}|{_grouped(',')}") & cells.str.contains(",")
    return (comma & ~cells.str.contains(_two_ways(","))).any()
