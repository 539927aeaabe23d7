"""A vote that weighs its answers, and stops when another is not worth its cost."""

from typing import Literal

import numpy as np

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.selection.logit import Terms, Weights, log_odds, odds, weighted_sum
from aps_dspy.selection.votes import Decisions, Mask, Votes

ADVANTAGE_SCALE = 10  # Advantages are about a tenth, and the prior suits terms of about 1.
# The terms that rest on the variants' expected scores, and not on their answers.
FROM_EXPECTED = frozenset(
    {
        "expected of voters",
        "expected of others",
        "ease",
        "next",
        "next by first",
        "best to come",
        "best to come by first",
    }
)


class WeightedVote(Frozen):
    """Gives each answer so far a chance of being right, so that a minority answer can win.

    Attributes:
        weights: A conditional logit model of which answer is right, on `answer_terms`.
        stopping: For each step but the last, a linear model of what going on would gain, on `stopping_terms`.
    """

    kind: Literal["weighted"] = "weighted"
    weights: Weights
    stopping: tuple[Weights, ...]

    def decide(self, votes: Votes) -> Decisions:
        """The likeliest answer after each step, and whether to stop there."""
        chances = answer_chances(votes, self.weights)
        stops = np.ones(votes.answers.shape, dtype=bool)
        for step in range(votes.answers.shape[1] - 1):
            terms = stopping_terms(votes, chances, step)
            stops[:, step] = stops_at(votes, step, terms, self.stopping[step])
        return Decisions(chances.argmax(axis=1), chances.max(axis=1), stops)


def answer_terms(votes: Votes) -> Terms:
    """What speaks for the answer that each place gave. The arrays broadcast to inputs by places by steps."""
    agrees = votes.agreement()
    asked = np.arange(1, agrees.shape[1] + 1)
    voters = agrees.cumsum(axis=2).clip(1)
    expected = log_odds(votes.expected)[:, None, :]
    return {
        "constant": np.ones(1),
        "votes": voters,
        "log votes": np.log(voters),
        "log asked": np.log(asked),
        "advantage": ADVANTAGE_SCALE * (agrees * votes.advantages[:, None, :]).cumsum(axis=2),
        "form": votes.form_odds[:, :, None],
        "expected of voters": (agrees * expected).cumsum(axis=2) / voters,
        "expected of others": (~agrees * expected).cumsum(axis=2) / asked,
        "ease": log_odds(votes.ease)[:, :, None],
    }


def answer_chances(votes: Votes, weights: Weights) -> Floats:
    """Inputs by places by steps: the chance that the answer which the place was first to give is right."""
    answer_odds = odds(answer_terms(votes), weights) * votes.standing()
    return answer_odds / (1 + answer_odds.sum(axis=1, keepdims=True))


def stopping_terms(votes: Votes, chances: Floats, step: int) -> Terms:
    """For each input: the chances of the two likeliest answers, and what the variants still to come offer."""
    ranked = np.sort(chances[:, :, step], axis=1)
    first, second = ranked[:, -1], ranked[:, -2]
    to_come = votes.expected[:, step + 1 :]
    following, best = to_come[:, 0], to_come.max(axis=1)
    return {
        "constant": np.ones_like(first),
        "first": first,
        "first squared": first**2,
        "second": second,
        "second squared": second**2,
        "first by second": first * second,
        "next": following,
        "next by first": following * first,
        "best to come": best,
        "best to come by first": best * first,
        "later charge": votes.charges[:, step + 2 : step + 3].sum(axis=1).clip(max=1),
    }


def stops_at(votes: Votes, step: int, terms: Terms, weights: Weights) -> Mask:
    """Whether going on would gain no more than the next variant is charged."""
    # With no answer yet, all that the next variant is expected to score is gain.
    gains = np.where(terms["first"] > 0, weighted_sum(terms, weights), votes.expected[:, step + 1])
    return gains <= votes.charges[:, step + 1]
