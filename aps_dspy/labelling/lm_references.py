"""Tell from a function's references, without running it, which LMs it may call."""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from types import CodeType, ModuleType
from typing import Any

import dspy

LM_NAMES = frozenset({"LM", "lm", "Predict", "ChainOfThought"})
THREAD_NAMES = frozenset({"ThreadPoolExecutor", "ThreadPool", "Thread", "submit", "run_in_executor"})
# A metric may refer to a whole data set, so the search is kept short.
MOST_OBJECTS = 2000
MOST_ITEMS = 20


@dataclass(frozen=True)
class References:
    """What can be reached from a function's code, globals and attributes.

    Attributes:
        lms: The LMs among them, or else the configured one if it may call an LM at all.
        may_call_lm: Whether it refers to an LM or a DSPy module.
        uses_threads: Whether it has threads of its own, which don't inherit DSPy's context.
    """

    lms: tuple[dspy.BaseLM, ...]
    may_call_lm: bool
    uses_threads: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "References":
        values = _reachable(function)
        names = set[str]().union(*(_names_in(v.__code__) for v in values if inspect.isfunction(v)))
        lms = [value for value in values if isinstance(value, dspy.BaseLM)]
        kinds = [value if inspect.isclass(value) else type(value) for value in values]
        may_call_lm = bool(LM_NAMES & names) or any(issubclass(k, dspy.BaseLM | dspy.Module) for k in kinds)
        if may_call_lm and not lms and dspy.settings.lm:
            lms = [dspy.settings.lm]
        uses_threads = bool(THREAD_NAMES & names) or any(issubclass(kind, Executor) for kind in kinds)
        return cls(tuple(lms), may_call_lm, uses_threads)


def _reachable(function: Callable[..., Any]) -> list[Any]:
    """Breadth first, so that what is left out of a large search is what lies furthest away."""
    waiting, seen = deque[Any]([function]), {id(function): function}
    while waiting and len(seen) < MOST_OBJECTS:
        for other in _referred_to_by(waiting.popleft()):
            if id(other) not in seen and not isinstance(other, str | int | float):
                seen[id(other)] = other
                waiting.append(other)
    return list(seen.values())


def _referred_to_by(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, dspy.BaseLM):
        return
    elif isinstance(value, dspy.Module):
        yield from (predictor.lm for predictor in value.predictors())
        yield from (part for part in vars(value).values() if isinstance(part, dspy.BaseLM))
        yield getattr(type(value), "forward", None) if _is_users(type(value)) else None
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
        yield inspect.getattr_static(value, "__wrapped__", None)
        if _is_users(value if inspect.isclass(value) else type(value)):
            with suppress(Exception):  # pydantic's stand-ins raise their own error for a missing attribute.
                yield from vars(value).values()
            yield value.__bases__ if inspect.isclass(value) else type(value)


def _is_users(definition: Any) -> bool:
    package = (definition.__module__ or "").partition(".")[0]
    return package not in {*sys.stdlib_module_names, "aps_dspy", "dspy"} - {"__main__", "test"}


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
