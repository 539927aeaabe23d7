"""How a run of the user's program is ended from below, and how all runs are ended at once."""

import threading
from typing import NoReturn


class Stop(BaseException):
    """Ends a run of the user's program. It is no `Exception`, so that the program can't swallow it."""


class CapReached(Stop):
    """The caps can't pay for this call. The work so far stands."""


class SharedCapReached(Stop):
    """The dollar cap that several compiles share can't pay for this call."""


class Halt(threading.Event):
    """Set when no further call may start. Threads sleep on it, so that it also cuts their waits short.

    Attributes:
        cause: The first error, which the runner raises once the calls in flight are recorded.
    """

    cause: BaseException | None = None

    def stop(self, cause: BaseException) -> NoReturn:
        self.cause = self.cause or cause
        self.set()
        raise Stop
