"""The answers of many inputs as arrays, so that one rule serves a live input and a whole table.

The axes have these names throughout the package:

    input   a row of the table, or the one live input
    place   a position in the order in which that input's variants are asked
    step    the moment after the variant in that place has answered
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from aps_dspy.base.values import Floats, Frozen, Indices, Mask

ABSTAINED = -1


Answers = Sequence[Sequence[str | None]]  # Inputs by variants. None abstains.


class Votes(NamedTuple):
    """What is known of each vote. Every field is inputs by variants, or by places after `in_order`.

    Scores are scaled so that the metric's range is 1.
    """

    answers: Indices  # Equal within an input where the answers are.
    form_odds: Floats  # The log odds that an answer of this form is right, against the average answer's.
    certainty: Floats  # The log odds that the variant's own certainty adds.
    backing: Floats  # What a classifier makes of the answer: 0 for its own, and less for an unlikelier one.
    advantages: Floats  # The evaluator's score, less its mean over the input's variants.
    expected: Floats  # The score to expect of the variant, before its answer is seen.
    mean_expected: Floats  # The mean of `expected` over the input's variants: how easy the input is.
    penalties: Floats  # The expected cost times its weight: what asking must gain to be worthwhile.

    def in_order(self, order: Indices) -> Self:
        """The votes of the variants in `order`, which is inputs by places."""
        inputs = np.arange(len(order))[:, None]
        return type(self)._make(field[inputs, order] for field in self)

    def agreement(self) -> Mask:
        """Inputs by places by places: whether the two gave one answer."""
        return (self.answers[:, :, None] == self.answers[:, None, :]) & (self.answers != ABSTAINED)[:, None]

    def standing(self) -> Mask:
        """Inputs by places by steps: whether the place has answered by then, and with a new answer."""
        places = np.arange(self.answers.shape[1])
        first = (self.answers != ABSTAINED) & (self.agreement().argmax(axis=2) == places)
        return first[:, :, None] & (places[:, None] <= places)


class Decisions(NamedTuple):
    """What a rule makes of the votes so far. Every field is inputs by steps."""

    leaders: Indices  # The first place that gave the leading answer, or 0 if all abstained.
    chances: Floats  # That the leading answer is right. NaN if the rule doesn't say.
    stops: Mask  # Always true at the last step.

    @property
    def last_steps(self) -> Indices:
        """For each input, the step at which asking ends."""
        return self.stops.argmax(axis=1)


def at(values: NDArray, columns: Indices) -> NDArray:
    """One value from each row."""
    return values[np.arange(len(values)), columns]


def numbered(answers: Answers) -> Indices:
    """Each answer as the first column of its row that gave it."""
    return np.array([[ABSTAINED if one is None else row.index(one) for one in row] for row in answers])


class Majority(Frozen):
    """The paper's vote: the most common answer wins, and a tie goes to the variant that was asked first.

    It stops once the result can't change, or sooner when an answer leads by `lead`.
    """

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
