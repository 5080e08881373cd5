"""Cells of CSV files and workbooks: padding, missing values, and the decimal mark."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from pr_metrics.columns.headers import ROW
from pr_metrics.columns.values import to_canonical, to_text
from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import DamagedError, UnreadableError, shareable
from pr_metrics.sources.columnar import Categories

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_LEADING = r"[-+]?[1-9][0-9]{0,2}"


def _grouped(mark: str) -> str:
    """Return a pattern for numbers in groups of three digits, with `mark` before the decimals."""
    group = "[,' \u00a0\u202f\u2019]" if mark == "." else "[.' \u00a0\u202f\u2019]"
    return rf"^{_LEADING}(?:{group}[0-9]{{3}})+(?:[{mark}][0-9]+)?$"


def _two_ways(mark: str) -> str:
    """Return a pattern for numbers such as 1,234, where `mark` could mean either thing."""
    return rf"^{_LEADING}[{mark}][0-9]{{3}}$"


_WITH_COMMA = rf"^[-+]?[0-9]*,[0-9]+{_EXPONENT}$"
_SMALL_WITH_EXPONENT = r"^-?[0-9]\.[0-9]+[eE]\+0[0-3]$"
"""As NumPy's savetxt spells a class. A larger one may be an id that a spreadsheet has rounded."""


