"""Converts a column of tags or of offsets into spans, and lists what must be checked."""

import ast
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.columns.coded import ClassSets, Coded, code, tidied
from pr_metrics.columns.headers import excerpt
from pr_metrics.columns.values import in_lists, to_list, to_number, to_text
from pr_metrics.config.plan import speller
from pr_metrics.errors import UnreadableError, listed, shareable
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.convert import TRUTH, Converter, Field
from pr_metrics.schemas.predictions import VALUE, Requirement, Role
from pr_metrics.tasks.spans.offsets import in_characters
from pr_metrics.tasks.spans.tags import class_of, decode, tag_requirement

_value = pl.col(VALUE)
_LABELS = ("label", "entity_group", "entity_type")
"""Hugging Face's pipelines write the second, and Presidio the third."""
_OWN_TEXTS = ("text", "word")
_NO_TOKEN = "-100"
"""Among numbered tags, Hugging Face's mark of padding and of the later pieces of a word."""
_LONGEST = 2**31 - 1

_PRESENT = {
    "label": "are missing. Write [] where there is nothing, or set null_label: skip.",
    "prediction": "are missing. Write [] where nothing is predicted.",
}
_SAME_LENGTH = Requirement(
    "same_length",
    "do not have as many tags as the label. Give both a tag for each token.",
    _value == 0,
)
_OFFSETS = Requirement(
    "offsets",
    "have a start or an end that is not a whole number from 0 on. Correct them.",
    _value.is_between(0, _LONGEST).fill_null(False),
)
_ENDS_LATER = Requirement(
    "ends_after_start",
    "do not end after they start. The end is the first place after a span.",
    _value > 0,
)


@dataclass(frozen=True)
class SpanSets(ClassSets):
    """The spans of each row, in the order of the rows."""

    place: Array
    score: Array | None = None
    tags: Array | None = None
    """How many tags each row has, where the spans came as tags. It is -1 for a null list."""
    malformed: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    is_token: Array | None = None
    """For each numbered tag of a label, whether it counts."""


def as_lists(column: pl.Series) -> pl.Series:
    """Give a column in any saved form as lists of tags, or as lists of structs."""
    if column.dtype == pl.Array:
        column = column.arr.to_list()
    if isinstance(column.dtype, pl.List) and column.dtype.inner == pl.Struct:
        names = {field.name for field in column.dtype.inner.fields}  # type: ignore[union-attr]
        is_plain = names & set(_LABELS) or not names & {"labels", "value"}
        return column if is_plain else _from_python(column.name, column.to_list())
    if isinstance(column.dtype, pl.List) and column.dtype.inner == pl.List:
        return _from_python(column.name, column.to_list())
    if column.dtype in (pl.String, pl.Categorical):
        text = to_text(column).str.strip_chars()
        if text.str.contains(r"^\[\s*[\[({]").any():
            return _from_python(column.name, [_parsed(cell, column.name) for cell in text])
        if text.str.contains(r"^[^\[(]").any() and not text.str.contains(r"^[\[(]|[,;|]").any():
            return text.str.extract_all(r"\S+")
    return to_list(column, numeric=False)


def plain_lists(column: pl.Series) -> pl.Series:
    """As `as_lists`, with the same fields in every file."""
    lists = as_lists(column)
    if lists.dtype.inner != pl.Struct:  # type: ignore[attr-defined]
        if lists.list.len().sum():
            return lists
        # Empty lists must fit tags and offsets alike.
        empty = pl.Series(lists.name, [[], None], pl.List(pl.Null))
        return empty.gather(lists.is_null().cast(pl.UInt32))
    label, item = _label_field(lists), pl.element().struct
    offsets = (item.field(name).cast(pl.Float64, strict=False) for name in ("start", "end"))
    own = next((name for name in _OWN_TEXTS if name in _fields(lists)), None)
    text = (item.field(own) if own else pl.lit(None)).cast(pl.String)
    return lists.list.eval(pl.struct(*offsets, label=item.field(label).cast(pl.String), text=text))


