"""Temporary files and folders. They hold rows, so they go even if their process is killed."""

import multiprocessing
import os
import platform
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pr_metrics.errors import StorageError
from pr_metrics.storage.deleting import delete_files, delete_if_empty, is_behind_link

_PREFIX = "pr-metrics-"
_MARK, _MARK_TEXT = (
    "in-use",
    b"pr-metrics made this folder, and deletes it once this is unlocked.\n",
)


class ScratchFolder:
    """A private folder of plain files. It holds a mark, which is locked while it is in use."""

    def __init__(self) -> None:
        self.name = tempfile.mkdtemp(prefix=_own_prefix())
        mark = open(os.path.join(self.name, _MARK), "xb", buffering=0)  # noqa: SIM115
        self._finalize = weakref.finalize(self, _give_up, self.name, mark)
        # The text comes after the lock, so that no other process takes the folder for abandoned.
        with suppress(OSError):
            _lock(mark)
            mark.write(_MARK_TEXT)

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *_: object) -> None:
        self.cleanup()

    def cleanup(self) -> None:
        self._finalize()

    def delete(self, names: set[str]) -> None:
        delete_files(self.name, self.name, lambda file: file.name in names)


def scratch_file(buffering: int = -1) -> IO[bytes]:
    """Open a file without a name, which is closed once nothing refers to it."""
    with tempfile.TemporaryFile() as opened:
        descriptor = os.dup(opened.fileno())
    file = open(descriptor, "w+b", buffering, closefd=False)  # noqa: SIM115
    weakref.finalize(file, os.close, descriptor)
    return file


@contextmanager
def writing_scratch() -> Iterator[None]:
    """Turn a failure to write a temporary file into a message with a remedy."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"A large report, or rows beyond limits.memory_mb, cannot be written to "
            f"{tempfile.gettempdir()} ({str(error).rpartition(': ')[2]}). "
            "Make room there, or set TMPDIR."
        ) from None


def remove_scratch_folders() -> None:
    """Remove those of this process and of its local workers, when it must end at once."""
    for folder in _folders(_own_prefix()):
        with suppress(OSError):
            if (folder / _MARK).is_file():
                _delete(str(folder))


def remove_abandoned_folders() -> None:
    """Remove the folders of dead processes. The system frees a lock however its holder ends."""
    for folder in _folders(_PREFIX):
        with suppress(OSError):
            with open(folder / _MARK, "r+b") as mark:
                _lock(mark)
                is_ours = mark.read(len(_MARK_TEXT)) == _MARK_TEXT
            if is_ours:
                _delete(str(folder))


def _folders(prefix: str) -> Iterator[Path]:
    with suppress(OSError):
        root = tempfile.gettempdir()
        for folder in Path(root).glob(f"{prefix}*"):
            if not is_behind_link(root, str(folder / _MARK)):
                yield folder


def _lock(file: IO[bytes]) -> None:
    """Raises OSError if the file is locked already."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _give_up(folder: str, mark: IO[bytes]) -> None:
    mark.close()
    with suppress(OSError):
        _delete(folder)


def _delete(folder: str) -> None:
    """We made the folder and nobody else may enter it, so all its files are ours."""
    root = os.path.dirname(folder)
    # The mark goes last, so that a kill on the way leaves a folder that is still known as ours.
    delete_files(root, folder, lambda file: file.name != _MARK)
    delete_files(root, folder, lambda file: file.name == _MARK)
    delete_if_empty(root, folder)


def _own_prefix() -> str:
    # Containers that share a temporary folder may have the same process id.
    parent = multiprocessing.parent_process()
    return f"{_PREFIX}{platform.node()}-{parent.pid if parent else os.getpid()}-"
