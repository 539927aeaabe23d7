"""Fit a `Trust` rule to recorded votes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from aps_dspy.base.values import Floats
from aps_dspy.selection.majority import Answers
from aps_dspy.selection.trust import Terms, Trust, evidence, form, state

CALL_PRICE = 0.015  # A further call must be expected to add this much to the chance of a right answer.
MIN_FORM_VOTES = 3
PRIOR = np.array([0, 0.5, 1, -1, 0, 0.5])  # With little data, the weights stay near a plain count.
PRIOR_STRENGTH = 3


def learn_trust(answers: Sequence[Answers], scores: Floats, quality: Floats) -> Trust:
    """Each row is one input's votes in the order asked. `quality` is from 0 for wrong to 1 for right."""
    inputs, k = quality.shape
    terms, right = np.zeros((inputs, k, k, len(PRIOR))), np.zeros((inputs, k, k))
    forms = _Forms(answers, quality)
    for i, (votes, ranked) in enumerate(zip(answers, scores.tolist(), strict=True)):
        odds = forms.without(i)
        for asked in range(k):
            for place, found in evidence(votes[: asked + 1], ranked, odds).items():
                terms[i, asked, place], right[i, asked, place] = found, quality[i, place]
    weights = _fit_weights(terms, right / right.sum(axis=2, keepdims=True).clip(1))
    return Trust(weights=tuple(weights), forms=forms.common(), worth=_fit_worth(_chances(terms, weights)))


class _Forms:
    """How often each form of answer is right. Every input counts once, however many votes it has."""

    def __init__(self, answers: Sequence[Answers], quality: Floats) -> None:
        self.mean = float(quality.mean().clip(0.01, 0.99))
        self.rows: list[dict[str, Floats]] = [defaultdict(lambda: np.zeros(2)) for _ in answers]
        self.totals: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
        for row, votes, rights in zip(self.rows, answers, quality, strict=True):
            for answer, right in zip(votes, rights, strict=True):
                for counts in (row, self.totals) if answer is not None else ():
                    counts[form(answer or "")] += np.array([right, 1]) / len(votes)
        self.least = MIN_FORM_VOTES / quality.shape[1]

    def without(self, row: int) -> dict[str, float]:
        """For training on a row, which must not vouch for itself."""
        return {name: self._odds(self.totals[name] - own) for name, own in self.rows[row].items()}

    def common(self) -> dict[str, float]:
        return {name: odds for name, counts in sorted(self.totals.items()) if (odds := self._odds(counts))}

    def _odds(self, counts: Floats) -> float:
        if counts[1] < self.least - 1e-9:
            return 0
        return float(logit((counts[0] + self.mean) / (counts[1] + 1)) - logit(self.mean))


def _chances(terms: Floats, weights: Floats) -> Floats:
    odds = np.exp((terms @ weights).clip(max=50)) * terms[..., 0]
    return odds / (1 + odds.sum(axis=2, keepdims=True))


def _fit_weights(terms: Floats, right: Floats) -> Floats:
    k, flat = terms.shape[1], terms.reshape(-1, len(PRIOR))
    observed = right.ravel() @ flat

    def loss(weights: Floats) -> tuple[float, Floats]:
        chances, drift = _chances(terms, weights), weights - PRIOR
        misfit = -np.log((1 - chances.sum(axis=2)).clip(1e-12)).sum() - observed @ weights
        slope = chances.ravel() @ flat - observed
        return misfit / k + PRIOR_STRENGTH * drift @ drift / 2, slope / k + PRIOR_STRENGTH * drift

    return minimize(loss, PRIOR, jac=True, method="L-BFGS-B").x


def _fit_worth(chances: Floats) -> tuple[Terms, ...]:
    """Optimal stopping by backward induction: regress what going on gained, from the last vote to the first.

    Gains are measured in the model's own chances, which are far less noisy than right and wrong.
    """
    inputs, k, _ = chances.shape
    rows, ends, worth = np.arange(inputs), np.full(inputs, k - 1), []
    for vote in reversed(range(k - 1)):
        final, now = chances[rows, ends], chances[:, vote]
        gains = final.max(axis=1) - final[rows, now.argmax(axis=1)] - CALL_PRICE * (ends - vote)
        states, answered = np.array([state(row) for row in now.tolist()]), now.any(axis=1)
        x = states[answered]
        worth.append(np.linalg.solve(x.T @ x + 1e-3 * np.eye(x.shape[1]), x.T @ gains[answered]))
        ends = np.where(answered & (states @ worth[-1] <= 0), vote, ends)
    return tuple(tuple(weights) for weights in reversed(worth))
