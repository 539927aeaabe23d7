"""The LM calls of a served program: counted, priced, and checked for the faults that a compile knows."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field, replace

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import LMError, LMTimeoutError

from aps_dspy.dspy_internals import CallResult, PreparedCall, execution
from aps_dspy.spending.billing import Endpoint, price_of
from aps_dspy.spending.faults import (
    EmptyReplyError,
    UnsupportedParameters,
    error_in,
    is_empty,
    is_refusal,
    retyped,
    timed_out,
)
from aps_dspy.spending.interception import WATCHER, Handler
from aps_dspy.spending.prices import Price, Prices, request_text, rough_tokens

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
    _unsupported: UnsupportedParameters = field(default_factory=UnsupportedParameters)

    @property
    def is_hurried(self) -> bool:
        """Whether a stand-in is better than another try."""
        own = self.has_stand_in and not (self.holds_tools and self.last_reply)
        return own or bool(self.outer and self.outer.is_hurried)

    def metered(self, lm: dspy.BaseLM, call: PreparedCall, meter: Handler) -> CallResult:
        """Answer a call through a meter, which does its own checking and retrying."""
        try:
            result = meter(lm, call)
        except LMError as error:
            raise self._lost(lm, call, error) from error.__cause__
        self._count(lm, call, result)
        return self._given(result)

    def send(self, lm: dspy.BaseLM, call: PreparedCall, execute: Handler) -> CallResult:
        """Answer a call from DSPy's cache or the model. `asend` takes the same steps."""
        if kept := execution._cached(lm, call):
            self._count(lm, call, kept)
            return self._given(kept)
        tries = 0
        while True:
            sent = self._as_sent(lm, call)
            try:
                result = self.in_time(execute, *sent)
            except LMError as error:
                failure = self._lost(lm, call, error)
                if self._unsupported.learn(*sent, failure):
                    continue
                raise failure from error.__cause__
            tries += 1
            if self._stands(lm, call, result, tries):
                execution._store(lm, call, result)
                return self._given(result)

    async def asend(self, lm: dspy.BaseLM, call: PreparedCall, execute: AsyncHandler) -> CallResult:
        """As `send`, without blocking the event loop."""
        if call.cache and (kept := await asyncio.to_thread(execution._cached, lm, call)):
            self._count(lm, call, kept)
            return self._given(kept)
        tries = 0
        while True:
            sent = self._as_sent(lm, call)
            try:
                result = await asyncio.wait_for(execute(*sent), self._whole_time)
            except (LMError, TimeoutError) as error:
                failure = self._lost(lm, call, error if isinstance(error, LMError) else self._too_late(lm))
                if self._unsupported.learn(*sent, failure):
                    continue
                raise failure from error.__cause__
            tries += 1
            if self._stands(lm, call, result, tries):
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
        lm, call = self._unsupported.avoided(lm, replace(call, cache=False) if call.cache else call)
        if not self.is_hurried:
            return lm, call
        if self.deadline and dspy.settings.send_stream and isinstance(lm.engine, str):
            call = replace(call, options={"timeout": self.deadline} | call.options)
        once = copy(lm)
        once.num_retries = 0
        return once, call

    def _stands(self, lm: dspy.BaseLM, call: PreparedCall, result: CallResult, tries: int) -> bool:
        """False if the request should be sent again. It raises for a reply that has failed for good."""
        self._count(lm, call, result)
        if error := next(filter(None, map(error_in, result.responses)), None):
            if self.is_hurried or is_refusal(error) or tries > lm.num_retries or dspy.settings.send_stream:
                raise self._failed(lm, error)
            return False
        # With no stand-in, the program may make something of a model that has nothing to say.
        if self.is_hurried and all(map(is_empty, result.responses)):
            raise self._failed(lm, EmptyReplyError(lm))
        return True

    def _count(self, lm: dspy.BaseLM, call: PreparedCall, result: CallResult) -> None:
        for watcher in self._with_outer:
            endpoint = Endpoint(lm, watcher.prices)
            watcher.costs += [endpoint.bill(call.request, response).dollars for response in result.responses]

    def _given(self, result: CallResult) -> CallResult:
        for watcher in self._with_outer:
            watcher.last_reply = result.responses[-1]
        return result

    def _lost(self, lm: dspy.BaseLM, call: PreparedCall, error: LMError) -> LMError:
        """A request that brought no reply is free, unless we stopped waiting. Then it was at least read."""
        for watcher in self._with_outer:
            price = price_of(lm, watcher.prices) if timed_out(error) else Price(0, 0)
            watcher.costs.append(price and price.of(rough_tokens(request_text(call.request)), 0))
        return self._failed(lm, retyped(error))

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
