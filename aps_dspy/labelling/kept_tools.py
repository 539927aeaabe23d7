"""Keep a tool's results until its run has finished, so that resuming doesn't repeat its side effects.

After that they are never used again, because the data behind a tool may change.
"""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from aps_dspy.spending.meter import Meter

Tool = Callable[..., Any]

NOT_KEPT = object()


def resumable(tool: Tool, meter: Meter) -> Tool:
    """Only functions and methods are wrapped, and only results that are plain JSON are kept."""
    journal = meter.journal
    if journal is None or not (inspect.isfunction(tool) or inspect.ismethod(tool)):
        return tool
    code = tool.__code__
    constants = [*code.co_consts, *inspect.getclosurevars(tool).nonlocals.values()]
    version = [code.co_code.hex(), code.co_names, [c for c in constants if isinstance(c, str | int | float)]]

    def look_up(arguments: dict[str, Any]) -> tuple[str, Any]:
        key = meter.run.key(tool.__name__, version, arguments)
        with suppress(TypeError, ValueError):  # There is no entry, or it is damaged.
            return key, json.loads(journal.get(key, only_to_resume=True))
        return key, NOT_KEPT

    def keep(key: str, result: Any) -> Any:
        with suppress(ValueError):  # Such as an array, which doesn't compare as one value.
            if json.loads(text := json.dumps(result, default=repr, skipkeys=True)) == result:
                journal.put(key, text)
        return result

    def run(**arguments: Any) -> Any:
        key, result = look_up(arguments)
        return keep(key, tool(**arguments)) if result is NOT_KEPT else result

    async def arun(**arguments: Any) -> Any:
        key, result = look_up(arguments)
        return keep(key, await tool(**arguments)) if result is NOT_KEPT else result

    wrapper = wraps(tool)(arun if inspect.iscoroutinefunction(tool) else run)
    vars(wrapper)["aps_tool"] = tool
    return wrapper


def original_tool(tool: Tool) -> Tool:
    return getattr(tool, "aps_tool", tool)
