"""The paper's vote: the most common answer wins, and a tie goes to the variant that was asked first."""

from typing import Literal

import numpy as np
from pydantic import PositiveInt

from aps_dspy.base.values import Frozen
from aps_dspy.selection.votes import Decisions, Votes


class Majority(Frozen):
    """Counts the votes. It stops once the result can't change, or sooner when an answer leads by `lead`."""

    kind: Literal["majority"] = "majority"
    lead: PositiveInt | None = None

    def decide(self, votes: Votes) -> Decisions:
        """The leader after each step, and whether to stop there."""
        places = np.arange(votes.answers.shape[1])
        counts = votes.agreement().cumsum(axis=2) * votes.standing()  # Inputs by places by steps.
        leaders = counts.argmax(axis=1)
        ahead = counts.max(axis=1)

        others = np.where(places[:, None] == leaders[:, None, :], 0, counts)
        wins_ties = (others > 0) & (places[:, None] < leaders[:, None, :])
        votes_left = places[::-1]
        stops = (others + wins_ties).max(axis=1) + votes_left <= ahead
        if self.lead:
            stops |= ahead - others.max(axis=1) >= self.lead
        return Decisions(leaders, np.full(leaders.shape, np.nan), stops)
