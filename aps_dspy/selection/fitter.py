"""Fit a policy: choose how it votes, and how much weight it gives to cost.

Cost has a small weight by default, so that it decides only between near equals. Under a budget it has the
lowest weight at which the training inputs stay within that. Under a limit on loss, a range of weights gives
the contenders that are tested.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from aps_dspy.base.statistics import USUAL_LOSS, estimated_lead
from aps_dspy.base.values import Floats
from aps_dspy.selection.cost_model import CostModel, Unit
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.loss_limit import Contender
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.replay import Played, play
from aps_dspy.selection.training import Training
from aps_dspy.selection.votes import Majority, Votes, at
from aps_dspy.selection.weighted_vote import WeightedVote, learn_stopping, learn_weights

# A weight is the share of the range of scores that the mean variant's cost is worth.
HIGHEST_WEIGHT = 1e4  # Only cost counts.
VOTE_GAIN = 0.015  # With no budget, a further vote must be expected to add this: for its cost and the wait.
LEAD = 2  # A count stops once an answer leads by this many votes.
MIN_DISAGREEMENTS = 20  # With fewer inputs to learn weights from, a count does as well.
# Under a budget the first two votes bear more of their cost: a cheap pair that agrees spares a dear call.
MARKUPS = (3.0, 6.0)
WEIGHING_WEIGHTS = (0, 0.1, 1)  # A budget's vote is learned from the orders at these weights.
TESTED_WEIGHTS = np.geomspace(1e-3, 30, 57)  # For a limit on loss. Each is a fifth above the one before.

BISECTIONS = 14
CLOSE_ENOUGH = 0.985  # The search ends once this share of the budget is spent.
TOLERANCE = 1.1  # New inputs may cost this many times the budget,
SURENESS = 1.645  # and stay under that 19 times in 20.

AtWeight = Callable[[float], Policy]


class Budget(NamedTuple):
    """A limit on the mean cost of an input."""

    setting: str  # Its name, for the notes.
    unit: Unit
    share: float
    reference: int  # The variant whose cost it is a share of.

    def __str__(self) -> str:
        return f"{self.setting}={self.share:g}"


class Fitter:
    """Tries policies on the training inputs, each with the forecast of models that did not see it.

    Args:
        k: The most variants that may vote, besides the `openers`.
        openers: Free variants that may be asked first.
        learned: False keeps to the paper's count of the votes.
    """

    def __init__(
        self, training: Training, k: int, budget: Budget | None, learned: bool, openers: Sequence[int] = ()
    ) -> None:
        self.training, self.k, self.budget, self.learned = training, k, budget, learned
        self.openers = tuple(openers)
        self.rows = training.complete_rows if k > 1 or openers else training.table.distinct
        self.replies, self.quality = training.replies.take(self.rows), training.filled[self.rows]
        # With one model, the ranking doesn't depend on whether its price is known.
        unit = "tokens" if len(training.table.models) == 1 else training.unit
        unit = budget.unit if budget else unit
        self.costs = training.costs(unit)[self.rows] if unit else np.zeros_like(self.quality)
        # The doubt that is left of a variant that never differed, so a much cheaper one just outweighs it.
        self.least_weight = min(USUAL_LOSS / np.sqrt(len(self.rows)), VOTE_GAIN)

    def fit(self) -> Policy:
        """The best of one call and the ways to vote."""
        single = self.training.policy.changed(
            costs=CostModel.constant(self.costs.mean(axis=0)), cost_weight=self.least_weight
        )
        if self.budget:
            return self._within(self.budget, single)
        best = single
        if self.k > 1:
            vote = next(self._votes(single))(self.least_weight)
            # The user asked for votes, so they stay unless they do harm, as when a specialist is outvoted.
            best = single if estimated_lead(self._quality(single), self._quality(vote)) > 0 else vote
        if self.openers:
            opened = self._opened(single)(self.least_weight)
            best = opened if estimated_lead(self._worth(opened), self._worth(best)) > 0 else best
        return best

    def contenders(self) -> Iterator[Contender]:
        """Every way to answer at a range of weights, beside the variant that the budget is a share of."""
        assert self.budget
        scores, costs = self.quality[:, self.budget.reference], self.costs[:, self.budget.reference]
        for policy_at in self._routed:
            for policy in map(policy_at, TESTED_WEIGHTS.tolist()):
                played = self._play(policy)
                losses = self.training.score_range.span * (scores - at(self.quality, played.returned))
                yield Contender(policy, float(played.total(self.costs).sum() / costs.sum()), losses)

    def least_share(self, budget: Budget) -> float:
        """What the cheapest policy costs, as a share of what the budget is measured against."""
        full = self.costs[:, budget.reference].mean()
        return float(self._spent(self._cheapest).mean() / full) if full else 0.0

    # Votes.

    def _votes(self, single: Policy) -> Iterator[AtWeight]:
        """A weighted vote stops by the weight of cost. A count can't, so fewer voters are tried too."""
        count = self._counting(single, self.k)
        if self.learned and (weights := self._answer_weights(count, MIN_DISAGREEMENTS)):
            yield partial(self._weighing, count, weights)
            return
        for voters in range(self.k, 1, -1):
            yield partial(_at_weight, (count if self.learned else single).changed(k=voters))

    def _opened(self, single: Policy) -> AtWeight:
        """The free variants answer first. Only a weighted vote can tell when one of them is enough."""
        left_out = tuple(j for j in single.left_out if j not in self.openers)
        voters = min(self.k, len(single.variants) - len(left_out) - len(self.openers))
        opened = single.changed(openers=self.openers, left_out=left_out)
        count = self._counting(opened, len(self.openers) + voters)
        return partial(self._weighing, count, self._answer_weights(count, 0) or {})

    def _counting(self, policy: Policy, k: int) -> Policy:
        return counting(policy, k, self.training).changed(
            markups=MARKUPS if self.budget and self.k > 1 else ()
        )

    def _answer_weights(self, policy: Policy, least_disagreements: int) -> Weights | None:
        """None if the voters disagree on too few inputs."""
        cost_weights = WEIGHING_WEIGHTS if self.budget else [policy.cost_weight]
        plays = [self._play(_at_weight(policy, weight)) for weight in cost_weights]
        disagreements = np.any([np.ptp(played.votes.answers, axis=1) > 0 for played in plays], axis=0)
        if disagreements.sum() < least_disagreements:
            return None
        votes = Votes._make(map(np.vstack, zip(*(played.votes for played in plays), strict=True)))
        quality = np.vstack([np.take_along_axis(self.quality, played.order, axis=1) for played in plays])
        return learn_weights(votes, quality, copies=len(plays))

    def _weighing(self, policy: Policy, weights: Weights, cost_weight: float) -> Policy:
        policy = _at_weight(policy, cost_weight)
        call_penalty = 0 if self.budget else VOTE_GAIN - cost_weight
        return _with_rule(policy, learn_stopping(self._play(policy).votes, weights, call_penalty))

    # The budget.

    def _within(self, budget: Budget, single: Policy) -> Policy:
        """The policy that earns most within the budget, or else for what the cheapest costs."""
        allowed = budget.share * self.costs[:, budget.reference]
        allowance = max(allowed.mean(), self._bound(self._cheapest, allowed))
        options = [single] if self._bound(single, allowed) <= allowance else []
        for policy_at in self._routed:
            options += filter(None, [self._at_lowest_weight(policy_at, allowed, allowance)])
        return max(options, key=lambda policy: self._worth(policy).mean())

    @cached_property
    def _routed(self) -> list[AtWeight]:
        """The ways to answer, with costs that are predicted for each input."""
        assert self.budget
        single = self.training.policy.changed(costs=self.training.cost_model(self.budget.unit))
        votes = self._votes(single) if self.k > 1 else ()
        return [partial(_at_weight, single), *votes, *([self._opened(single)] if self.openers else [])]

    def _at_lowest_weight(self, policy_at: AtWeight, allowed: Floats, allowance: float) -> Policy | None:
        """Bisect the logarithm of the weight. None if no weight is high enough."""
        low, high = self.least_weight, HIGHEST_WEIGHT
        if self._bound(best := policy_at(low), allowed) <= allowance:
            return best
        if self._bound(best := policy_at(high), allowed) > allowance:
            return None
        for _ in range(BISECTIONS):
            weight = float(np.sqrt(low * high))
            bound = self._bound(policy := policy_at(weight), allowed)
            if bound > allowance:
                low = weight
                continue
            best, high = policy, weight
            if bound > CLOSE_ENOUGH * allowance:
                break
        return best

    def _bound(self, policy: Policy, allowed: Floats) -> float:
        """The mean cost, raised where the inputs are too few to be sure that new ones cost about the same."""
        spent = self._spent(policy)
        error = (spent - allowed).std() / np.sqrt(len(spent))
        return float(max(spent.mean(), (spent.mean() + SURENESS * error) / TOLERANCE))

    @cached_property
    def _cheapest(self) -> Policy:
        return min((each(HIGHEST_WEIGHT) for each in self._routed), key=lambda one: self._spent(one).mean())

    # What a policy does on each training input.

    def _play(self, policy: Policy) -> Played:
        return play(policy, self.training.forecast(policy).take(self.rows), self.replies)

    def _quality(self, policy: Policy) -> Floats:
        return at(self.quality, self._play(policy).returned)

    def _spent(self, policy: Policy) -> Floats:
        return self._play(policy).total(self.costs)

    def _worth(self, policy: Policy) -> Floats:
        return self._quality(policy) - self.least_weight * self._spent(policy)


def counting(policy: Policy, k: int, training: Training) -> Policy:
    """Up to `k` variants that err differently vote, until one answer has a clear lead."""
    return _with_rule(policy.changed(k=k, overlap=training.overlap), Majority(lead=LEAD))


def _at_weight(policy: Policy, cost_weight: float) -> Policy:
    return policy.changed(cost_weight=cost_weight)


def _with_rule(policy: Policy, rule: Majority | WeightedVote) -> Policy:
    return policy.changed(voting=policy.voting.changed(rule=rule))
