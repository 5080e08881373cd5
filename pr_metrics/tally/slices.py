"""Slices: their keys in a tally, their names in a report, and rolling them up."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from pr_metrics.plumbing.arrays import Array
from pr_metrics.tally.tables import Tally, added_up, rolling_up, stack

Slicing = tuple[str, ...]
"""The columns that are crossed. The empty slicing is the overall slice."""

SLICE_KEYS = ("slice", "slice_by", "slice_values")

_FEW_ROWS, _FEW_SLICES = 20_000, 1_000
_TEXTS = pl.List(pl.String)
_KEY = pl.Struct({"slice_by": _TEXTS, "slice_values": _TEXTS})
_quoted = lru_cache(2**12)(json.JSONEncoder(ensure_ascii=False).encode)
OVERALL = '{"slice_by":[],"slice_values":[]}'


def distinct(slicings: Iterable[Sequence[str]]) -> tuple[Slicing, ...]:
    """The overall slicing, then each other one once, whatever the order of its columns."""
    found: dict[frozenset[str], Slicing] = {frozenset(): ()}
    for slicing in slicings:
        found.setdefault(frozenset(slicing), tuple(slicing))
    return tuple(found.values())


def roots(slicings: Sequence[Slicing]) -> tuple[Slicing, ...]:
    """Return the slicings that no other contains. Only these are counted; the rest roll up.

    >>> roots([(), ("country",), ("country", "device"), ("channel",)])
    (('country', 'device'), ('channel',))
    """
    return tuple(
        slicing for slicing in slicings if not any(set(slicing) < set(other) for other in slicings)
    )


def container(slicing: Sequence[str], counted: Sequence[Sequence[str]]) -> Slicing | None:
    return next((tuple(root) for root in counted if set(slicing) <= set(root)), None)


def is_of(slicing: Slicing) -> pl.Expr:
    """Tell whether a row's `slice` is one of `slicing`. In one slicing, each row counts once."""
    return pl.col("slice").cast(pl.String).str.starts_with(_key_start(slicing))


def _key_start(slicing: Slicing) -> str:
    """Return the text that the keys of all slices of `slicing` start with."""
    return f'{{"slice_by":[{",".join(map(_quoted, slicing))}],"slice_values":['


def encode(slicing: Slicing, values: Sequence[pl.Series]) -> pl.Series:
    """The tally's key, which is JSON, for each row of `values`."""
    start = _key_start(slicing)
    if slicing and len(values[0]) > _FEW_SLICES and all(map(_needs_no_escape, values)):
        quoted = ['"' + pl.lit(column) + '"' for column in values]
        keys = pl.select(start + pl.concat_str(quoted, separator=",") + "]}")
        return keys.to_series().cast(pl.Categorical).alias("slice")
    cells = zip(*(map(_quoted, column.to_list()) for column in values), strict=True)
    texts = [f"{start}{','.join(cell)}]}}" for cell in cells] if slicing else [OVERALL]
    return pl.Series("slice", texts, pl.Categorical)


def _needs_no_escape(texts: pl.Series) -> bool:
    is_text = texts.dtype == pl.String and not texts.has_nulls()
    return is_text and not texts.str.contains(r'["\\\x00-\x1f]').any()


def decode(keys: pl.Series) -> pl.DataFrame:
    """`key`, `slice_by` and `slice_values` of each distinct key."""
    table = keys.unique().to_frame("key")
    return table.with_columns(parts=pl.col("key").cast(pl.String).str.json_decode(_KEY)).unnest(
        "parts"
    )


def values_of(keys: pl.Series) -> pl.Series:
    """Return the list of values that each key holds."""
    return keys.cast(pl.String).str.json_decode(_KEY).struct["slice_values"]


def parents(keys: pl.Series, counted: Sequence[Slicing], wanted: Sequence[Slicing]) -> pl.DataFrame:
    """Each counted `slice` with every wanted slice, its `parent`, that it lies in."""
    cells = decode(keys)
    links = []
    for slicing in wanted:
        root = container(slicing, counted) or ()
        inside = cells.filter(pl.col("slice_by") == pl.lit(list(root), _TEXTS))
        values = [inside["slice_values"].list.get(root.index(column)) for column in slicing]
        parent = encode(slicing, values) if slicing else pl.lit(OVERALL, pl.Categorical)
        links.append(inside.select(slice="key").with_columns(parent=parent))
    return pl.concat(links)


