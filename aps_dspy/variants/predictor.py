"""How a variant reaches the predictors of a prepared copy of the user's program.

Assigning a signature or demos for each call would race, and copying the program for each call would lose its
traces and callbacks. So the variant travels in `dspy.context`, where other threads and tasks never see it,
and each predictor passes it to DSPy as arguments.
"""

import asyncio
import uuid
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import dspy
from dspy.utils.exceptions import ContextWindowExceededError

from aps_dspy.base.errors import APSError
from aps_dspy.inputs.view import id_of
from aps_dspy.variants.context_window import fitting_demos
from aps_dspy.variants.demo_pool import Demo
from aps_dspy.variants.student import copy_program, modules_of, parts_of
from aps_dspy.variants.variant import Variant

CONTEXT_KEY = "aps_call"
ATTRIBUTES = ("aps_id", "aps_names", "aps_roles", "aps_results", "aps_lm")  # Those that preparing adds.


@dataclass(frozen=True)
class Scoring:
    """Marks a call whose answer will be scored, so that it is never shown its own answer."""

    input_names: tuple[str, ...]
    twins: frozenset[str]  # The ids of the input and of its near duplicates.


@dataclass(frozen=True)
class Call:
    """One run of a prepared program under a variant, with all that the variant refers to looked up."""

    program_id: str
    variant: Variant
    demos: Sequence[Demo] = ()
    lm: dspy.BaseLM | None = None  # Answers in place of the predictors' own.
    scoring: Scoring | None = None
    outer: "Call | None" = None  # A selector may be the student of another.


def current_call() -> Call | None:
    """The innermost call in progress."""
    return dspy.settings.get(CONTEXT_KEY)


def current_calls() -> list[Call]:
    """The calls in progress, innermost first."""
    calls, call = [], current_call()
    while call:
        calls.append(call)
        call = call.outer
    return calls


class Role(NamedTuple):
    """A predictor's place in one prepared program."""

    name: str
    prompted: bool  # Whether it takes the variant's prompt and demos.

    def prompt_in(self, variant: Variant) -> str:
        """The text that `variant` adds to this predictor's instructions."""
        return dict(variant.step_prompts).get(self.name, variant.prompt) if self.prompted else ""


