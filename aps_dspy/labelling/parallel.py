"""Run rows of work on threads, in order, starting a row only when the caps can pay for all of it."""

import contextvars
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from itertools import takewhile
from queue import SimpleQueue
from typing import Any, TypeVar

from tqdm.auto import tqdm

from aps_dspy.spending.meter import Meter
from aps_dspy.spending.spend import money
from aps_dspy.spending.stopping import CapReached, Stop

Result = TypeVar("Result")


def fill(
    rows: Sequence[Sequence[Callable[[], Result]]],
    meter: Meter,
    threads: int,
    calls_each: float,
    title: str,
    give_up: Callable[[], bool] = lambda: False,
) -> list[list[Result]]:
    """The results of the leading rows that finished whole.

    `calls_each` is a first guess at a job's calls. No further row starts once `give_up` says so.
    """
    ledger, spend = meter.ledger, meter.ledger.spend
    before = copy(spend)
    started: list[list[Future[Result]]] = []
    finished: SimpleQueue[Future[Result]] = SimpleQueue()
    waiting = done = 0
    capped = False

    def affords(jobs: int) -> bool:
        if meter.defer:  # A batch has paid already, or will apply the caps itself.
            return True
        if ledger.caps_dollars and waiting and not done:
            return False  # Until one job's cost is known, later rows could starve the first.
        calls = (spend.calls - before.calls) / done if done else calls_each
        dollars = ((spend.dollars or 0) - (before.dollars or 0)) / done if done else 0
        return ledger.affords(jobs * calls, jobs * dollars)

    def collect() -> None:
        nonlocal waiting, done, capped
        error = finished.get().exception()
        waiting, done = waiting - 1, done + 1
        capped |= isinstance(error, CapReached)
        if meter.halt.cause or (error and not isinstance(error, Stop)):
            raise meter.explained(meter.halt.cause or error or Stop())
        cost = "" if spend.dollars is None else f", {money(spend.dollars)}"
        bar.set_postfix_str(f"{spend.calls:,} calls{cost}", refresh=False)
        bar.update()

    total = sum(map(len, rows))
    if ledger.max_calls is not None and calls_each:
        total = min(total, int((ledger.max_calls - spend.calls) / calls_each))
    with (
        tqdm(total=total, desc=title, unit="run", leave=False, delay=2, mininterval=1) as bar,
        ThreadPoolExecutor(threads) as pool,
    ):
        try:
            for row in rows:
                while waiting and (waiting >= 2 * threads or not affords(waiting + len(row))):
                    collect()
                if capped or give_up() or not affords(len(row)):
                    break
                started.append(
                    [pool.submit(contextvars.copy_context().run, _guarded, job, meter) for job in row]
                )
                waiting += len(row)
                for future in started[-1]:
                    future.add_done_callback(finished.put)
            while waiting:
                collect()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                bar.write("Keeping the calls in flight. Press Ctrl-C again to drop them.", file=sys.stderr)
            # Calls in flight are paid for, so leaving the pool waits until the journal has them.
            meter.halt.set()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
    whole = takewhile(lambda row: not any(future.exception() for future in row), started)
    return [[future.result() for future in row] for row in whole]


def _guarded(job: Callable[[], Any], meter: Meter) -> Any:
    """An error stops the other threads at once, without waiting for the main one to notice."""
    if meter.halt.is_set():
        raise Stop
    try:
        return job()
    except Stop:
        raise
    except BaseException as error:
        with suppress(Stop):
            meter.halt.stop(error)
        raise
