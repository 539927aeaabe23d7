"""Run a validation set under just the variants that the report compares."""

from collections.abc import Iterator, Sequence
from math import ceil

import dspy
import numpy as np

from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.plan import Plan
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy
from aps_dspy.selection.estimates import best_fixed
from aps_dspy.selection.replay import play_on
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL, Variant

PARTS = 10  # Stand-ins cost more than was planned, so the cap should end the run between two parts.


def validate(
    plan: Plan, runner: Runner, bindings: Bindings, policies: Sequence[Policy], table: OutcomeTable
) -> OutcomeTable | None:
    """The outcomes that the policies and their rivals need. None if no input fits the caps."""
    if not (valset := plan.validated):
        return None
    rivals = {ORIGINAL, ORIGINAL if plan.strategy.max_loss else table.variants[best_fixed(table)]}
    if plan.strategy.share:
        rivals.add(table.variants[plan.strategy.reference(table)])
    has_stand_ins = any(cell.passed_over for row in table.rows for cell in row)
    size = ceil(len(valset) / PARTS) if has_stand_ins else len(valset)
    validation = OutcomeTable([], variants=table.variants)
    for start in range(0, len(valset), size):
        examples = valset[start : start + size]
        blank = runner.table(bindings, examples, table.variants, [[]] * len(examples))
        part, is_whole = _labelled(runner, bindings, examples, blank, policies, rivals)
        if is_whole or not start:
            validation = validation.extended(part, start)
        if not is_whole:
            break
    return validation.floored(table) if validation.inputs else None


def validation_notes(plan: Plan, validation: OutcomeTable | None) -> Iterator[str]:
    """Says so if only a part of the validation set was run."""
    used, given = len(validation.inputs) if validation else 0, len(plan.valset)
    if used < given:
        yield (
            f"{used} of the {given} validation inputs were run. "
            "The others are also in the training set, or did not fit the cap."
        )


def _labelled(
    runner: Runner,
    bindings: Bindings,
    examples: Sequence[dspy.Example],
    table: OutcomeTable,
    policies: Sequence[Policy],
    rivals: set[Variant],
) -> tuple[OutcomeTable, bool]:
    """The blank table with the outcomes that are needed, and whether the caps paid for them all."""
    variants = table.variants
    forecasts = [policy.forecast(table.inputs) for policy in policies]
    while True:
        # A refusal is only found by asking, and then a stand-in is needed too.
        needed = np.tile([variant in rivals for variant in variants], (len(table.inputs), 1))
        for policy, forecast in zip(policies, forecasts, strict=True):
            needed |= play_on(policy, table, forecast).needed
        missing = needed & ~table.was_run
        if not missing.any():
            return table, True
        asked = [[v for v, wanted in zip(variants, row, strict=True) if wanted] for row in missing]
        more = runner.label(bindings, examples[: len(asked)], variants, asked, partial=True)
        table = table.extended(more, 0)
        if len(more.inputs) < len(asked):
            return table.take(np.flatnonzero(table.was_run.any(axis=1))), False
