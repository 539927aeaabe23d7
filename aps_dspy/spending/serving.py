"""The LM calls of a served program: counted, priced, and checked for the faults that a compile knows."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import LMError, LMTimeoutError

from aps_dspy.dspy_internals import CallResult, PreparedCall, execution
from aps_dspy.spending.billing import bill
from aps_dspy.spending.concessions import Concessions
from aps_dspy.spending.faults import EmptyReplyError, error_in, is_empty, is_refusal, retyped, timed_out
from aps_dspy.spending.interception import WATCHER, Handler
from aps_dspy.spending.prices import Prices, price_of, request_text, rough_tokens

AsyncHandler = Callable[[dspy.BaseLM, PreparedCall], Awaitable[CallResult]]


@dataclass(eq=False)
class ServedCalls:
    """Watches the calls that one variant makes for one input.

    A 200 that holds no answer is raised as the failure that it is, and stays out of DSPy's cache.

    Attributes:
        prices: Those that the user gave.
        has_stand_in: Another model could answer. So a request gets one try, and `deadline` seconds.
        holds_tools: A stand-in would repeat the program's actions, so only its first request is hurried.
        outer: Those of a selector that holds this one.
        costs: The dollars of each request, or None where a price is unknown.
        last_reply: The latest that the program was given.
        failure, failed_lm: Of the latest request that failed. The program may have swallowed the error.
    """

    prices: Prices
    has_stand_in: bool = False
    deadline: float | None = None
    holds_tools: bool = False
    outer: "ServedCalls | None" = field(default_factory=lambda: dspy.settings.get(WATCHER))
    costs: list[float | None] = field(default_factory=list)
    last_reply: Response | None = None
    failure: LMError | None = None
    failed_lm: dspy.BaseLM | None = None
    _concessions: Concessions = Concessions()

    @property
    def is_hurried(self) -> bool:
        """Whether a stand-in is better than another try."""
        own = self.has_stand_in and not (self.holds_tools and self.last_reply)
        return own or bool(self.outer and self.outer.is_hurried)

    def metered(self, lm: dspy.BaseLM, call: PreparedCall, meter: Handler) -> CallResult:
        """A meter does its own checking and retrying."""
        with self._noting_failure(lm, call):
            return self._given(self._counted(lm, call, meter(lm, call)))

    def send(self, lm: dspy.BaseLM, call: PreparedCall, execute: Handler) -> CallResult:
        if kept := execution._cached(lm, call):
            return self._given(self._counted(lm, call, kept))
        tries = 0
        while True:
            result = None
            with self._conceding(lm, call), self._noting_failure(lm, call):
                result = self.in_time(execute, *self._as_sent(lm, call))
            if result and self._stands(lm, call, result, tries := tries + 1):
                execution._store(lm, call, result)
                return self._given(result)

    async def asend(self, lm: dspy.BaseLM, call: PreparedCall, execute: AsyncHandler) -> CallResult:
        if call.cache and (kept := await asyncio.to_thread(execution._cached, lm, call)):
            return self._given(self._counted(lm, call, kept))
        tries = 0
        while True:
            result = None
            with self._conceding(lm, call), self._noting_failure(lm, call):
                try:
                    result = await asyncio.wait_for(execute(*self._as_sent(lm, call)), self._whole_time)
                except TimeoutError:
                    raise self._too_late(lm) from None
            if result and self._stands(lm, call, result, tries := tries + 1):
                if call.cache:
                    await asyncio.to_thread(execution._store, lm, call, result)
                return self._given(result)

    def in_time(self, execute: Handler, lm: dspy.BaseLM, call: PreparedCall) -> CallResult:
        """A blocking call can't be cancelled, so it runs on a thread that is left behind at the deadline."""
        if self._whole_time is None:
            return execute(lm, call)
        future: Future[CallResult] = Future()

        def work() -> None:
            try:
                future.set_result(execute(lm, call))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        try:
            return future.result(self._whole_time)
        except TimeoutError:
            raise self._too_late(lm) from None

    @property
    def _whole_time(self) -> float | None:
        """A stream that has begun can't be taken back, so only its silences are timed."""
        return self.deadline if self.is_hurried and not dspy.settings.send_stream else None

    def _as_sent(self, lm: dspy.BaseLM, call: PreparedCall) -> tuple[dspy.BaseLM, PreparedCall]:
        lm, call = self._concessions.applied(lm, replace(call, cache=False) if call.cache else call)
        if not self.is_hurried:
            return lm, call
        if self.deadline and dspy.settings.send_stream and isinstance(lm.engine, str):
            call = replace(call, options={"timeout": self.deadline} | call.options)
        once = copy(lm)
        once.num_retries = 0
        return once, call

    def _stands(self, lm: dspy.BaseLM, call: PreparedCall, result: CallResult, tries: int) -> bool:
        """False if the request should be sent again. It raises for a reply that has failed for good."""
        self._counted(lm, call, result)
        if error := next(filter(None, map(error_in, result.responses)), None):
            if self.is_hurried or is_refusal(error) or tries > lm.num_retries or dspy.settings.send_stream:
                raise self._failed(lm, error)
            return False
        # With no stand-in, the program may make something of a model that has nothing to say.
        if self.is_hurried and all(map(is_empty, result.responses)):
            raise self._failed(lm, EmptyReplyError(lm))
        return True

    def _counted(self, lm: dspy.BaseLM, call: PreparedCall, result: CallResult) -> CallResult:
        for watcher in self._with_outer:
            watcher.costs += [bill(lm, call.request, one, watcher.prices).dollars for one in result.responses]
        return result

    def _given(self, result: CallResult) -> CallResult:
        for watcher in self._with_outer:
            watcher.last_reply = result.responses[-1]
        return result

    @contextmanager
    def _conceding(self, lm: dspy.BaseLM, call: PreparedCall) -> Iterator[None]:
        """Swallows the refusal of a setting that the request can do without, so that it is sent again."""
        try:
            yield
        except LMError as error:
            before, self._concessions = self._concessions, self._concessions.after(lm, call, error)
            if self._concessions == before:
                raise

    @contextmanager
    def _noting_failure(self, lm: dspy.BaseLM, call: PreparedCall) -> Iterator[None]:
        try:
            yield
        except LMError as error:
            for watcher in self._with_outer:
                watcher.costs.append(_lost_bill(lm, call, error, watcher.prices))
            raise self._failed(lm, retyped(error)) from error.__cause__

    def _failed(self, lm: dspy.BaseLM, error: LMError) -> LMError:
        for watcher in self._with_outer:
            watcher.failure, watcher.failed_lm = error, lm
        return error

    def _too_late(self, lm: dspy.BaseLM) -> LMError:
        return LMTimeoutError(f"No reply came within {self.deadline:g} seconds.", model=lm.model)

    @property
    def _with_outer(self) -> list["ServedCalls"]:
        return [self, *(self.outer._with_outer if self.outer else ())]

    def __deepcopy__(self, memo: dict[int, object]) -> "ServedCalls":
        return self


def hurried_calls() -> ServedCalls | None:
    """The watcher of the current call, if a stand-in is waiting."""
    watcher = dspy.settings.get(WATCHER)
    return watcher if watcher and watcher.is_hurried else None


def _lost_bill(lm: dspy.BaseLM, call: PreparedCall, error: LMError, prices: Prices) -> float | None:
    """A request that brought no reply is not billed, unless we stopped waiting. Then it was at least read."""
    if not timed_out(error):
        return 0.0
    price = price_of(lm, prices)
    return price and price.of(rough_tokens(request_text(call.request)), 0)
