"""Walks folders and globs, on a disk or on S3, passing over what engines leave beside the data."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pr_metrics import storage
from pr_metrics.errors import UnreadableError

MODEL = "{model}"
DELTA_LOG = "_delta_log"


class Node(NamedTuple):
    path: str
    real: str
    """The path with links resolved."""
    is_folder: bool
    size: int = 0
    stamp: str = ""


def is_glob(location: str) -> bool:
    return MODEL in location or any(mark in location for mark in "*?[")


def is_hidden(name: str) -> bool:
    """Markers, checksums, unfinished output and lock files. `_key=value` is a partition."""
    marker = name.startswith("_") and "=" not in name
    return marker or name.startswith((".", "~$")) or name.endswith(("_$folder$", ".crc"))


def node_at(path: str, real: str | None = None) -> Node | None:
    if storage.is_remote(path):
        entry = storage.describe(path)
        return _remote_node(entry) if entry else None
    try:
        with storage.named_failures(path):
            status = os.stat(path or ".")
    except FileNotFoundError:
        return None
    real = real or os.path.realpath(path)
    if stat.S_ISDIR(status.st_mode):
        return Node(path, real, True)
    # A pipe or a device has no stamp: it cannot be read twice.
    stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
    return Node(path, real, False, status.st_size, stamp if stat.S_ISREG(status.st_mode) else "")


class Tree:
    """Lists each folder once. A folder on S3 is listed with all below it, in one request."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, Node]] = {}

    def children(self, folder: Node, *, deep: bool = True) -> dict[str, Node]:
        if folder.path not in self._folders:
            if storage.is_remote(folder.path):
                listed: dict[str, dict[str, Node]] = {folder.path: {}}
                for entry in storage.list_objects(folder.path, recursive=deep):
                    parent = entry.location.rpartition("/")[0]
                    listed.setdefault(parent, {})[entry.name] = _remote_node(entry)
                self._folders.update(listed)
            else:
                self._folders[folder.path] = _local_children(folder)
        return self._folders[folder.path]

    def folders(self, top: Node, above: frozenset[str] = frozenset()) -> Iterator[Node]:
        """`top` and every visible folder below it, without going round a cycle of links."""
        yield top
        above |= {top.real}
        for name, child in self.children(top).items():
            if child.is_folder and not is_hidden(name):
                inside = os.path.join(child.real, "")
                if child.real not in above and not top.real.startswith(inside):
                    yield from self.folders(child, above)

    def glob(self, location: str) -> Iterator[tuple[Node, str | None]]:
        """Each match, with the name that stood for `{model}`."""
        parts = location.replace(os.sep, "/").split("/")
        # A folder that is really called `runs [old]` is taken at its word.
        fixed = next(
            index
            for index, part in enumerate(parts)
            if is_glob(part) and ("*" in part or not storage.exists("/".join(parts[: index + 1])))
        )
        base = "/".join(parts[:fixed]) or ("/" if fixed else "")
        if top := node_at(base):
            yield from self._match(top, [part for part in parts[fixed:] if part], None)

    def _match(
        self, node: Node, parts: Sequence[str], model: str | None
    ) -> Iterator[tuple[Node, str | None]]:
        if not parts:
            yield node, model
            return
        if not node.is_folder:
            return
        part, rest = parts[0], parts[1:]
        if part == "**":
            for folder in self.folders(node) if rest else [node]:
                yield from self._match(folder, rest, model)
        elif not is_glob(part):
            if child := node_at(storage.join(node.path, part)):
                yield from self._match(child, rest, model)
        else:
            fits = _name_pattern(part, model).fullmatch
            for name, child in self.children(node, deep=not rest).items():
                if (found := fits(name)) and (part[0] in "._" or not is_hidden(name)):
                    yield from self._match(child, rest, found.groupdict().get("model", model))


def _name_pattern(part: str, model: str | None) -> re.Pattern[str]:
    first, *others = (re.sub(r"\\[Zz]$", "", fnmatch.translate(text)) for text in part.split(MODEL))
    for index, other in enumerate(others):
        unknown = "(?P=model)" if index else "(?P<model>.+)"
        first += (unknown if model is None else re.escape(model)) + other
    return re.compile(first)


def _remote_node(entry: storage.Entry) -> Node:
    stamp = f"{entry.size}-{entry.modified_ns}"
    return Node(entry.location, entry.location, entry.is_folder, entry.size, stamp)


def _local_children(folder: Node) -> dict[str, Node]:
    try:
        with storage.named_failures(folder.path), os.scandir(folder.path or ".") as entries:
            links = {entry.name: entry.is_symlink() for entry in entries}
    except FileNotFoundError:
        raise UnreadableError(f"{folder.path} was removed while it was being read.") from None
    children = {}
    for name, is_link in links.items():
        path = os.path.join(folder.path, name)
        node = node_at(path, None if is_link else os.path.join(folder.real, name))
        # A broken link stays in the listing, to be refused if it stands where data should.
        children[name] = node or Node(path, path, False)
    return children
