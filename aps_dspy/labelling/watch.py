"""The copy of a program that the runner runs: its LMs are metered and its tool results are journalled."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.spending.meter import Meter
from aps_dspy.spending.metered import Metered
from aps_dspy.student.copying import copy_program, parts_of
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.call import current_call
from aps_dspy.variants.predictor import Prompted


def watched(bindings: Bindings, meter: Meter, strict: bool = True) -> Bindings:
    """If `strict`, a predictor that runs without its prompt stops the run."""

    def replace(part: Any) -> Any:
        if isinstance(part, dspy.Tool) and meter.journal and part.name != "submit":
            return part.model_copy(update={"func": _journalled(part.func, meter)})
        return meter.wrap(part)

    def choose_lm(predictor: Prompted, lm: Any) -> Any:
        if strict and not current_call() and (name := _prompted_name(predictor)):
            reason = "in a thread of the program's own. Use dspy.Parallel or contextvars.copy_context"
            meter.stop(_unprompted(name, reason))
        return meter.wrap(lm if strict else bindings.task_model or lm)

    copy = copy_program(bindings, replace)
    for part in parts_of(copy):
        if isinstance(part, Prompted):
            part.aps_lm = choose_lm
    return copy


def unwatched(program: dspy.Module) -> dspy.Module:
    """The program that another optimizer made of a watched one, with its own LMs and tools back."""

    def restore(part: Any) -> Any:
        if isinstance(part, dspy.Tool):
            return part.model_copy(update={"func": getattr(part.func, "aps_tool", part.func)})
        return part.original if isinstance(part, Metered) else part

    copy = copy_program(program, restore)
    for part in parts_of(copy):
        if isinstance(part, Prompted):
            part.aps_lm = None
    return copy


def refuse_originals(program: dspy.Module, meter: Meter) -> Callable[[], None]:
    """A check that stops the run if an LM call comes from the user's own student, which takes no prompt."""
    # `stage` is a random tag that a predictor shares with its copies.
    names = {p.stage: _prompted_name(p) for _, p in program.named_sub_modules(Prompted)}

    def check() -> None:
        callers = dspy.settings.caller_modules
        unprepared = callers and callers[-1] is not callers[0] and not isinstance(callers[-1], Prompted)
        if name := unprepared and names.get(vars(callers[-1]).get("stage")):
            reason = "through a closure or a global. Call it through an attribute of the module"
            meter.stop(_unprompted(name, reason))

    return check


def _prompted_name(predictor: Prompted) -> str | None:
    return next((role.name for role in predictor.aps_roles.values() if role.prompted), None)


def _unprompted(name: str, how: str) -> APSError:
    return APSError(f"The predictor {name!r} ran without its prompt, {how}, or leave it out of `predictors`.")


def _journalled(tool: Callable[..., Any], meter: Meter) -> Callable[..., Any]:
    """A resumed run takes the tool's result from the journal, so that its side effects aren't repeated."""
    if not (inspect.isfunction(tool) or inspect.ismethod(tool)) or inspect.iscoroutinefunction(tool):
        return tool
    code = tool.__code__
    constants = [*code.co_consts, *inspect.getclosurevars(tool).nonlocals.values()]
    version = [code.co_code.hex(), code.co_names, [c for c in constants if isinstance(c, str | int | float)]]

    @wraps(tool)
    def run(**arguments: Any) -> Any:
        assert meter.journal
        key = meter.run.key(tool.__name__, version, arguments)
        if entry := meter.journal.get(key):
            return json.loads(entry)
        result = tool(**arguments)
        if json.loads(text := json.dumps(result, default=repr, skipkeys=True)) == result:
            meter.journal.put(key, text)
        return result

    vars(run)["aps_tool"] = tool
    return run
