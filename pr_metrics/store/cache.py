"""Keeps the tally of each file, so that a later run need not count the file again.

Each dataset and plan has a folder of entries, each named by a digest of all that it was made from.
An index says which files each entry covers, and when it was last used. A damaged entry is ignored.

An entry of the kind `files` has a tally for each of its files. One of the kind `merged` is the
sum of a run's files, and serves while none of them has changed. One of the kind `pass` is the
result of a pass over exactly those files. The pieces that an entry's files left for the passes
(see `count.kept`) lie in the same folder with their sorted runs, and stay while an entry names
them.
"""

import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from pr_metrics import schemas, storage
from pr_metrics.config.model import Config
from pr_metrics.config.plan import Needs, Plan, digest
from pr_metrics.count.kept import KEPT, delete_pieces
from pr_metrics.count.ledger import LABELS
from pr_metrics.count.mistakes import MISTAKES, hidden
from pr_metrics.errors import DamagedError
from pr_metrics.plumbing.waiting import say
from pr_metrics.rows.arrival import FILES
from pr_metrics.rows.findings import has_errors
from pr_metrics.rows.notes import file_table
from pr_metrics.rows.own_schema import schema_stamp
from pr_metrics.rows.truth import Truth
from pr_metrics.sources.source import FileSet, Source
from pr_metrics.storage import Entry
from pr_metrics.storage.deleting import delete_files
from pr_metrics.store.cache_files import INDEX, cache_folder, is_ours
from pr_metrics.tally.bundle import pack, unpack
from pr_metrics.tally.slices import reslice
from pr_metrics.tally.tables import Tally

_DAY = 86_400
_EPOCH = date(1970, 1, 1)
_SHOWN = digest(["the examples that the last run showed"]) + ".zip"

# The entry that holds each file's tally, or else why it could not be written.
_WRITTEN = file_table("written", entry=pl.String, failure=pl.String)


def with_entry(location: str, paths: Sequence[str], tally: Tally) -> Tally:
    """Write the tally of some files unless they are invalid, and note in it that this was done.

    A worker can do that by itself, without knowing the index.
    """
    (folder, name), failure = os.path.split(location), None
    is_written = not has_errors(tally.get("findings"))
    if is_written:
        try:
            _write(location, tally)
        except OSError as error:
            is_written, failure = False, str(error)
    if not is_written:
        delete_pieces(folder, tally)
        tally = {key: table for key, table in tally.items() if key != KEPT.name}
    rows = [(path, name if is_written else None, failure) for path in paths]
    return tally | {_WRITTEN.name: pl.DataFrame(rows, _WRITTEN.schema, orient="row")}


def _write(location: str, tally: Tally) -> None:
    name = os.path.basename(location)
    if MISTAKES.name in tally and name != _SHOWN:
        tally = tally | {MISTAKES.name: hidden(tally[MISTAKES.name])}
    content = pack({"name": name}, tally)
    storage.write_spare(location, lambda file: file.write(content), len(content))


