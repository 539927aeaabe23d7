"""What a failed request means, and what can be done about it. Compiling and serving share these rules.

A failure is told by its HTTP status first, then by its type, and by its wording last. DSPy's own types often
come from the wording: it raises a 429 whose text holds "token" and "limit" as a context error, and a 403 for
one flagged input as a wrong key.
"""

import os
import re
import threading
import warnings
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NoReturn

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import (
    ContextWindowExceededError,
    LMAuthError,
    LMBillingError,
    LMError,
    LMInvalidRequestError,
    LMProviderError,
    LMRateLimitError,
    LMServerError,
    LMTimeoutError,
    LMTransportError,
    LMUnsupportedModelError,
    is_retryable_lm_error,
)

from aps_dspy.dspy_internals import PreparedCall
from aps_dspy.spending.logprobs import as_the_program_asked
from aps_dspy.spending.prices import parts_text, rough_tokens
from aps_dspy.variants.predictor import current_call

ANY_SERVER = "hosted_vllm"  # DSPy's route to any OpenAI-compatible server. It sends the rest as it is.
# True on an LM, or in `dspy.context`, where the user didn't choose the temperature.
OPTIONAL_TEMPERATURE = "aps_optional_temperature"

NO_CREDIT = re.compile(
    r"credit balance|insufficient[ _](credit|balance|funds|quota)"
    r"|usage limits|billing.hard.limit|key limit exceeded",
    re.IGNORECASE,
)
# OpenAI's 429 and Groq's 413 for one request that needs more tokens than the account has in a minute.
OVER_A_WHOLE_QUOTA = re.compile(r"request too large", re.IGNORECASE)
FLAGGED = re.compile(r"flagged|moderation|content[ _](filter|policy|management)|blocked: ", re.IGNORECASE)
# "Please retry in 38.2s" (Gemini), "try again in 1m2.5s" (OpenAI, Groq), "retry after 6 seconds" (Azure).
STATED_WAIT = re.compile(
    r"(?:retry|try again)(?: in | after |Delay\W+)((?:\d[\d.]* ?(?:ms|h|m|s)[a-z]* ?)+)", re.IGNORECASE
)
SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# DSPy reports these endings as "stop". Besides "error", "model_error" and the like, they are vLLM's,
# DeepSeek's, the Responses API's and Gemini's.
BROKEN_ENDING = re.compile(r"\w*error|abort(ed)?|insufficient_system_resource|failed|cancelled|OTHER")
UNREADABLE = "The reply could not be read"
SECRET_NAME = re.compile(r"key|token$|secret|password|authorization", re.IGNORECASE)


class Stop(BaseException):
    """Ends a run of the user's program. It is no `Exception`, so that the program can't swallow it."""


class Halt(threading.Event):
    """Set when no further call may start. Threads sleep on it, so that it also cuts their waits short.

    Attributes:
        cause: The first error, which the runner raises once the calls in flight are recorded.
    """

    cause: BaseException | None = None

    def stop(self, cause: BaseException) -> NoReturn:
        """End the current run, and keep all others from going on."""
        self.cause = self.cause or cause
        self.set()
        raise Stop


class EmptyReplyError(LMServerError):
    """The model said nothing. Another may answer this input, and this one may answer the next."""

    def __init__(self, lm: dspy.BaseLM) -> None:
        super().__init__("The reply was empty.", model=lm.model)


class Fault(Enum):
    """What to do about a failed request."""

    THROTTLED = auto()  # The server asks for patience: slow down and send it again.
    PASSING = auto()  # Send it again.
    BAD_INPUT = auto()  # It is too long, or was flagged. It would fail again, and others will not.
    REFUSED = auto()  # It would fail again. Only other requests can tell whether they will too.
    FATAL = auto()  # Every request to this model will fail.


