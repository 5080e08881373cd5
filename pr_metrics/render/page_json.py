"""Tables as compact JSON that is safe inside a script element."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

_LONGEST_NAME = 100
_DIGITS = 6
_EXACT = {"threshold", "tolerance", "best_f1_threshold", "best_cutoff", "decide_at"}


def as_json(settings: Mapping[str, Any], tables: Mapping[str, pl.LazyFrame]) -> str:
    """Each table is an object of columns."""
    frames = pl.collect_all(tables.values())
    members = [
        f'"{name}":{_columns(frame)}'
        for name, frame in zip(tables, frames, strict=True)
        if frame.height
    ]
    text = f'{{"settings":{json.dumps(settings)},"tables":{{{",".join(members)}}}}}'
    return text.replace("<", "\\u003c")


def rounded(name: str) -> pl.Expr:
    """Whole numbers and thresholds stay as they are."""
    value = pl.col(name)
    if name in _EXACT:
        return value
    return pl.when(value.abs() < 1000).then(value.round_sig_figs(_DIGITS)).otherwise(value.round(2))


def _columns(table: pl.DataFrame) -> str:
    changed = [rounded(name) for name, kind in table.schema.items() if kind == pl.Float64]
    changed += [
        _clipped(pl.col(column.name))
        for column in table
        if column.dtype == pl.String and (column.str.len_bytes() > _LONGEST_NAME).any()
    ]
    return table.with_columns(changed).select(pl.all().implode()).write_ndjson().strip()


def _clipped(text: pl.Expr) -> pl.Expr:
    """Names are keys, so two that start alike must still differ."""
    mark = (text.hash() % 16**6).cast(pl.String)
    short = pl.concat_str(
        text.str.head(_LONGEST_NAME - 30), pl.lit("…"), text.str.tail(20), pl.lit(" #"), mark
    )
    return pl.when(text.str.len_chars() > _LONGEST_NAME).then(short).otherwise(text).name.keep()
