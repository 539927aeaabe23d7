"""Run a validation set under just the variants that the report compares."""

from collections.abc import Sequence

import dspy

from aps_dspy.evaluators.fixed import best_fixed
from aps_dspy.inputs.text import inputs_of
from aps_dspy.labelling.runner import Runner
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL


def variants_per_input(k: int, variants: int) -> int:
    """The selector's voters, the original and the best single variant."""
    return min(k + 2, variants)


def validate(
    runner: Runner, bindings: Bindings, valset: Sequence[dspy.Example], policy: Policy, table: OutcomeTable
) -> OutcomeTable | None:
    """None if there is no validation set, or no input of it fits the caps."""
    rivals = {ORIGINAL, table.variants[best_fixed(table)]}
    asked = []
    for example in valset:
        ranking = policy.rank(bindings.view.text(inputs_of(example)))
        needed = rivals | {ranked.variant for ranked in ranking[: policy.k]}
        asked.append([variant for variant in table.variants if variant in needed])
    validation = runner.label(bindings, valset, table.variants, asked, partial=True)
    return validation if validation.inputs else None
