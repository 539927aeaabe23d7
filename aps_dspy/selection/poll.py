"""The state of one input's vote. It does no I/O, so sync, async and replay drivers share it."""

from collections import Counter
from collections.abc import Sequence


class Poll:
    """The paper's vote: the most common answer of the given prompts, with ties to the better-ranked one.

    Drive it with `while batch := poll.next()`, and `record` every prompt of a batch before the next.
    """

    def __init__(self, order: Sequence[int]) -> None:
        self.order = list(order)  # The prompts that may be asked, best first.
        self.answers: dict[int, str | None] = {}

    def next(self) -> list[int]:
        """The prompts that are certain to be needed now; none once the result cannot change."""
        waiting = [index for index in self.order if index not in self.answers]
        if not self.answers:
            return waiting[: (len(waiting) + 1) // 2]
        votes = list(self._tally().values()) or [0]
        leader = votes.index(max(votes))
        # The fewest agreeing votes that would put the leader out of reach. Earlier answers win ties.
        rival = max([0, *(count + (place < leader) for place, count in enumerate(votes) if place != leader)])
        needed = (rival + len(waiting) - votes[leader] + 1) // 2
        return waiting[: max(needed, 0)]

    def record(self, index: int, answer: str | None) -> None:
        """Count a prompt's normalised answer; None abstains."""
        self.answers[index] = answer

    @property
    def winner(self) -> int:
        """The best-ranked voter for the winning answer, or the best-ranked prompt asked if all abstained."""
        tally = self._tally()
        best = max(tally, key=tally.__getitem__, default=None)
        return next(index for index in self._asked() if self.answers[index] == best)

    def _asked(self) -> list[int]:
        return [index for index in self.order if index in self.answers]

    def _tally(self) -> Counter[str]:
        """Votes for each answer, in the order of its best-ranked voter."""
        return Counter(answer for index in self._asked() if (answer := self.answers[index]) is not None)
