"""The closed forms and gradients that we write ourselves, against independent computations."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from aps_dspy.evaluators.gaps import fill
from aps_dspy.evaluators.preferences import PreferenceLoss
from aps_dspy.evaluators.ridge import FeatureSpace, constant_error, ridge


@pytest.mark.parametrize("width", [6, 50], ids=["tall", "wide"])
@pytest.mark.parametrize("shrinkage", [0.3, 30])
def test_ridge_and_its_leave_one_out_predictions_match_scikit_learn(width, shrinkage):
    rng = np.random.default_rng(0)
    blocks = {
        kind: rng.normal(2, size, (24, width)).astype("f") for kind, size in (("words", 1), ("embeddings", 5))
    }
    targets = rng.normal(size=(24, 3))
    targets[10:, 1] = targets[::2, 2] = np.nan
    space = FeatureSpace(blocks)
    scaled = np.hstack(list(blocks.values())) * space.scales
    assert scaled.var(axis=0).sum() == pytest.approx(1)

    fit = ridge(space, targets, shrinkage)
    weights, bias = fit.space.on_features(fit.weights, fit.bias)
    predicted = bias + sum(blocks[kind] @ weights[kind] for kind in blocks)

    for column, values in enumerate(targets.T):
        known = ~np.isnan(values)
        expected = Ridge(shrinkage).fit(scaled[known], values[known]).predict(scaled)
        assert predicted[:, column] == pytest.approx(expected, abs=1e-3)
        expected[known] = cross_val_predict(Ridge(shrinkage), scaled[known], values[known], cv=LeaveOneOut())
        assert fit.held_out[:, column] == pytest.approx(expected, abs=1e-3)


def test_the_error_to_beat_is_that_of_the_other_rows_mean():
    targets = np.array([[1, 0], [2, np.nan], [6, 4]])
    misses = [1 - 4, 2 - 3.5, 6 - 1.5, 0 - 4, 4 - 0]
    assert constant_error(targets) == pytest.approx(np.mean(np.square(misses)))


def test_the_gradient_of_the_preference_loss_matches_finite_differences():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(20), rng.normal(size=(20, 3))])
    loss = PreferenceLoss(features, rng.choice([0, 0.4, 1, np.nan], (20, 5)), shrinkage=0.5)
    weights = rng.normal(size=(4, 5))
    numerical = approx_fprime(weights.ravel(), lambda flat: loss(flat.reshape(4, 5))[0])
    assert loss(weights)[1].ravel() == pytest.approx(numerical, abs=1e-4)
    assert np.abs(loss(loss.best_weights())[1]).max() < 0.02


def test_gaps_in_an_additive_grid_are_filled_exactly():
    whole = np.linspace(0, 1, 200)[:, None] + [0, 0.5, 1]
    gappy = whole.copy()
    gappy[5:, 1] = np.nan
    assert fill(gappy) == pytest.approx(whole, abs=1e-6)