def fault_of(error: LMError) -> Fault:
    status = _status(error)
    if status in (401, 402) or isinstance(error, LMBillingError | LMUnsupportedModelError):
        return Fault.FATAL  # OpenAI sends "no credit" as a 429, which DSPy tells by its error code.
    if OVER_A_WHOLE_QUOTA.search(error.message):
        return Fault.BAD_INPUT
    if status in (429, 529) or isinstance(error, LMRateLimitError):
        return Fault.THROTTLED
    if status in (408, 409, 425) or status >= 500 or (status < 400 and is_retryable_lm_error(error)):
        return Fault.THROTTLED if error.retry_after else Fault.PASSING
    if status >= 400 or isinstance(error, LMInvalidRequestError):
        if NO_CREDIT.search(error.message) or (status == 400 and isinstance(error, LMAuthError)):
            return Fault.FATAL
        too_long = status == 413 or isinstance(error, ContextWindowExceededError)
        return Fault.BAD_INPUT if too_long or FLAGGED.search(error.message) else Fault.REFUSED
    # What is left with a status is a 200 that could not be read, such as a proxy's page of HTML.
    return Fault.PASSING if status or type(error) is LMProviderError else Fault.FATAL


def is_fatal(error: BaseException) -> bool:
    """Whether no other prompt on the same model can escape this error, so that trying one is pointless.

    That holds for a wrong or missing key, no credit, no access, and an unknown model or address.
    """
    if not isinstance(error, LMError):
        return False
    fault = fault_of(error)
    if fault is Fault.REFUSED:
        return _status(error) in (403, 404)
    return fault is Fault.FATAL and not isinstance(error, dspy.LMUnexpectedError)


def is_refusal(error: BaseException | None) -> bool:
    """Whether the same request would fail again, though others may not. That is a result, and no outage."""
    return isinstance(error, LMError) and fault_of(error) in (Fault.BAD_INPUT, Fault.REFUSED)


def is_outage(error: BaseException) -> bool:
    """Whether the fault is the model's, so that no other request to it is worth sending just now."""
    return isinstance(error, LMError) and (is_fatal(error) or not is_refusal(error))


def retyped(error: LMError) -> LMError:
    """The error under the type that its status calls for, since programs such as ReAct act on the type."""
    fault, kind = fault_of(error), None
    if isinstance(error, ContextWindowExceededError) and fault is not Fault.BAD_INPUT:
        kind = {Fault.FATAL: LMProviderError, Fault.PASSING: LMServerError}.get(fault, LMRateLimitError)
    elif isinstance(error, LMAuthError) and fault is Fault.BAD_INPUT:
        kind = LMInvalidRequestError
    if kind is None:
        return error
    details = {name: getattr(error, name) for name in ("model", "provider", "status", "retry_after")}
    return kind(error.message.partition("\n\n")[0], **details)  # DSPy's advice follows a blank line.


def stated_wait(error: LMError) -> float:
    """The seconds that the server asks for, in a header or else in its message. Zero if it names none."""
    if error.retry_after is not None:
        return error.retry_after
    match = STATED_WAIT.search(error.message)
    amounts = (
        re.findall(r"(\d+(?:\.\d+)?) ?(ms|h|m|s)", match[1].lower().replace("milli", "m")) if match else []
    )
    return sum(float(amount) * SECONDS_IN[unit] for amount, unit in amounts)


def timed_out(error: LMError) -> bool:
    """Whether the request was sent, and we stopped waiting for its reply."""
    if isinstance(error, LMTransportError):  # DSPy tells a time-out from a broken connection only in words.
        return "read timed out" in error.message
    return isinstance(error, LMTimeoutError) and not error.status


def error_in(response: Response) -> LMError | None:
    """The failure that a 200 may carry in place of an answer."""
    if response.finish_reason == "content_filter":
        return LMInvalidRequestError("The provider's content filter stopped the reply.", model=response.model)
    if response.provider_data is None and response.finish_reason != "error":
        return None  # A custom engine, or a kept reply.
    body = response.provider_data or {}
    choice, gemini_choice = _first(body.get("choices")), _first(body.get("candidates"))
    endings = [choice.get("finish_reason"), gemini_choice.get("finishReason"), body.get("status")]
    for ending in (response.finish_reason, *endings, choice.get("error") and "error"):
        if isinstance(ending, str) and BROKEN_ENDING.fullmatch(ending):
            return LMServerError(f"The reply ended with finish_reason {ending!r}.", model=response.model)
    # A model that chooses to say nothing still ends its turn, and its text is "" or was billed.
    ended_turn = choice.get("finish_reason") and (choice.get("message") or {}).get("content") is not None
    is_missing = not (ended_turn or response.usage.output_tokens or _has_content(response))
    if is_missing and response.finish_reason == "stop":
        return LMServerError("The server sent a 200 with no reply in it.", model=response.model)
    return None


