"""Calling a program, whatever its form."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import anyio.to_thread
import dspy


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
