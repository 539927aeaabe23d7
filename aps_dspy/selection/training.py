"""The models that are learned from one table, whatever `k` and the budget are."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Floats, Matrix
from aps_dspy.evaluators import Distinct, Evaluator, FixedScorer, Learned, Regression
from aps_dspy.evaluators.gaps import fill, known_mean
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.costs import LearnedCosts, Unit, costs_in, learn_costs, unit_of
from aps_dspy.selection.evidence import seldom_run
from aps_dspy.selection.forecast import ExpectedScore, Forecast
from aps_dspy.selection.forms import LearnedForms, learn_forms
from aps_dspy.selection.ordering import Ordering
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.replay import Played, Replies, play
from aps_dspy.selection.votes import ABSTAINED, Indices, Mask, at
from aps_dspy.selection.voting import ScoreRange, Voting

FREE_TEXT_AGREEMENT = 0.03  # Where fewer pairs of answers agree, a vote has nothing to count.


class Trial(NamedTuple):
    """Training inputs to try a policy on. Each has the forecast of models that did not see it."""

    forecast: Forecast
    replies: Replies
    quality: Floats  # Inputs by variants, from 0 to 1, with the gaps estimated.
    costs: Floats  # Inputs by variants, with the gaps estimated.

    def take(self, inputs: Indices) -> Self:
        """The trial on some of the inputs."""
        return type(self)(
            self.forecast.take(inputs), self.replies.take(inputs), self.quality[inputs], self.costs[inputs]
        )

    def play(self, policy: Policy) -> Played:
        """Run the policy on every input."""
        return play(policy, self.forecast, self.replies)

    def earnings(self, played: Played, price: float, call_charge: float = 0) -> Floats:
        """For each input, the quality of the answer less the charges for it."""
        charges = price * played.total(self.costs) + call_charge * played.asked.sum(axis=1)
        return at(self.quality, played.returned) - charges


class Training:
    """The slow part of fitting. Strategies that differ only in `k`, the budget or the vote can share one.

    Attributes:
        table: The rows that have a score.
        learned: The fitted evaluator.
        distinct: One row for each group of repeats and near duplicates, so that they count once.
        quality: Rows by variants: the scores from 0 to 1, NaN for a gap.
        left_out: The variants that are never selected: those that were run too seldom, or are `barred`.
    """

    def __init__(
        self, table: OutcomeTable, evaluator: Evaluator, seed: int = 0, barred: Collection[int] = ()
    ) -> None:
        self.table = table.take(np.flatnonzero(table.has_score))
        if not self.table.inputs:
            raise APSError("The outcome table has no scores to learn from.")
        self.evaluator, self.seed = evaluator, seed
        self.learned = evaluator.learn(self.table, seed)
        self.distinct = Distinct.of(self.table)
        self.score_range = _range_of(self.table.scores)
        self.quality = (self.table.scores - self.score_range.low) / self.score_range.span
        self.barred = barred
        left_out = {*seldom_run(self.table), *barred}
        self.left_out = tuple(sorted(left_out if len(left_out) < len(table.variants) else barred))
        self.selectable = [j for j in range(len(table.variants)) if j not in self.left_out]
        self._cost_models: dict[Unit, LearnedCosts] = {}

    def policy(self, scorer: Learned) -> Policy:
        """One call to the variant with the best score, whatever it costs. Other policies start from it."""
        return Policy(
            variants=self.table.variants,
            scorer=scorer.scorer,
            expected=self._expected[0],
            ordering=Ordering(left_out=self.left_out),
            voting=Voting(form_odds=self._forms.odds, score_range=self.score_range),
        )

    def trial(self, scorer: Learned, predicted_costs: Floats, costs: Floats) -> Trial:
        """Every row of the table. The two grids of costs are broadcast to its shape."""
        shape = self.quality.shape
        forecast = Forecast(
            np.asarray(scorer.own_rows(self.table), dtype=float),
            self._expected[1],
            np.broadcast_to(predicted_costs, shape),
        )
        return Trial(forecast, self._replies, self._filled, np.broadcast_to(costs, shape))

    @cached_property
    def held_out(self) -> Floats | None:
        """The evaluator's scores for each row, had it not seen that row. None if they ignore the input.

        An evaluator that gives none of its own is fitted again on parts of the table.
        """
        if self.learned.held_out is not None or isinstance(self.learned.scorer, FixedScorer):
            return self.learned.held_out
        count, scores = max(self.evaluator.folds, 2), np.zeros(self.quality.shape)
        folds = (np.random.default_rng(self.seed).permutation(len(self.distinct.rows)) % count)[
            self.distinct.row_of
        ]
        for fold in np.unique(folds):
            if len(rest := np.flatnonzero(folds != fold)):
                scorer = self.evaluator.fit(self.table.take(rest), self.seed)
                scores[folds == fold] = scorer.score(self.table.take(np.flatnonzero(folds == fold)).inputs)
        return scores

    @cached_property
    def complete_rows(self) -> Indices:
        """The distinct rows where every selectable variant has a score. Votes are learned from these."""
        rows = self.distinct.rows
        return rows[~np.isnan(self.quality[rows][:, self.selectable]).any(axis=1)]

    @cached_property
    def can_vote(self) -> bool:
        """False for free text, where two variants almost never give the same answer."""
        answered = (self._replies.answers[self.distinct.rows] != ABSTAINED).sum(axis=1)
        agreeing_pairs = self._agreement.sum() - answered.sum()
        return bool(agreeing_pairs > FREE_TEXT_AGREEMENT * (answered * (answered - 1)).sum())

    @cached_property
    def overlap(self) -> Matrix:
        """Variants by variants: the mean score that two lose by giving the same wrong answer."""
        rows = self.distinct.rows
        known = (~np.isnan(self.quality[rows])).astype(float)
        losses = self.score_range.span * (1 - self._filled[rows])
        return Matrix.of(np.einsum("ivw,iv->vw", self._agreement, losses) / (known.T @ known).clip(1))

    @cached_property
    def unit(self) -> Unit | None:
        """What `budget` counts."""
        return unit_of(self.table)

    def costs(self, unit: Unit) -> Floats:
        """Rows by variants, as multiples of the mean variant's cost. A gap gets its variant's mean."""
        costs = self._relative_costs(unit)
        return np.where(np.isnan(costs), known_mean(costs, axis=0), costs)

    def cost_model(self, unit: Unit) -> LearnedCosts:
        """Predicts `costs`."""
        if unit not in self._cost_models:
            self._cost_models[unit] = learn_costs(self._regression, self._relative_costs(unit), self.seed)
        return self._cost_models[unit]

    def _relative_costs(self, unit: Unit) -> Floats:
        costs = costs_in(self.table, unit)
        return costs / (known_mean(costs, axis=0)[self.selectable].mean() or 1)

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self.table, ("words", "pairs"))

    @cached_property
    def _expected(self) -> tuple[ExpectedScore, Floats]:
        """The model, and its held-out predictions."""
        means = self._filled.mean(axis=1, keepdims=True)
        ease, advantages = self._regression.learn(means), self._regression.learn(self.quality - means)
        held_out = ExpectedScore.combined(ease.own_rows(self.table), advantages.own_rows(self.table))
        return ExpectedScore(ease=ease.scorer, advantages=advantages.scorer), held_out

    @cached_property
    def _filled(self) -> Floats:
        return fill(self.quality)

    @cached_property
    def _forms(self) -> LearnedForms:
        rows = self.distinct.rows
        return learn_forms([self.table.answers[row] for row in rows], self._filled[rows])

    @cached_property
    def _replies(self) -> Replies:
        return Replies.of(self.table, self._forms.held_out[self.distinct.row_of])

    @cached_property
    def _agreement(self) -> Mask:
        """Distinct inputs by variants by variants: whether the two gave one answer."""
        answers = self._replies.answers[self.distinct.rows]
        return (answers[:, :, None] == answers[:, None, :]) & (answers != ABSTAINED)[:, None]


def _range_of(scores: Floats) -> ScoreRange:
    low, high = float(np.nanmin(scores)), float(np.nanmax(scores))
    return ScoreRange(low, high) if high > low else ScoreRange(min(low, 0), max(high, 1))