class Prompted(dspy.Predict):
    """Mixed into the class of every predictor in a prepared program."""

    lm: Any
    signature: Any
    aps_roles: dict[str, Role]  # By the id of each prepared program that it is part of.
    aps_results: frozenset[str] = frozenset()  # The output fields that no later predictor writes again.
    aps_lm: Callable[["Prompted", Any], Any] | None = None  # Set by the runner, to meter its calls.

    def forward(self, **kwargs: Any) -> Any:
        *longer, last = self._attempts(kwargs)
        for arguments in longer:
            with suppress(ContextWindowExceededError):
                return super().forward(**arguments)
        return super().forward(**last)

    async def aforward(self, **kwargs: Any) -> Any:
        if any(call.demos for call in current_calls()):  # Fitting them may ask the server for its context.
            *longer, last = await asyncio.to_thread(self._attempts, kwargs)
        else:
            *longer, last = self._attempts(kwargs)
        for arguments in longer:
            with suppress(ContextWindowExceededError):
                return await super().aforward(**arguments)
        return await super().aforward(**last)

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        """An LM's settings can hold keys and addresses, so only its name is saved."""
        bare = copy(self)
        bare.lm = None
        return {**super(Prompted, bare).dump_state(json_mode), "model": self.lm.model if self.lm else None}

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> "Prompted":
        """The predictor keeps the LM that the user gave it, whatever the file says."""
        lm = self.lm
        if lm is None and state.get("model"):
            message = f"A predictor was saved with its own LM, {state['model']!r}. Set it again with set_lm."
            warnings.warn(message, stacklevel=2)
        known = {name: state[name] for name in self.dump_state().keys() | {"fields"} if name in state}
        known.pop("model", None)
        super().load_state({**known, "lm": None})
        if not state["signature"]["instructions"]:
            self.signature = self.signature.with_instructions(" ")  # "" would bring back DSPy's stock text.
        self.lm = lm
        return self

    def _attempts(self, kwargs: dict[str, Any]) -> list[dict[str, Any]]:
        """The arguments for DSPy. Each further attempt has half of the variant's demos, down to none."""
        added: list[Any] = []
        for call in reversed(current_calls()):
            if role := self.aps_roles.get(call.program_id):
                kwargs |= self._changes(call, role, kwargs)
                added += [d.steps[role.name] for d in call.demos if role.prompted and role.name in d.steps]
        if self.aps_lm:
            kwargs["lm"] = self.aps_lm(self, self._lm_for(kwargs))
        if not added:
            return [kwargs]
        own: Any = kwargs.get("demos", self.demos)
        request = [kwargs.get("signature", self.signature), own, kwargs]
        added, attempts = fitting_demos(added, self._lm_for(kwargs), request), []
        while added:
            attempts.append(kwargs | {"demos": [*own, *added]})
            added = added[(len(added) + 1) // 2 :]
        return [*attempts, kwargs]

    def _lm_for(self, kwargs: dict[str, Any]) -> Any:
        return kwargs.get("lm", self.lm) or dspy.settings.lm

    def _changes(self, call: Call, role: Role, kwargs: dict[str, Any]) -> dict[str, Any]:
        variant, changes, config = call.variant, dict[str, Any](), {}
        if call.lm and (variant.model_for(role.name) or not variant.model):
            changes["lm"] = call.lm
            if self.lm and "rollout_id" in self.lm.kwargs:  # BestOfN and Refine vary their tries this way.
                config = {name: self.lm.kwargs.get(name) for name in ("temperature", "rollout_id")}
        if role.prompted and variant.sampling:
            config = {"temperature": variant.sampling.temperature, "rollout_id": variant.sampling.draw}
        if config:
            changes["config"] = kwargs.get("config", {}) | config
        if prompt := role.prompt_in(variant):
            signature = dspy.ensure_signature(kwargs.get("signature", self.signature))
            changes["signature"] = _appended(signature, signature.instructions, prompt)
        if call.scoring and (demos := kwargs.get("demos", self.demos)):
            changes["demos"] = [demo for demo in demos if not _is_scored_input(demo, call.scoring)]
        return changes

    def _stream_context(self) -> AbstractContextManager[None]:
        """DSPy matches a listener to a predictor by identity, and this one is a copy or a stand-in."""
        for listener in dspy.settings.stream_listeners if dspy.settings.send_stream else ():
            if self._stands_for(listener):
                return dspy.context(caller_predict=listener.predict)
        return super()._stream_context()

    def _stands_for(self, listener: Any) -> bool:
        # `stage` is a random tag that a predictor shares with its copies.
        if self.stage == listener.predict.stage and self.signature == listener.predict.signature:
            return True
        in_other_program = any(call.variant.program for call in current_calls()[:1])
        return in_other_program and listener.signature_field_name in self.aps_results


def _is_scored_input(demo: Any, scoring: Scoring) -> bool:
    return id_of({name: demo.get(name) for name in scoring.input_names}) in scoring.twins


@lru_cache(maxsize=1024)
def _appended(signature: Any, instructions: str, prompt: str) -> Any:
    """`instructions` is part of the cache key because optimizers change it in place."""
    return signature.append_instructions(prompt)


def prepare(student: dspy.Module, predictors: Collection[str] | None = None) -> dspy.Module:
    """A copy of `student` in which the named predictors, or all of them, take a prompt."""
    program = prepare_as_it_is(student)
    names = [name for name, _ in program.named_predictors()]
    set_prompted(program, _resolve([predictors] if isinstance(predictors, str) else predictors, names))
    return program


def prepare_as_it_is(module: dspy.Module) -> dspy.Module:
    """A copy whose calls can be metered, and in which no predictor takes a prompt."""
    if not isinstance(module, dspy.Module):
        raise APSError(f"The student must be a dspy.Module, not {type(module).__name__}.")
    program = copy_program(module)
    program.aps_id, program.aps_names = uuid.uuid4().hex, tuple(dict(program.named_predictors()))
    originals = {id(part) for _, part in module.named_sub_modules()}
    written_later: set[str] = set()
    for name, predictor in reversed(_predictors(program)):
        if id(predictor) in originals:
            raise APSError(f"The predictor {name!r} can't be copied. Keep it in a plain list or dict.")
        predictor.__class__ = _mixed(predictor.__class__)
        predictor.aps_roles = {**vars(predictor).get("aps_roles", {}), program.aps_id: Role(name, False)}
        predictor.aps_results = frozenset(predictor.signature.output_fields.keys() - written_later)
        written_later |= predictor.signature.output_fields.keys()
    return program


def unprepare(program: dspy.Module) -> None:
    """Turn a prepared program, in place, back into one of DSPy's and the user's classes alone."""
    for part in list(parts_of(program)):
        if isinstance(part, Prompted):
            part.__class__ = own_class(part)
        if isinstance(part, dspy.Module):
            for name in ATTRIBUTES:
                vars(part).pop(name, None)


def own_class(predictor: Prompted) -> type:
    """The class that it had before it was prepared."""
    own = type(predictor).__bases__[0]
    return dspy.Predict if own is Prompted else own


def set_prompted(program: dspy.Module, names: Collection[str]) -> None:
    for name, predictor in _predictors(program):
        predictor.aps_roles[program.aps_id] = Role(name, name in names)


def prompted(program: dspy.Module) -> list[str]:
    """The names of the predictors that take the prompt."""
    return [name for name, p in program.named_predictors() if p.aps_roles[program.aps_id].prompted]


def named_predictors(program: dspy.Module) -> dict[str, Any]:
    """As DSPy lists them. That reads each one's whole history, so a prepared program keeps their names."""
    if "aps_names" not in vars(program):
        return dict(program.named_predictors())
    roles = ((vars(part).get("aps_roles", {}).get(program.aps_id), part) for part in modules_of(program))
    found = {role.name: predictor for role, predictor in roles if role}
    return {name: found[name] for name in program.aps_names if name in found}


def _predictors(program: dspy.Module) -> list[tuple[str, Any]]:
    """Those that DSPy lists, after any copies of them that a method keeps, as `dspy.KNNFewShot`'s does."""
    listed = program.named_predictors()
    # `stage` is a random tag that a predictor shares with its copies.
    names = {predictor.stage: name for name, predictor in listed}
    known = {id(predictor) for _, predictor in listed}
    unlisted = [
        part for part in parts_of(program) if isinstance(part, dspy.Predict) and id(part) not in known
    ]
    return [(names[part.stage], part) for part in unlisted if part.stage in names] + listed


def _resolve(wanted: Collection[str] | None, names: Collection[str]) -> set[str]:
    """A module's name stands for the predictors inside it."""
    if wanted is None:
        return set(names)
    matches = {
        want: {n for n in names if n == want or n.startswith((f"{want}.", f"{want}["))} for want in wanted
    }
    if not matches or not all(matches.values()):
        unknown = [want for want, found in matches.items() if not found]
        raise APSError(f"The student has no predictor named {unknown}. It has: {', '.join(names)}.")
    return set().union(*matches.values())


@cache
def _mixed(kind: type) -> type:
    if issubclass(kind, Prompted):
        return kind
    # The user's subclass comes first, so that a signature it passes on gets the prompt too.
    return type(kind.__name__, (Prompted,) if kind is dspy.Predict else (kind, Prompted), {})
