"""Ask for token probabilities on APS's behalf, without the user's program noticing.

They are added to a request as it leaves and taken off the reply as it returns. So a prediction has its usual
fields, and a run folder finds a reply whether or not they were asked for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import dspy
from dspy.lm15 import Request, Response

from aps_dspy.dspy_internals import CallResult, PreparedCall

WANTS_LOGPROBS = "aps_wants_logprobs"  # The name of a setting in `dspy.context`.

_added = ContextVar("added", default=False)


@contextmanager
def with_logprobs(call: PreparedCall) -> Iterator[PreparedCall]:
    """The call, asking for them if they are wanted and the user has not asked already."""
    request = call.request
    adds = bool(dspy.settings.get(WANTS_LOGPROBS)) and request.config.logprobs is None and call.n == 1
    token = _added.set(adds or _added.get())
    try:
        yield replace(call, request=_asking(request, 0)) if adds else call
    finally:
        _added.reset(token)


def as_the_program_asked(request: Request) -> Request:
    """The request without what `with_logprobs` has added to it."""
    return _asking(request, None) if _added.get() and request.config.logprobs is not None else request


def without_alternatives(response: Response) -> Response:
    """Without the other tokens that llama.cpp lists unasked, which would be most of a run folder."""
    if not (_added.get() and response.logprobs):
        return response
    return replace(response, logprobs=tuple(replace(token, top=()) for token in response.logprobs))


def without_logprobs(result: CallResult, lm: dspy.BaseLM) -> CallResult:
    """The result as it would be had they not been asked for."""
    response = replace(result.responses[0], logprobs=None)
    outputs = CallResult.native(response, model_type=lm.model_type).outputs
    return replace(result, responses=(response,), outputs=outputs)


def _asking(request: Request, alternatives: int | None) -> Request:
    return replace(request, config=replace(request.config, logprobs=alternatives))
