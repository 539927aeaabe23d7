"""What every command shares in talking to the user."""

import sys
from typing import Annotated

from cyclopts import Parameter

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Repeated = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]


def say(message: object) -> None:
    """Progress goes to standard error, so that results can be piped."""
    print(message, file=sys.stderr, flush=True)
