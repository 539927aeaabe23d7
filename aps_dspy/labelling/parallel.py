"""Run rows of work on threads, in order, starting a row only when the caps can pay for all of it."""

import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from copy import copy
from itertools import takewhile
from typing import Generic, TypeVar

from tqdm.auto import tqdm

from aps_dspy.base.progress import Progress, showing
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.ledger import CapReached
from aps_dspy.spending.meter import Meter

Result = TypeVar("Result")
Jobs = Sequence[Sequence[Callable[[], Result]]]

WAKE_SECONDS = 0.5  # On Windows, Ctrl-C can't break a wait that has no end.


def fill(
    rows: Jobs[Result],
    meter: Meter,
    threads: int,
    calls_each: float,
    title: str,
    give_up: Callable[[], bool] = lambda: False,
) -> list[list[Result]]:
    """The results of the leading rows that finished whole.

    `calls_each` is a first guess at a job's calls. No further row starts once `give_up` says so.
    """
    schedule, spend = Schedule(rows, meter, calls_each, give_up), meter.ledger.spend
    progress = Progress(title, sum(map(len, rows)), lambda: (schedule.done, spend.so_far))
    with showing(progress, "run"), ThreadPoolExecutor(threads) as pool:
        try:
            workers = [pool.submit(contextvars.copy_context().run, schedule.work) for _ in range(threads)]
            while wait(workers, WAKE_SECONDS).not_done:
                pass
        except BaseException:
            # Calls in flight are paid for, so leaving the pool waits until the journal has them.
            meter.halt.set()
            tqdm.write("Keeping the calls in flight. Press Ctrl-C again to drop them.", file=sys.stderr)
            raise
    if meter.halt.cause:
        raise meter.explained(meter.halt.cause)
    for worker in workers:
        worker.result()
    return schedule.whole_rows()


class Schedule(Generic[Result]):
    """Hands the jobs to worker threads, one row after another.

    Attributes:
        done: The number of jobs that have ended.
    """

    def __init__(
        self, rows: Jobs[Result], meter: Meter, calls_each: float, give_up: Callable[[], bool]
    ) -> None:
        self.rows, self.meter, self.calls_each, self.give_up = rows, meter, calls_each, give_up
        self.done = 0
        self._before = copy(meter.ledger.spend)
        self._results: list[dict[int, Result]] = []  # For each row that has started, by column.
        self._ready: deque[tuple[int, int]] = deque()  # Rows and columns.
        self._running = 0
        self._capped = False
        self._changed = threading.Condition()

    def work(self) -> None:
        """Run jobs until none is left. An error halts the other threads too."""
        while place := self._take():
            row, column = place
            try:
                self._results[row][column] = self.rows[row][column]()
            except Stop as stop:
                self._capped |= isinstance(stop, CapReached)
            except BaseException as error:
                with suppress(Stop):
                    self.meter.halt.stop(error)
            with self._changed:
                self._running -= 1
                self.done += 1
                self._changed.notify_all()

    def whole_rows(self) -> list[list[Result]]:
        pairs = zip(self.rows, self._results, strict=False)
        whole = takewhile(lambda pair: len(pair[0]) == len(pair[1]), pairs)
        return [[results[column] for column in range(len(results))] for _, results in whole]

    def _take(self) -> tuple[int, int] | None:
        with self._changed:
            while not self._ready:
                row = len(self._results)
                if row == len(self.rows) or self._capped or self.meter.halt.is_set() or self.give_up():
                    return None
                if self._affords(self._running + len(self.rows[row])):
                    self._results.append({})
                    self._ready.extend((row, column) for column in range(len(self.rows[row])))
                elif self._running:
                    self._changed.wait()  # The jobs under way may turn out cheaper than feared.
                else:
                    return None
            if self.meter.halt.is_set():
                return None
            self._running += 1
            return self._ready.popleft()

    def _affords(self, jobs: int) -> bool:
        """By the mean cost of the jobs so far."""
        ledger, before = self.meter.ledger, self._before
        if self.meter.defer:  # A batch has paid already, or will apply the caps itself.
            return True
        if not self.done:
            # Until one job's dollars are known, later rows could starve the first.
            return not (ledger.caps_dollars and self._running) and ledger.affords(jobs * self.calls_each)
        calls = (ledger.spend.calls - before.calls) / self.done
        dollars = ((ledger.spend.dollars or 0) - (before.dollars or 0)) / self.done
        return ledger.affords(jobs * calls, jobs * dollars)