class CellReader:
    """Cleans the batches of one file, and remembers which decimal mark it has shown."""

    def __init__(
        self,
        options: ReadOptions,
        numeric: Collection[str],
        categories: Categories | None = None,
        *,
        expect_point: bool = True,
    ) -> None:
        """Without `expect_point`, 1.234 is in doubt until another number shows a decimal point."""
        self._missing = ["", *(text.strip() for text in options.null_values)]
        self._numeric, self._categories = numeric, categories or {}
        self._stated = options.decimal
        self._comma = options.decimal == ","
        self._point = options.decimal == "." or expect_point
        self._fixed_marks: tuple[bool, bool] | None = None
        self._sums: dict[str, float] = {}
        self._last: dict[str, float] = {}

    @property
    def has_plain_numbers(self) -> bool:
        """Whether any parser may read the numbers, since no mark or spelling is in question."""
        return self._point and not self._comma and len(self._missing) == 1

    def fix_marks(self) -> None:
        """From now on, refuse a batch that shows a new decimal mark.

        That is for a piece of a file, since the other pieces would not learn of it.
        """
        self._fixed_marks = self._comma, self._point

    def clean(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Trim a batch of text columns and ROW, mark missing values, and parse the numbers.

        Text may be Categorical, and plain numbers may be parsed already.
        """
        _refuse_repeated_header(batch)
        columns = {cells.name: self._trimmed(cells) for cells in batch if cells.name != ROW}
        numbers = {
            name: cells.cast(pl.Float64, strict=False)
            for name, cells in columns.items()
            if name in self._numeric
        }
        unparsed = [n for n in numbers if numbers[n].null_count() > columns[n].null_count()]
        if self._stated is None and not self._comma:
            self._comma = any(_shows_comma(columns[name]) for name in unparsed)
        if not self._point and not self._comma:
            self._point = any(_shows_point(columns[name]) for name in numbers)
        if self._fixed_marks not in (None, (self._comma, self._point)):
            raise DamagedError("the other pieces do not know this decimal mark")
        for name, cells in columns.items():
            if isinstance(batch[name].dtype, pl.Categorical):
                values = self._as_values(cells).cast(self._categories[name])
                columns[name] = values[batch[name].to_physical()]
            elif name not in numbers:
                columns[name] = self._as_values(cells)
            elif name in unparsed or self._comma or not self._point:
                columns[name] = self._as_numbers(cells, batch[ROW])
            else:
                columns[name] = numbers[name]
        for name in numbers:
            if columns[name].dtype.is_float() and batch.height:
                self._sums[name] = self._sums.get(name, 0) + float(columns[name].sum())
                self._last[name] = columns[name][-1] or 0
        return pl.DataFrame([*columns.values(), batch[ROW]])

    def refuse_total(self, last_row: Sequence[str], row: int, has_seen_all: bool = True) -> None:
        """Raise if the last row holds totals, which would count as one more prediction.

        A class or a slice may be called Total too, so the row must also have an empty cell, or a
        number that is the sum of those above it.
        """
        cells = [cell.strip(' "') for cell in last_row]
        is_sum = not has_seen_all or any(
            last and math.isclose(self._sums[name] - last, last, rel_tol=0.005)
            for name, last in self._last.items()
        )
        if (is_sum or not all(cells)) and _TOTAL.fullmatch(next(filter(None, cells), "")):
            raise UnreadableError(
                shareable(f"Row {row} holds totals, not a prediction. Remove it.")
            )

    def _trimmed(self, cells: pl.Series) -> pl.Series:
        """Of a Categorical column, only the distinct texts are returned."""
        if cells.dtype.is_float():
            return cells
        cells = _texts(cells).str.strip_chars()
        missing = cells == "" if len(self._missing) == 1 else cells.is_in(self._missing)
        return cells.set(missing.fill_null(False), None) if missing.any() else cells

    def _as_values(self, cells: pl.Series) -> pl.Series:
        # Only a whole column of them tells the number 1,0 from a list of two classes.
        if self._comma and cells.str.contains("^-?[0-9]+,0+$").all():
            cells = cells.str.replace(",", ".", literal=True)
        if (has_exponent := cells.str.contains(_SMALL_WITH_EXPONENT).fill_null(False)).any():
            spelt = to_text(cells.cast(pl.Float64, strict=False))
            cells = spelt.zip_with(has_exponent, cells)
        return to_canonical(cells)

    def _as_numbers(self, cells: pl.Series, rows: pl.Series) -> pl.Series:
        mark, other = (",", ".") if self._comma else (".", ",")
        cells = cells.str.replace("\u2212", "-", literal=True)
        if self._stated is None:
            doubtful = other if self._comma or self._point else ".,"
            if (unclear := cells.str.contains(_two_ways(doubtful))).any():
                raise UnreadableError(
                    shareable(
                        f"{cells.filter(unclear)[0]!r} in row {rows.filter(unclear)[0]} could have "
                        "decimals or thousands. Set `read.decimal` to ',' or '.'.",
                        repr(cells.filter(unclear)[0]),
                    ),
                    column=cells.name,
                )
        if (grouped := cells.str.contains(_grouped(mark))).any():
            bare = cells.str.replace_all(f"[^-0-9{mark}]", "")
            cells = bare.zip_with(grouped.fill_null(False), cells)
        if self._comma:
            pointed = cells.str.replace(",", ".", literal=True)
            cells = pointed.zip_with(cells.str.contains(_WITH_COMMA).fill_null(False), cells)
        numbers = cells.cast(pl.Float64, strict=False)
        return numbers if numbers.null_count() == cells.null_count() else cells


def rows_like(batch: pl.DataFrame, patterns: Mapping[str, str]) -> pl.DataFrame:
    """Keep the rows in which every column matches. A number matches where it is null."""
    for name in sorted(patterns, key=lambda name: batch[name].dtype == pl.String):
        cells, pattern = batch[name], patterns[name]
        if cells.dtype.is_float():
            found = cells.is_null()
        elif (found := _texts(cells).str.contains(pattern)).any() and cells.dtype != pl.String:
            found = found.gather(cells.to_physical())
        if not found.any():
            return batch.clear()
        batch = batch.filter(found)
    return batch


def _texts(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.Categorical):
        return cells.dtype.categories.to_series().alias(cells.name)
    return cells


def _refuse_repeated_header(batch: pl.DataFrame) -> None:
    names = [name for name in batch.columns if name != ROW]
    # A name would not have been parsed as a number.
    if len(names) < 2 or any(batch[name].dtype.is_float() for name in names):
        return
    patterns = {name: rf"(?i)^\s*{pl.escape_regex(name.strip())}\s*$" for name in names}
    if (found := rows_like(batch, patterns)).height:
        raise UnreadableError(
            shareable(
                f"Row {found[ROW][0]} repeats the column names. Remove it or set `read.header_row`."
            )
        )


def _shows_point(cells: pl.Series) -> bool:
    return (cells.str.contains(".", literal=True) & ~cells.str.contains(_grouped(","))).any()


def _shows_comma(cells: pl.Series) -> bool:
    comma = cells.str.contains(f"{_WITH_COMMA}|{_grouped(',')}") & cells.str.contains(",")
    return (comma & ~cells.str.contains(_two_ways(","))).any()
