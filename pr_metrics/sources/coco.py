"""COCO's JSON files: a list of results, or the annotations with their images and categories.

A row is a result or an annotation, numbered by its place in the list. An image without
annotations has a row of its own, whose label and box are null. A file is loaded whole.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import json as arrow_json

from pr_metrics.columns.headers import AREA, CATEGORIES, HEIGHT, MASK, ROW, WIDTH
from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import UnreadableError, listed, shareable
from pr_metrics.plumbing.jobs import in_threads
from pr_metrics.sources.lines import arrow_input, whole_text
from pr_metrics.sources.ndjson import json_column
from pr_metrics.sources.source import Source
from pr_metrics.tally.spelling import as_text

_OF_RESULTS = {"image": "image_id", "prediction": "category_id", "box": "bbox", "score": "score"}
_OF_ANNOTATIONS = {"image": "image_id", "box": "bbox", "crowd": "iscrowd", AREA: "area"}

_BETWEEN = re.compile(rb"}\s*(,)\s*{")
_PIECE_BYTES = 2**21

Item = dict[str, Any]


def header(source: Source, options: ReadOptions, wanted: Sequence[str]) -> list[str]:
    content = _parsed(whole_text(source.path, options.encoding))
    if "label" not in wanted:
        own = {key for item in _results_in(content)[:100] for key in item}
        return [*_OF_RESULTS, *sorted(own - set(_OF_RESULTS.values()))]
    own = {key for image in _section(content, "images") for key in image}
    return ["image", "label", "box", "crowd", *sorted(own - {"id"})]


def read(
    source: Source, options: ReadOptions, wanted: Sequence[str], numeric: Collection[str]
) -> Iterator[pl.DataFrame]:
    text = whole_text(source.path, options.encoding)
    if "label" in wanted:
        table = _annotations(_parsed(text), wanted)
    elif (quick := _plain_results(text, wanted)) is not None:
        table = quick.with_row_index(ROW, 1)
    else:
        table = _results(_parsed(text), wanted).with_row_index(ROW, 1)
    del text
    yield table.select(*(name for name in wanted if name in table), pl.col(ROW).cast(pl.Int64))


def _plain_results(text: bytes, wanted: Sequence[str]) -> pl.DataFrame | None:
    """Parse a list of boxes with Arrow, which is quicker. None means that it needs more care."""
    others = (name for name in wanted if name not in _OF_RESULTS)
    if MASK in wanted or any(not n.isascii() or f'"{n}"'.encode() in text for n in others):
        return None
    if not (text := text.strip()).startswith(b"[") or not text.endswith(b"]"):
        return None
    # A cut within a result leaves a piece that is no JSON, so it cannot go unnoticed.
    found = (
        _BETWEEN.search(text, at, at + _PIECE_BYTES) for at in range(0, len(text), _PIECE_BYTES)
    )
    commas = [0, *(match.start(1) for match in islice(found, 1, None) if match), len(text) - 1]
    pieces = [memoryview(text)[start + 1 : stop] for start, stop in pairwise(commas)]
    for ids in (pa.int64(), pa.string()):
        with suppress(pa.ArrowException, OverflowError):
            return pl.concat(in_threads(partial(_plain_piece, ids), pieces), rechunk=True)
    return None


def _plain_piece(ids: Any, piece: memoryview) -> pl.DataFrame:
    types = ids, pa.int64(), pa.list_(pa.float64()), pa.float64()
    item = pa.struct(list(zip(_OF_RESULTS.values(), types, strict=True)))
    table = arrow_json.read_json(
        arrow_input(b"".join([b'{"results":[', piece, b"]}"])),
        arrow_json.ReadOptions(use_threads=False, block_size=len(piece) + 16),
        arrow_json.ParseOptions(pa.schema([("results", pa.list_(item))]), True, "ignore"),
    )
    if table.num_rows != 1:
        raise pa.ArrowInvalid("the text holds several values")
    return pl.DataFrame(dict(zip(_OF_RESULTS, table["results"][0].values.flatten(), strict=True)))


def _results(content: Any, wanted: Sequence[str]) -> pl.DataFrame:
    items = _results_in(content)
    columns = _fields(items, _OF_RESULTS, wanted)
    if isinstance(content, dict) and "categories" in content:
        columns["prediction"] = _names(items, _categories(content))
    return pl.DataFrame(columns)


def _results_in(content: Any) -> list[Item]:
    """Some tools save their results in the form of annotations."""
    whole = content if isinstance(content, dict) else {"annotations": content}
    return _section(whole, "annotations")


def _annotations(content: Any, wanted: Sequence[str]) -> pl.DataFrame:
    items, categories = _section(content, "annotations"), _categories(content)
    images = {_id(image, "id"): image for image in _section(content, "images")}
    of_items = [_id(item, "image_id") for item in items]
    for number, image in enumerate(of_items, 1):
        if image not in images:
            message = f"annotation {number} is of the image {image}, which images does not list."
            raise UnreadableError(f"{message} Add it there.", "listed_image", "image")
    annotated = set(of_items)
    bare = {n: image for n, image in enumerate(images, 1) if image not in annotated}
    rows = [*items, *({"image_id": images[image]["id"]} for image in bare.values())]
    columns = _fields(rows, _OF_ANNOTATIONS, wanted)
    columns["label"] = _names(items, categories).extend_constant(None, len(bare))
    own = [images[image] for image in (*of_items, *bare.values())]
    keys = {key for image in images.values() for key in image} - {*_OF_ANNOTATIONS, "label"}
    fields = {key: key for key in keys} | {HEIGHT: "height", WIDTH: "width"}
    for name in fields.keys() & wanted:
        columns[name] = json_column([image.get(fields[name]) for image in own])
    numbers = pl.Series([*range(1, len(items) + 1), *bare], dtype=pl.Int64)
    return pl.DataFrame(columns | {ROW: numbers}).with_columns(
        pl.lit(json.dumps(categories)).alias(CATEGORIES)
    )


def _fields(items: list[Item], known: dict[str, str], wanted: Sequence[str]) -> dict[str, Any]:
    others = {key for item in items for key in item}.intersection(wanted)
    keys = {key: key for key in others} | known
    columns = {name: json_column([item.get(key) for item in items]) for name, key in keys.items()}
    if MASK in wanted:
        masks = (item.get("segmentation") for item in items)
        texts = [json.dumps(mask) if mask else None for mask in masks]
        columns[MASK] = pl.Series(texts, dtype=pl.String)
    return columns


def _categories(content: Any) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in _section(content, "categories"):
        key, name = _id(category, "id"), _id(category, "name")
        if names.setdefault(key, name) != name:
            message = f"the category {key} is both {names[key]!r} and {name!r}. Give each an id."
            raise UnreadableError(message, "listed_category")
    # COCO's evaluation goes by id, so categories that share a name stay apart.
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def _names(items: list[Item], categories: dict[str, str]) -> pl.Series:
    keys = [_id(item, "category_id") for item in items]
    for number, key in enumerate(keys, 1):
        if key not in categories:
            message = f"annotation {number} has the category {key}, which categories does not list."
            raise UnreadableError(f"{message} Add it there.", "listed_category")
    return pl.Series([categories[key] for key in keys], dtype=pl.String)


def _id(item: Item, key: str) -> str:
    if not isinstance(value := item.get(key), str | int | float):
        raise UnreadableError(f"an entry with the keys {listed(item)} has no {key}. Give it one.")
    return str(value) if type(value) is int else as_text(value)


def _section(content: Any, key: str) -> list[Item]:
    items = content.get(key) if isinstance(content, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise UnreadableError(
            shareable(
                f"this is no COCO file with a list of {key}. Give the results as the dataset's "
                "path, and the annotations as its truth."
            )
        )
    return items


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(
            shareable(
                f"this is not one whole JSON value ({error}). Write the file again, or check the "
                "dataset's `format`."
            )
        ) from None