def reslice(tally: Tally, counted: Sequence[Slicing], wanted: Sequence[Slicing]) -> Tally:
    """`tally` keyed by the `wanted` slices. Those that were counted share their memory with it."""
    tables = rolling_up(tally)
    if not tables or tuple(counted) == tuple(wanted):
        return tally
    keys = pl.concat(table["slice"].unique() for table in tables.values())
    links, stays = parents(keys, counted, wanted), pl.col("slice") == pl.col("parent")
    is_counted, links = (
        pl.col("slice").is_in(links.filter(stays)["slice"].implode()),
        links.filter(~stays),
    )
    rolled = {
        name: table.join(links, on="slice").drop("slice").rename({"parent": "slice"})
        for name, table in tables.items()
    }
    own = {name: table.filter(is_counted) for name, table in tables.items()}
    return tally | stack([own, added_up(rolled, keep_files=True)])


def reordered(tally: Tally, counted: Sequence[Slicing], like: Sequence[Slicing]) -> Tally:
    """`tally` with each of its crosses in the order of columns that `like` has for it."""
    tables = {name: table for name, table in tally.items() if "slice" in table.columns}
    crosses = [(a, b) for a in counted for b in like if a != b and set(a) == set(b)]
    for own, order in crosses if tables else ():
        links = parents(pl.concat(t["slice"].unique() for t in tables.values()), [own], [order])
        tables = {
            name: table.join(links, on="slice", how="left", maintain_order="left")
            .with_columns(slice=pl.coalesce("parent", "slice"))
            .drop("parent")
            for name, table in tables.items()
        }
    return tally | tables


def describe(keys: pl.Series, slicings: Sequence[Slicing]) -> pl.DataFrame:
    """`key` and the report's slice columns for each distinct key, in the order of reports."""
    cells = decode(keys)
    described = []
    for slicing in slicings:
        values = [pl.col("slice_values").list.get(index) for index in range(len(slicing))]
        terms = [
            pl.lit(f"{column}=") + value.replace("null", '"null"').fill_null("null")
            for column, value in zip(slicing, values, strict=True)
        ]
        inside = cells.filter(pl.col("slice_by") == pl.lit(list(slicing), _TEXTS))
        if slicing:
            inside = inside.sort([k for value in values for k in natural(value)], nulls_last=True)
        name = pl.concat_str(terms, separator=", ") if slicing else pl.lit("overall")
        described.append(inside.with_columns(slice=name).select("key", *SLICE_KEYS))
    return pl.concat(described)


def repeated(described: pl.DataFrame, times: Array) -> pl.DataFrame:
    """Repeat each row by its own number. A list column is slow to take, so its items are taken."""
    if times.sum() < _FEW_ROWS:
        return described[np.repeat(np.arange(described.height), times)]
    pieces = []
    for alike in described.with_columns(run=pl.col("slice_by").rle_id(), times=times).partition_by(
        "run"
    ):
        rows = np.repeat(np.arange(alike.height, dtype=np.uint32), alike["times"].to_numpy())
        width = len(alike["slice_by"][0])
        items = (rows[:, None] * width + np.arange(width, dtype=np.uint32)).ravel()
        lists = [
            alike[name].explode().gather(items).reshape((len(rows), width)).arr.to_list()
            if width
            else alike[name].new_from_index(0, len(rows))
            for name in SLICE_KEYS[1:]
        ]
        pieces.append(
            alike.drop("run", "times", *SLICE_KEYS[1:])[rows]
            .hstack(lists)
            .select(described.columns)
        )
    return pl.concat(pieces, rechunk=False)


def natural(text: pl.Expr) -> list[pl.Expr]:
    """Sort keys that put 2 before 10, and ranges in their own order."""
    number = text.str.extract(r"^[\[(]?(-inf|-?\d+(?:\.\d+)?)").cast(pl.Float64, strict=False)
    return [number, text]


def in_natural_order(texts: Iterable[str]) -> list[str]:
    table = pl.DataFrame({"text": list(texts)}, schema={"text": pl.String})
    return table.sort(natural(pl.col("text")), nulls_last=True)["text"].to_list()
