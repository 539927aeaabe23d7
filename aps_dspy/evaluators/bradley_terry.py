"""The preference loss on frozen features: a bias for each prompt and an input-by-prompt term."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.preferences import preference_pairs
from aps_dspy.evaluators.ridge import Basis, Fit

SHRINKAGES = (0.1, 0.5, 2.5)
COMPONENTS = 64
FOLDS = 5


def bradley_terry(basis: Basis, scores: Floats, targets: Floats, shrinkage: float, seed: int) -> Fit:
    """Its output is scaled to `targets`, so that its error compares with ridge's."""
    x = np.column_stack([np.ones(len(scores)), basis.coordinates[:, :COMPONENTS]])
    weights = _solve(x, scores, shrinkage)
    folds = np.random.default_rng(seed).permutation(len(x)) % FOLDS
    held_out = np.zeros_like(targets)
    for fold in range(FOLDS):
        rest = folds != fold
        held_out[~rest] = x[~rest] @ _solve(x[rest], scores[rest], shrinkage)
    scale = max(float(np.vdot(held_out, targets) / (np.vdot(held_out, held_out) + 1e-12)), 1e-6)
    padded = np.pad(weights[1:], ((0, len(basis.variances) + 1 - len(weights)), (0, 0)))
    error = float(np.mean((targets - scale * held_out) ** 2))
    return Fit(basis, scale * padded, scale * weights[0], scale * held_out, error)


def _solve(x: Floats, scores: Floats, shrinkage: float) -> Floats:
    start = np.zeros((x.shape[1], scores.shape[1]))
    rows, good, bad = preference_pairs(scores).T
    share = 1 / np.bincount(rows)[rows]  # Each input weighs the same, however many pairs it has.
    good, bad = rows * scores.shape[1] + good, rows * scores.shape[1] + bad
    penalty = np.array([0.1] + [shrinkage] * (x.shape[1] - 1))[:, None]
    unit = 1 / np.sqrt(penalty + (x**2).sum(axis=0)[:, None] / (4 * scores.shape[1]))  # Evens out the steps.

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(start.shape) * unit
        predicted = (x @ weights).ravel()
        gaps = predicted[good] - predicted[bad]
        pull = share * expit(-gaps)
        slope = np.bincount(bad, pull, scores.size) - np.bincount(good, pull, scores.size)
        gradient = x.T @ slope.reshape(scores.shape) + penalty * weights
        return share @ np.logaddexp(0, -gaps) + (penalty * weights**2).sum() / 2, (gradient * unit).ravel()

    found = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"ftol": 1e-5})
    return found.x.reshape(start.shape) * unit
