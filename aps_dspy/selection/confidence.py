"""The score to expect of the answer that is returned: Platt scaling (1999) on a few terms."""

import numpy as np
from scipy.special import expit, logit

from aps_dspy.base.values import Floats
from aps_dspy.selection.logit import Options, Terms, Weights, fit_logit, log_odds, weighted_sum
from aps_dspy.selection.votes import ABSTAINED, Decisions, Indices, Votes, at

PRIOR_STRENGTH = 2  # In inputs.
CONSTANT_STRENGTH = 0.1  # The overall level is left to the data.
LEAST_CHANCE = 1e-3


def confidence_terms(votes: Votes, decisions: Decisions, steps: Indices) -> Terms:
    """For each input, what speaks for the answer that leads at its step."""
    leaders, chances = at(decisions.leaders, steps), at(decisions.chances, steps)
    asked = np.arange(votes.answers.shape[1]) <= steps[:, None]
    agreeing = (at(votes.agreement(), leaders) & asked).sum(axis=1)
    abstained = at(votes.answers, leaders) == ABSTAINED
    weighed = ~np.isnan(chances) & ~abstained
    return {
        "constant": np.ones(len(steps)),
        # A weighted vote's chance has taken the expected score into account already.
        "chance": np.where(
            weighed,
            logit(chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)),
            log_odds(at(votes.expected, leaders)),
        ),
        "ease": log_odds(votes.ease[:, 0]),
        "form": at(votes.form_odds, leaders),
        "log agreeing": np.log(agreeing.clip(1)),
        "log others": np.log1p(steps + 1 - agreeing.clip(1)),
        "abstained": abstained.astype(float),
    }


def confidence(terms: Terms, weights: Weights) -> Floats:
    """From 0 for the lowest score to 1 for the highest."""
    return expit(weighted_sum(terms, weights))


def learn_confidence(terms: Terms, quality: Floats) -> Weights:
    """`quality` is what each returned answer scored, from 0 to 1. The terms must be out of fold."""
    # A term that never varied says nothing, and must not move the level when it does vary.
    names = [name for name, values in terms.items() if name in ("constant", "chance") or np.ptp(values) > 0]
    options = Options(np.column_stack([terms[name] for name in names]), np.arange(len(quality)), quality)
    strength = np.array([CONSTANT_STRENGTH if name == "constant" else PRIOR_STRENGTH for name in names])
    return fit_logit(options, {name: float(name == "chance") for name in names}, strength)
