"""Make the copy of a program that variants can be applied to."""

import uuid
from collections.abc import Collection
from functools import cache
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.student.copying import copy_program, parts_of
from aps_dspy.variants.predictor import Prompted, Role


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
    program.aps_id = uuid.uuid4().hex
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
            own = type(part).__bases__[0]
            part.__class__ = dspy.Predict if own is Prompted else own
        if isinstance(part, dspy.Module):
            for name in ("aps_id", "aps_roles", "aps_results", "aps_lm"):
                vars(part).pop(name, None)


def set_prompted(program: dspy.Module, names: Collection[str]) -> None:
    for name, predictor in _predictors(program):
        predictor.aps_roles[program.aps_id] = Role(name, name in names)


def prompted(program: dspy.Module) -> list[str]:
    """The names of the predictors that take the prompt."""
    return [name for name, p in program.named_predictors() if p.aps_roles[program.aps_id].prompted]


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
