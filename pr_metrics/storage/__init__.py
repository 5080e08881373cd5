"""Files on a local disk and in a cloud, behind one set of functions. A location is plain text."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import IO, Any

import numpy as np

from pr_metrics.errors import ConfigError, StorageError
from pr_metrics.storage import clouds
from pr_metrics.storage.clouds import file_system


@dataclass(frozen=True)
class Entry:
    """A file or a folder in a listing."""

    location: str
    name: str
    is_folder: bool
    size: int
    modified_ns: int


Writer = Callable[[IO[bytes]], object]
"""Writes a file's content, so that no copy of it is made in memory first."""

WRITE_BUFFER = 2**20
"""The system takes a third less time for few large writes than for many small ones."""
_AT_ONCE = 2**23
_ROOM_FOR_REPORTS = 2**25
_HALF_WRITTEN = re.compile(r"\.[0-9a-f]{16}\.tmp")


def is_remote(location: str) -> bool:
    return location.startswith(clouds.REMOTE)


def join(location: str, *names: str) -> str:
    if is_remote(location):
        return "/".join([location.rstrip("/"), *names])
    return os.path.join(location, *names)


def check_location(location: str) -> None:
    """Refuses an address of an unknown kind, or one that holds credentials."""
    if problem := clouds.address_problem(location):
        raise ConfigError(problem)


def open_input(location: str) -> Any:
    """Open a file for reading, as a seekable pyarrow file."""
    with named_failures(location):
        if is_remote(location):
            files, key = file_system(location)
            return files.open_input_file(key)
        import pyarrow as pa

        return pa.OSFile(location)


def read_bytes(location: str) -> bytes:
    with (
        named_failures(location),
        open_input(location) if is_remote(location) else open(location, "rb") as file,
    ):
        return file.read()


def read_large(location: str) -> memoryview:
    """Read a file into numpy's memory, which the system provides in far fewer steps."""
    if is_remote(location):
        return memoryview(read_bytes(location))
    with named_failures(location), open(location, "rb") as file:
        content = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
        return content[: file.readinto(content)]


def read_start(location: str) -> bytes:
    """Read the first bytes of a file, which say what it is."""
    with (
        named_failures(location),
        open_input(location) if is_remote(location) else open(location, "rb") as file,
    ):
        return file.read(512)


def is_half_written(name: str) -> bool:
    """Whether `write_bytes` gives such a name to a file until it is whole."""
    return bool(_HALF_WRITTEN.fullmatch(name))


def write_bytes(
    location: str, data: bytes | IO[bytes] | Writer, *, durable: bool = False, private: bool = False
) -> None:
    """Replace a file in one step. With `durable`, the new content survives a power cut.

    On a disk, a `private` file and a folder that is made for it are closed to other users.
    """
    content = BytesIO(data) if isinstance(data, bytes) else BytesIO() if callable(data) else data
    if callable(data) and is_remote(location):
        data(content)
    content.seek(0)
    with named_failures(location, may_be_absent=False):
        if is_remote(location):
            files, key = file_system(location)
            # On Azure, pyarrow empties a blob when it opens it. A copy replaces it in one step.
            is_direct = private or not location.startswith(clouds.AZURE)
            first = key if is_direct else f"{key.rpartition('/')[0]}/{_temporary_name()}"
            # A browser would download a page that a bucket serves without its type.
            about = {"Content-Type": "text/html; charset=utf-8"} if key.endswith(".html") else None
            with files.open_output_stream(first, compression=None, metadata=about) as stream:
                shutil.copyfileobj(content, stream, _AT_ONCE)
            if first != key:
                files.copy_file(first, key)
                files.delete_file(first)
            return
        folder = os.path.dirname(location) or "."
        os.makedirs(folder, 0o700 if private else 0o777, exist_ok=True)
        opener = partial(os.open, mode=0o600 if private else 0o666)
        temporary = os.path.join(folder, _temporary_name())
        try:
            with open(temporary, "xb", WRITE_BUFFER, opener=opener) as file:
                data(file) if callable(data) else shutil.copyfileobj(content, file, _AT_ONCE)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary, location)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        if durable and os.name == "posix":
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _temporary_name() -> str:
    return f".{os.urandom(8).hex()}.tmp"


