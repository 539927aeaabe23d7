"""The caps on calls and dollars, and the account of what was spent under them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from aps_dspy.spending.estimate import Stage
from aps_dspy.spending.spend import Spend


class Stop(BaseException):
    """Ends a run of the user's program. It is no `Exception`, so that the program can't swallow it."""


class CapReached(Stop):
    pass


class Charge(NamedTuple):
    input_tokens: int
    output_tokens: int
    dollars: float | None
    model: str = ""


class Ledger:
    """Reused replies are charged like paid ones, so a resumed run stops where a clean run would."""

    def __init__(self, max_calls: int | None, max_dollars: float | None = None) -> None:
        self.max_calls = max_calls
        self.max_dollars = max_dollars
        self.spend = Spend(dollars=0, paid_dollars=0)
        self._held: list[float] = []  # The most that each call in flight can cost.
        self._changed = threading.Condition()

    def affords(self, calls: float, dollars: float = 0) -> bool:
        if self.max_calls is not None and self.spend.calls + calls > self.max_calls + 1e-9:
            return False
        return self.max_dollars is None or (self.spend.dollars or 0) + dollars <= self.max_dollars

    def admit(self, most_dollars: float = 0) -> None:
        """Count a call and hold its worst cost until `release`, or raise if either would pass a cap."""
        with self._changed:
            while self._held and self.affords(1, most_dollars) and not self._affords_too(most_dollars):
                self._changed.wait()
            if not self._affords_too(most_dollars):
                raise CapReached
            self.spend.calls += 1
            self._held.append(most_dollars)

    def release(self, most_dollars: float = 0) -> None:
        with self._changed:
            self._held.remove(most_dollars)
            if self.max_dollars is not None:
                self._changed.notify_all()

    @contextmanager
    def calling(self, most_dollars: float = 0) -> Iterator[None]:
        self.admit(most_dollars)
        try:
            yield
        finally:
            self.release(most_dollars)

    @contextmanager
    def saving(self, later: Stage) -> Iterator[None]:
        """Lower the caps for a while, so that they can still pay for a later stage."""
        caps = self.max_calls, self.max_dollars
        self.max_calls = None if self.max_calls is None else self.max_calls - later.calls
        self.max_dollars = None if self.max_dollars is None else self.max_dollars - (later.dollars or 0)
        try:
            yield
        finally:
            self.max_calls, self.max_dollars = caps

    def charge(self, charge: Charge, reused: bool = False) -> None:
        with self._changed:
            spend = self.spend
            spend.input_tokens += charge.input_tokens
            spend.output_tokens += charge.output_tokens
            spend.reused_calls += reused
            if charge.dollars is None or spend.dollars is None or spend.paid_dollars is None:
                spend.dollars = spend.paid_dollars = None
            else:
                spend.dollars += charge.dollars
                spend.paid_dollars += 0 if reused else charge.dollars

    def _affords_too(self, dollars: float) -> bool:
        return self.affords(1, dollars + sum(self._held))