def flawed(response: Response, limit: int | None) -> bool:
    """Null content, or a reply that was cut well short of the token limit. The model may be the cause."""
    if response.finish_reason == "length":
        written = max(response.usage.output_tokens or 0, rough_tokens(parts_text(response.message)))
        return written < min(limit or 200, 200) / 2
    return is_empty(response)


def is_empty(response: Response) -> bool:
    """Whether the reply holds nothing, though neither a token limit nor a filter ended it."""
    return not _has_content(response) and response.finish_reason not in ("length", "content_filter")


class UnsupportedParameters:
    """Those that a model has refused, and that its requests can do without.

    No table knows that a deployment called `prod` takes no temperature, so its 400 must tell us.
    """

    def __init__(self) -> None:
        self._temperatures: set[float] = set()  # Only ours are dropped. The user's are still sent.
        self._logprobs = False  # Likewise.
        self._max_tokens = False  # OpenAI's reasoning models take max_completion_tokens in its place.

    def avoided(self, lm: dspy.BaseLM, call: PreparedCall) -> tuple[dspy.BaseLM, PreparedCall]:
        """The LM and the call in the form that the model accepts."""
        request = as_the_program_asked(call.request) if self._logprobs else call.request
        if request.config.temperature in self._temperatures:
            request = replace(request, config=replace(request.config, temperature=None))
        if self._max_tokens:  # DSPy's route to OpenAI uses the other name.
            model = lm.model.replace(ANY_SERVER, "openai", 1)
            lm = lm.copy(model=model, api_key=lm.kwargs.get("api_key", "none"))
            request = replace(request, model=model)
        return lm, call if request is call.request else replace(call, request=request)

    def learn(self, lm: dspy.BaseLM, call: PreparedCall, error: LMError) -> bool:
        """Take in the failure of a call, as it was sent. True if another try can avoid the cause."""
        text = error.message.lower() if isinstance(error, LMInvalidRequestError) else ""
        temperature = call.request.config.temperature
        if "temperature" in text and temperature is not None and _temperature_is_ours(lm):
            if not self._temperatures:
                warnings.warn(f"{lm.model} refuses a temperature, so none is sent.", stacklevel=1)
            self._temperatures.add(temperature)
            return True
        if "max_completion_tokens" in text and "not supported" in text and lm.model.startswith(ANY_SERVER):
            self._max_tokens = True
            return True
        if as_the_program_asked(call.request) is not call.request and _may_be_down_to_logprobs(error):
            self._logprobs = True
            return True
        return False


def _may_be_down_to_logprobs(error: LMError) -> bool:
    """Not every refusal names them, and one null among them makes a whole reply unreadable."""
    is_unreadable = isinstance(error, dspy.LMUnexpectedError) or error.message.startswith(UNREADABLE)
    return is_unreadable or "logprob" in error.message.lower() or fault_of(error) is Fault.REFUSED


def _temperature_is_ours(lm: dspy.BaseLM) -> bool:
    call = current_call()
    is_marked = getattr(lm, OPTIONAL_TEMPERATURE, False) or dspy.settings.get(OPTIONAL_TEMPERATURE)
    return bool(is_marked or (call and call.variant.sampling))


def without_secrets(text: str, lms: Iterable[dspy.BaseLM] = ()) -> str:
    """Servers echo keys in their errors."""
    settings: list[tuple[str, Any]] = list(os.environ.items())
    for lm in lms:
        for group in (lm.kwargs, lm.kwargs.get("headers"), lm.kwargs.get("extra_headers")):
            settings += (group or {}).items()
    for name, value in settings:
        if SECRET_NAME.search(name) and isinstance(value, str) and len(value) >= 8:
            text = text.replace(value.removeprefix("Bearer "), "[hidden]")
    return re.sub(r"(?<=://)[^/\s@]+@", "[hidden]@", text)


def _status(error: LMError) -> int:
    """Zero if there is none. OpenRouter may send a 200 whose body holds the real status as its code."""
    code = error.provider_code or ""
    if (error.status or 200) == 200 and re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return error.status or 0


def _first(choices: Any) -> dict[str, Any]:
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def _has_content(response: Response) -> bool:
    return any(part.type != "text" or part.text for part in response.message.parts)
