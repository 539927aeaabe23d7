"""How the answers to an input are judged: which leads, when to stop, and how sure that is."""

from typing import NamedTuple

from pydantic import Field

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.selection.confidence import confidence, confidence_terms
from aps_dspy.selection.forms import FormOdds
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.majority import Majority
from aps_dspy.selection.votes import Decisions, Indices, Votes
from aps_dspy.selection.weighted_vote import WeightedVote


class ScoreRange(NamedTuple):
    """The lowest and the highest score in training."""

    low: float = 0
    high: float = 1

    @property
    def span(self) -> float:
        """The distance between them."""
        return self.high - self.low


class Voting(Frozen):
    """A stopping rule, with what it takes to say how good its answer is.

    Attributes:
        rule: Picks the leading answer after each vote, and says whether to go on.
        form_odds: How far an answer's form speaks for it.
        calibration: Weights on `confidence_terms`. None if the policy was not fitted to give a confidence.
        score_range: Turns the metric's scores into numbers from 0 to 1, and back.
    """

    rule: Majority | WeightedVote = Field(default=Majority(), discriminator="kind")
    form_odds: FormOdds = FormOdds()
    calibration: Weights | None = None
    score_range: ScoreRange = ScoreRange()

    def confidence(self, votes: Votes, decisions: Decisions, steps: Indices) -> Floats | None:
        """For each input, the score to expect of the answer that leads at its step."""
        if self.calibration is None:
            return None
        share = confidence(confidence_terms(votes, decisions, steps), self.calibration)
        return self.score_range.low + self.score_range.span * share