def convert(converter: Converter, column: str, role: Role) -> SpanSets:
    written, name = converter.frame[column], column.removeprefix(TRUTH)
    lists = as_lists(written.alias(name))
    lengths = lists.list.len()
    present = Requirement("not_null", _PRESENT[role], _value.is_not_null())
    converter.fields.append(Field(name, present, (lengths * 0).cast(pl.Float64), written))
    items = lists.explode(empty_as_null=False, keep_nulls=False)
    if items.dtype == pl.Struct and len(items):
        found = _of_offsets(converter, items, lengths.fill_null(0), role)
    else:
        items = items if len(items) else pl.Series(name, [], pl.String)
        found = (_of_numbers if converter.plan.tags else _of_tags)(converter, items, lengths)
    if role == "label" and not written.dtype.is_nested():
        _refuse_tokens(items, lengths, name)
    if role == "prediction" and isinstance(converter.label, SpanSets):
        _check_alike(converter, converter.label, found, written.alias(name))
    return found


def _of_numbers(converter: Converter, items: pl.Series, lengths: pl.Series) -> SpanSets:
    """Give numbered tags their names, and leave out the places that the label marks as no token."""
    names = {str(number): name for number, name in enumerate(converter.plan.tags or ())}
    label, counts = converter.label, lengths.cast(pl.Int64).fill_null(-1).to_numpy()
    is_token = items.ne_missing(_NO_TOKEN).to_numpy()
    if isinstance(label, SpanSets) and label.is_token is not None:
        # Rows of unequal length are reported, and the others converted again without them.
        is_token = label.is_token if np.array_equal(label.tags, counts) else is_token  # type: ignore[arg-type]
    rows = np.repeat(np.arange(len(counts)), np.maximum(counts, 0))
    kept = pl.Series(np.bincount(rows[is_token], minlength=len(counts)))
    found = _of_tags(converter, items.filter(is_token).replace(names), kept)
    return replace(found, tags=counts, is_token=is_token)


def _of_tags(converter: Converter, items: pl.Series, lengths: pl.Series) -> SpanSets:
    plan, sizes = converter.plan, lengths.fill_null(0)
    tags, scheme = tidied(_coded_tags(items)), plan.scheme or "lenient"
    converter.fields.append(Field(items.name, tag_requirement(scheme), tags, items, sizes))
    classes = tags.renamed(class_of)
    if plan.classes:
        spelt = speller(plan.classes)
        classes = classes.renamed(lambda name: name and (spelt(name) or name))
        text = f"are not of the classes ({listed(plan.classes)}). Correct them, or classes."
        known = Requirement("in_classes", text, _value.is_in(plan.classes), True, plan.classes)
        converter.fields.append(Field(items.name, known, classes, items, sizes))
    found = decode(tags, classes, sizes.to_numpy().astype(np.int64), scheme)
    counts = lengths.cast(pl.Int64).fill_null(-1).to_numpy()
    return SpanSets(found.row, found.classes, found.place, None, counts, found.malformed)


def _coded_tags(items: pl.Series) -> Coded:
    """Most tags are O, and comparing with that is far quicker than coding them."""
    if items.dtype != pl.String:
        return code(items)
    is_other = items.ne_missing("O")
    others = code(items.filter(is_other))
    codes = np.full(len(items), len(others.values), np.min_scalar_type(len(others.values)))
    codes[np.flatnonzero(is_other.to_numpy())] = others.codes
    return Coded(codes, others.values.extend_constant("O", 1))


def _of_offsets(converter: Converter, items: pl.Series, sizes: pl.Series, role: Role) -> SpanSets:
    name, label = items.name, _label_field(items)
    parts, shown = items.struct.unnest(), items
    start, end = (to_number(parts[key]).cast(pl.Float64).to_numpy() for key in ("start", "end"))
    is_whole = (start == np.floor(start)) & (end == np.floor(end)) & (np.minimum(start, end) >= 0)
    furthest = np.where(is_whole, np.maximum(start, end), -1)
    is_whole &= furthest <= _LONGEST
    place = np.where(is_whole[:, None], np.column_stack([start, end]), [0, 1]).astype(np.int64)
    if (
        texts := converter.frame.get_column(converter.plan.columns.text or "", default=None)
    ) is not None:
        rows = np.repeat(np.arange(len(sizes)), sizes.to_numpy())
        texts = to_text(texts).gather(rows) if not texts.dtype.is_nested() else None
    own = next((parts[key].cast(pl.String) for key in _OWN_TEXTS if key in parts), None)
    place = in_characters(place, own, texts)
    length = pl.Series(place[:, 1] - place[:, 0], dtype=pl.Float64)
    converter.fields.append(Field(name, _OFFSETS, pl.Series(furthest), shown, sizes))
    converter.fields.append(Field(name, _ENDS_LATER, length, shown, sizes))
    classes, score = converter.classes(parts[label].alias(name), role, sizes), None
    if role == "prediction" and "score" in parts and parts["score"].null_count() < len(items):
        scores = to_number(parts["score"]).rechunk()
        converter.fields.append(Field(name, "score", scores, parts["score"], sizes))
        score = scores.to_numpy()
    return SpanSets(np.repeat(np.arange(len(sizes)), sizes.to_numpy()), classes, place, score)


