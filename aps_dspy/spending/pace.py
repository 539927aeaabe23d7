"""Fewer calls at once while a server throttles, and more again as it recovers."""

import math
import threading
import time

# With a first wait of 0.1 s these pauses add up to 81 s, which outlasts a quota by the minute.
PAUSES = 10
LONGEST_BACKOFF = 300  # In first waits.
LONGEST_WAIT = 300.0  # Seconds. A server that asks for more, as for a daily quota, is not waited for.


class Pace:
    """Additive increase and multiplicative decrease of the calls in flight, as in TCP's congestion control.

    Throttling also pauses every call to the endpoint: for as long as the server asks, or else for a time
    that doubles until a call succeeds.
    """

    def __init__(self, first_wait: float) -> None:
        self._first_wait = first_wait
        self._limit = math.inf
        self._in_flight = 0
        self._slowed_at = 0.0
        self._resume_at = 0.0
        self._pauses: list[float] = []  # Since the last call that succeeded.
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)

    @property
    def out_of_patience(self) -> bool:
        return len(self._pauses) > PAUSES or sum(self._pauses) > LONGEST_WAIT

    def wait_for_turn(self, halt: threading.Event) -> float:
        """Returns the time at which the call may start. `end_turn` must follow."""
        with self._lock:
            while self._in_flight >= self._limit:
                self._changed.wait()
            self._in_flight += 1
        while (now := time.monotonic()) < self._resume_at and not halt.is_set():
            halt.wait(self._resume_at - now)
        return now

    def end_turn(self) -> None:
        with self._lock:
            self._in_flight -= 1
            if self._limit < math.inf:
                self._changed.notify(2)  # One for the free place, and one in case the limit has grown.

    def speed_up(self) -> None:
        self._limit += 1 / self._limit
        self._pauses = []

    def slow_down(self, started: float, stated_wait: float) -> None:
        """The call that began at the time `started` was throttled."""
        with self._lock:
            now, pause = time.monotonic(), stated_wait
            if started > self._slowed_at:  # Calls sent before the last slowdown are old news.
                self._limit = max(1, min(self._limit, self._in_flight) / 2)
                self._slowed_at = now
                pause = max(pause, self._first_wait * min(2 ** len(self._pauses), LONGEST_BACKOFF))
                self._pauses.append(pause)
            if not self.out_of_patience:
                self._resume_at = max(self._resume_at, now + min(pause, LONGEST_WAIT))
