"""Check that stored outcomes describe what `APS.fit` was given."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.outcomes.stored import StoredOutcomes
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.preparing import prompted
from aps_dspy.variants.variant import Variant

COMPILE_AGAIN = "Compile again with that run_dir: replies that it holds are not paid for twice."


def metric_name(metric: Callable[..., Any]) -> str:
    """Only the name is compared, since no reading of a metric's code can tell whether it scores the same."""
    if isinstance(metric, partial):
        return metric_name(metric.func)
    return getattr(metric, "__name__", type(metric).__name__)


def scores_note(stored: StoredOutcomes) -> str:
    """Says that the metric was not run."""
    return (
        f"The scores are those that {stored.metric or 'the metric'} gave during the compile. If it has "
        "changed since, compile again with that run_dir, which scores the kept replies anew."
    )


def check_describes(stored: StoredOutcomes, bindings: Bindings, metric: Callable[..., Any]) -> None:
    """Refuse outcomes of another program, other models or a metric of another name."""
    if differences := [*stored.origin.other_student(bindings), *stored.origin.other_programs(bindings)]:
        raise APSError(f"These outcomes are of another program. {differences[0]} {COMPILE_AGAIN}")
    if stored.metric and stored.metric != metric_name(metric):
        raise APSError(f"These outcomes were scored by another metric, {stored.metric}. {COMPILE_AGAIN}")
    if stored.prompted is not None and set(stored.prompted) != set(prompted(bindings.student)):
        raise APSError(f"These outcomes are for predictors={list(stored.prompted)}. Give APS the same.")
    if bindings.view.fields and set(bindings.view.fields) != set(stored.view.fields or ()):
        raise APSError(f"These outcomes hold the inputs as another select_on reads them. {COMPILE_AGAIN}")


def wanted_variants(
    stored: Sequence[Variant], bindings: Bindings, prompts: Sequence[Variant] | None, shows_examples: bool
) -> list[Variant]:
    """The stored variants that the settings ask for. One that they name and that was never run is refused."""
    named = [*bindings.as_given[1:], *(variant for variant in prompts or () if variant.prompt)]
    known = {*stored, *(Variant(prompt=v.prompt, step_prompts=v.step_prompts) for v in stored)}
    if unknown := [variant.name for variant in named if variant not in known]:
        raise APSError(f"There are no outcomes for {', '.join(unknown)}. {COMPILE_AGAIN}")
    if not (bindings.models or bindings.programs):
        bindings.require(stored, "A selector for these outcomes", "Give that to APS, or a part of it.")
    return [
        variant
        for variant in stored
        if (prompts is None or variant.prompt in ("", *(own.prompt for own in prompts)))
        and (shows_examples or not variant.demos)
        and variant.model in (None, *bindings.models)
        and variant.program in (None, *bindings.programs)
    ]
