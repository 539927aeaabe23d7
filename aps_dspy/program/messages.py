"""The messages that a variant would send, found by running its program until the first request."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

import dspy
from dspy.lm15 import Request
from dspy.utils.callback import BaseCallback

from aps_dspy.dspy_internals import PreparedCall, request_kwargs
from aps_dspy.proposers.per_input import with_written_prompt
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.interception import bound, intercepting
from aps_dspy.student.copying import copy_program, holds_tools, parts_of
from aps_dspy.student.function import call
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import Prompted
from aps_dspy.variants.variant import Variant


class Messages(list[dict[str, Any]]):
    """A request's messages in OpenAI's chat form, each a dict with a "role" and a "content". Print it.

    Attributes:
        variant: The variant that would send them.
        model: The name of the LM that would get them. None if no request is known.
        notes: What else the call may send, that can't be known without a reply.
    """

    def __init__(self, variant: Variant, request: Request | None, notes: list[str]) -> None:
        super().__init__(request_kwargs(request, "chat")["messages"] if request else [])
        self.variant, self.model, self.notes = variant, request.model if request else None, notes

    def __str__(self) -> str:
        title = f"Variant: {self.variant.name}" + (f"\nModel: {self.model}" if self.model else "")
        turns = [f"[{message['role']}]\n{message.get('content')}" for message in self]
        return "\n\n".join([title, *turns, *self.notes])


def first_messages(bindings: Bindings, variant: Variant, inputs: Mapping[str, Any]) -> Messages:
    """No request is sent, no `dspy.Tool` is run, and nothing reaches a callback or a history."""
    program = bindings.program_of(variant)
    if not program.predictors():  # A plain function may call a model in a way that can't be stopped.
        return Messages(variant, None, ["This variant has no DSPy predictor, so it was not run."])
    rehearsal = _Rehearsal()
    rehearsal.run(bindings, variant, inputs)

    notes = []
    if not rehearsal.requests:
        before = "runs a tool before its first request" if rehearsal.reached_tool else "sends no request"
        notes.append(f"For this input the program {before}.")
    elif variant.prompt_request:
        notes.append("This request writes the prompt. The next one depends on its reply.")
    elif len(program.predictors()) > 1 or holds_tools(program):
        notes.append("This is the program's first request. Later ones depend on its reply.")
    return Messages(variant, next(iter(rehearsal.requests), None), notes)


class _Rehearsal(BaseCallback):
    """A run that ends at the first request or tool. As a callback, it also stops a tool held in a global."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.reached_tool = False

    def run(self, bindings: Bindings, variant: Variant, inputs: Mapping[str, Any]) -> None:
        bindings = self._disarmed(bindings)
        unseen = {"callbacks": [self], "trace": [], "send_stream": None, "disable_history": True}
        with intercepting(self._stop_at_request), dspy.context(**unseen), suppress(Stop):
            if variant.prompt_request:
                with_written_prompt(variant, bindings, inputs)
            with bindings.applying(variant, inputs) as program:
                call(program, **inputs)

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._stop_at_tool()

    def _disarmed(self, bindings: Bindings) -> Bindings:
        """A copy that also stops on a thread of the program's own, which DSPy's context doesn't reach."""
        copy = copy_program(bindings, self._stopping)
        for part in parts_of(copy):
            if isinstance(part, dspy.Module):
                part.callbacks = []
            if isinstance(part, Prompted):
                part.aps_lm = lambda predictor, lm: self._stopping(lm)
        return copy

    def _stopping(self, part: Any) -> Any:
        if isinstance(part, dspy.Tool):
            return part.model_copy(update={"func": self._stop_at_tool})
        if isinstance(part, dspy.BaseLM):
            part = bound(part, self._stop_at_request)
            part.callbacks = []
        return part

    def _stop_at_request(self, lm: dspy.BaseLM, asked: PreparedCall) -> NoReturn:
        self.requests.append(asked.request)
        raise Stop

    def _stop_at_tool(self, *args: Any, **arguments: Any) -> NoReturn:
        self.reached_tool = True
        raise Stop
