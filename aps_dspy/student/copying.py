"""A copy of a program's structure. `deepcopy` would drop its callbacks and duplicate its models."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, get_args

import dspy

from aps_dspy.dspy_internals import Parameter

Program = TypeVar("Program", bound=dspy.Module)


def copy_program(program: Program, replace: Callable[[Any], Any] = lambda part: part) -> Program:
    """Copy modules and their containers. Every other part is shared, after passing through `replace`."""
    copies: dict[int, Any] = {}

    def copy(part: Any) -> Any:
        if id(part) in copies:
            return copies[id(part)]
        if isinstance(part, dspy.Module | Parameter):
            clone = copies[id(part)] = object.__new__(type(part))
            vars(clone).update({name: copy(value) for name, value in vars(part).items() if name != "history"})
            if isinstance(part, dspy.Module):
                clone.history = []
                clone._compiled = False  # DSPy neither lists nor saves the predictors of a compiled child.
            return clone
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        if isinstance(part, tuple) and hasattr(part, "_make"):
            return part._make(map(copy, part))
        if type(part) in (dict, OrderedDict, defaultdict):
            clone = part.copy()
            clone.update({key: copy(value) for key, value in part.items()})
            return clone
        if isinstance(part, MethodType) and isinstance(part.__self__, dspy.Module):
            return MethodType(part.__func__, copy(part.__self__))
        if isinstance(part, dspy.Tool):
            return replace(part.model_copy(update={"func": copy(part.func)}))
        return replace(part)

    return copy(program)


def holds_tools(program: dspy.Module) -> bool:
    """Whether running the program may act on the world."""
    parts: list[Any] = []
    copy_program(program, parts.append)
    # ReAct adds `submit` itself, to return its answer.
    if any(isinstance(part, dspy.Tool) and part.name != "submit" for part in parts):
        return True
    for _, module in program.named_sub_modules():
        tools = vars(module).get("tools") or ()
        if any(tool != "submit" for tool in tools):
            return True
        if not isinstance(module, dspy.ReAct) and any(map(_takes_tools, vars(module).values())):
            return True
    return _takes_tools(program)


def _takes_tools(part: Any) -> bool:
    fields = part.signature.input_fields.values() if isinstance(part, dspy.Predict) else ()
    return any(dspy.Tool in (field.annotation, *get_args(field.annotation)) for field in fields)
