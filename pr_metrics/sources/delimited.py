"""CSV files. Arrow parses them, since polars fills a row that is cut short without a word."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice

import polars as pl
import pyarrow as pa
from pyarrow import csv

from pr_metrics.columns.coded import own_categories
from pr_metrics.columns.headers import (
    ROW,
    TITLE_ROWS,
    TWIN,
    match_columns,
    told_apart,
    with_twins,
    without_twins,
)
from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import UnreadableError, shareable
from pr_metrics.sources.cells import CellReader, rows_like
from pr_metrics.sources.columnar import Categories, Span
from pr_metrics.sources.dialect import Layout, find_layout
from pr_metrics.sources.lines import LONGEST_ROW, arrow_input, blocks, blocks_of_piece, count_lines
from pr_metrics.sources.source import Source

_QUOTED = r'"(?:[^"]|"")*"'
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


def header(source: Source, options: ReadOptions, wanted: Sequence[str]) -> list[str]:
    layout, _ = _open(source, options, wanted)
    return [name for name in told_apart(layout.names) if TWIN not in name] if layout else []


def read(
    source: Source,
    options: ReadOptions,
    wanted: Sequence[str],
    numeric: Collection[str],
    categories: Categories | None = None,
    span: Span | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield batches. The columns in `categories` may come with those types, and not as text."""
    layout, body = _open(source, options, wanted)
    if layout is None:
        return
    names = told_apart(layout.names)
    columns = with_twins(names, match_columns(names, wanted))
    is_single = not any(TWIN in name for name in columns)
    parser = _Parser(layout, {name: names.index(own) for name, own in columns.items()})
    cells = CellReader(options, numeric, categories, expect_point=layout.separator != ";")
    last, line = (b"", 0, 0), layout.lines_before_data + 1

    def cleaned(block: bytes, rows: range) -> Iterator[pl.DataFrame]:
        types = dict.fromkeys(categories or (), _DICTIONARY)
        types |= dict.fromkeys(numeric if cells.has_plain_numbers else (), pa.float64())
        for batch in parser.parse(block, rows, types if is_single else {}).iter_slices(500_000):
            yield cells.clean(without_twins(batch))

    if span:
        # Each piece reads its numbers as the start of the file shows them.
        for start in islice(parser.whole_records(body, line), 1):
            list(cleaned(*start))
        cells.fix_marks()
        body, line = _piece(source, options, span, line), max(line, span[0] + 1)
    for block, rows in parser.whole_records(body, line):
        for batch in cleaned(block, rows):
            yield batch
            last = block, batch[ROW][-1], rows.stop
    block, row, stop = last
    text = block.rsplit(b"\n", stop - row + 1)[row - stop - 1]
    cells.refuse_total(text.decode().split(layout.separator), row, has_seen_all=not span)


def _piece(source: Source, options: ReadOptions, span: Span, first_line: int) -> Iterator[bytes]:
    """Yield the blocks of a piece, without the lines above the `first_line` of the data."""
    above = max(first_line - 1 - span[0], 0)
    for block in _unescaped(blocks_of_piece(source, options.encoding, span), options):
        *skipped, block = block.split(b"\n", above)
        above -= len(skipped)
        yield block


def _open(
    source: Source, options: ReadOptions, wanted: Sequence[str]
) -> tuple[Layout | None, Iterator[bytes]]:
    """Return the file's layout, or None if it is empty, and the blocks below its header."""
    stream = _unescaped(blocks(source.path, options.encoding), options)
    needed = (options.header_row or TITLE_ROWS) + 20
    start = b""
    for block in stream:
        start += block
        if start.count(b"\n") >= needed or len(start) > LONGEST_ROW:
            break
    lines = [line.decode() for line in start.split(b"\n", min(needed, len(start)))[:-1]]
    layout = find_layout(lines, options, wanted)
    if layout is None:
        if any(block.strip(b" \t\n,;") for block in chain([start.partition(b"\n")[2]], stream)):
            raise UnreadableError(
                shareable(
                    f"The first {TITLE_ROWS} lines hold no column names. Set `read.header_row`."
                )
            )
        return None, stream
    return layout, chain([start.split(b"\n", layout.lines_before_data)[-1]], stream)


def _unescaped(stream: Iterator[bytes], options: ReadOptions) -> Iterator[bytes]:
    if options.escape and options.escape != '"':
        return (_with_doubled_quotes(block, options.escape) for block in stream)
    return stream


def _with_doubled_quotes(block: bytes, escape: str) -> bytes:
    mark = escape.encode()
    return mark.join(part.replace(mark + b'"', b'""') for part in block.split(mark * 2))


def _may_hold_empty_rows(batch: pl.DataFrame) -> bool:
    return not rows_like(batch, dict.fromkeys(batch.columns, r"^\s*$")).is_empty()


def _as_series(name: str, column: pa.ChunkedArray) -> pl.Series:
    if column.type != _DICTIONARY:
        return pl.Series(name, column)
    coded = column.combine_chunks()
    values = pl.Series(name, coded.dictionary).cast(own_categories())
    return values[pl.Series(coded.indices.view(pa.uint32()))]


