"""Tell from a function's references, without running it, whether it may call an LM."""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, ModuleType
from typing import Any

import dspy

LM_NAMES = frozenset({"LM", "lm", "Predict", "ChainOfThought"})
# A metric may refer to a whole data set, so the search is kept short.
MOST_OBJECTS = 2000
MOST_ITEMS = 20


def refers_to_lm(function: Callable[..., Any]) -> bool:
    """Whether an LM or a DSPy module can be reached from a function's code, globals and attributes."""
    waiting, seen = deque[Any]([function]), {id(function): function}
    while waiting and len(seen) < MOST_OBJECTS:
        value = waiting.popleft()
        if issubclass(value if inspect.isclass(value) else type(value), dspy.BaseLM | dspy.Module):
            return True
        if inspect.isfunction(value) and LM_NAMES & _names_in(value.__code__):
            return True
        for other in _referred_to_by(value):
            if id(other) not in seen and not isinstance(other, str | int | float):
                seen[id(other)] = other
                waiting.append(other)
    return False


def _referred_to_by(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, dict | list | tuple):
        yield from islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
    elif inspect.isfunction(value):
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is not filled yet.
                yield cell.cell_contents
        yield from (value.__defaults__, value.__kwdefaults__)
        names = _names_in(value.__code__) if _is_users(value) else set()
        for used in (value.__globals__[name] for name in names & value.__globals__.keys()):
            # Of a module, only the attributes that the function names.
            yield [vars(used)[name] for name in names & vars(used).keys()] if inspect.ismodule(used) else used
    elif not isinstance(value, ModuleType):
        yield getattr(value, "__wrapped__", None)
        if _is_users(value if inspect.isclass(value) else type(value)):
            yield from getattr(value, "__dict__", {}).values()
            yield value.__bases__ if inspect.isclass(value) else type(value)


def _is_users(definition: Any) -> bool:
    package = (definition.__module__ or "").partition(".")[0]
    return package not in {*sys.stdlib_module_names, "aps_dspy", "dspy"} - {"__main__", "test"}


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
