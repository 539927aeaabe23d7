"""What a program takes and returns."""

import inspect
from typing import Any

import dspy


def input_names(program: dspy.Module) -> list[str]:
    """The inputs that a program requires: its `forward`'s own, or else those of its signature."""
    if hasattr(vars(program).get("student"), "aps_slot"):  # A selector passes its inputs on.
        return input_names(program.student)
    parameters = forward_parameters(program)
    required = [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    return required or list(signatures(program)[0].input_fields)


def forward_parameters(program: dspy.Module) -> list[inspect.Parameter]:
    forward = getattr(type(program), "forward", None) or type(program).aforward
    return list(inspect.signature(forward).parameters.values())[1:]


def signatures(program: dspy.Module) -> list[Any]:
    """Outermost first, so an agent's own comes before that of its loop."""
    found = (vars(module).get("signature") for _, module in program.named_sub_modules())
    return [signature for signature in found if hasattr(signature, "output_fields")]
