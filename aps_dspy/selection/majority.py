"""The paper's vote: the most common answer, with ties to the better-ranked prompt."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from aps_dspy.base.values import Frozen

Answers = Sequence[str | None]  # In the order asked. None abstains.


class Majority(Frozen):
    """It stops once the result can't change, or sooner at a lead of `lead`.

    `scores` has one entry for each prompt that may vote, so it tells how many are left.
    """

    kind: Literal["majority"] = "majority"
    lead: int | None = None

    def winner(self, answers: Answers, scores: Sequence[float]) -> int:
        """The place of the first vote for the winning answer."""
        tally = _tally(answers)
        return answers.index(max(tally, key=tally.__getitem__, default=None))

    def done(self, answers: Answers, scores: Sequence[float]) -> bool:
        return not self.needed(answers, scores)

    def needed(self, answers: Answers, scores: Sequence[float]) -> int:
        """The fewest further votes that could settle it."""
        left, votes = len(scores) - len(answers), list(_tally(answers).values()) or [0]
        leader = votes.index(max(votes))
        others = [(count, place < leader) for place, count in enumerate(votes) if place != leader]
        rival = max([0, *map(sum, others)])  # An earlier answer wins a tie.
        needed = (rival + left - votes[leader] + 1) // 2
        if self.lead:
            needed = min(needed, self.lead - votes[leader] + max([0, *(count for count, _ in others)]))
        return min(max(needed, 0), left)


def _tally(answers: Answers) -> Counter[str]:
    return Counter(answer for answer in answers if answer is not None)
