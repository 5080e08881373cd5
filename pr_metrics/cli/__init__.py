"""The command line: arguments in, an exit code out."""

import gc
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

from pr_metrics.cli.arguments import parser
from pr_metrics.errors import ConfigError, DataError

DEBUG = "PR_METRICS_DEBUG"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        return int(getattr(_commands(), arguments.command)(arguments))
    except ConfigError as error:
        return _fail(2, str(error))
    except DataError as error:
        return _fail(3, str(error))
    except OSError as error:
        return _fail(4, str(error))
    except KeyboardInterrupt:
        return _fail(130, "Stopped.")
    except SystemExit:
        raise
    # Python's own exit code for a crash is 1, which would read as a failed gate.
    except BaseException as error:
        if os.environ.get(DEBUG):
            sys.excepthook(type(error), error, error.__traceback__)
        return _fail(4, f"pr-metrics failed: {error!r}. Set {DEBUG}=1 to see where.")


@cache
def _commands() -> ModuleType:
    """Imported late, so that --help stays quick. Imports make no garbage worth looking for."""
    gc.disable()
    try:
        return import_module("pr_metrics.cli.commands")
    finally:
        gc.freeze()
        gc.enable()


def _fail(code: int, message: str) -> int:
    from pr_metrics.storage import without_secrets

    lines = without_secrets(message).split("\n")
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    print(*shown, sep="\n", file=sys.stderr)
    return code
