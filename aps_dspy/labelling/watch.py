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
from aps_dspy.student.copying import copy_program
from aps_dspy.variants.applying import Prompted


def watched(
    program: dspy.Module, meter: Meter, task_model: dspy.BaseLM | None = None, strict: bool = True
) -> dspy.Module:
    """If `strict`, a predictor that runs without its prompt stops the run."""

    def replace(part: Any) -> Any:
        if isinstance(part, dspy.Tool) and meter.journal and part.name != "submit":
            return part.model_copy(update={"func": _journalled(part.func, meter)})
        return meter.wrap(part)

    def choose_lm(predictor: Prompted, lm: Any) -> Any:
        if strict and any(dspy.settings.get(slot) is None for slot in predictor.aps_slots if slot in slots):
            reason = "in a thread of the program's own. Use dspy.Parallel or contextvars.copy_context"
            meter.stop(_unprompted(predictor.aps_name, reason))
        return meter.wrap(task_model or lm)

    copy = copy_program(program, replace)
    slots = {vars(module).get("aps_slot") for _, module in copy.named_sub_modules()}
    for _, predictor in copy.named_sub_modules(Prompted):
        predictor.aps_lm = choose_lm
    return copy


def unwatched(program: dspy.Module) -> dspy.Module:
    """The program that another optimizer made of a watched one, with its own LMs and tools back."""

    def restore(part: Any) -> Any:
        if isinstance(part, dspy.Tool):
            return part.model_copy(update={"func": getattr(part.func, "aps_tool", part.func)})
        return part.original if isinstance(part, Metered) else part

    copy = copy_program(program, restore)
    for _, predictor in copy.named_sub_modules(Prompted):
        predictor.aps_lm = None
    return copy


def refuse_originals(program: dspy.Module, meter: Meter) -> Callable[[], None]:
    """A check that stops the run if an LM call comes from the user's own student, which takes no prompt."""
    # `stage` is a random tag that a predictor shares with its copies.
    names = {p.stage: p.aps_name for _, p in program.named_sub_modules(Prompted) if p.aps_slots}

    def check() -> None:
        callers = dspy.settings.caller_modules
        unprepared = callers and callers[-1] is not callers[0] and not isinstance(callers[-1], Prompted)
        if name := unprepared and names.get(vars(callers[-1]).get("stage")):
            reason = "through a closure or a global. Call it through an attribute of the module"
            meter.stop(_unprompted(name, reason))

    return check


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