def _refuse_tokens(items: pl.Series, lengths: pl.Series, name: str) -> None:
    """Rows of one token each would be scored as tokens, and not as the spans that they make."""
    if items.dtype == pl.String and (lengths <= 1).all() and items.str.starts_with("I-").any():
        message = (
            "each row holds the tag of one token. Give each text one row, with a list of tags."
        )
        raise UnreadableError(shareable(message), "type", name)


def _check_alike(
    converter: Converter, label: SpanSets, given: SpanSets, written: pl.Series
) -> None:
    has_tags = [one.tags is not None and bool((one.tags > 0).any()) for one in (label, given)]
    if not any(has_tags):
        return
    if label.tags is None or given.tags is None:
        message = "one of label and prediction holds tags, and the other offsets. Give both alike."
        raise UnreadableError(shareable(message), "type", written.name)
    differ = (label.tags != given.tags) & (label.tags >= 0) & (given.tags >= 0)
    values = pl.Series(differ.astype(float))
    converter.fields.append(Field(written.name, _SAME_LENGTH, values, written))


def _fields(column: pl.Series) -> list[str]:
    dtype: Any = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
    return [field.name for field in dtype.fields]


def _label_field(column: pl.Series) -> str:
    names = _fields(column)
    label = next((name for name in _LABELS if name in names), None)
    if label is None or not {"start", "end"} <= set(names):
        message = f"its spans have the fields {listed(names)}. Give each start, end and label."
        raise UnreadableError(shareable(message), "type", column.name)
    return label


def _parsed(cell: str | None, column: str) -> Any:
    if cell is None:
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        # pandas writes Python's notation, with NumPy's names for its numbers.
        plain = re.sub(r"np\.(?:float|int)\d+\(([^()]*)\)", r"\1", cell).replace("}\n {", "}, {")
    try:
        return ast.literal_eval(plain)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        message = f"{excerpt(cell)} is not a whole list of spans. Save them as JSON, or as Parquet."
        raise UnreadableError(shareable(message, excerpt(cell)), "type", column) from None


def _from_python(name: str, cells: list[Any]) -> pl.Series:
    """Take mappings, or spaCy's triples of start, end and label. Numbers are checked later."""

    def as_spans(item: Any) -> list[dict[str, str | None]]:
        if isinstance(item, list | tuple) and len(item) == 3:
            item = dict(zip(("start", "end", "label"), item, strict=True))
        if not isinstance(item, dict):
            message = f"{excerpt(str(item))} is no span. Give each start, end and label."
            raise UnreadableError(shareable(message, excerpt(str(item))), "type", name)
        # Label Studio puts a span under `value`, with a list of `labels`.
        item = item | item["value"] if isinstance(item.get("value"), dict) else item
        label, text = (
            next((item[key] for key in own if item.get(key) is not None), None)
            for own in ((*_LABELS, "labels"), _OWN_TEXTS)
        )
        each = (label or [None]) if isinstance(label, list) else [label]
        spans = (item | {"label": own, "text": text} for own in each)
        return [{k: None if s.get(k) is None else str(s[k]) for k in keys} for s in spans]

    keys = ("start", "end", "label", "score", "text")
    lists = [cell if isinstance(cell, list | None) else [[cell]] for cell in cells]
    rows = [
        None if cell is None else [s for item in cell for s in as_spans(item)] for cell in lists
    ]
    items = [span for row in rows for span in row or ()]
    spans = pl.DataFrame(items, dict.fromkeys(keys, pl.String)).to_struct(name)
    return in_lists(spans, [None if row is None else len(row) for row in rows])
