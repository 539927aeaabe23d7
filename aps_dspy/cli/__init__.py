"""The `aps` command. The commands and their flags are here, and their work is done by the library."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache

from cyclopts import App, CycloptsError

from aps_dspy.base.errors import APSError

# Each command's module and what it does. A module is imported only when its command runs.
COMMANDS = {
    "demo": ("demo", "Watch APS work on a synthetic workload, with a local model and no key."),
    "compile": ("compile", "Compile a selector and save it."),
    "run": ("selector_commands", "Answer inputs with a saved selector."),
    "show": ("selector_commands", "Print a selector's report, or rank its variants for one input."),
    "compare": ("compare", "Compare methods on one task, or on several tasks and models."),
    "paper": ("paper", "Run the paper's tables on your model, beside the published scores."),
    "eval": ("harness_commands", "Score a saved selector or baseline with lm-eval."),
    "tasks": ("harness_commands", "List the lm-eval tasks."),
}

app = App(
    name="aps",
    help="Automatic Prompt Selection for DSPy.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for command, (module, summary) in COMMANDS.items():
    app.command(f"aps_dspy.cli.{module}:{command}_command", name=command, help=summary)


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
        from dspy.utils.exceptions import DSPyError

        from aps_dspy.spending.faults import without_secrets

        notes = getattr(error, "__notes__", [])
        if not notes and not isinstance(error, APSError | CycloptsError | DSPyError | OSError):
            raise
        text = " ".join([*notes, repr(error)]) if notes and not isinstance(error, DSPyError) else str(error)
        print("aps:", without_secrets(" ".join(text.split())), file=sys.stderr)
        return 1
    return 0
