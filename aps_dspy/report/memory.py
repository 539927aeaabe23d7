"""Notice a given program that may have learned from the inputs that it is scored on.

Nothing can hide an input from the user's own classifier, so cross-validation can't see that. Its score can:
a program that is all but perfect on the training inputs is not believed until other inputs agree.
"""

import numpy as np

from aps_dspy.base.statistics import mean_interval
from aps_dspy.evaluators.gaps import known_mean
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.folds import MIN_SCORED
from aps_dspy.selection import Policy
from aps_dspy.selection.replay import play_on

ALL_BUT_PERFECT = 0.97  # Of the way from the lowest score to the highest.


def unproven(policy: Policy, table: OutcomeTable, validation: OutcomeTable | None) -> tuple[str, ...]:
    """The names of such programs that `policy` asks, unless `validation` bears their scores out."""
    low, high = np.nanmin(table.scores, initial=0), np.nanmax(table.scores)
    means, enough = known_mean(table.scores, axis=0), low + ALL_BUT_PERFECT * (high - low)
    suspects = [j for j, v in enumerate(table.variants) if v.program and high > low and means[j] >= enough]
    if not suspects:
        return ()

    def is_borne_out(column: int) -> bool:
        scores = validation.scores[:, column] if validation else np.array([])
        scores = scores[~np.isnan(scores)]
        return len(scores) >= MIN_SCORED and bool(mean_interval(scores, low, high).high >= enough)

    asked = play_on(policy, table).asked.sum(axis=0)
    return tuple(table.variants[j].name for j in suspects if asked[j] and not is_borne_out(j))
