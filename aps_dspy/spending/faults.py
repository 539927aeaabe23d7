"""Tell a passing fault from one bad input, and both from a fault that lasts."""

import os
import re
import threading
from collections.abc import Iterable
from typing import Any

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import LMError, LMInvalidRequestError, LMTransportError, LMUnsupportedModelError

from aps_dspy.spending.prices import parts_text, rough_tokens

FLAWED_ATTEMPTS = 5
LASTING_INPUTS = 5
SECRET_NAME = re.compile(r"key|token$|secret|password|authorization", re.IGNORECASE)


class Health:
    """What has happened since the last call that succeeded."""

    def __init__(self) -> None:
        self.ever_succeeded = False
        self.failures: list[tuple[str | None, LMError]] = []  # Each attempt, with its key.
        self.down = False  # A request has used up its attempts.
        self._lost_inputs: set[str] = set()
        self._flaws = {"passed": 0, "stayed": 0}
        self._lock = threading.Lock()

    def succeeded(self) -> None:
        with self._lock:
            self.ever_succeeded, self.down = True, False
            self.failures.clear()
            self._lost_inputs.clear()

    def lasts(self, error: LMError, input_id: str, started_down: bool) -> bool:
        """Note a request that was given up. True if the fault is not down to single inputs."""
        with self._lock:
            if about_the_request(error) and self.ever_succeeded:
                return False
            self.down = True
            if started_down or about_the_request(error):
                self._lost_inputs.add(input_id)
            unreachable = isinstance(error, LMTransportError) and not self.ever_succeeded
            return unreachable or len(self._lost_inputs) >= LASTING_INPUTS

    def worth_asking_again(self, flawed: bool, attempt: int) -> bool:
        """Flawed replies are retried, until that has shown them to be the model's own doing."""
        if flawed and attempt + 1 < FLAWED_ATTEMPTS and self._flaws["stayed"] <= self._flaws["passed"]:
            return True
        if attempt:
            self._flaws["stayed" if flawed else "passed"] += 1
        return False


def about_the_request(error: LMError) -> bool:
    """Too long, or refused by a content filter: the same request would fail again, and others may not."""
    return isinstance(error, LMInvalidRequestError) and not isinstance(error, LMUnsupportedModelError)


def flawed(response: Response, limit: int | None) -> bool:
    """Null content, or a reply that was cut well short of the token limit."""
    text = parts_text(response.message)
    if response.finish_reason == "length":
        written = max(response.usage.output_tokens or 0, rough_tokens(text))
        return written < min(limit or 200, 200) / 2
    has_content = text or any(part.type != "text" for part in response.message.parts)
    return not has_content and response.finish_reason != "content_filter"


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
