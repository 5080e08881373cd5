"""Matches the spans of a batch of texts, and shows a span within its text."""

from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.columns.headers import FILE, ROW
from pr_metrics.columns.ids import as_ids, concealed
from pr_metrics.columns.values import in_lists, to_list
from pr_metrics.config.plan import Plan
from pr_metrics.count.searched import searched_columns
from pr_metrics.errors import UnreadableError
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.loops import loop
from pr_metrics.plumbing.sorting import in_order
from pr_metrics.rows.convert import Rows
from pr_metrics.tally.thresholds import oriented
from pr_metrics.tasks.matching.greedy import Overlaps, Things, match
from pr_metrics.tasks.matching.matched import Matched, Units, in_common
from pr_metrics.tasks.spans.columns import SpanSets

_CHARACTERS, _TOKENS = 60, 10
"""How much of the text is shown on each side of a span."""


def units_of(rows: Rows, plan: Plan, files: pl.Series) -> Units:
    frame, columns = rows.frame, plan.columns
    file, ids = frame[FILE].to_numpy(), as_ids(frame[columns.id]) if columns.id else None
    if key := columns.group or columns.id:
        keys = concealed(frame[key]).to_numpy()
    else:
        of_files = b"".join(blake2b(path.encode(), digest_size=8).digest() for path in files)
        keys = np.frombuffer(of_files, np.int64)[file] + frame[ROW].to_numpy()
    return Units(file, keys, rows.slices, {} if rows.is_lost else searched_columns(rows, plan), ids)


def match_spans(rows: Rows, units: Units, model: str, plan: Plan, files: pl.Series) -> Matched:
    label, predicted = rows.label, rows.outputs[model].prediction
    assert isinstance(label, SpanSets) and isinstance(predicted, SpanSets)
    names, (own, other) = in_common(label.items, predicted.items)
    true = Things(label.rows, own, label.place)
    given = Things(predicted.rows, other, predicted.place, predicted.score)
    overlaps = _overlaps(true, given)
    priority = None if given.score is None else oriented(given.score, plan.rule)
    partner = match(true, given, priority, overlaps, [plan.iou or 1]).partner
    describe = partial(_describe, rows, units, label, predicted, plan, files)
    return Matched(
        plan, model, units, names, true, given, overlaps, partner, describe, is_lost=rows.is_lost
    )


def _overlaps(true: Things, given: Things) -> Overlaps:
    """Lay all texts end to end, so that a search finds each prediction's neighbours."""
    (start, end), (own_start, own_end) = (
        np.add(one.place.T, one.unit.astype(np.int64) << 32, order="C") for one in (true, given)
    )
    # Of two spans that overlap, one starts within the other.
    own, other = _starting_within(own_start, own_end, start)
    other_first, own_later = _starting_within(start + 1, end, own_start)
    own, other = np.append(own, own_later), np.append(other, other_first)
    starts, ends = (own_start[own], start[other]), (own_end[own], end[other])
    shared = np.minimum(*ends) - np.maximum(*starts)
    return Overlaps(own, other, shared / (np.maximum(*ends) - np.minimum(*starts))).take(shared > 0)


def _starting_within(low: Array, high: Array, starts: Array) -> tuple[Array, Array]:
    """Pair each range from `low` to before `high` with each of the `starts` that lies in it."""
    (lows, ranges), (rising, points) = in_order(low), in_order(starts)
    pairs = np.empty((2, len(low)), np.int64)
    if (count := _list_pairs(lows, ranges, high, rising, points, pairs)) > len(low):
        _list_pairs(lows, ranges, high, rising, points, pairs := np.empty((2, count), np.int64))
    return pairs[0, :count], pairs[1, :count]


@loop(microseconds=1.5)
def _list_pairs(
    lows: Array, ranges: Array, high: Array, starts: Array, points: Array, pairs: Array
) -> int:
    """Count all pairs, and list as many as there is room for. `lows` and `starts` rise."""
    first = count = 0
    for at in range(len(lows)):
        while first < len(starts) and starts[first] < lows[at]:
            first += 1
        other = first
        while other < len(starts) and starts[other] < high[ranges[at]]:
            if count < pairs.shape[1]:
                pairs[0, count], pairs[1, count] = ranges[at], points[other]
            count, other = count + 1, other + 1
    return count


def _describe(
    rows: Rows,
    units: Units,
    label: SpanSets,
    predicted: SpanSets,
    plan: Plan,
    files: pl.Series,
    unit: Array,
    given: Array,
    true: Array,
) -> pl.DataFrame:
    columns = {
        "file": files.gather(units.file[unit]),
        "row": rows.frame[ROW].gather(unit).cast(pl.Int64),
        "id": pl.Series([None] * len(unit)) if units.ids is None else units.ids.gather(unit),
        "tokens": label.tags[unit] if _has_tags(label) else [None] * len(unit),  # type: ignore[index]
    }
    for side, sets, which in (("true", label, true), ("predicted", predicted, given)):
        places = [sets.place[at].tolist() if at >= 0 else None for at in which.tolist()]
        columns[f"{side}_place"] = _as_lists(places, pl.Float64)
    table = pl.DataFrame(columns).cast({"id": pl.String, "tokens": pl.Int64})
    return with_texts(
        table, rows.frame[plan.columns.text].gather(unit) if plan.columns.text else None
    )


def with_texts(mistakes: pl.DataFrame, texts: pl.Series | None) -> pl.DataFrame:
    """Show the spans of each mistake within the text of its row."""
    pieces = [None] * mistakes.height
    if texts is not None:
        pieces = [*map(_pieces, texts.to_list(), mistakes["tokens"])]
    return mistakes.with_columns(
        _as_lists([*map(_within, pieces, places)], pl.String).alias(f"{side}_text")
        for side in ("true", "predicted")
        for places in [mistakes[f"{side}_place"].cast(pl.List(pl.Int64)).to_list()]
    )


def _as_lists(cells: list[Any], dtype: Any) -> pl.Series:
    items = pl.Series([item for cell in cells for item in cell or ()], dtype=dtype)
    return in_lists(items, [cell and len(cell) for cell in cells])


def _has_tags(label: SpanSets) -> bool:
    return label.tags is not None and bool(label.tags.any())


def _pieces(text: Any, tags: int | None) -> Any:
    """Give a text as what its spans count: tokens, or characters. None means that none fits."""
    if tags is None or not isinstance(text, str):
        return text if isinstance(text, str | list) else None
    if text.startswith("[") and text.endswith("]"):
        try:
            if len(tokens := to_list(pl.Series([text]), numeric=False)[0]) == tags:
                return tokens.to_list()
        except UnreadableError:
            pass
    return text.split() if len(text.split()) == tags else None


def _within(text: str | list[Any] | None, place: list[int] | None) -> list[str] | None:
    """Cut out what stands before the span, the span, and what follows."""
    if text is None or place is None or place[1] > len(text):
        return None
    (start, end), reach = place, _CHARACTERS if isinstance(text, str) else _TOKENS
    pieces = text[max(start - reach, 0) : start], text[start:end], text[end : end + reach]
    before, span, after = (
        piece if isinstance(piece, str) else " ".join(map(str, piece)) for piece in pieces
    )
    if not isinstance(text, str):
        before, after = before and f"{before} ", after and f" {after}"
    if len(span) > 4 * _CHARACTERS:
        span = f"{span[: 2 * _CHARACTERS]}…{span[-2 * _CHARACTERS :]}"
    return ["…" * (start > reach) + before, span, after + "…" * (end + reach < len(text))]
