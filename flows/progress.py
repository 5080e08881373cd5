"""Hands a progress callback to a flow, whose parameters must be plain data.

It is a module of its own because Dask pickles a flow with its globals, and cannot pickle this one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Progress = Callable[[int, int], None]

_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def current_progress() -> Progress | None:
    return _current.get()


@contextmanager
def reporting_to(progress: Progress | None) -> Iterator[None]:
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)
