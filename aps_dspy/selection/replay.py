"""Run a policy against recorded outcomes, with no LM."""

from typing import NamedTuple

import numpy as np

from aps_dspy.evaluators.base import Floats
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.policy import Policy


class Replay(NamedTuple):
    """One value for each row. The score is NaN where the returned outcome is missing."""

    scores: Floats
    calls: Floats
    output_tokens: Floats


def replay(policy: Policy, table: OutcomeTable) -> Replay:
    results = []
    for i, (poll, row) in enumerate(zip(policy.polls(table.inputs), table.rows, strict=True)):
        while batch := poll.next():
            for j in batch:
                poll.record(j, row[j].answer)
        asked = [row[j] for j in poll.answers]
        results.append(
            (table.scores[i, poll.winner], sum(o.calls for o in asked), sum(o.output_tokens for o in asked))
        )
    return Replay(*np.array(results, dtype=float).reshape(-1, 3).T)
