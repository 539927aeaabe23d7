"""The conditional logit model (McFadden, 1974): which of several options is right, if any is.

An option's odds against "none of them" are the exponential of a weighted sum of its terms. With one option
this is logistic regression. It is fitted here because scikit-learn has neither the options nor a prior mean.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import logit

from aps_dspy.base.values import Floats, Indices

MAX_LOG_ODDS = 50  # Keeps the exponential finite.
LEAST_CHANCE = 0.03  # A linear estimate nearer to 0 or 1 than this says no more than "very sure".

Terms = Mapping[str, Floats]  # By name. The arrays broadcast to one shape.
Weights = dict[str, float]  # By the name of a term. A term that is not listed has no weight.


class Options(NamedTuple):
    """Training data: one row for each option of each case."""

    terms: Floats  # Options by terms.
    cases: Indices  # The case that each option belongs to.
    right: Floats  # From 0 to 1. Over the options of one case it adds up to at most 1.


def weighted_sum(terms: Terms, weights: Mapping[str, float]) -> Floats:
    """The terms times their weights."""
    return np.asarray(sum(weights.get(name, 0.0) * values for name, values in terms.items()))


def odds(terms: Terms, weights: Mapping[str, float]) -> Floats:
    """Each option's odds against "none of them"."""
    return np.exp(weighted_sum(terms, weights).clip(max=MAX_LOG_ODDS))


def log_odds(chances: Floats) -> Floats:
    """The logit of an estimate that may lie outside 0 to 1."""
    return logit(chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE))


def fit_logit(options: Options, prior: Weights, strength: Floats | float) -> Weights:
    """The most probable weights under a normal prior, whose precision is `strength`.

    `prior` gives each term's name and mean, in the order of the columns of `options.terms`.
    """
    mean = np.array(list(prior.values()), dtype=float)
    found = scipy.optimize.minimize(
        logit_loss, mean, args=(options, mean, strength), jac=True, method="L-BFGS-B"
    )
    return dict(zip(prior, found.x.tolist(), strict=True))


def logit_loss(weights: Floats, options: Options, mean: Floats, strength: Floats) -> tuple[float, Floats]:
    """The negative log posterior, and its gradient."""
    sums = (options.terms @ weights).clip(max=MAX_LOG_ODDS)
    option_odds = np.exp(sums)
    totals = 1 + np.bincount(options.cases, option_odds)
    chances = option_odds / totals[options.cases]
    pull = strength * (weights - mean)
    loss = np.log(totals).sum() - options.right @ sums + pull @ (weights - mean) / 2
    return float(loss), (chances - options.right) @ options.terms + pull
