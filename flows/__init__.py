"""The Prefect flows. They call the pipeline and hold no logic of their own."""

import os
from typing import TYPE_CHECKING, Any

# Prefect reports usage from the moment it is imported.
os.environ.setdefault("DO_NOT_TRACK", "1")

if TYPE_CHECKING:
    from pr_metrics.flows.definitions import GateError, aggregate_flow, evaluate_flow, gate_flow

__all__ = ["GateError", "aggregate_flow", "evaluate_flow", "gate_flow"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the local server's process does not load the pipeline.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pr_metrics.flows import definitions

    return getattr(definitions, name)
