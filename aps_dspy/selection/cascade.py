"""One input's vote in progress."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from aps_dspy.selection.majority import Majority
from aps_dspy.selection.trust import Trust


@dataclass
class Cascade:
    """Drive it with `while batch := cascade.next()`, and `record` every prompt of a batch before the next."""

    order: Sequence[int]  # The prompts that may be asked, first to last.
    scores: Sequence[float]
    rule: Majority | Trust
    answers: dict[int, str | None] = field(default_factory=dict)

    def next(self) -> list[int]:
        """The prompts that are certain to be needed now."""
        asked = len(self.answers)
        return list(self.order[asked : asked + self.rule.needed(self._votes, self.scores)])

    def record(self, prompt: int, answer: str | None) -> None:
        self.answers[prompt] = answer

    @property
    def done(self) -> bool:
        return self.rule.done(self._votes, self.scores)

    @property
    def winner(self) -> int:
        """The best-ranked voter for the winning answer, or the best-ranked prompt if all abstained."""
        return self.order[self.rule.winner(self._votes, self.scores)]

    @property
    def _votes(self) -> list[str | None]:
        return [self.answers[prompt] for prompt in self.order[: len(self.answers)]]
