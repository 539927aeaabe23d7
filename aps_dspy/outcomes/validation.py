"""Run a validation set under just the prompts that the report compares."""

from collections.abc import Sequence

import dspy

from aps_dspy.evaluators.fixed import best_fixed
from aps_dspy.outcomes.runner import Runner
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy
from aps_dspy.student import input_text, inputs_of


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
    polls = policy.polls([input_text(inputs_of(example)) for example in valset])
    columns = [sorted({*rivals, *poll.order}) for poll in polls]
    validation = runner.label(program, valset, policy.prompts, columns, partial=True)
    return validation if validation.inputs else None
