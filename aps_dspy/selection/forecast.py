"""What is predicted of an input before any variant is asked."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.evaluators import AnyScorer
from aps_dspy.selection.votes import Indices

LEAST_EXPECTED = 0.01


class Forecast(NamedTuple):
    """Every field is inputs by variants."""

    scores: Floats  # The evaluator's. Only differences within an input have a meaning.
    expected: Floats  # The score itself, from 0 for the lowest to 1 for the highest.
    costs: Floats

    def take(self, inputs: Indices) -> Self:
        """The forecast of some of the inputs."""
        return type(self)._make(field[inputs] for field in self)


class ExpectedScore(Frozen):
    """Predicts the score itself, where an evaluator only ranks. Stopping and confidence need it.

    The two parts are fitted apart, because how easy an input is can be learned from far fewer inputs than
    which variant suits it.
    """

    ease: AnyScorer  # One column: the input's mean score over the variants.
    advantages: AnyScorer  # Each variant's score, less that mean.

    def predict(self, texts: Sequence[str]) -> Floats:
        """Inputs by variants, from 0 to 1."""
        return self.combined(self.ease.score(texts), self.advantages.score(texts))

    @staticmethod
    def combined(ease: Floats, advantages: Floats) -> Floats:
        """The prediction from its parts."""
        return (ease + advantages).clip(LEAST_EXPECTED, 1 - LEAST_EXPECTED)
