"""What a program takes, returns and is told."""

import inspect
import re
from typing import Any

import dspy

from aps_dspy.base.storage import digest

STOCK_INSTRUCTIONS = re.compile(r"\AGiven the fields `[^\n]*`, produce the fields `[^\n]*`\.$", re.MULTILINE)


def input_names(program: dspy.Module) -> list[str]:
    """The inputs that a program requires: its `forward`'s own, or else those of its signature."""
    if hasattr(vars(program).get("student"), "aps_id"):  # A selector passes its inputs on.
        return input_names(program.student)
    required = [
        p.name
        for p in forward_parameters(program)
        if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    return required or [name for signature in signatures(program)[:1] for name in signature.input_fields]


def output_names(program: dspy.Module) -> list[str]:
    """The outputs of a program's own signature, or else of its last predictor."""
    own = vars(program).get("signature")
    last = [own] if hasattr(own, "output_fields") else [p.signature for p in program.predictors()[-1:]]
    return [name for signature in last for name in signature.output_fields]


def forward_parameters(program: dspy.Module) -> list[inspect.Parameter]:
    forward = getattr(type(program), "forward", None) or type(program).aforward
    return list(inspect.signature(forward).parameters.values())[1:]


def signatures(program: dspy.Module) -> list[Any]:
    """Outermost first, so an agent's own comes before that of its loop."""
    found = (vars(module).get("signature") for _, module in program.named_sub_modules())
    return [signature for signature in found if hasattr(signature, "output_fields")]


def own_instructions(signature: Any) -> str:
    """The instructions without the sentence that DSPy writes when the user gives none."""
    return STOCK_INSTRUCTIONS.sub("", signature.instructions).strip()


def program_digest(program: dspy.Module) -> str:
    """Changes with a program's predictors, or with their fields, instructions or demos."""
    return digest(
        [
            (name, p.signature.signature, own_instructions(p.signature), [dict(d.items()) for d in p.demos])
            for name, p in program.named_predictors()
        ]
    )
