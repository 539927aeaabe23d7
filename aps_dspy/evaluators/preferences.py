"""The paper's preference data, and its loss on frozen features.

On each input, every good variant is preferred to every bad one. In the model of Bradley and Terry (1952), the
chance of a preference is the logistic function of the difference of two scores. It is the paper's equation 5,
here with a ridge penalty. scikit-learn's logistic regression on the pairs gives the same, 100 times slower.
"""

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import expit

from aps_dspy.base.statistics import unpaired
from aps_dspy.base.values import Floats
from aps_dspy.evaluators.gaps import advantages
from aps_dspy.evaluators.ridge import TINY, FeatureSpace, LinearFit, squared_error

PREFERENCE_SHRINKAGES = (0.1, 0.5, 2.5)
BIAS_SHRINKAGE = 0.1  # Keeps the bias finite for a variant that never loses.
COMPONENTS = 64  # The largest ones, which bounds the time of each step.
FOLDS = 5
TOLERANCE = 1e-5  # The search ends when a step lowers the loss by a smaller share.
MAX_CURVATURE = 0.25  # Of the logistic loss.


def good_and_bad(scores: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Masks of the cells above, and at or below, the midpoint of their row's scores.

    A missing cell is neither, and nor is any cell of a row whose scores are all equal. The paper gives
    no value for its threshold. For right-or-wrong scores, any would give these masks.
    """
    high = np.fmax.reduce(scores, axis=1, keepdims=True)
    low = np.fmin.reduce(scores, axis=1, keepdims=True)
    midpoint = (high + low) / 2
    return (scores > midpoint) & (high > low), (scores <= midpoint) & (high > low)


def informative(scores: Floats) -> NDArray[np.bool_]:
    """Which inputs tell the variants apart."""
    return good_and_bad(scores)[0].sum(axis=1) > 0


def variants_differ(scores: Floats) -> bool:
    """Whether there is anything to choose by: an input that tells variants apart, or else unequal means."""
    if unpaired(scores):
        return bool(np.nanmax(scores) > np.nanmin(scores))
    return bool(informative(scores).any())


def preference_pairs(scores: Floats) -> NDArray[np.intp]:
    """One row of (input, good variant, bad variant) for each preference."""
    good, bad = good_and_bad(scores)
    return np.argwhere(good[:, :, None] & bad[:, None, :])


def pair_weights(pairs: NDArray[np.intp]) -> Floats:
    """A weight for each pair, so that each input weighs 1 however many pairs it has."""
    inputs = pairs[:, 0]
    return 1 / np.bincount(inputs)[inputs]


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
        found = scipy.optimize.minimize(
            in_units, start, jac=True, method="L-BFGS-B", options={"ftol": TOLERANCE}
        )
        return found.x.reshape(shape) * unit


def bradley_terry(space: FeatureSpace, scores: Floats, shrinkage: float, seed: int) -> LinearFit:
    """LinearFit the preferences in `scores`. The result is scaled to predict each variant's advantage."""
    targets = advantages(scores)
    features = np.column_stack([np.ones(len(scores)), space.coordinates[:, :COMPONENTS]])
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
    weights = np.zeros((len(space.variances), scores.shape[1]))
    weights[: len(on_largest)] = on_largest
    return LinearFit(space, weights, bias, scale * held_out, squared_error(scale * held_out, targets))
