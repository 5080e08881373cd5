"""One JSON object a line, or a list of them. A column's type may differ from batch to batch."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import json as arrow_json

from pr_metrics.columns.headers import ROW, match_columns
from pr_metrics.columns.values import in_lists
from pr_metrics.config.plan import POSITION
from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import DamagedError, UnreadableError, listed, shareable
from pr_metrics.sources.columnar import Span
from pr_metrics.sources.lines import arrow_input, blocks, blocks_of_piece, numbered_lines
from pr_metrics.sources.source import Source
from pr_metrics.tally.spelling import as_text

_EXACT_IN_FLOAT = 2**53


def header(source: Source, options: ReadOptions, wanted: Sequence[str]) -> list[str]:
    """Return the keys. One may first appear late, so this reads until all wanted are seen."""
    return [key.strip() for key in _keys(_objects(source, options), wanted)]


def read(
    source: Source,
    options: ReadOptions,
    wanted: Sequence[str],
    numeric: Collection[str],
    span: Span | None = None,
) -> Iterator[pl.DataFrame]:
    keys = match_columns(_keys(_objects(source, options, span), wanted), wanted)
    if span and keys != match_columns(_keys(islice(_objects(source, options), 1), wanted), wanted):
        raise DamagedError("the pieces differ in their keys")
    for block, lines in _objects(source, options, span):
        columns = _typed_columns(block, lines, set(keys.values()))
        if columns is None:
            objects = _parse_each(lines)
            columns = {key: json_column([row.get(key) for row in objects]) for key in keys.values()}
        batch = pl.DataFrame(
            {name: columns[key] for name, key in keys.items()} | {ROW: lines["line"]}
        )
        yield from batch.iter_slices(500_000)


def _keys(objects: Iterable[tuple[bytes, pl.DataFrame]], wanted: Sequence[str]) -> list[str]:
    keys: dict[str, None] = {}
    for block, lines in objects:
        if (table := _arrow_table(block, lines)) is not None:
            keys |= dict.fromkeys(table.column_names)
        else:
            keys |= {key: None for row in _parse_each(lines) for key in row}
        # A nested field is found through the key that it starts with.
        starts = ({name, re.split(r"[.\[]", name)[0]} for name in wanted if name != POSITION)
        if wanted and all(own & keys.keys() for own in starts):
            break
    return list(keys)


def _objects(
    source: Source, options: ReadOptions, span: Span | None = None
) -> Iterator[tuple[bytes, pl.DataFrame]]:
    """Yield each block, with a table of its lines that are not blank."""
    first = span[0] + 1 if span else 1
    stream = blocks_of_piece(source, options.encoding, span) if span else _as_lines(source, options)
    for block in stream:
        lines = numbered_lines(block, first).with_columns(pl.col("text").str.strip_chars())
        first += lines.height
        lines = lines.filter(pl.col("text") != "")
        whole = lines["text"].str.starts_with("{") & lines["text"].str.ends_with("}")
        if not whole.all():
            _, line = lines.filter(~whole).row(0)
            raise _not_an_object(line, "")
        if lines.height:
            yield block, lines


def _as_lines(source: Source, options: ReadOptions) -> Iterator[bytes]:
    """Pass the blocks on. A file that is one JSON value is loaded whole, and gets a line a row."""
    with closing(blocks(source.path, options.encoding, bool(options.rows))) as stream:
        start = next(stream, b"")
        first, _, rest = start.lstrip().partition(b"\n")
        is_one_object = first.strip() == b"{" or (bool(options.rows) and not rest.strip())
        if not (first.startswith(b"[") or (first and is_one_object)):
            yield from chain([start] if start else [], stream)
            return
        try:
            whole = json.loads(start + b"".join(stream), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise UnreadableError(
                shareable(
                    f"The file is not one whole JSON {'array' if first[:1] == b'[' else 'object'} "
                    f"({error}). Write an array of objects, or one object a line."
                )
            ) from None
    items = whole if isinstance(whole, list) else _rows_in(whole, options.rows)
    for at in range(0, len(items), 50_000):
        yield "".join(f"{json.dumps(item)}\n" for item in items[at : at + 50_000]).encode()


def _rows_in(whole: dict[str, Any], key: str | None) -> list[Any]:
    """Without a `key`, take the one list of objects that there is."""
    lists = dict(_lists_in(whole))
    filled = [name for name, items in lists.items() if items]
    if (key := key or (filled[0] if len(filled) == 1 else None)) in lists:
        return lists[key or ""]
    found = f"Its lists of objects are {listed(filled)}" if filled else "It has no list of objects"
    lack = f"has no list under {key!r}" if key else "does not say which key holds the rows"
    raise UnreadableError(
        shareable(
            f"The file is one JSON object, and {lack}. {found}. Set `read.rows`, or write one "
            "object a line.",
            listed(filled),
        )
    )


def _lists_in(value: dict[str, Any], above: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from _lists_in(inner, f"{above}{key}.")
        elif isinstance(inner, list) and all(isinstance(item, dict) for item in inner):
            yield above + key, inner


def _arrow_table(block: bytes, lines: pl.DataFrame, texts: Sequence[str] = ()) -> Any:
    """Parse a block with Arrow. Return None if its types are mixed or a line is broken."""
    # Arrow recurses without a limit, and misplaces the nulls that lead a list.
    if lines["text"].str.contains(r"\[\s*null").any() or _is_deep(lines["text"]):
        return None
    try:
        table = arrow_json.read_json(
            arrow_input(block),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            arrow_json.ParseOptions(pa.schema([(key, pa.string()) for key in texts])),
        )
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    return table if table.num_rows == lines.height else None


def _is_deep(text: pl.Series) -> bool:
    long = text.filter(text.str.len_bytes() > 500)
    return (long.str.count_matches(r"[\[{]") > 250).any()


def _typed_columns(
    block: bytes, lines: pl.DataFrame, keys: set[str]
) -> dict[str, pl.Series] | None:
    """Return the columns as Arrow reads them, or None if that would change a value."""
    table = _arrow_table(block, lines)
    if table is None:
        return None
    if times := [f.name for f in table.schema if f.name in keys and pa.types.is_timestamp(f.type)]:
        table = _arrow_table(block, lines, times)
    columns = {}
    for key in keys:
        if key not in table.column_names:
            columns[key] = pl.repeat(None, lines.height, eager=True)
            continue
        columns[key] = column = pl.Series(table[key])
        values = column.explode() if column.dtype == pl.List else column
        if values.dtype.is_temporal() or (
            values.dtype.is_float() and (values.abs() >= _EXACT_IN_FLOAT).any()
        ):
            return None
    return columns


def _parse_each(lines: pl.DataFrame) -> list[dict[str, Any]]:
    decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode
    objects = []
    for text, line in lines.iter_rows():
        try:
            objects.append(decode(text))
            if "\\ud" in text or "\\uD" in text:
                json.dumps(objects[-1], ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "reason", error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"{error.msg}, at character {error.colno}"
            raise _not_an_object(line, f" ({cause})") from None
    return objects


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return unique


def json_column(values: list[Any]) -> pl.Series:
    """Make a column of one type from JSON values, or of text if no other type holds them all."""
    kinds = {type(value) for value in values} - {type(None)}
    if dict in kinds and len(kinds) > 1:
        raise UnreadableError(
            shareable(
                "A key holds objects in some lines and other values in others. Give it one type."
            ),
            check="type",
        )
    try:
        return _typed(values)
    except (pa.ArrowException, OverflowError, pl.exceptions.PolarsError):
        # Such as [[0, 8, "PER"]]. Whoever needs its parts takes them from the JSON.
        return pl.Series([_spelt(value) for value in values], dtype=pl.String)


def _typed(values: list[Any], nested: bool = False) -> pl.Series:
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {list} and not nested:
        items = _typed([item for value in values for item in value or ()], nested=True)
        return in_lists(items, [None if value is None else len(value) for value in values])
    if kinds <= {bool}:
        return pl.Series(values, dtype=pl.Boolean if kinds else pl.Null)
    if kinds <= {int, float} and all(abs(v) < _EXACT_IN_FLOAT for v in values if type(v) is int):
        return pl.Series(values, dtype=pl.Float64 if float in kinds else pl.Int64)
    if dict in kinds or (nested and list in kinds):
        return pl.Series(pa.array(values))
    return pl.Series([_spelt(value) for value in values], dtype=pl.String)


def _spelt(value: Any) -> str | None:
    if value is None:
        return None
    return (
        json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else as_text(value)
    )


def _not_an_object(line: int, cause: str) -> UnreadableError:
    return UnreadableError(
        shareable(
            f"Line {line} is not one whole JSON object{cause}. Write one object a "
            "line, as pandas does with to_json(orient='records', lines=True)."
        )
    )
