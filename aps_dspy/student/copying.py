"""A copy of a program's structure. `deepcopy` would drop its callbacks and duplicate its models."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from dataclasses import replace as with_fields
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar, get_args

import dspy

from aps_dspy.dspy_internals import Parameter

Program = TypeVar("Program")


class HoldsPrograms:
    """Marks a dataclass whose fields are copied with a program that holds it."""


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
        if isinstance(part, HoldsPrograms) and is_dataclass(part):
            return with_fields(part, **{f.name: copy(getattr(part, f.name)) for f in fields(part)})
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        if isinstance(part, tuple) and hasattr(part, "_make"):
            return part._make(map(copy, part))
        if type(part) in (dict, OrderedDict, defaultdict):
            clone = part.copy()
            clone.update({key: copy(value) for key, value in part.items()})
            return clone
        if _is_method(part):
            return MethodType(_with_copied_closure(part.__func__, copy), copy(part.__self__))
        if isinstance(part, dspy.Tool):
            return replace(part.model_copy(update={"func": copy(part.func)}))
        return replace(part)

    return copy(program)


def parts_of(program: Any) -> Iterator[Any]:
    """Everything that `copy_program` reaches, once each. It goes further than DSPy's own lists."""
    seen, waiting = set(), [program]
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        yield part
        if isinstance(part, dspy.Module | Parameter | HoldsPrograms):
            waiting += [value for name, value in vars(part).items() if name != "history"]
        elif isinstance(part, list | tuple):
            waiting += part
        elif isinstance(part, dict):
            waiting += part.values()
        elif _is_method(part):
            waiting += [cell.cell_contents for cell in _closure(part.__func__) if _holds_module(cell)]


def holds_tools(program: dspy.Module) -> bool:
    """Whether running the program may act on the world."""
    # ReAct adds `submit` itself, to return its answer.
    if any(isinstance(part, dspy.Tool) and part.name != "submit" for part in parts_of(program)):
        return True
    for _, module in program.named_sub_modules():
        tools = vars(module).get("tools") or ()
        if any(tool != "submit" for tool in tools):
            return True
        if not isinstance(module, dspy.ReAct) and any(map(_takes_tools, vars(module).values())):
            return True
    return _takes_tools(program)


def _takes_tools(part: Any) -> bool:
    inputs = part.signature.input_fields.values() if isinstance(part, dspy.Predict) else ()
    return any(dspy.Tool in (field.annotation, *get_args(field.annotation)) for field in inputs)


def _is_method(part: Any) -> bool:
    return isinstance(part, MethodType) and isinstance(part.__self__, dspy.Module)


def _closure(function: Any) -> tuple[CellType, ...]:
    return getattr(function, "__closure__", None) or ()


def _holds_module(cell: CellType) -> bool:
    return CellType() != cell and isinstance(cell.cell_contents, dspy.Module)  # A cell may be empty.


def _with_copied_closure(function: Any, copy: Callable[[Any], Any]) -> Any:
    """`dspy.KNNFewShot` keeps the student that it really runs in the closure of its `forward`."""
    if not any(map(_holds_module, _closure(function))):
        return function
    cells = tuple(CellType(copy(c.cell_contents)) if _holds_module(c) else c for c in _closure(function))
    clone = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    clone.__kwdefaults__ = function.__kwdefaults__
    return clone