class _Parser:
    """Splits blocks into records and fields, and refuses what could be split in two ways."""

    def __init__(self, layout: Layout, positions: dict[str, int]) -> None:
        self._layout = layout
        self._positions = positions
        self._separator = separator = rf"\x{ord(layout.separator):02x}"
        self._padding = padding = "" if layout.separator == " " else " *"
        self._plain = rf'[^" \n{separator}][^\n{separator}]*'
        field = f"{padding}(?:{_QUOTED}{padding}|{self._plain})?"
        self._record = rf"{field}(?:{separator}{field})*\n"

    def whole_records(self, body: Iterator[bytes], line: int) -> Iterator[tuple[bytes, range]]:
        """Cut the blocks so that none ends inside quotes, and yield each with its line numbers."""
        rest = b""
        for block in body:
            block, rest = rest + block, b""
            if b'"' in block:
                text = pl.Series([block.decode()])
                if not text.str.contains(rf"\A(?:{self._record})*\z")[0]:
                    rest = text.str.replace(rf"\A(?:{self._record})*", "")[0].encode()
                    block = block[: len(block) - len(rest)]
            if count := count_lines(block):
                yield self._without_padding(block), range(line, line + count)
                line += count
            if len(rest) > LONGEST_ROW:
                break
        if rest:
            raise UnreadableError(
                shareable(
                    f"A quote in line {line} is not closed where its field ends. "
                    'Close it, write a quote inside a field as "", '
                    "or check `read.separator`. Where Spark wrote \\\", set `read.escape` to '\\'."
                )
            )

    def parse(self, block: bytes, lines: range, types: Mapping[str, pa.DataType]) -> pl.DataFrame:
        """Parse a block into the wanted columns and ROW.

        The columns are text, unless the whole block is tidy and fits `types`, which is quicker.
        """
        # Two wanted names may mean one column, and each may need its own type.
        is_apart = len(set(self._positions.values())) == len(self._positions)
        by_position = {str(at): types[n] for n, at in self._positions.items() if n in types}
        for attempt in [by_position, {}] if by_position and is_apart else [{}]:
            with suppress(pa.ArrowInvalid):
                batch = self._fields(block, attempt)
                if batch.height != len(lines) or _may_hold_empty_rows(batch):
                    break
                return self._named(batch, pl.int_range(lines.start, lines.stop, eager=True))
        return self._parse_by_record(block, lines.start)

    def _without_padding(self, block: bytes) -> bytes:
        """Remove spaces before opening quotes, which Arrow would take for part of the text."""
        if not self._padding or b'"' not in block or b' "' not in block:
            return block
        fields = f" *({_QUOTED})|({self._plain})"
        return pl.Series([block.decode()]).str.replace_all(fields, "${1}${2}")[0].encode()

    def _fields(
        self, block: bytes, types: Mapping[str, pa.DataType], on_ragged: object = None
    ) -> pl.DataFrame:
        used = [str(position) for position in sorted(set(self._positions.values()))] or ["0"]
        table = csv.read_csv(
            arrow_input(block),
            csv.ReadOptions(
                column_names=[str(position) for position in range(len(self._layout.names))],
                block_size=len(block) + 1 if on_ragged else 1 << 20,
                use_threads=on_ragged is None,
            ),
            csv.ParseOptions(
                delimiter=self._layout.separator,
                newlines_in_values=b'"' in block,
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(
                include_columns=used,
                column_types={**dict.fromkeys(used, pa.string()), **types},
                null_values=[""],
                check_utf8=False,
            ),
        )
        return pl.DataFrame([_as_series(name, table[name]) for name in used])

    def _parse_by_record(self, block: bytes, first: int) -> pl.DataFrame:
        """Parse a block that has empty rows, quoted line breaks or a fault. This is slower."""
        text = pl.Series([block.decode()]).str.extract_all(self._record)[0]
        heights = text.str.count_matches("\n", literal=True).cast(pl.Int64)
        empty = r'\s*(?:"\s*")?\s*'
        filled = ~text.str.contains(rf"\A{empty}(?:{self._separator}{empty})*\z")
        text, lines = text.filter(filled), (heights.cum_sum() - heights + first).filter(filled)
        if text.is_empty():
            return pl.DataFrame()
        ragged: list[csv.InvalidRow] = []

        def note(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "error"

        try:
            batch = self._fields(text.str.join("")[0].encode(), {}, note)
        except pa.ArrowInvalid:
            # Arrow's message quotes whole lines, with the columns that are not used.
            if not ragged:
                raise UnreadableError(
                    shareable(
                        f"The file is not valid CSV, in line {lines[0]} or later. "
                        "Check its quotes, and `read.separator`."
                    )
                ) from None
            row = ragged[0]
            raise UnreadableError(
                shareable(
                    f"Line {lines[row.number - 1]} has {row.actual_columns} fields where the "
                    f"header has {row.expected_columns}. Repair or remove that line, "
                    "or check `read.separator` and `read.header_row`."
                )
            ) from None
        return self._named(batch, lines)

    def _named(self, batch: pl.DataFrame, lines: pl.Series) -> pl.DataFrame:
        columns = {name: batch[str(position)] for name, position in self._positions.items()}
        return pl.DataFrame(columns | {ROW: lines})
