"""`pr-metrics run`: the evaluation flow, from a terminal."""

import logging
import os
from datetime import UTC, date, datetime
from typing import cast

from prefect.logging.handlers import PrefectConsoleHandler
from pydantic import TypeAdapter, ValidationError

from pr_metrics.config import load_config
from pr_metrics.config.values import Location
from pr_metrics.errors import ConfigError
from pr_metrics.flows.api import prefect_api
from pr_metrics.flows.cluster import require_dask
from pr_metrics.flows.definitions import GateError, evaluate_flow
from pr_metrics.flows.progress import Progress, reporting_to
from pr_metrics.result import Result


def run(
    config: str,
    *,
    as_of: date | None = None,
    output: str | None = None,
    progress: Progress | None = None,
) -> Result:
    """The result, also where a gate failed. Raises what the pipeline raises."""
    # A wrong config is refused before the wait for a server, and before Prefect stores anything.
    loaded = load_config(config).with_output(_checked(output))
    if loaded.dask:
        require_dask()
    as_of = as_of or datetime.now(UTC).date()
    _keep_logs_off_the_terminal()
    try:
        with prefect_api(), reporting_to(progress):
            state = evaluate_flow(os.path.abspath(config), as_of, loaded.output, return_state=True)
            return cast(Result, state.result())
    except GateError as error:
        assert error.result is not None
        return error.result


def _checked(output: str | None) -> str | None:
    """Holds --output to the rules of a config's paths, which refuse credentials in an address."""
    try:
        return output and TypeAdapter(Location).validate_python(output)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ConfigError(f"--output: {reason}") from None


def _keep_logs_off_the_terminal() -> None:
    """The command prints results and errors itself. The logs still go to Prefect's server."""
    if "PREFECT_LOGGING_LEVEL" in os.environ:
        return
    level = os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.setLevel(level)
