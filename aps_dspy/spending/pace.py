"""Fewer calls at once while the server throttles, and more again as it recovers."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dspy.utils.exceptions import LMRateLimitError

LONGEST_PAUSE = 120.0


class Pace:
    def __init__(self) -> None:
        self._limit = float("inf")
        self._in_flight = 0
        self._slowed_at = 0.0
        self._resume_at = 0.0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, stopped: threading.Event) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight < self._limit)
            self._in_flight += 1
        try:
            if (pause := self._resume_at - time.monotonic()) > 0:
                stopped.wait(pause)
            started = time.monotonic()
            yield
            self._limit += 1 / self._limit
        except LMRateLimitError as error:
            self._slow_down(started, error.retry_after or 0)
            raise
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify(2)

    def _slow_down(self, started: float, retry_after: float) -> None:
        with self._changed:
            now = time.monotonic()
            self._resume_at = max(self._resume_at, now + min(retry_after, LONGEST_PAUSE))
            if started > self._slowed_at:  # Calls sent before the last slowdown are old news.
                self._limit = max(1, min(self._limit, self._in_flight) / 2)
                self._slowed_at = now
