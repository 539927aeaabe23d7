"""Run a validation set under just the prompts that the report compares."""

from collections.abc import Sequence

import dspy

from aps_dspy.evaluators.fixed import best_fixed
from aps_dspy.inputs.text import input_text, inputs_of
from aps_dspy.labelling.runner import Runner
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy


def prompts_per_input(k: int, prompts: int) -> int:
    """The selector's voters, the original and the best fixed prompt."""
    return min(k + 2, prompts)


def validate(
    runner: Runner,
    program: dspy.Module,
    valset: Sequence[dspy.Example],
    policy: Policy,
    table: OutcomeTable,
) -> OutcomeTable | None:
    if not valset:
        return None
    rivals = [policy.prompts.index(""), best_fixed(table)]
    cascades = policy.cascades([input_text(inputs_of(example)) for example in valset])
    columns = [sorted({*rivals, *cascade.order}) for cascade in cascades]
    validation = runner.label(program, valset, policy.prompts, columns, partial=True)
    return validation if validation.inputs else None
