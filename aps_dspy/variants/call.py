"""The one context value that carries a call's variant to the predictors.

It travels in `dspy.context`, so calls on other threads and tasks never see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from aps_dspy.variants.demo_pool import Demo
from aps_dspy.variants.variant import Variant

CONTEXT_KEY = "aps_call"


@dataclass(frozen=True)
class Scoring:
    """Marks a call whose answer will be scored, so that it is never shown its own answer."""

    input_names: tuple[str, ...]
    twins: frozenset[str]  # The ids of the input and of its near duplicates.


@dataclass(frozen=True)
class Call:
    """One run of a prepared program under a variant, with all that the variant refers to looked up."""

    program_id: str
    variant: Variant
    demos: Sequence[Demo] = ()
    lm: dspy.BaseLM | None = None  # Answers in place of the predictors' own.
    scoring: Scoring | None = None
    outer: "Call | None" = None  # A selector may be the student of another.


def current_call() -> Call | None:
    """The innermost call in progress."""
    return dspy.settings.get(CONTEXT_KEY)


def current_calls() -> list[Call]:
    """The calls in progress, innermost first."""
    calls, call = [], current_call()
    while call:
        calls.append(call)
        call = call.outer
    return calls
