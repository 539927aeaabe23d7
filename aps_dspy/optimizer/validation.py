"""Run a validation set under just the variants that the report compares."""

from collections.abc import Sequence
from math import ceil

import dspy
import numpy as np

from aps_dspy.evaluators.fixed import best_fixed
from aps_dspy.labelling.runner import Runner
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy
from aps_dspy.selection.replay import play_on
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL, Variant

PARTS = 10  # Stand-ins cost more than was planned, so the cap should end the run between two parts.


def variants_per_input(k: int, has_budget: bool, variants: int) -> int:
    """The selector's voters, the original, the best single variant, and what a budget is a share of."""
    return min(k + (3 if has_budget else 2), variants)


def validate(
    runner: Runner,
    bindings: Bindings,
    valset: Sequence[dspy.Example],
    policy: Policy,
    table: OutcomeTable,
    reference: Variant | None,
) -> OutcomeTable | None:
    """None if no input of `valset` fits the caps. `reference` is what a budget is a share of."""
    rivals = {ORIGINAL, table.variants[best_fixed(table)], reference or ORIGINAL}
    has_stand_ins = any(cell.passed_over for row in table.rows for cell in row)
    size = max(ceil(len(valset) / PARTS) if has_stand_ins else len(valset), 1)
    validation = OutcomeTable([], variants=table.variants)
    for start in range(0, len(valset), size):
        examples = valset[start : start + size]
        part, is_whole = _labelled(runner, bindings, examples, policy, rivals)
        if is_whole or not start:
            validation = validation.extended(part, start)
        if not is_whole:
            break
    return validation.floored(table) if validation.inputs else None


def _labelled(
    runner: Runner, bindings: Bindings, examples: Sequence[dspy.Example], policy: Policy, rivals: set[Variant]
) -> tuple[OutcomeTable, bool]:
    """The outcomes that the policy and its rivals need, and whether the caps paid for them all."""
    variants = policy.variants
    table = runner.table(bindings, examples, variants, [[]] * len(examples))
    while True:
        # A refusal is only found by asking, and then a stand-in is needed too.
        needed = play_on(policy, table).needed | [variant in rivals for variant in variants]
        missing = needed & ~table.was_run
        if not missing.any():
            return table, True
        asked = [[v for v, wanted in zip(variants, row, strict=True) if wanted] for row in missing]
        more = runner.label(bindings, examples[: len(asked)], variants, asked, partial=True)
        table = table.extended(more, 0)
        if len(more.inputs) < len(asked):
            return table.take(np.flatnonzero(table.was_run.any(axis=1))), False
