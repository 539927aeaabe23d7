"""The preference loss on frozen features: a bias for each variant and an input-by-variant term.

In the model of Bradley and Terry (1952), the chance that one variant is preferred to another is the logistic
function of the difference of their scores. It is the paper's equation 5, here with a ridge penalty.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.preferences import pair_weights, preference_pairs
from aps_dspy.evaluators.ridge import TINY, Basis, Fit, squared_error

SHRINKAGES = (0.1, 0.5, 2.5)
BIAS_SHRINKAGE = 0.1  # Keeps the bias finite for a variant that never loses.
COMPONENTS = 64  # The largest ones, which bounds the time of each step.
FOLDS = 5
TOLERANCE = 1e-5  # The search ends when a step lowers the loss by a smaller share.
MAX_CURVATURE = 0.25  # Of the logistic loss.


class PreferenceLoss:
    """The penalised loss over every pair of a good and a bad variant.

    `features` is inputs by features, and its first column is all ones. `scores` is inputs by variants.
    Weights are features by variants.
    """

    def __init__(self, features: Floats, scores: Floats, shrinkage: float) -> None:
        self.features, self.shape = features, scores.shape
        pairs = preference_pairs(scores)
        self.shares = pair_weights(pairs)
        rows, good, bad = pairs.T
        self.good_cells = np.ravel_multi_index((rows, good), self.shape)
        self.bad_cells = np.ravel_multi_index((rows, bad), self.shape)
        self.penalty = np.full((features.shape[1], 1), float(shrinkage))
        self.penalty[0] = BIAS_SHRINKAGE

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """The loss and its gradient."""
        predicted = (self.features @ weights).ravel()
        leads = predicted[self.good_cells] - predicted[self.bad_cells]
        loss = self.shares @ np.logaddexp(0, -leads) + (self.penalty * weights**2).sum() / 2

        # Each pair pulls its good cell up and its bad cell down, by the chance that it is misordered.
        pull = self.shares * expit(-leads)
        up = np.bincount(self.good_cells, pull, minlength=predicted.size)
        down = np.bincount(self.bad_cells, pull, minlength=predicted.size)
        return loss, self.features.T @ (down - up).reshape(self.shape) + self.penalty * weights

    def best_weights(self) -> Floats:
        """Minimise with L-BFGS, in units that even out the curvature, where it needs far fewer steps."""
        shape = self.features.shape[1], self.shape[1]
        curvature = MAX_CURVATURE * (self.features**2).sum(axis=0)[:, None] / self.shape[1] + self.penalty
        unit = 1 / np.sqrt(curvature)

        def in_units(flat: Floats) -> tuple[float, Floats]:
            loss, gradient = self(flat.reshape(shape) * unit)
            return loss, (gradient * unit).ravel()

        start = np.zeros(shape).ravel()
        found = minimize(in_units, start, jac=True, method="L-BFGS-B", options={"ftol": TOLERANCE})
        return found.x.reshape(shape) * unit


def bradley_terry(basis: Basis, scores: Floats, targets: Floats, shrinkage: float, seed: int) -> Fit:
    """Fit the preferences in `scores`. It is scaled to `targets`, so its error compares with ridge's."""
    features = np.column_stack([np.ones(len(scores)), basis.coordinates[:, :COMPONENTS]])
    solution = PreferenceLoss(features, scores, shrinkage).best_weights()
    folds = np.random.default_rng(seed).permutation(len(scores)) % FOLDS
    held_out = np.zeros_like(targets)
    for fold in range(FOLDS):
        rest = folds != fold
        held_out[~rest] = (
            features[~rest] @ PreferenceLoss(features[rest], scores[rest], shrinkage).best_weights()
        )

    # The least-squares slope of the known targets on the predictions. A negative one would reverse the order.
    known = ~np.isnan(targets)
    predicted = held_out[known]
    scale = max(float(predicted @ targets[known] / (predicted @ predicted + TINY**2)), TINY)
    bias, on_largest = scale * solution[0], scale * solution[1:]
    weights = np.zeros((len(basis.variances), scores.shape[1]))
    weights[: len(on_largest)] = on_largest
    return Fit(basis, weights, bias, scale * held_out, squared_error(scale * held_out, targets))
