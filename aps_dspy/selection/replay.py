"""Run a policy on recorded outcomes, with no LM."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats, Indices, Mask
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.cascade import failing_with, in_line, passing_over, speakers
from aps_dspy.selection.certainty_odds import backing
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.policy import Forecast, Policy
from aps_dspy.selection.votes import ABSTAINED, Decisions, Votes, at, numbered
from aps_dspy.selection.voting import Voting, confidence_terms, learn_confidence


class Replay(NamedTuple):
    """What one way of answering scores and spends on each row. All is NaN where the table can't say."""

    scores: Floats
    calls: Floats
    input_tokens: Floats
    output_tokens: Floats
    dollars: Floats  # Also NaN where a price is unknown.
    confidence: Floats  # Also NaN if the policy gives none.
    asked: Floats  # Rows by variants: 1 if the variant was asked, else 0.
    weights: Floats  # How many rows it stands for. Above 1 where others like it are lost to gaps.

    @classmethod
    def of_variant(cls, column: int, table: OutcomeTable) -> Self:
        """One variant answers every row."""
        grids = table.scores, table.calls, table.input_tokens, table.output_tokens, table.dollars
        asked, count = np.zeros(table.scores.shape), len(table.inputs)
        asked[:, column] = 1
        return cls._make(
            [*(grid[:, column] for grid in grids), np.full(count, np.nan), asked, np.ones(count)]
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of several, one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def known(self) -> Mask:
        """Which rows have a score."""
        return ~np.isnan(self.scores)

    def take(self, rows: Indices) -> Self:
        """Some of the rows."""
        return type(self)._make(field[rows] for field in self)

    def by_input(self, table: OutcomeTable) -> Self:
        """With one row for each distinct input of `table`: the mean over its repeats and near duplicates."""
        return type(self)._make(map(table.by_input, self))


class Replies(NamedTuple):
    """A table's replies as a policy sees them. Every field is inputs by variants."""

    answers: Indices
    form_odds: Floats
    certainty: Floats
    backing: Floats  # It counts only for a policy that asks the classifier.
    answered: Mask  # The run gave a prediction.
    passed_over: NDArray[np.str_]  # As in `Outcome`, with "" for None.

    @classmethod
    def of(cls, table: OutcomeTable, voting: Voting) -> Self:
        """As `voting` reads them."""
        answered = np.array([[cell.answered for cell in row] for row in table.rows])
        passed_over = np.array([[cell.passed_over or "" for cell in row] for row in table.rows])
        answers, sure = table.answers, table.certainties
        read = voting.form_odds.of(answers), voting.certainty_odds(sure), backing(answers, sure)
        return cls(numbered(answers), *read, answered, passed_over)

    def take(self, inputs: Indices) -> Self:
        """The replies to some of the inputs."""
        return type(self)._make(field[inputs] for field in self)


class Played(NamedTuple):
    """The course of a policy's vote on each input."""

    order: Indices  # Inputs by places, once stand-ins have moved up.
    votes: Votes
    decisions: Decisions
    returned: Indices  # For each input, the variant whose prediction is returned.
    asked: Mask  # Inputs by variants. It includes those that failed.
    needed: Mask  # Inputs by variants: those that were asked, or would have been had the vote gone on.

    def total(self, grid: Floats) -> Floats:
        """For each input, the sum of a grid over the variants that were asked."""
        return np.where(self.asked, grid, 0).sum(axis=1)

    def calibration(self, quality: Floats) -> Weights:
        """The weights of a confidence. `quality` is each returned answer's, from 0 to 1 or NaN."""
        return learn_confidence(
            confidence_terms(self.votes, self.decisions, self.decisions.last_steps), quality
        )

    def known(self, scores: Floats) -> Mask:
        """The inputs on which every variant that might have been asked has a score.

        To also keep those where the vote stopped before it reached a gap would favour the easy ones.
        """
        return (self.needed & np.isnan(scores)).sum(axis=1) == 0

    def weights(self, scores: Floats) -> Floats:
        """For each input, one over the chance that gaps leave it known (Horvitz and Thompson, 1952).

        Without them, the inputs that go to a variant with many gaps would count for too little.
        """
        kinds, kind_of_input = np.unique(self.needed, axis=0, return_inverse=True)
        gaps = np.isnan(scores).astype(float) @ kinds.T  # Inputs by kinds.
        return (len(scores) / (gaps == 0).sum(axis=0).clip(1))[kind_of_input]


def play(policy: Policy, forecast: Forecast, replies: Replies) -> Played:
    """Do on every input at once what a `Cascade` does on one."""
    fails = replies.passed_over != ""
    ranking, _ = policy.ranking(forecast, len(policy.variants) if fails.any() else policy.k)
    places, inputs = np.arange(policy.k), np.arange(len(ranking))[:, None]
    passed, failed = np.tile(policy.is_left_out, (len(ranking), 1)), np.zeros_like(fails)
    reached = np.zeros(len(ranking), dtype=np.intp)  # The place of each input's latest failure.
    every_vote = policy.blank_votes(forecast)._replace(
        form_odds=replies.form_odds,
        certainty=replies.certainty,
        backing=replies.backing * policy.asks_classifier,
    )

    # A failure is only found out by asking, so each turn plays on to the next one.
    while True:
        order = in_line(ranking, passed, policy.k)
        votes = every_vote._replace(answers=np.where(passed, ABSTAINED, replies.answers)).in_order(order)
        decisions = _decided(policy, votes, voters=(~passed[inputs, order]).sum(axis=1))
        decisions.stops[places < reached[:, None] - 1] = False
        is_asked = places <= decisions.last_steps[:, None]
        failing = is_asked & (fails & ~failed)[inputs, order]
        if not failing.any():
            break
        for row in np.flatnonzero(failing.any(axis=1)):
            reached[row] = place = failing[row].argmax()
            failed[row, variant := order[row, place]] = True
            more = failing_with(variant, replies.passed_over[row, variant], policy.variants)
            passed[row] = passing_over(passed[row], more)
            passed[row, order[row, :place]] = False  # Those that have answered keep their places.

    asked, needed = failed.copy(), failed.copy()
    asked[inputs, order] |= is_asked
    needed[inputs, order] |= ~passed[inputs, order]
    leaders = speakers(votes, decisions, decisions.last_steps, policy.is_local[order])
    # As in the running program: if all abstained, the first sound prediction stands, or else an apology.
    merits = asked * (1 + replies.answered + (replies.answered & ~failed))
    standing = at(ranking, np.take_along_axis(merits, ranking, axis=1).argmax(axis=1))
    returned = np.where(at(votes.answers, leaders) == ABSTAINED, standing, at(order, leaders))
    return Played(order, votes, decisions, returned, asked, needed)


def _decided(policy: Policy, votes: Votes, voters: Indices) -> Decisions:
    """The rule's decisions, where failures have left some inputs fewer `voters` than places."""
    decisions = policy.voting.rule.decide(votes)
    for count in set(voters.tolist()) - {policy.k}:
        rows = voters == count
        shorter = policy.voting.rule.decide(Votes._make(field[rows, :count] for field in votes))
        for whole, part in zip(decisions, shorter, strict=True):
            whole[rows, :count] = part
    return decisions


def play_on(policy: Policy, table: OutcomeTable, forecast: Forecast | None = None) -> Played:
    """Play the policy on a table's recorded replies, with its own forecast unless one is given."""
    return play(policy, forecast or policy.forecast(table.inputs), Replies.of(table, policy.voting))


def replay(policy: Policy, table: OutcomeTable, forecast: Forecast | None = None) -> Replay:
    """What the policy would have scored and spent on each row. No figure rests on a cell without a score."""
    played = play_on(policy, table, forecast)
    confidence = policy.voting.confidence(played.votes, played.decisions, played.decisions.last_steps)
    found = Replay(
        scores=at(table.scores, played.returned),
        calls=played.total(table.calls),
        input_tokens=played.total(table.input_tokens),
        output_tokens=played.total(table.output_tokens),
        dollars=played.total(table.dollars),
        confidence=np.full(len(table.inputs), np.nan) if confidence is None else confidence,
        asked=played.asked.astype(float),
        weights=played.weights(table.scores),
    )
    unknown = ~played.known(table.scores)
    for values in found:
        values[unknown] = np.nan
    return found