def write_spare(location: str, write: Writer, size: float) -> None:
    """Write a private file that only saves time, unless that would all but fill the disk."""
    if not is_remote(location):
        with suppress(FileNotFoundError):
            if shutil.disk_usage(os.path.dirname(location)).free < size + _ROOM_FOR_REPORTS:
                raise StorageError(f"{location}: the little room that is left is for the reports")
    write_bytes(location, write, private=True)


def describe(location: str) -> Entry | None:
    """Describe the file or folder at `location`. Return None if there is none."""
    with suppress(FileNotFoundError), named_failures(location):
        if is_remote(location):
            files, key = file_system(location)
            return _remote_entry(files.get_file_info(key), location)
        status = os.stat(location)
        is_folder = stat.S_ISDIR(status.st_mode)
        size = 0 if is_folder else status.st_size
        return Entry(location, os.path.basename(location), is_folder, size, status.st_mtime_ns)
    return None


def exists(location: str) -> bool:
    return describe(location) is not None


def list_folder(location: str) -> list[Entry]:
    """List a folder's entries by name. An absent folder has none."""
    if is_remote(location):
        return list_objects(location, recursive=False)
    with suppress(FileNotFoundError), named_failures(location):
        entries = (describe(join(location, name)) for name in sorted(os.listdir(location)))
        return [entry for entry in entries if entry]
    return []


def list_objects(location: str, *, recursive: bool) -> list[Entry]:
    """List the objects and folders under a remote prefix."""
    from pyarrow.fs import FileSelector

    with suppress(FileNotFoundError), named_failures(location):
        files, key = file_system(location)
        # On Google's storage, pyarrow leaves out each folder that has no object of its own.
        is_flat = location.startswith(clouds.GOOGLE)
        selector = FileSelector(key, allow_not_found=True, recursive=recursive or is_flat)
        found = filter(
            None, (_remote_entry(info, location) for info in files.get_file_info(selector))
        )
        entries = _with_folders(found, location, recursive) if is_flat else found
        return sorted(entries, key=lambda entry: entry.location)
    return []


def _with_folders(objects: Iterable[Entry], top: str, recursive: bool) -> set[Entry]:
    """The objects below `top`, and the folders that their names imply."""
    top, entries = join(top, ""), set()
    for entry in objects:
        names = entry.location.removeprefix(top).split("/") if entry.location + "/" != top else []
        for depth, name in enumerate(names if recursive else names[:1], 1):
            is_folder = entry.is_folder or depth < len(names)
            entries.add(
                Entry(top + "/".join(names[:depth]), name, True, 0, 0) if is_folder else entry
            )
    return entries


def move(source: str, target: str) -> None:
    """Renames a local file or folder in one step."""
    with named_failures(target):
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        os.replace(source, target)


@contextmanager
def named_failures(location: str, *, may_be_absent: bool = True) -> Iterator[None]:
    """Turns a failure of I/O into FileNotFoundError or StorageError, naming the location."""
    check_location(location)
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        if may_be_absent and isinstance(error, FileNotFoundError | NotADirectoryError):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location) from None
        failure = StorageError(f"{location}: {without_secrets(error.strerror or str(error))}")
        failure.errno = error.errno
        raise failure from None
    except ValueError as error:
        # pyarrow's word for a malformed bucket or key, and Python's for a NUL in a path.
        if type(error).__name__ != "ArrowInvalid" and "\0" not in location:
            raise
        raise StorageError(f"{location}: {without_secrets(str(error))}") from None


def without_secrets(message: str) -> str:
    for secret in clouds.secrets():
        message = hidden(secret, message)
    message = re.sub(r"(?<=[?&]sig=)[^&\s]+", "***", message)
    return re.sub(r"(?<=://)(?<!abfs://)(?<!abfss://)[^/\s]*@", "***@", message)


def hidden(secret: str, message: str) -> str:
    return re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "***", message)


def _remote_entry(info: Any, beside: str) -> Entry | None:
    from pyarrow.fs import FileType

    if info.type == FileType.NotFound:
        return None
    is_folder = info.type == FileType.Directory
    location = "/".join([clouds.root_of(beside), *info.path.rstrip("/").split("/")[1:]])
    return Entry(location, info.base_name, is_folder, info.size or 0, info.mtime_ns or 0)
