"""The caps on calls and dollars, and the account of what was spent under them."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.spending.billing import Charge
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.spend import Spend, Stage

SHARED_LEDGER = "aps_shared_ledger"


class CapReached(Stop):
    """The caps can't pay for this call. The work so far stands."""


class Ledger:
    """Admits a call only if the caps can pay for the worst that it and every call in flight can cost.

    A caller `admit`s a call, sends it, `charge`s the reply and `release`s what was held. Reused replies are
    charged like paid ones, so that a resumed run stops where a clean run would.

    Attributes:
        spend: The account so far.
        shared: The ledger of an enclosing `shared_dollar_cap`. It is charged for paid calls only.
    """

    def __init__(self, max_calls: int | None, max_dollars: float | None = None) -> None:
        self.max_calls = max_calls
        self.max_dollars = max_dollars
        self.spend = Spend(dollars=0, paid_dollars=0)
        self.shared: Ledger | None = dspy.settings.get(SHARED_LEDGER)
        self._held: list[float] = []  # The most that each call in flight can cost.
        self._queue: deque[object] = deque()  # In order, so that later rows can't starve an earlier one.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)

    @property
    def caps_dollars(self) -> bool:
        return self.max_dollars is not None or self.shared is not None

    @property
    def dollars_left(self) -> float:
        """Under the tighter of the dollar caps, before the calls in flight. Infinite if there is none."""
        return min(self._left, self.shared.dollars_left) if self.shared else self._left

    def affords(self, calls: float, dollars: float = 0) -> bool:
        """Whether this much more fits under the caps, before the calls in flight."""
        if self.max_calls is not None and self.spend.calls + calls > self.max_calls + 1e-9:
            return False
        return dollars <= self._left

    def admit(self, most: float, least: float) -> float:
        """Count a call, and hold dollars for it until `release`. Returns the dollars held.

        It waits for calls in flight until `most` fits. If that never will, it holds all that is left,
        provided that this is `least` or more. Otherwise it raises `CapReached`.
        """
        held = self._hold(most, least)
        if self.shared:
            try:
                shared = self.shared._hold(held, least)
            except CapReached:
                self._let_go(held)
                message = "The comparison reached max_dollars. Raise it and run again to resume."
                raise APSError(message) from None
            with self._lock:
                self._held[self._held.index(held)] = held = shared
        return held

    def release(self, held: float) -> None:
        self._let_go(held)
        if self.shared:
            self.shared._let_go(held)

    def withdraw(self, held: float) -> None:
        """Take back a call that was admitted and is not sent."""
        with self._lock:
            self.spend.calls -= 1
        self.release(held)

    def charge(self, charge: Charge) -> None:
        """Add a reply that was paid for."""
        with self._lock:
            self._add(charge, paid=True)
        if self.shared:
            self.shared.charge(charge)

    def reuse(self, charge: Charge, received: str) -> None:
        """Count and add a kept reply, which first arrived at the time `received`."""
        held = self._hold(charge.dollars or 0, charge.dollars or 0)
        with self._lock:
            self._add(charge, paid=False)
            self.spend.reused_calls += 1
            self.spend.reused_since = min(self.spend.reused_since or received, received)
            self._let_go(held)

    def count(self) -> None:
        """Count a call that was admitted as part of a batch."""
        with self._lock:
            self.spend.calls += 1

    def draft(self) -> "Ledger":
        """A copy, on which to count kept replies without changing this account."""
        draft = copy(self)
        draft.spend = copy(self.spend)
        return draft

    def set_aside(self, dollars: float) -> None:
        """Keep dollars out of reach for a request whose reply was lost, and which may be billed."""
        with self._lock:
            self.spend.unconfirmed_dollars += dollars
        if self.shared:
            self.shared.set_aside(dollars)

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

    @property
    def _left(self) -> float:
        if self.max_dollars is None:
            return math.inf
        return self.max_dollars - (self.spend.dollars or 0) - self.spend.unconfirmed_dollars

    def _hold(self, most: float, least: float) -> float:
        with self._lock:
            self._queue.append(ticket := object())
            try:
                while self._queue[0] is not ticket or self._must_wait(most, least):
                    self._changed.wait()
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            if not self.affords(1, least):
                raise CapReached
            held = min(most, self._left)
            self.spend.calls += 1
            self._held.append(held)
            return held

    def _must_wait(self, most: float, least: float) -> bool:
        return bool(self._held) and self.affords(1, least) and not self.affords(1, most + sum(self._held))

    def _let_go(self, held: float) -> None:
        with self._lock:
            self._held.remove(held)
            if self.max_dollars is not None:
                self._changed.notify_all()

    def _add(self, charge: Charge, paid: bool) -> None:
        spend = self.spend
        spend.input_tokens += charge.input_tokens
        spend.output_tokens += charge.output_tokens
        if charge.dollars is None or spend.dollars is None or spend.paid_dollars is None:
            spend.dollars = spend.paid_dollars = None
        else:
            spend.dollars += charge.dollars
            spend.paid_dollars += charge.dollars if paid else 0


def shared_dollar_cap(max_dollars: float | None) -> AbstractContextManager[None]:
    """One cap on all that the compiles and evaluations in this block pay, beside the caps of each."""
    if max_dollars is None:
        return dspy.context()
    return dspy.context(**{SHARED_LEDGER: Ledger(None, max_dollars)})
