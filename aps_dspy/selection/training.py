"""What is learned from one table, whatever `k` and the budget are."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Floats, Indices, Mask, Matrix
from aps_dspy.evaluators import Evaluator, FixedScorer, Regression, Scorer
from aps_dspy.evaluators.gaps import fill, known_mean
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.certainty_odds import learn_certainties
from aps_dspy.selection.cost_model import CostModel, LearnedCosts, Unit, costs_in, learn_costs, unit_of
from aps_dspy.selection.estimates import (
    CalibratedScorer,
    ExpectedScore,
    calibration_slope,
    centred,
    estimates,
)
from aps_dspy.selection.forms import learn_forms
from aps_dspy.selection.left_out import seldom_run
from aps_dspy.selection.policy import Forecast, Policy
from aps_dspy.selection.replay import Replies, play
from aps_dspy.selection.votes import ABSTAINED, at
from aps_dspy.selection.voting import ScoreRange, Voting

FREE_TEXT_AGREEMENT = 0.03  # Where fewer pairs of answers agree, a vote has nothing to count.
CALIBRATION_FOLDS = 5


class Training:
    """The slow part of fitting. Strategies that differ only in `k`, the budget or the vote can share one.

    Args:
        barred: Variants that must not be selected.
        may_refit: Whether an evaluator that gives no held-out scores may be fitted again to get some.

    Attributes:
        table: The rows that have a score.
        quality: Rows by variants: the scores from 0 to 1, NaN for a gap. `filled` has the gaps estimated.
        estimates: Each variant's quality on new inputs, whatever they say.
        left_out: The variants that are never selected: those that were run too seldom, or are `barred`.
            So is the local one, which can only open a vote, since it does not answer every input.
        free: The variants that made no LM call, and may open a vote.
    """

    def __init__(
        self,
        table: OutcomeTable,
        evaluator: Evaluator,
        seed: int = 0,
        barred: Collection[int] = (),
        may_refit: bool = True,
    ) -> None:
        self.table = table = table.take(np.flatnonzero(table.has_score))
        if not table.inputs:
            raise APSError("The outcome table has no scores to learn from.")
        self.evaluator, self.seed, self.barred, self.may_refit = evaluator, seed, barred, may_refit
        self.fitted = evaluator.learn(table, seed)
        self.score_range = ScoreRange.of(table.scores)
        self.quality = self.score_range.quality(table.scores)
        self.filled = fill(self.quality)
        self.estimates = estimates(table.by_input(self.quality), table.variants)
        left_out = {*seldom_run(table), *barred}
        local = {j for j, variant in enumerate(table.variants) if variant.local}
        left_out = left_out if len(left_out | local) < len(table.variants) else set(barred)
        self.free = [j for j in range(len(table.variants)) if j not in left_out and _is_free(table, j)]
        self.left_out = tuple(sorted(left_out | local))
        self.selectable = [j for j in range(len(table.variants)) if j not in self.left_out]

        self._regression = Regression(table)
        self._mean = self._regression.learn(self.filled.mean(axis=1, keepdims=True))
        forms = learn_forms([table.answers[row] for row in table.distinct], self.filled[table.distinct])
        certainty = learn_certainties(table, self.quality)
        self._voting = Voting(form_odds=forms.odds, certainty=certainty, score_range=self.score_range)
        self.replies = Replies.of(table, self._voting)._replace(form_odds=forms.held_out[table.groups])
        self._cost_models: dict[Unit, LearnedCosts] = {}

    @cached_property
    def policy(self) -> Policy:
        """One call to the variant with the best expected score, whatever it costs. Others start from it."""
        return Policy(
            variants=self.table.variants,
            expected=ExpectedScore(mean=self._mean.scorer, advantages=self._advantages[0]),
            left_out=self.left_out,
            voting=self._voting,
        )

    @property
    def original_alone(self) -> Policy:
        """One call to the original, for every input."""
        others = (j for j in range(len(self.table.variants)) if j != self.table.original)
        return self.policy.changed(left_out=tuple(others))

    @property
    def span(self) -> float:
        """The most that one input can lose: the range of the scores, which reaches from 0 to 1 at least."""
        return max(self.score_range.high, 1) - min(self.score_range.low, 0)

    def forecast(self, policy: Policy) -> Forecast:
        """What a policy from this training would predict for each row, had its models not seen that row."""
        costs = np.zeros(self.quality.shape)
        if policy.costs:
            held_out = (one.held_out for one in self._cost_models.values() if one.model is policy.costs)
            costs = next(held_out, costs + policy.costs.predict([""]))
        return policy.forecast_from(self._expected, self._own_scores if policy.scorer else None, costs)

    def calibrated(self, policy: Policy) -> Policy:
        """The policy with a confidence, fitted to what its answers scored out of fold."""
        rows, forecast = self.table.distinct, self.forecast(policy)
        if not policy.scorer or self.fitted.held_out is None:
            # The variant that did best on these rows looks better on them than it will on new ones.
            expected = self._expected + (self._estimates_of_other_folds - self.estimates)[self.table.groups]
            forecast = policy.forecast_from(expected, None, forecast.costs)
        played, quality = play(policy, forecast.take(rows), self.replies.take(rows)), self.quality[rows]
        returned = np.where(played.known(quality), at(quality, played.returned), np.nan)
        return policy.with_calibration(played.calibration(returned))

    # Votes.

    @cached_property
    def complete_rows(self) -> Indices:
        """The distinct rows where every selectable variant has a score. Votes are learned from these."""
        rows = self.table.distinct
        return rows[~np.isnan(self.quality[rows][:, [*self.selectable, *self.free]]).any(axis=1)]

    @cached_property
    def can_vote(self) -> bool:
        """False for free text, where two variants almost never give the same answer."""
        answered = (self.replies.answers[self.table.distinct] != ABSTAINED).sum(axis=1)
        agreeing_pairs = self._agreement.sum() - answered.sum()
        return bool(agreeing_pairs > FREE_TEXT_AGREEMENT * (answered * (answered - 1)).sum())

    @cached_property
    def overlap(self) -> Matrix:
        """Variants by variants: the mean score that two lose by giving the same wrong answer."""
        rows = self.table.distinct
        known = (~np.isnan(self.quality[rows])).astype(float)
        losses = self.score_range.span * (1 - self.filled[rows])
        return Matrix.of(np.einsum("ivw,iv->vw", self._agreement, losses) / (known.T @ known).clip(1))

    @cached_property
    def _agreement(self) -> Mask:
        """Distinct inputs by variants by variants: whether the two gave one answer."""
        answers = self.replies.answers[self.table.distinct]
        return (answers[:, :, None] == answers[:, None, :]) & (answers != ABSTAINED)[:, None]

    # Costs, as multiples of the mean variant's.

    @cached_property
    def unit(self) -> Unit | None:
        """What `budget` counts."""
        return unit_of(self.table)

    def costs(self, unit: Unit) -> Floats:
        """Rows by variants. A gap gets its variant's mean."""
        costs = self._relative_costs(unit)
        return np.where(np.isnan(costs), known_mean(costs, axis=0), costs)

    def cost_model(self, unit: Unit) -> CostModel:
        """Predicts `costs` from the input."""
        if unit not in self._cost_models:
            self._cost_models[unit] = learn_costs(self._regression, self._relative_costs(unit), self.seed)
        return self._cost_models[unit].model

    def _relative_costs(self, unit: Unit) -> Floats:
        costs = costs_in(self.table, unit)
        return costs / (known_mean(costs, axis=0)[self.selectable].mean() or 1)

    # The expected score.

    @cached_property
    def _expected(self) -> Floats:
        """Rows by variants, held out."""
        return self._mean.own_rows(self.table) + self._advantages[1]

    @cached_property
    def _advantages(self) -> tuple[Scorer, Floats]:
        """Each variant's estimate, moved by what the evaluator says of the input as far as that holds.

        The grid has what it would say of each row had the evaluator not seen that row.
        """
        fixed, held_out = self.estimates - self.filled.mean(), self._held_out_scores()
        rows = self.table.distinct
        quality = self.table.by_input(self.quality)
        if held_out is None or not (slope := calibration_slope(held_out[rows], quality)):
            return FixedScorer(scores=tuple(fixed)), np.broadcast_to(fixed, self.quality.shape)
        offsets = fixed - slope * centred(held_out[rows]).mean(axis=0)
        scorer = CalibratedScorer(scorer=self.fitted.scorer, slope=slope, offsets=tuple(offsets))
        return scorer, slope * centred(held_out) + offsets

    @cached_property
    def _own_scores(self) -> Floats:
        return self.fitted.own_rows(self.table)

    def _held_out_scores(self) -> Floats | None:
        """The evaluator's. One that gives none is fitted again on parts of the table."""
        scorer, held_out = self.fitted
        if held_out is not None or isinstance(scorer, FixedScorer) or not self.may_refit:
            return held_out
        scores = np.zeros(self.quality.shape)
        folds = self._folds(max(self.evaluator.folds, 2))[self.table.groups]
        for fold in np.unique(folds):
            if len(rest := np.flatnonzero(folds != fold)):
                scorer = self.evaluator.fit(self.table.take(rest), self.seed)
                scores[folds == fold] = scorer.score(self.table.take(np.flatnonzero(folds == fold)).inputs)
        return scores

    @cached_property
    def _estimates_of_other_folds(self) -> Floats:
        """Distinct inputs by variants: `estimates` from the folds that the input is not in."""
        quality, folds = self.table.by_input(self.quality), self._folds(CALIBRATION_FOLDS)
        if len(quality) < CALIBRATION_FOLDS:
            return np.broadcast_to(self.estimates, quality.shape)
        found = [estimates(quality[folds != fold], self.table.variants) for fold in range(CALIBRATION_FOLDS)]
        return (centred(np.array(found)) + self.estimates.mean())[folds]

    def _folds(self, count: int) -> Indices:
        """For each distinct input."""
        return np.random.default_rng(self.seed).permutation(len(self.table.distinct)) % count


def _is_free(table: OutcomeTable, column: int) -> bool:
    variant = table.variants[column]
    return bool(variant.local or variant.program) and not np.nansum(table.calls[:, column])
