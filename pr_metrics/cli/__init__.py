"""The command line: arguments in, an exit code out."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from pr_metrics.cli.arguments import parser
from pr_metrics.cli.stopping import Stopper, Terminated
from pr_metrics.errors import ConfigError, DataError, sentence_for

DEBUG = "PR_METRICS_DEBUG"
_EXIT_CODES = {ConfigError: 2, DataError: 3, OSError: 4, Terminated: 143, KeyboardInterrupt: 130}
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def as_process() -> NoReturn:
    """Runs the process's own command, and ends the process with its exit code."""
    codes: list[int] = []
    # Registered first, it runs after all threads have ended and all else has cleaned up.
    atexit.register(_end_at_once, codes)
    codes.append(main())
    sys.exit(codes[0])


def _end_at_once(codes: list[int]) -> None:
    """Python would now take a tenth of a second to free the libraries' objects one by one."""
    if codes and sys.stdout and sys.stderr:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(codes[0])


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. Without `argv` it is the process's own, and takes over the signals."""
    arguments = parser().parse_args(argv)
    # Prefect needs a moment more, to record how the run ended.
    seconds = 8 if arguments.command in ("run", "schedule") else 2
    stopper = Stopper(seconds, _report) if argv is None else None
    try:
        code = int(getattr(_commands(), arguments.command)(arguments))
    except SystemExit:
        raise
    # Python's own exit code for a crash is 1, which would read as a failed gate.
    except BaseException as error:
        code = _report(error)
    return stopper.finish(code) if stopper else code


@cache
def _commands() -> ModuleType:
    """Imports the commands late, so that --help is quick. Collecting garbage would slow it."""
    gc.disable()
    try:
        return import_module("pr_metrics.cli.commands")
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()


def _report(error: BaseException) -> int:
    """Prints what went wrong, and returns the exit code for it."""
    from pr_metrics.plumbing.waiting import say
    from pr_metrics.storage import without_secrets

    code = next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), None)
    if code is None and os.environ.get(DEBUG):
        sys.excepthook(type(error), error, error.__traceback__)
    for line in without_secrets(sentence_for(error)).split("\n"):
        say(line)
    return code or 4
