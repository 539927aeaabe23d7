"""Run votes against recorded outcomes, with no LM."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.outcomes.outcome import Status
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.cascade import Cascade


class Replay(NamedTuple):
    """One value for each row. The score is NaN where the returned outcome is missing."""

    scores: Floats
    calls: Floats
    output_tokens: Floats


def replay(cascades: Sequence[Cascade], table: OutcomeTable) -> Replay:
    results = []
    for cascade, row in zip(cascades, table.rows, strict=True):
        for prompt in cascade.order:
            cascade.record(prompt, row[prompt].answer)
            if len(cascade.order) == 1 or cascade.done:
                break
        asked = [row[prompt] for prompt in cascade.answers]
        # As in the running program, an attempt that raised gives way to one that has a prediction.
        returned = (o for o in (row[cascade.winner], *asked) if o.status in (Status.OK, Status.CUT_OFF))
        score = next(returned, row[cascade.winner]).score
        results.append((score, sum(o.calls for o in asked), sum(o.output_tokens for o in asked)))
    return Replay(*np.array(results, dtype=float).reshape(-1, 3).T)
