"""The policy under a budget: the lowest price at which the training inputs stay within it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators import FixedScorer, Learned, variants_differ
from aps_dspy.selection.best_score import LEAST_PRICE
from aps_dspy.selection.costs import Unit
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.training import Training, Trial
from aps_dspy.selection.tuning import Tuned, answer_weights, counting, weighing
from aps_dspy.selection.votes import at

HIGHEST_PRICE = 1e4  # At this price, only cost counts.
BISECTIONS = 14
CLOSE_ENOUGH = 0.985  # The search ends once this share of the budget is spent.
THRIFT_FACTOR, THRIFT_STEPS = 3, 6  # Prices above the lowest are tried in this many steps of this size.
TOLERANCE = 1.1  # New inputs may cost this many times the budget,
SURENESS = 1.645  # and stay under that 19 times in 20.
# The first two votes are charged more, since a cheap pair that agrees spares the dear call. On the training
# rows of the priced tables, choosing between these gained up to a point over no markup.
MARKUPS = ((2.0, 4.0), (4.0, 8.0))
# A budget needs the size of each gap between variants. The mean of two models knows it better than either.
BLEND = 0.5
MIN_DISAGREEMENTS = 10  # A count can't stop by the price, so a weighted vote is better from very few inputs.
WEIGHING_PRICES = (0, 0.1, 1)  # The answers' weights are learned from the orders at these prices.

Family = Callable[[float], Policy]  # Policies that differ only by their price.


class Budget(NamedTuple):
    """A limit on the mean cost of an input."""

    setting: str  # Its name, for the notes.
    unit: Unit
    share: float
    reference: int  # The variant whose cost it is a share of.

    def __str__(self) -> str:
        return f"{self.setting}={self.share:g}"


def within_budget(budget: Budget, k: int, weighted: bool, unbudgeted: Tuned, training: Training) -> Tuned:
    """The policy of up to `k` votes that earns most within the budget, or else the cheapest there is.

    `weighted` allows the learned vote. `unbudgeted` is the one-call policy, which is kept if it does as well.
    """
    costs, (model, predicted) = training.costs(budget.unit), training.cost_model(budget.unit)
    # A budget needs to know what each input stands to lose, even where no variant beats the best.
    scorer = training.learned
    if not variants_differ(training.quality):
        scorer = Learned(FixedScorer(scores=(0.0,) * costs.shape[1]), None)
    single = training.policy(scorer).changed(costs=model, blend=0 if scorer.held_out is None else BLEND)
    whole = training.trial(scorer, predicted, costs)
    whole = whole._replace(forecast=single.blended(whole.forecast))
    rows = training.complete_rows if k > 1 else training.distinct.rows
    search = PriceSearch(whole.take(rows), budget)

    cheapest = single.changed(price=HIGHEST_PRICE)
    least = search.spent(cheapest)
    search.allowance = max(search.allowance, search.bound(cheapest))
    families: list[Family] = [
        partial(_at_price, single),
        *_voting_families(single, k, weighted, search.trial, training),
    ]
    found = filter(None, map(search.best_of, families))
    options = [Tuned(policy, whole, scorer.held_out is None) for policy in found]
    unbudgeted = unbudgeted._replace(trial=unbudgeted.trial._replace(costs=costs))
    if PriceSearch(unbudgeted.trial.take(rows), budget).fits(unbudgeted.policy):
        options.insert(0, unbudgeted)

    def earnings(option: Tuned) -> float:
        trial = option.trial.take(rows)
        return float(trial.earnings(trial.play(option.policy), LEAST_PRICE).mean())

    best = max(options, key=earnings)
    full = search.trial.costs[:, budget.reference].mean()
    if least > budget.share * full > 0:
        cost = f"{least / full:.0%} of the best of your own"
        note = f"{budget} can't be met: the cheapest candidate costs {cost}."
        return best._replace(policy=best.policy.noted(note))
    if best.policy.k < k:
        return best._replace(policy=best.policy.noted(f"{budget} is best spent at k={best.policy.k}."))
    return best


class PriceSearch:
    """Measures what policies spend on a trial, and finds the price that meets a budget."""

    def __init__(self, trial: Trial, budget: Budget) -> None:
        self.trial = trial
        self.allowed = budget.share * trial.costs[:, budget.reference]  # For each input.
        self.allowance = float(self.allowed.mean())

    def spent(self, policy: Policy) -> float:
        """The mean cost of an input."""
        return float(self.trial.play(policy).total(self.trial.costs).mean())

    def bound(self, policy: Policy) -> float:
        """The mean cost, raised where the inputs are too few to be sure that new ones cost about the same."""
        spent = self.trial.play(policy).total(self.trial.costs)
        error = (spent - self.allowed).std() / np.sqrt(len(spent))
        return float(max(spent.mean(), (spent.mean() + SURENESS * error) / TOLERANCE))

    def fits(self, policy: Policy) -> bool:
        """Whether the policy keeps to the budget."""
        return self.bound(policy) <= self.allowance

    def best_of(self, family: Family) -> Policy | None:
        """The lowest price that fits, or a higher one where the further spending improves no answer."""
        if (lowest := self.lowest_price(family)) is None:
            return None
        quality, steps = self._quality(lowest), 0
        while steps < THRIFT_STEPS:
            if (self._quality(family(lowest.price * THRIFT_FACTOR ** (steps + 1))) < quality).any():
                break
            steps += 1
        # Halfway, since the last harmless price may be just short of one that does harm.
        thrifty = family(lowest.price * THRIFT_FACTOR ** (steps / 2)) if steps else lowest
        return thrifty if steps and self.fits(thrifty) else lowest

    def lowest_price(self, family: Family) -> Policy | None:
        """Bisect the logarithm of the price. None if no price is high enough."""
        low, high = LEAST_PRICE, HIGHEST_PRICE
        if self.fits(best := family(low)):
            return best
        if not self.fits(best := family(high)):
            return None
        for _ in range(BISECTIONS):
            price = float(np.sqrt(low * high))
            bound = self.bound(policy := family(price))
            if bound > self.allowance:
                low = price
                continue
            best, high = policy, price
            if bound > CLOSE_ENOUGH * self.allowance:
                break
        return best

    def _quality(self, policy: Policy) -> Floats:
        return at(self.trial.quality, self.trial.play(policy).returned)


def _at_price(policy: Policy, price: float) -> Policy:
    return policy.changed(price=price)


def _weighing_at_price(policy: Policy, weights: Weights, trial: Trial, price: float) -> Policy:
    return weighing(policy.changed(price=price), weights, trial)


def _voting_families(
    single: Policy, k: int, weighted: bool, trial: Trial, training: Training
) -> Iterator[Family]:
    """A weighted vote stops by the price. A count can't, so it is tried with each number of voters."""
    if k > 1 and weighted:
        policies = [counting(single, k, training, markups) for markups in MARKUPS]
        if weights := answer_weights(
            [_at_price(policies[0], price) for price in WEIGHING_PRICES], trial, MIN_DISAGREEMENTS
        ):
            yield from (partial(_weighing_at_price, policy, weights, trial) for policy in policies)
            return
    for voters in range(2, k + 1):
        policy = counting(single, voters, training, MARKUPS[0]) if weighted else single.changed(k=voters)
        yield partial(_at_price, policy)
