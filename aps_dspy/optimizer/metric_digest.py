"""A hash that tells metrics apart, so that `APS.fit` doesn't reuse the scores of another."""

import dis
import functools
import inspect
from collections.abc import Mapping
from types import CodeType
from typing import Any

from aps_dspy.base.storage import digest

LIBRARIES = ("aps_dspy.", "dspy.")  # Their metrics are known by name, so that an upgrade locks no folder out.
ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
CONTAINER_CHANGES = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}


def metric_digest(metric: Any) -> str:
    """Changes with a metric's code or its plain settings. Its name and its place in a file don't count."""
    if isinstance(metric, functools.partial):
        arguments = dict(enumerate(metric.args)) | metric.keywords
        return digest(metric_digest(metric.func), _settings(arguments, metric.func))
    if not inspect.isfunction(metric):
        return _object_digest(metric)
    if metric.__globals__.get("__name__", "").startswith(LIBRARIES):
        return digest(metric.__name__)
    names = inspect.getclosurevars(metric)
    values: dict[Any, Any] = {**names.nonlocals, **dict(sorted(names.globals.items()))}
    values |= dict(enumerate(metric.__defaults__ or ())) | (metric.__kwdefaults__ or {})
    helpers = [_helper(value) for value in values.values() if inspect.isfunction(value)]
    return digest(_code(metric.__code__), helpers, _settings(values, metric))


def _object_digest(metric: Any) -> str:
    """For a bound method, or an object that can be called."""
    owner = getattr(metric, "__self__", metric)
    # A dspy.Module does its work in `forward`.
    method = getattr(metric, "__func__", None) or vars(type(metric)).get("forward", type(metric).__call__)
    code = _helper(method) if inspect.isfunction(method) else None
    return digest(type(owner).__qualname__, code, _settings(getattr(owner, "__dict__", {}), method))


def _helper(function: Any) -> Any:
    is_library = function.__globals__.get("__name__", "").startswith(LIBRARIES)
    return function.__name__ if is_library else _code(function.__code__)


def _code(code: CodeType) -> list[Any]:
    constants = [_code(value) if isinstance(value, CodeType) else value for value in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _settings(values: Mapping[Any, Any], function: Any) -> list[Any]:
    """The plain data among `values` that `function` only reads. A metric may also keep counts or a log."""
    steps = list(dis.get_instructions(function)) if inspect.isfunction(function) else []
    assigned = {step.argval for step in steps if step.opname in ASSIGNMENTS}
    changes_containers = any(
        step.opname == "STORE_SUBSCR" or step.argrepr.split(" ")[0] in CONTAINER_CHANGES for step in steps
    )
    return [
        repr(value) if isinstance(value, dict) else value  # JSON can't hold every kind of key.
        for name, value in values.items()
        if name not in assigned and name != "history" and _is_plain(value)  # DSPy logs calls in `history`.
        if not (changes_containers and isinstance(value, list | dict | set))
    ]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | set | frozenset | dict):
        items = value.values() if isinstance(value, dict) else value
        return all(isinstance(item, str | int | float) for item in items)
    return isinstance(value, str | int | float)