class Cache:
    """Leaving the `with` block saves the index. Without an output, nothing is found or kept."""

    def __init__(
        self,
        config: Config,
        plan: Plan,
        sources: Sequence[Source],
        truths: Mapping[str, Truth],
        sets: Mapping[str, FileSet],
        wants_rows: bool,
    ) -> None:
        schema = schema_stamp(config.user_schema)
        dataset = config.datasets[plan.dataset]
        on_disk = all(one.path or one.iceberg for one in (dataset, dataset.truth) if one)
        self.is_on = bool(config.output and config.cache.enabled and on_disk and schema is not None)
        self._plan, self._keep = plan, config.cache.keep_days * _DAY
        self._stamps = {
            source.path: f"{source.stamp} {source.format} {source.model} {truth and truth.stamp}"
            for source in sources
            for truth in [truths.get(source.path)]
        }
        for file_set in set(sets.values()):
            own = {source.path: self._stamps[source.path] for source in file_set.sources}
            self._stamps |= dict.fromkeys(own, digest([file_set.depends_on, own]))
        self._now = time.time()
        self._entries: dict[str, dict[str, Any]] = {}
        self._needs: dict[str, str] = {}
        self._dropped: set[str] = set()
        self._saved, self._is_writable = "", True
        self._own_needs = digest([plan.needs.model_dump_json()])
        self._wants_rows = wants_rows
        self._pieces: set[str] = set()
        """Those that any entry has named, even one that is dropped by now."""
        if self.is_on:
            key = [plan.dataset, plan.fingerprint, plan.window is None, schema, _version()]
            self._output = config.output or ""
            # On a disk, only its owner can read a cache, so each user has their own.
            key += (
                [os.getuid()] if os.name == "posix" and not storage.is_remote(self._output) else []
            )
            self.folder = cache_folder(self._output, digest(key))
            index, _ = self._read(INDEX) or ({"entries": {}, "needs": {}}, {})
            self._entries = index["entries"]
            self._pieces = self._named_pieces()
            self._needs = index["needs"] | {self._own_needs: plan.needs.model_dump_json()}

    def __enter__(self) -> "Cache":
        if self.is_on and self._is_writable and not storage.is_remote(self.folder):
            # Workers write here only if they see the folder.
            with self._unless_it_fails(), storage.named_failures(self.folder, may_be_absent=False):
                os.makedirs(self.folder, 0o700, exist_ok=True)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.is_on and self._is_writable and not (kind and issubclass(kind, OSError)):
            with self._unless_it_fails():
                self._save_index()

    @contextmanager
    def _unless_it_fails(self) -> Iterator[None]:
        """The cache only saves time, so the run goes on without it."""
        try:
            yield
        except OSError as error:
            self._give_up(str(error))

    def _give_up(self, cause: str) -> None:
        if self._is_writable:
            say(f"warning: the cache cannot be written, so files will be counted again: {cause}")
        self._is_writable = False

    def _save_index(self) -> None:
        old = self._now - self._keep
        self._dropped |= {name for name, entry in self._entries.items() if entry["used"] < old}
        for entry in filter(self._is_outdated, self._entries.values()):
            entry.update(pieces=[], has_rows=False)
        self._entries = {n: entry for n, entry in self._entries.items() if n not in self._dropped}
        if (
            state := digest((n, e["used"], e["pieces"]) for n, e in self._entries.items())
        ) == self._saved:
            return
        self._saved = state
        needs = {entry["needs"]: self._needs[entry["needs"]] for entry in self._entries.values()}
        index = pack({"name": INDEX, "entries": self._entries, "needs": needs}, {})
        storage.write_bytes(storage.join(self.folder, INDEX), index, private=True)
        needed = {INDEX, *self._entries, *self._named_pieces()}
        once_named = self._dropped | self._pieces

        def is_ours_and_unneeded(file: Entry) -> bool:
            # What no index ever named is left by a killed run, or belongs to one that is running.
            is_old = file.modified_ns / 1e9 < old
            if (piece := file.name.rpartition(".")[0]) in self._pieces:
                return piece not in needed and is_ours(file)
            return file.name not in needed and (
                file.name in once_named or (is_old and is_ours(file))
            )

        delete_files(self._output, self.folder, is_ours_and_unneeded)

    def _named_pieces(self) -> set[str]:
        return {piece for entry in self._entries.values() for piece in entry["pieces"]}

    def _is_outdated(self, entry: Mapping[str, Any]) -> bool:
        """Whether all its files, or their labels, have changed. Rows are too large to hoard."""
        stamps = ((self._stamps.get(path), own[0]) for path, own in entry["files"].items())
        return all(now not in (None, then) for now, then in stamps)

    def stored(self) -> Iterator[tuple[list[str], Tally]]:
        """Yields each stored tally that is still right, with the paths that it covers once."""
        needs = {key: Needs.model_validate_json(text) for key, text in self._needs.items()}
        enough = {key for key, counted in needs.items() if counted.covers(self._plan.needs)}
        wanted = set(self._stamps)
        largest_first = sorted(self._entries.items(), key=lambda item: -len(item[1]["files"]))
        for name, entry in largest_first:
            paths = [path for path in entry["files"] if self._holds(path, entry)]
            if not paths or entry["needs"] not in enough or self._lacks_rows(entry):
                continue
            entry["used"] = self._now
            paths = [path for path in paths if path in wanted]
            is_whole = len(paths) == len(entry["files"])
            has_each = entry["kind"] == "files" and self._plan.spec.counted_by == "file"
            if not (is_whole or (paths and has_each)):
                continue
            if (tally := self._load(name)) is not None:
                if not is_whole:
                    tally = {
                        n: table.filter(pl.col("file").is_in(paths)) for n, table in tally.items()
                    }
                wanted -= set(paths)
                yield (
                    paths,
                    reslice(tally, needs[entry["needs"]].slicings, self._plan.needs.slicings),
                )

    def _lacks_rows(self, entry: Mapping[str, Any]) -> bool:
        return self._wants_rows and not entry["has_rows"]

    def location_of(self, paths: Sequence[str]) -> str:
        """Say where the entry of these files belongs."""
        return storage.join(self.folder, self._name(self._counted("files"), paths))

    def _name(self, made: object, paths: Iterable[str]) -> str:
        """Name an entry by what was `made`, and from which rows and labels."""
        plan, stamps = self._plan, [(path, self._stamps[path]) for path in sorted(paths)]
        return digest([made, plan.window, plan.truth_time and plan.as_of, stamps]) + ".zip"

    def _counted(self, kind: str) -> object:
        return kind, self._own_needs, self._wants_rows

    def with_files_stored(self, paths: Sequence[str], tally: Tally) -> Tally:
        """Store the tally of some files, unless their worker has, and enter it in the index."""
        if not self.is_on:
            return tally
        is_written = _WRITTEN.name in tally
        tally = dict(tally if is_written else with_entry(self.location_of(paths), paths, tally))
        entries: dict[tuple[str | None, str | None], list[str]] = {}
        for path, name, failure in tally.pop(_WRITTEN.name).iter_rows():
            entries.setdefault((name, failure), []).append(path)
        for (name, failure), files in entries.items():
            if failure:
                self._give_up(failure)
            elif name:
                self._enter(name, "files", files, tally)
        return tally

    def drop_pieces(self) -> None:
        """Forget the entries that have pieces, so that the next run makes those anew."""
        self._dropped |= {name for name, entry in self._entries.items() if entry["pieces"]}

    def store_merged(self, tally: Tally) -> None:
        """Stores the sum of all files, so that the next run need not add them up again."""
        name = self._name(self._counted("merged"), self._stamps)
        entry = self._entries.get(name)
        if len(self._stamps) > 1 and (entry is None or self._lacks_rows(entry)):
            self._store(name, "merged", list(self._stamps), tally)

    def stored_pass(self, key: object) -> Tally | None:
        return self._used(self._name(key, self._stamps))

    def store_pass(self, key: object, tally: Tally) -> None:
        self._store(self._name(key, self._stamps), "pass", [], tally)

    def shown_examples(self) -> Tally:
        """Return the one entry that may hold ids and text: those that the last report showed."""
        return self._used(_SHOWN) or {}

    def store_shown_examples(self, tally: Tally) -> None:
        self._store(_SHOWN, "shown", [], tally)

    def _used(self, name: str) -> Tally | None:
        if name not in self._entries:
            return None
        self._entries[name]["used"] = self._now
        return self._load(name)

    def _store(self, name: str, kind: str, paths: list[str], tally: Tally) -> None:
        if not (self.is_on and self._is_writable) or has_errors(tally.get("findings")):
            return
        with self._unless_it_fails():
            _write(storage.join(self.folder, name), tally)
            self._enter(name, kind, paths, tally)

    def _enter(self, name: str, kind: str, paths: list[str], tally: Tally) -> None:
        if kind == "merged":
            self._dropped |= {n for n, entry in self._entries.items() if entry["kind"] == kind}
        self._dropped.discard(name)
        days = _ranges(FILES.of(tally)) if paths and self._plan.window else {}
        labels = _ranges(LABELS.of(tally)) if paths and self._plan.truth_time else {}
        own = set(paths)
        kept = [row for row in KEPT.of(tally).iter_rows(named=True) if row["file"] in own]
        pieces = sorted({row["piece"] for row in kept if row["piece"]})
        self._pieces.update(pieces)
        self._entries[name] = {
            "kind": kind,
            "pieces": pieces,
            "has_rows": {row["file"] for row in kept if row["kind"] == "rows"} == own,
            "used": self._now,
            "needs": self._own_needs,
            "window": self._window(),
            "files": {
                path: [self._stamps[path], days.get(path), labels.get(path)] for path in paths
            },
        }

    def _holds(self, path: str, entry: Mapping[str, Any]) -> bool:
        """Whether the file, the part of it within the window, and its labels are the same."""
        stamp, days, label_days = entry["files"][path]
        if stamp != self._stamps.get(path):
            return False
        if label_days and not label_days[0] <= (self._plan.as_of - _EPOCH).days < label_days[1]:
            return False
        window = self._window()
        return not (days and window) or _overlap(days, window) == _overlap(days, entry["window"])

    def _window(self) -> list[int]:
        return [(day - _EPOCH).days for day in self._plan.window or ()]

    def _load(self, name: str) -> Tally | None:
        header, tally = self._read(name) or ({}, {})
        if header.get("name") == name:
            return tally
        del self._entries[name]
        self._dropped.add(name)
        return None

    def _read(self, name: str) -> tuple[dict[str, Any], Tally] | None:
        try:
            return unpack(storage.read_bytes(storage.join(self.folder, name)))
        except (OSError, DamagedError):
            return None


def _ranges(notes: pl.DataFrame) -> dict[str, list[float]]:
    ranges = notes.drop_nulls("low").group_by("file").agg(pl.min("low"), pl.max("high"))
    return {file: [low, high] for file, low, high in ranges.iter_rows()}


def _overlap(days: Sequence[float], window: Sequence[float]) -> tuple[float, float] | None:
    first, last = max(days[0], window[0]), min(days[1], window[1])
    return (first, last) if first <= last else None


@cache
def _version() -> str:
    """A digest of all our source, since installs from git can differ under one version number."""
    # In an editable install, the schemas lie outside the package's folder.
    folders = {Path(__file__).parents[1], Path(schemas.__file__).parent}
    files = {file for folder in folders for file in folder.rglob("*.py")}
    return digest([pl.__version__, *sorted(zlib.crc32(file.read_bytes()) for file in files)])
