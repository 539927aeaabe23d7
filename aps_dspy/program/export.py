"""One variant outside its selector: as a plain DSPy program, or as the messages that it would send."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import dspy
from dspy.lm15 import Request
from dspy.utils.callback import BaseCallback

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import PreparedCall, request_kwargs
from aps_dspy.evaluators.evaluator import is_built_in
from aps_dspy.proposers.writer import with_written_prompt
from aps_dspy.selection import Policy
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.interception import bound, intercepting
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.context_window import fitting_demos
from aps_dspy.variants.demo_pool import Demo
from aps_dspy.variants.predictor import Prompted, Role, unprepare
from aps_dspy.variants.student import Function, call, copy_program, holds_tools, parts_of
from aps_dspy.variants.variant import Variant

ANYWAY = "To export one variant anyway, pass it or its name from program.variants to export."


def fixed_variant(policy: Policy) -> Variant:
    """The variant that answers every input. Raises `APSError`, with the reason, if there is none."""
    if policy.asks_classifier:
        raise APSError(f"This selector asks a local classifier first. A plain program can't. {ANYWAY}")
    if policy.k > 1:
        raise APSError(f"This selector takes up to {policy.k} votes. A plain program can't. {ANYWAY}")
    if len(policy.variants) > 1 and not policy.has_one_ranking:
        raise APSError(f"This selector chooses a variant for each input. A plain program can't. {ANYWAY}")
    return policy.rank("")[0].variant


def exported(bindings: Bindings, variant: Variant) -> dspy.Module:
    """A copy of the variant's program that sends the same requests, and holds no class of this package."""
    if variant.prompt_request:
        raise APSError(f"{variant.name!r} can't be exported: its prompt is written for each input.")
    if variant.local:
        raise APSError(f"The {variant.name} can't be exported: it is no DSPy program.")
    demos = _fixed_demos(bindings, variant)
    program = copy_program(bindings.program_of(variant))
    if isinstance(program, Function):
        raise APSError(f"{variant.name!r} is a function of your own, and no DSPy program. Call it directly.")
    if any(isinstance(part, Bindings) for part in parts_of(program)):
        raise APSError(f"{variant.name!r} can't be exported: its program holds another selector.")
    for part in list(parts_of(program)):
        if isinstance(part, Prompted):
            role = part.aps_roles.get(program.aps_id)
            if model := variant.model_for(role.name if role else ""):
                part.lm = bindings.models[model]
            if role and role.prompted:
                _write_in(part, role, variant, demos)
    unprepare(program)
    _warn_of_our_settings(bindings.lms_of(variant))
    return program


def _fixed_demos(bindings: Bindings, variant: Variant) -> list[Demo]:
    if not variant.demos:
        return []
    pool = bindings.pool_for(variant.demos)
    refusal = f"{variant.name!r} can't be exported: its examples are chosen for each input"
    if variant.demos.choice != "cluster":
        raise APSError(f"{refusal}.")
    if len({demo.cluster for demo in pool.demos}) > 1:
        raise APSError(f"{refusal}, since each cluster of similar inputs has a fixed set of its own.")
    return pool.choose(variant.demos, "")


def _write_in(predictor: Prompted, role: Role, variant: Variant, demos: Sequence[Demo]) -> None:
    """Set on the predictor what `Prompted` passes with each call."""
    if prompt := role.prompt_in(variant):
        predictor.signature = predictor.signature.append_instructions(prompt)
    if variant.sampling:
        predictor.update_config(temperature=variant.sampling.temperature, rollout_id=variant.sampling.draw)
    added = [dict(demo.steps[role.name]) for demo in demos if role.name in demo.steps]
    lm = predictor.lm or dspy.settings.lm
    predictor.demos = [*predictor.demos, *fitting_demos(added, lm, [predictor.signature, predictor.demos])]


def _warn_of_our_settings(lms: Sequence[Any]) -> None:
    used = [dspy.settings.adapter, *(lm.engine for lm in lms if lm)]
    if ours := sorted({type(part).__name__ for part in used if is_built_in(type(part))}):
        warnings.warn(
            f"The program is plain DSPy, but it was run with aps_dspy's {' and '.join(ours)}. "
            "Keep using that to get the same requests and replies.",
            stacklevel=4,
        )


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
    if not bindings.predictors_of(
        variant
    ):  # A plain function may call a model in a way that can't be stopped.
        return Messages(variant, None, ["This variant has no DSPy predictor, so it was not run."])
    program, rehearsal = bindings.program_of(variant), _Rehearsal()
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
