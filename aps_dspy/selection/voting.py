"""How the answers to an input are judged: which leads, when to stop, and how sure that is.

The confidence is Platt scaling (1999) on a few terms.
"""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy.special import expit, logit

from aps_dspy.base.values import Floats, Frozen, Indices
from aps_dspy.selection.certainty_odds import Certainties, CertaintyOdds
from aps_dspy.selection.forms import FormOdds
from aps_dspy.selection.logit import Options, Terms, Weights, fit_logit, log_odds, weighted_sum
from aps_dspy.selection.votes import ABSTAINED, Decisions, Majority, Votes, at
from aps_dspy.selection.weighted_vote import WeightedVote

PRIOR_STRENGTH = 2  # In inputs.
CONSTANT_STRENGTH = 0.1  # The overall level is left to the data.
LEAST_CHANCE = 1e-3


class ScoreRange(NamedTuple):
    """The lowest and the highest score, as far as the outcomes show."""

    low: float = 0
    high: float = 1

    @classmethod
    def of(cls, scores: Floats) -> Self:
        """If they are all the same, it reaches from 0 to 1 at least."""
        low, high = float(np.nanmin(scores)), float(np.nanmax(scores))
        return cls(low, high) if high > low else cls(min(low, 0), max(high, 1))

    def quality(self, scores: Floats) -> Floats:
        """The scores from 0 for the lowest to 1 for the highest."""
        return (scores - self.low) / self.span

    @property
    def span(self) -> float:
        """The distance between them."""
        return self.high - self.low


class Voting(Frozen):
    """A stopping rule, with what it takes to say how good its answer is.

    Attributes:
        rule: Picks the leading answer after each vote, and says whether to go on.
        form_odds: How far an answer's form speaks for it.
        certainty: By a variant's index, what its own certainty is worth.
        calibration: Weights on `confidence_terms`. None if the policy was not fitted to give a confidence.
        score_range: Turns the metric's scores into numbers from 0 to 1, and back.
    """

    rule: Majority | WeightedVote = Field(default=Majority(), discriminator="kind")
    form_odds: FormOdds = FormOdds()
    certainty: dict[int, CertaintyOdds] = {}
    calibration: Weights | None = None
    score_range: ScoreRange = ScoreRange()

    def certainty_odds(self, certainties: Certainties) -> Floats:
        """Inputs by variants."""
        found = np.zeros((len(certainties), len(certainties[0]) if len(certainties) else 0))
        for variant, odds in self.certainty.items():
            found[:, variant] = [odds.of(row[variant]) for row in certainties]
        return found

    def cautious(self) -> Self:
        """An answer whose certainty is missing counts as doubtful. That keeps the score, and not the cost."""
        return self.changed(
            certainty={j: odds.changed(unknown=odds.doubtful) for j, odds in self.certainty.items()}
        )

    def confidence(self, votes: Votes, decisions: Decisions, steps: Indices) -> Floats | None:
        """For each input, the score to expect of the answer that leads at its step."""
        if self.calibration is None:
            return None
        share = expit(weighted_sum(confidence_terms(votes, decisions, steps), self.calibration))
        return self.score_range.low + self.score_range.span * share


def confidence_terms(votes: Votes, decisions: Decisions, steps: Indices) -> Terms:
    """For each input, what speaks for the answer that leads at its step."""
    leaders, chances = at(decisions.leaders, steps), at(decisions.chances, steps)
    asked = np.arange(votes.answers.shape[1]) <= steps[:, None]
    agreeing = (at(votes.agreement(), leaders) & asked).sum(axis=1)
    abstained = at(votes.answers, leaders) == ABSTAINED
    weighed = ~np.isnan(chances) & ~abstained
    return {
        "constant": np.ones(len(steps)),
        # A weighted vote's chance has taken the expected score and the certainty into account already.
        "chance": np.where(
            weighed,
            logit(chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)),
            log_odds(at(votes.expected, leaders)),
        ),
        "mean expected": log_odds(votes.mean_expected[:, 0]),
        "form": at(votes.form_odds, leaders),
        "certainty": np.where(weighed, 0, at(votes.certainty, leaders)),
        "log agreeing": np.log(agreeing.clip(1)),
        "log others": np.log1p(steps + 1 - agreeing.clip(1)),
        "abstained": abstained.astype(float),
    }


def learn_confidence(terms: Terms, quality: Floats) -> Weights:
    """`quality` is what each returned answer scored, from 0 to 1. The terms must be out of fold."""
    if not (known := ~np.isnan(quality)).any():
        return {"chance": 1.0}
    terms, quality = {name: values[known] for name, values in terms.items()}, quality[known]
    # A term that never varied says nothing, and must not move the level when it does vary.
    names = [name for name, values in terms.items() if name in ("constant", "chance") or np.ptp(values) > 0]
    options = Options(np.column_stack([terms[name] for name in names]), np.arange(len(quality)), quality)
    strength = np.array([CONSTANT_STRENGTH if name == "constant" else PRIOR_STRENGTH for name in names])
    return fit_logit(options, {name: float(name in ("chance", "certainty")) for name in names}, strength)
