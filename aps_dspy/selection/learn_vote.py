"""Fit a `WeightedVote` to recorded votes."""

from collections.abc import Collection

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.selection.logit import Options, Terms, Weights, fit_logit
from aps_dspy.selection.votes import Votes, at
from aps_dspy.selection.weighted_vote import (
    FROM_EXPECTED,
    WeightedVote,
    answer_chances,
    answer_terms,
    stopping_terms,
    stops_at,
)

# With little data the weights stay near these, which amount to a plain count. Any other term starts at 0.
PRIOR = {"votes": 0.5, "log votes": 1.0, "log asked": -1.0, "form": 0.5}
PRIOR_STRENGTH = 3  # In inputs.
STOPPING_SHRINKAGE = 1e-3  # Just enough to solve for terms that don't vary.
# A held-out prediction moves a little against its own row's score. Unshrunk, the regression would read that.
EXPECTED_SHRINKAGE = 0.3


def learn_weights(votes: Votes, quality: Floats, copies: int = 1, unused: Collection[str] = ()) -> Weights:
    """Learn which answers are right. Each step of each input is one case.

    `quality` is inputs by places, from 0 for wrong to 1 for right. `copies` is how many times each input
    appears, in different orders. The terms named in `unused` get no weight.
    """
    standing, terms = votes.standing(), _without(answer_terms(votes), unused)
    inputs, places, steps = np.nonzero(standing)
    k = quality.shape[1]
    cases, right = inputs * k + steps, quality[inputs, places]
    options = Options(
        terms=np.column_stack([np.broadcast_to(term, standing.shape)[standing] for term in terms.values()]),
        cases=cases,
        right=right / np.bincount(cases, right)[cases].clip(1),  # Different answers may both be right.
    )
    prior = {name: PRIOR.get(name, 0.0) for name in terms}
    return fit_logit(options, prior, PRIOR_STRENGTH * k * copies)


def learn_stopping(
    votes: Votes, weights: Weights, call_charge: float = 0, unused: Collection[str] = ()
) -> WeightedVote:
    """Optimal stopping by least-squares backward induction (Longstaff and Schwartz, 2001).

    From the last step to the first, regress what going on gained, less the charges after the next one, on
    what was known at that step. Gains are in the model's own chances, which are far less noisy than right
    and wrong. `call_charge` is added for every further variant, whatever it costs.
    """
    chances = answer_chances(votes, weights)
    inputs, k = votes.answers.shape
    charged = votes.charges.cumsum(axis=1)
    last_steps, stopping = np.full(inputs, k - 1), []
    for step in reversed(range(k - 1)):
        final = chances[np.arange(inputs), :, last_steps]
        leaders = chances[:, :, step].argmax(axis=1)
        later_charges = at(charged, last_steps) - charged[:, step + 1] + call_charge * (last_steps - step)
        gains = final.max(axis=1) - at(final, leaders) - later_charges

        terms = _without(stopping_terms(votes, chances, step), unused)
        answered = terms["first"] > 0
        x = np.column_stack(list(terms.values()))[answered]
        shrinkage = [EXPECTED_SHRINKAGE if name in FROM_EXPECTED else STOPPING_SHRINKAGE for name in terms]
        solved = np.linalg.solve(x.T @ x + np.diag(shrinkage), x.T @ gains[answered])
        stopping.append(dict(zip(terms, solved.tolist(), strict=True)))
        last_steps = np.where(stops_at(votes, step, terms, stopping[-1]), step, last_steps)
    return WeightedVote(weights=weights, stopping=tuple(reversed(stopping)))


def _without(terms: Terms, unused: Collection[str]) -> Terms:
    return {name: values for name, values in terms.items() if name not in unused}
