"""Check that stored outcomes describe what `APS.fit` was given."""

import dis
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest
from aps_dspy.outcomes.stored import StoredOutcomes
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.preparing import prompted
from aps_dspy.variants.variant import Variant

COMPILE_AGAIN = "Compile again with that run_dir: replies that it holds are not paid for twice."
ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


def check_describes(stored: StoredOutcomes, bindings: Bindings, metric: Callable[..., Any]) -> None:
    """Refuse outcomes of another program, other models or another metric."""
    if differences := [*stored.origin.other_student(bindings), *stored.origin.other_programs(bindings)]:
        raise APSError(f"These outcomes are of another program. {differences[0]} {COMPILE_AGAIN}")
    if stored.metric and stored.metric != metric_digest(metric):
        raise APSError(f"These outcomes were scored by another metric. {COMPILE_AGAIN}")
    if stored.prompted is not None and set(stored.prompted) != set(prompted(bindings.student)):
        raise APSError(f"These outcomes are for predictors={list(stored.prompted)}. Give APS the same.")
    if bindings.view.fields and set(bindings.view.fields) != set(stored.view.fields or ()):
        raise APSError(f"These outcomes hold the inputs as another select_on reads them. {COMPILE_AGAIN}")


def wanted_variants(
    stored: Sequence[Variant], bindings: Bindings, prompts: Sequence[Variant] | None, demos: bool | None
) -> list[Variant]:
    """The stored variants that the settings ask for. One that they name and that was never run is refused."""
    named = [*bindings.as_given[1:], *(variant for variant in prompts or () if variant.prompt)]
    known = {*stored, *(Variant(prompt=v.prompt, step_prompts=v.step_prompts) for v in stored)}
    if unknown := [variant.name for variant in named if variant not in known]:
        raise APSError(f"There are no outcomes for {', '.join(unknown)}. {COMPILE_AGAIN}")
    if not (bindings.models or bindings.programs):
        bindings.require(stored, "A selector for these outcomes", "Give that to APS, or a part of it.")
    shows_examples = prompts is None if demos is None else demos
    return [
        variant
        for variant in stored
        if (prompts is None or variant.prompt in ("", *(own.prompt for own in prompts)))
        and (shows_examples or not variant.demos)
        and variant.model in (None, *bindings.models)
        and variant.program in (None, *bindings.programs)
    ]


def metric_digest(metric: Any) -> str:
    """Changes with a metric's code or its simple settings. Its name and its place in a file don't count."""
    if isinstance(metric, functools.partial):
        settings = dict(enumerate(metric.args)) | metric.keywords
        return digest(metric_digest(metric.func), _settings(settings, metric.func))
    if not inspect.isfunction(metric):  # A method, or an object that can be called.
        owner = getattr(metric, "__self__", metric)
        name = getattr(metric, "__qualname__", type(metric).__qualname__)
        method = metric if inspect.ismethod(metric) else metric.__call__
        return digest(name, _settings(getattr(owner, "__dict__", {}), method))
    if str(metric.__module__).startswith(("aps_dspy.", "dspy.")):  # An upgrade must not lock a folder out.
        return digest(metric.__name__)
    names = inspect.getclosurevars(metric)
    enclosed: dict[Any, Any] = {**names.nonlocals, **dict(sorted(names.globals.items()))}
    functions = [_code(value.__code__) for value in enclosed.values() if inspect.isfunction(value)]
    defaults = dict(enumerate(metric.__defaults__ or ()))
    return digest(_code(metric.__code__), functions, _settings(enclosed | defaults, metric))


def _code(code: CodeType) -> list[Any]:
    constants = [_code(value) if isinstance(value, CodeType) else value for value in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _settings(values: Mapping[Any, Any], function: Any) -> list[Any]:
    """The texts and numbers among `values` that `function` only reads.

    A metric may count its own calls: in a name that it assigns to, in a container or in another object.
    """
    steps = dis.get_instructions(function.__code__) if hasattr(function, "__code__") else ()
    assigned = {step.argval for step in steps if step.opname in ASSIGNMENTS}
    return [v for name, v in values.items() if isinstance(v, str | int | float) and name not in assigned]
