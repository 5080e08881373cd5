"""Turns a dataset's location into the files to read, without opening any."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

from pr_metrics import storage
from pr_metrics.config.reading import Format
from pr_metrics.errors import StorageError, UnreadableError
from pr_metrics.read.listing import DELTA_LOG, MODEL, Node, Tree, is_glob, is_hidden, node_at

if TYPE_CHECKING:
    import polars as pl

Keys = tuple[tuple[str, str | None], ...]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".ndjson", ".jsonl", ".json"), "ndjson"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".trec", ".qrels"), "trec"),
}
_NOT_A_TABLE = re.compile(
    r"(readme|licen[cs]e|notice|copying)([-_.].*)?|.*\.(md|rst)|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Source:
    """One file of a dataset, or one table in memory."""

    path: str
    format: Format
    size: int
    stamp: str
    """Changes whenever the content may have."""
    keys: Keys = ()
    """The hive keys on its path, as text."""
    model: str | None = None
    frame: "pl.DataFrame | None" = field(default=None, compare=False)


def find_sources(location: str, format: Format | None = None) -> list[Source]:
    """The files of a file, folder or glob, sorted by path."""
    storage.check_location(location)
    tree = Tree()
    matches: list[tuple[Node, str | None]] = []
    if not ("*" in location and storage.is_remote(location)) and (named := node_at(location)):
        matches = [(named, None)]
    elif is_glob(location):
        matches = [
            (node, model)
            for node, model in tree.glob(location)
            if node.is_folder or _may_be_table(os.path.basename(node.path))
        ]
    _refuse_parts_of_tables([node for node, _ in matches])
    found = [
        (real, replace(source, model=model) if model else source)
        for node, model in matches
        for real, source in _sources(tree, node, format)
    ]
    if not found:
        if matches:
            cause = f"{location} holds no data files."
        elif is_glob(location):
            cause = f"No file matches {location.replace(MODEL, '*')}."
        else:
            cause = f"{location} does not exist."
        raise UnreadableError(f"{cause} Check the dataset's path.", check="files_found")
    return sorted(_once_each(found), key=lambda source: source.path)


def is_gzip(path: str) -> bool:
    return path.lower().endswith((".gz", ".gzip"))


def format_of(path: str) -> Format | None:
    name = os.path.splitext(path)[0] if is_gzip(path) else path
    return _FORMATS.get(os.path.splitext(name)[1].lower())


def _may_be_table(name: str) -> bool:
    return not _NOT_A_TABLE.fullmatch(name) or format_of(name) is not None


def _sources(tree: Tree, top: Node, format: Format | None) -> Iterator[tuple[str, Source]]:
    if top.is_folder and DELTA_LOG in tree.children(top):
        from pr_metrics.read.delta import table_sources

        for source in table_sources(top.path, _hive_keys(top.path)):
            yield source.path.replace(top.path, top.real, 1), source
    elif format == "delta":
        raise UnreadableError(
            f"{top.path} is not a Delta table: it has no {DELTA_LOG}. Check the path or `format`."
        )
    elif not top.is_folder:
        yield top.real, _file_source(top, format)
    else:
        for folder in tree.folders(top):
            children = tree.children(folder)
            if DELTA_LOG in children:
                raise _loose_files(folder.path)
            if ".hoodie" in children:
                raise UnreadableError(
                    f"{folder.path} is a Hudi table, whose folder also holds replaced rows. "
                    "Export it to Parquet."
                )
            for name, node in children.items():
                if not node.is_folder and not is_hidden(name) and _may_be_table(name):
                    yield node.real, _file_source(node, format)


def _file_source(node: Node, format: Format | None) -> Source:
    if not node.stamp:
        raise UnreadableError(f"{node.path} is a broken link, or not a regular file.")
    format = format or format_of(node.path)
    if format is None:
        raise UnreadableError(
            f"The name of {node.path} does not tell its format. Set the dataset's `format`, "
            "or leave the file out with a glob such as **/*.parquet."
        )
    return Source(node.path, format, node.size, node.stamp, _hive_keys(os.path.dirname(node.path)))


@lru_cache(maxsize=64)
def _hive_keys(folder: str) -> Keys:
    keys: dict[str, str | None] = {}
    for part in os.path.normpath(folder).split(os.sep):
        name, equals, value = part.partition("=")
        if name and equals:
            keys[unquote(name)] = (
                None if value in ("__HIVE_DEFAULT_PARTITION__", "") else unquote(value)
            )
    return tuple(keys.items())


def _once_each(found: list[tuple[str, Source]]) -> Iterator[Source]:
    """A file that links or a glob reach twice counts once, unless as another partition."""
    seen: dict[tuple[str, str | None], list[Keys]] = {}
    for real, source in sorted(found, key=lambda pair: (-len(pair[1].keys), pair[1].path)):
        earlier = seen.setdefault((real, source.model), [])
        if not any(set(source.keys) <= set(keys) for keys in earlier):
            earlier.append(source.keys)
            yield source


def _refuse_parts_of_tables(nodes: list[Node]) -> None:
    checked: set[str] = set()
    for node in nodes:
        folder = os.path.dirname(node.real)
        while folder not in checked and folder != "s3:":
            checked.add(folder)
            try:
                is_table = storage.exists(storage.join(folder, DELTA_LOG))
            except StorageError:
                # Access is often granted to one prefix only.
                break
            if is_table:
                raise _loose_files(folder)
            folder = os.path.dirname(folder)


def _loose_files(table: str) -> UnreadableError:
    return UnreadableError(
        f"{table} is a Delta table, whose loose files include deleted and replaced rows. "
        "Give that folder itself as the dataset's path."
    )
