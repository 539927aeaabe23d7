"""The user's program: what it takes and returns, how it is called, and how it is copied."""

import asyncio
import inspect
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from dataclasses import replace as with_fields
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar, get_args

import anyio.to_thread
import dspy

from aps_dspy.base.storage import digest
from aps_dspy.dspy_internals import Parameter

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


def output_types(program: dspy.Module) -> dict[str, Any]:
    """The type of each field that any of its signatures writes."""
    return {name: field.annotation for s in signatures(program) for name, field in s.output_fields.items()}


def forward_parameters(program: dspy.Module) -> list[inspect.Parameter]:
    forward = getattr(type(program), "forward", None) or type(program).aforward
    return list(inspect.signature(forward).parameters.values())[1:]


def modules_of(program: dspy.Module) -> Iterator[dspy.Module]:
    """Outermost first. Unlike DSPy's own list, it doesn't search the history, which grows with each call."""
    seen, waiting = set(), deque[Any]([program])
    while waiting:
        if id(part := waiting.popleft()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dspy.Module):
            yield part
            waiting += (value for name, value in vars(part).items() if name != "history")
        elif isinstance(part, list | tuple | dict):
            waiting += part.values() if isinstance(part, dict) else part


def signatures(program: dspy.Module) -> list[Any]:
    """Outermost first, so an agent's own comes before that of its loop."""
    found = (vars(module).get("signature") for module in modules_of(program))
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


class Function(dspy.Module):
    """A plain function as a program. It returns a prediction, a dict of fields, or the last output alone."""

    def __init__(self, function: Callable[..., Any], outputs: Sequence[str]) -> None:
        super().__init__()
        self.function, self.output = function, outputs[-1] if outputs else "answer"

    def forward(self, **inputs: Any) -> dspy.Prediction:
        result = self.function(**inputs)
        if inspect.iscoroutine(result):
            result = asyncio.run(result)
        if isinstance(result, dspy.Prediction):
            return result
        if isinstance(result, Mapping) and self.output in result:
            return dspy.Prediction(**result)
        return dspy.Prediction(**{self.output: result})


def call(program: dspy.Module, *args: Any, **inputs: Any) -> Any:
    """Run a program from synchronous code, even if it only defines `aforward`."""
    if hasattr(type(program), "forward") or "forward" in vars(program):
        return program(*args, **inputs)
    return asyncio.run(program.acall(*args, **inputs))


async def acall(program: dspy.Module, *args: Any, **inputs: Any) -> Any:
    """Run a program from asynchronous code, on a thread if it has no `aforward` of its own."""
    # An optimizer that sets `forward` on an instance leaves the class's `aforward` without its work.
    if hasattr(program, "aforward") and "forward" not in vars(program):
        return await program.acall(*args, **inputs)
    # DSPy can stream from anyio's threads only.
    return await anyio.to_thread.run_sync(partial(program, *args, **inputs))


Program = TypeVar("Program")


class HoldsPrograms:
    """Marks a dataclass whose fields are copied with a program that holds it."""


def copy_program(program: Program, replace: Callable[[Any], Any] = lambda part: part) -> Program:
    """Copy modules and their containers. Every other part is shared, after passing through `replace`.

    `deepcopy` would drop the program's callbacks and duplicate its models.
    """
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
    for module in modules_of(program):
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
