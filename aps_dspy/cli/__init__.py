"""The `aps` command. The commands and their flags are here, and their work is done by the library."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache

from cyclopts import App, CycloptsError
from dspy.utils.exceptions import DSPyError

from aps_dspy.base.errors import APSError
from aps_dspy.cli.model_flags import ModelFlags
from aps_dspy.spending.faults import without_secrets

__all__ = ["ModelFlags", "main"]  # With ModelFlags, a cyclopts script names its model as `aps` does.

MODULES = {
    "demo": "demo",
    "compile": "compile",
    "run": "selector_commands",
    "show": "selector_commands",
    "compare": "compare",
    "eval": "harness_commands",
    "tasks": "harness_commands",
}

app = App(
    name="aps",
    help="Automatic Prompt Selection for DSPy.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for command, module in MODULES.items():
    app.command(f"aps_dspy.cli.{module}:{command}_command", name=command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Mistakes end in one line and exit status 1. Anything else is a bug, and keeps its traceback."""
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)  # The report counts cut-off replies.
    warn_once = cache(lambda text: print(f"aps: warning: {text}", file=sys.stderr))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            app(arguments, exit_on_error=False, print_error=False)
    except KeyboardInterrupt:
        print("aps: interrupted. Run the same command to resume.", file=sys.stderr, flush=True)
        if arguments is None:
            os._exit(130)  # After a second Ctrl-C, don't wait for the calls in flight.
        return 130
    except Exception as error:
        notes = getattr(error, "__notes__", [])
        if not notes and not isinstance(error, APSError | CycloptsError | DSPyError | OSError):
            raise
        text = " ".join([*notes, repr(error)]) if notes and not isinstance(error, DSPyError) else str(error)
        print("aps:", without_secrets(" ".join(text.split())), file=sys.stderr)
        return 1
    return 0
