"""Bring every LM call in a block to a handler, wherever the LM is held.

An LM may sit in a global or a closure, or be built inside a metric, so it can't be swapped for a stand-in.
A DSPy callback would see its calls, but can't supply a kept reply or see a retry, and it doubles DSPy's own
time for a call. So this wraps `execute`, the one function through which DSPy sends every request. Callbacks,
history and usage tracking lie outside that function, and work as usual. Where no handler is set, the
wrapper only passes the call on.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import dspy

from aps_dspy.dspy_internals import CallResult, PreparedCall, execution
from aps_dspy.spending.logprobs import with_logprobs, without_logprobs

Handler = Callable[[dspy.BaseLM, PreparedCall], CallResult]

HANDLER = "aps_lm_handler"  # The name of a setting in `dspy.context`, and of an attribute of a bound LM.
WATCHER = "aps_lm_watcher"  # The name of the setting that holds a served program's `ServedCalls`.

_claims: list[tuple[dspy.BaseLM, Handler]] = []  # LMs that have a handler on every thread.
_execute, _aexecute = execution.execute, execution.aexecute
_sending = ContextVar("sending", default=False)


@contextmanager
def intercepting(handler: Handler, lms: Iterable[dspy.BaseLM] = ()) -> Iterator[None]:
    """In this block, and in the threads and tasks that inherit its context, `handler` answers LM calls.

    Until the block ends, it also answers for `lms` on every thread that has no handler.
    """
    _install()
    claims = [(lm, handler) for lm in lms]
    _claims.extend(claims)
    try:
        with dspy.context(**{HANDLER: handler}):
            yield
    finally:
        for claim in claims:
            _claims.remove(claim)


def bound(lm: dspy.BaseLM, handler: Handler) -> dspy.BaseLM:
    """A copy of `lm` that `handler` answers for, even on a thread that has lost the context."""
    _install()
    twin = lm.copy()
    setattr(twin, HANDLER, handler)
    return twin


def unbound(lm: dspy.BaseLM) -> dspy.BaseLM:
    """`lm` without its handler, if it has one."""
    if HANDLER not in vars(lm):
        return lm
    twin = lm.copy()
    delattr(twin, HANDLER)
    return twin


def watching(watcher: Any) -> AbstractContextManager[None]:
    """In this block every LM call passes through `watcher`, on its way to a handler or to the model."""
    _install()
    return dspy.context(**{WATCHER: watcher})


def send_once(lm: dspy.BaseLM, call: PreparedCall) -> CallResult:
    """Send exactly one request: DSPy neither retries it nor answers it from its cache."""
    once = object.__new__(type(lm))  # Much quicker than `lm.copy`, and it shares all of the LM's state.
    vars(once).update(vars(lm), num_retries=0)
    if call.cache or call.n > 1:
        call = replace(call, cache=False, n=1)
    token = _sending.set(True)  # An engine that calls other LMs counts as one call.
    try:
        return asyncio.run(_aexecute(once, call)) if lm.engine is None else _execute(once, call)
    finally:
        _sending.reset(token)


def _install() -> None:
    execution.execute, execution.aexecute = _intercept, _aintercept


def _handler(lm: dspy.BaseLM) -> Handler | None:
    if _sending.get():
        return None
    if handler := dspy.settings.get(HANDLER) or vars(lm).get(HANDLER):
        return handler
    return next((handler for claimed, handler in tuple(_claims) if claimed is lm), None)


def _watcher() -> Any:
    return None if _sending.get() else dspy.settings.get(WATCHER)


def _intercept(lm: dspy.BaseLM, call: PreparedCall) -> CallResult:
    handler, watcher = _handler(lm), _watcher()
    if not (handler or watcher):
        return _execute(lm, call)
    with with_logprobs(call) as sent:
        if handler:
            result = watcher.metered(lm, sent, handler) if watcher else handler(lm, sent)
        else:
            result = watcher.send(lm, sent, _execute)
    return result if sent is call else without_logprobs(result, lm)


async def _aintercept(lm: dspy.BaseLM, call: PreparedCall) -> CallResult:
    if _handler(lm):
        return await asyncio.to_thread(_intercept, lm, call)
    if not (watcher := _watcher()):
        return await _aexecute(lm, call)
    with with_logprobs(call) as sent:
        result = await watcher.asend(lm, sent, _aexecute)
    return result if sent is call else without_logprobs(result, lm)
