"""Add a prompt to a program's instructions for the length of one call.

The prompt travels in `dspy.context`, so calls on other threads and tasks never see it.
"""

import asyncio
import re
import uuid
import warnings
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from copy import copy
from functools import cache, lru_cache
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.student.copying import copy_program

STOCK_INSTRUCTIONS = re.compile(r"\AGiven the fields `[^\n]*`, produce the fields `[^\n]*`\.$", re.MULTILINE)


class Prompted(dspy.Predict):
    """Mixed into the class of every predictor in a prepared program."""

    lm: Any
    signature: Any
    aps_name: str
    aps_slots: tuple[str, ...] = ()  # The context entries that hold its prompts: one for each selector.
    aps_lm: Callable[["Prompted", Any], Any] | None = None  # Set by the runner, to meter its calls.

    def forward(self, **kwargs: Any) -> Any:
        return super().forward(**self._for_this_call(kwargs))

    async def aforward(self, **kwargs: Any) -> Any:
        return await super().aforward(**self._for_this_call(kwargs))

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

    def _for_this_call(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        if self.aps_lm:
            kwargs["lm"] = self.aps_lm(self, kwargs.get("lm", self.lm) or dspy.settings.lm)
        if self.aps_slots and (sampling := dspy.settings.get("aps_sampling")):
            kwargs["config"] = {**kwargs.get("config", {}), **sampling}
        for slot in self.aps_slots:
            if prompt := dspy.settings.get(slot):
                signature = dspy.ensure_signature(kwargs.get("signature", self.signature))
                kwargs["signature"] = _appended(signature, signature.instructions, prompt)
        return kwargs


def prepare(student: dspy.Module, predictors: Collection[str] | None = None) -> dspy.Module:
    """A copy of `student` in which the named predictors, or all of them, take a prompt."""
    if not isinstance(student, dspy.Module):
        raise APSError(f"The student must be a dspy.Module, not {type(student).__name__}.")
    program = copy_program(student)
    found = dict(program.named_predictors())
    if not found:
        raise APSError("The student has no predictor to give a prompt to.")
    theirs = {id(module) for _, module in student.named_sub_modules()}
    if shared := [name for name, predictor in found.items() if id(predictor) in theirs]:
        raise APSError(f"The predictor {shared[0]!r} can't be copied. Keep it in a plain list or dict.")
    targets = _resolve([predictors] if isinstance(predictors, str) else predictors, found)
    program.aps_slot = f"aps_prompt_{uuid.uuid4().hex}"
    for name, predictor in found.items():
        predictor.__class__ = _mixed(predictor.__class__)
        predictor.aps_name = name
        if name in targets:
            predictor.aps_slots += (program.aps_slot,)
    return program


def prompted(program: dspy.Module) -> list[str]:
    """The names of the predictors that take the prompt."""
    return [name for name, predictor in program.named_predictors() if program.aps_slot in predictor.aps_slots]


def with_prompt(program: dspy.Module, prompt: str, **settings: Any) -> AbstractContextManager[None]:
    return dspy.context(**{program.aps_slot: prompt}, aps_prompt=prompt, **settings)


def own_instructions(signature: Any) -> str:
    """The instructions without the sentence that DSPy writes when the user gives none."""
    return STOCK_INSTRUCTIONS.sub("", signature.instructions).strip()


def call(program: dspy.Module, *args: Any, **inputs: Any) -> Any:
    """Run a program from synchronous code, even if it only defines `aforward`."""
    if hasattr(type(program), "forward") or "forward" in vars(program):
        return program(*args, **inputs)
    return asyncio.run(program.acall(*args, **inputs))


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


@lru_cache(maxsize=1024)
def _appended(signature: Any, instructions: str, prompt: str) -> Any:
    """`instructions` is part of the cache key because optimizers change it in place."""
    return signature.append_instructions(prompt)
