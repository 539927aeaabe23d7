"""One variant as a plain DSPy program, with its prompt, examples and model written into the predictors."""

import warnings
from collections.abc import Sequence
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.evaluators import FixedScorer
from aps_dspy.evaluators.base import is_built_in
from aps_dspy.selection import Policy
from aps_dspy.student.copying import copy_program, parts_of
from aps_dspy.student.function import Function
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.context_window import fitting_demos
from aps_dspy.variants.demo_pool import Demo
from aps_dspy.variants.predictor import Prompted, Role
from aps_dspy.variants.preparing import unprepare
from aps_dspy.variants.variant import Variant

ANYWAY = "To export one variant anyway, pass it or its name from program.variants to export."


def fixed_variant(policy: Policy) -> Variant:
    """The variant that answers every input. Raises `APSError`, with the reason, if there is none."""
    if policy.k > 1:
        raise APSError(f"This selector takes up to {policy.k} votes. A plain program can't. {ANYWAY}")
    if len(policy.variants) > 1 and not (isinstance(policy.scorer, FixedScorer) and _fixed_charges(policy)):
        raise APSError(f"This selector chooses a variant for each input. A plain program can't. {ANYWAY}")
    return policy.rank("")[0].variant


def exported(bindings: Bindings, variant: Variant) -> dspy.Module:
    """A copy of the variant's program that sends the same requests, and holds no class of this package."""
    if variant.prompt_request:
        raise APSError(f"{variant.name!r} can't be exported: its prompt is written for each input.")
    demos = _fixed_demos(bindings, variant)
    program = copy_program(bindings.program_of(variant))
    if isinstance(program, Function):
        raise APSError(f"{variant.name!r} is a function of your own, and no DSPy program. Call it directly.")
    if any(isinstance(part, Bindings) for part in parts_of(program)):
        raise APSError(f"{variant.name!r} can't be exported: its program holds another selector.")
    for part in list(parts_of(program)):
        if isinstance(part, Prompted):
            if variant.model:
                part.lm = bindings.models[variant.model]
            if (role := part.aps_roles.get(program.aps_id)) and role.prompted:
                _write_in(part, role, variant, demos)
    unprepare(program)
    _warn_of_our_settings(bindings.lms_of(variant))
    return program


def _fixed_charges(policy: Policy) -> bool:
    """Under a budget, what a variant is charged depends on the input, and so may the choice."""
    if not (policy.price and (costs := policy.costs)):
        return True
    return isinstance(costs.rest, FixedScorer) and not any(costs.per_character) and not costs.spread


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
