"""Run a policy on recorded outcomes, with no LM."""

from typing import NamedTuple, Self

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.outcomes.outcome import Status
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.forecast import Forecast
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.votes import ABSTAINED, Decisions, Indices, Mask, Votes, at, numbered


class Replay(NamedTuple):
    """One value for each row of the table. All are NaN where the table can't say what would have happened."""

    scores: Floats
    calls: Floats
    input_tokens: Floats
    output_tokens: Floats
    dollars: Floats  # Also NaN where a price is unknown.
    confidence: Floats  # Also NaN if the policy gives none.
    asked: Floats  # Rows by variants: 1 if the variant was asked, else 0.


class Replies(NamedTuple):
    """A table's replies as a policy sees them. Every field is inputs by variants."""

    answers: Indices
    form_odds: Floats
    unreadable: Mask  # The run gave no prediction at all.

    @classmethod
    def of(cls, table: OutcomeTable, form_odds: Floats) -> Self:
        """`form_odds` are those of the table's answers."""
        unreadable = np.array([[cell.status is Status.BAD_FORMAT for cell in row] for row in table.rows])
        return cls(numbered(table.answers), form_odds, unreadable)

    def take(self, inputs: Indices) -> Self:
        """The replies to some of the inputs."""
        return type(self)._make(field[inputs] for field in self)


class Played(NamedTuple):
    """The course of a policy's vote on each input."""

    order: Indices  # Inputs by places.
    votes: Votes
    decisions: Decisions
    returned: Indices  # For each input, the variant whose prediction is returned.

    @property
    def asked(self) -> Mask:
        """Inputs by places."""
        return np.arange(self.order.shape[1]) <= self.decisions.last_steps[:, None]

    def in_order(self, grid: Floats) -> Floats:
        """A grid of inputs by variants, as inputs by places."""
        return np.take_along_axis(grid, self.order, axis=1)

    def total(self, grid: Floats) -> Floats:
        """For each input, the sum of a grid over the variants that were asked."""
        return np.where(self.asked, self.in_order(grid), 0).sum(axis=1)

    def known(self, scores: Floats) -> Mask:
        """The inputs on which every variant that might have been asked has a score.

        To also keep those where the vote stopped before it reached a gap would favour the easy ones.
        """
        return ~np.isnan(self.in_order(scores).sum(axis=1))


def ordered_votes(policy: Policy, forecast: Forecast, replies: Replies) -> tuple[Indices, Votes]:
    """The `k` variants that each input may ask, and their votes."""
    order = policy.ranking(forecast, policy.k).order
    votes = policy.blank_votes(forecast)._replace(answers=replies.answers, form_odds=replies.form_odds)
    return order, votes.in_order(order)


def play(policy: Policy, forecast: Forecast, replies: Replies) -> Played:
    """Do on every input at once what a `Cascade` does on one."""
    order, votes = ordered_votes(policy, forecast, replies)
    decisions = policy.voting.rule.decide(votes)
    steps = decisions.last_steps
    leaders = at(decisions.leaders, steps)
    # As in the running program: if all abstained, the first that has a prediction stands.
    readable = ~np.take_along_axis(replies.unreadable, order, axis=1) & (
        np.arange(policy.k) <= steps[:, None]
    )
    places = np.where(at(votes.answers, leaders) == ABSTAINED, readable.argmax(axis=1), leaders)
    return Played(order, votes, decisions, at(order, places))


def play_on(policy: Policy, table: OutcomeTable) -> Played:
    """Play the policy on a table's recorded replies."""
    replies = Replies.of(table, policy.voting.form_odds.of(table.answers))
    return play(policy, policy.forecast(table.inputs), replies)


def replay(policy: Policy, table: OutcomeTable) -> Replay:
    """What the policy would have scored and spent on each row. No figure rests on a cell without a score."""
    played = play_on(policy, table)
    confidence = policy.voting.confidence(played.votes, played.decisions, played.decisions.last_steps)
    asked = np.zeros(table.scores.shape)
    np.put_along_axis(asked, played.order, played.asked, axis=1)
    found = Replay(
        scores=at(table.scores, played.returned),
        calls=played.total(table.calls),
        input_tokens=played.total(table.input_tokens),
        output_tokens=played.total(table.output_tokens),
        dollars=played.total(table.dollars),
        confidence=np.full(len(asked), np.nan) if confidence is None else confidence,
        asked=asked,
    )
    unknown = ~played.known(table.scores)
    for values in found:
        values[unknown] = np.nan
    return found
