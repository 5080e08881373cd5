"""Exact precision, recall and F1 per class, threshold and slice, with release gates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pr_metrics.errors import ConfigError, DataError

if TYPE_CHECKING:
    from pr_metrics.api import evaluate
    from pr_metrics.config import Config
    from pr_metrics.result import Result

__all__ = ["Config", "ConfigError", "DataError", "Result", "evaluate"]
__version__ = "0.1.0"

_HOMES = {"evaluate": "api", "Config": "config", "Result": "result"}


def __getattr__(name: str) -> Any:
    # Lazy, so that --help loads none of the large libraries.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
