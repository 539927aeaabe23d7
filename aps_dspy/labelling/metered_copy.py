"""The copy of a program that the runner runs.

The meter sees every LM call that carries DSPy's context. This copy adds what that misses: calls on a thread
of the program's own, predictors that run without their prompt, and the results of tools.
"""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.spending.interception import unbound
from aps_dspy.spending.meter import Meter
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import Prompted, current_call
from aps_dspy.variants.student import copy_program, parts_of


def metered_copy(bindings: Bindings, meter: Meter, hosted: bool = False) -> Bindings:
    """A predictor that runs without its prompt stops the run, unless another optimizer is `hosted`."""

    def replace(part: Any) -> Any:
        if isinstance(part, dspy.Tool) and meter.journal and part.name != "submit":
            return part.model_copy(update={"func": resumable(part.func, meter)})
        return meter.wrap(part)

    def choose_lm(predictor: Prompted, lm: Any) -> Any:
        if hosted:
            return meter.wrap(bindings.task_model or lm)
        if current_call():
            return lm
        if name := _prompted_name(predictor):
            reason = "in a thread of the program's own. Use dspy.Parallel or contextvars.copy_context"
            meter.halt.stop(_unprompted(name, reason))
        return meter.wrap(bindings.task_model or lm)

    copy = copy_program(bindings, replace)
    for part in parts_of(copy):
        if isinstance(part, Prompted):
            part.aps_lm = choose_lm
    return copy


def unmetered(program: dspy.Module) -> dspy.Module:
    """The program that another optimizer made of a metered copy, with its own LMs and tools back."""

    def restore(part: Any) -> Any:
        if isinstance(part, dspy.Tool):
            return part.model_copy(update={"func": original_tool(part.func)})
        return unbound(part) if isinstance(part, dspy.BaseLM) else part

    copy = copy_program(program, restore)
    for part in parts_of(copy):
        if isinstance(part, Prompted):
            part.aps_lm = None
    return copy


def refuse_originals(program: dspy.Module) -> Callable[[], None]:
    """A check that raises if an LM call comes from the user's own student, which takes no prompt."""
    # `stage` is a random tag that a predictor shares with its copies.
    names = {p.stage: _prompted_name(p) for _, p in program.named_sub_modules(Prompted)}

    def check() -> None:
        callers = dspy.settings.caller_modules
        unprepared = callers and callers[-1] is not callers[0] and not isinstance(callers[-1], Prompted)
        if name := unprepared and names.get(vars(callers[-1]).get("stage")):
            raise _unprompted(
                name, "through a closure or a global. Call it through an attribute of the module"
            )

    return check


def _prompted_name(predictor: Prompted) -> str | None:
    return next((role.name for role in predictor.aps_roles.values() if role.prompted), None)


def _unprompted(name: str, how: str) -> APSError:
    return APSError(f"The predictor {name!r} ran without its prompt, {how}, or leave it out of `predictors`.")


Tool = Callable[..., Any]

NOT_KEPT = object()


def resumable(tool: Tool, meter: Meter) -> Tool:
    """Keeps a tool's results until its run has finished, so that resuming doesn't repeat its side effects.

    After that they are never used again, because the data behind a tool may change. Only functions and
    methods are wrapped, and only results that are plain JSON are kept.
    """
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
