from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import check_grad
from sklearn.linear_model import LogisticRegression

from aps_dspy import Outcome
from aps_dspy.selection import Policy, Strategy, replay
from aps_dspy.selection.logit import Options, fit_logit, logit_loss
from tests.tables import EASY, WORDS, changed, drive, simulated

WORLD = {"easy": [0.9, 0.8, 0.7], "hard": [0.5, 0.3, 0.2], "dollars": [10, 1, 1]}
SETTINGS = [{}, {"k": 3}, {"k": 3, "voting": "majority"}, {"budget": 0.5}, {"k": 3, "budget": 0.5}]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_confidence_matches_the_score_on_new_inputs(settings):
    policy = Strategy(WORDS, **settings).fit(simulated(**WORLD, inputs=500))
    runs = replay(policy, simulated(**WORLD, inputs=3000, seed=1))
    bins = np.array_split(np.argsort(runs.confidence), 5)
    assert np.mean([abs((runs.confidence - runs.scores)[rows].mean()) for rows in bins]) < 0.05
    assert runs.scores[bins[-1]].mean() > runs.scores[bins[0]].mean() + 0.25


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_live_input_goes_as_its_replay_does(settings):
    policy, new = Strategy(WORDS, **settings).fit(simulated(**WORLD)), simulated(**WORLD, inputs=40, seed=1)
    new = changed(new, lambda i, j, cell: replace(cell, answer=None) if (i + j) % 5 == 0 else cell)
    runs = replay(policy, new)
    for i, text in enumerate(new.inputs):
        cascade = drive(policy.cascade(text), new.answers[i])
        assert sorted(cascade.answers) == list(np.flatnonzero(runs.asked[i]))
        assert new.scores[i, cascade.winner] == runs.scores[i]
        assert cascade.confidence == pytest.approx(runs.confidence[i], abs=1e-4)


def test_the_luck_of_the_best_variant_is_not_taken_for_skill():
    world = {"easy": [0.05] + [0.5] * 8, "inputs": 40}
    policies = [Strategy(WORDS).fit(simulated(**world, seed=seed)) for seed in range(15)]
    new = simulated(**world, seed=99)
    assert np.mean([replay(policy, new).confidence.mean() for policy in policies]) == pytest.approx(
        0.5, abs=0.06
    )


def test_confidence_is_in_the_metrics_own_units():
    table = changed(simulated([0.75, 0.2]), lambda i, j, cell: replace(cell, score=8 * cell.score - 2))
    assert replay(Strategy(WORDS).fit(table), table).confidence.mean() == pytest.approx(4, abs=0.5)


def test_a_policy_that_learned_nothing_gives_no_confidence():
    assert drive(Policy.fixed([""]).cascade(""), ["7"]).confidence is None


def test_the_gradient_of_the_logit_loss_matches_finite_differences():
    rng = np.random.default_rng(0)
    options = Options(rng.normal(size=(30, 4)), np.arange(30) // 3, rng.random(30) / 3)
    rest = options, rng.normal(size=4), rng.random(4)
    loss, gradient = (lambda w, part=part: logit_loss(w, *rest)[part] for part in (0, 1))
    assert check_grad(loss, gradient, rng.normal(size=4)) < 1e-4


def test_with_one_option_the_logit_is_scikit_learns():
    rng = np.random.default_rng(0)
    terms, right = rng.normal(size=(50, 2)), rng.integers(2, size=50)
    ours = fit_logit(Options(terms, np.arange(50), right), {"a": 0, "b": 0}, strength=2)
    theirs = LogisticRegression(C=1 / 2, fit_intercept=False, tol=1e-8).fit(terms, right).coef_[0]
    assert list(ours.values()) == pytest.approx(theirs, abs=1e-4)


def test_a_label_that_is_seldom_wrong_gets_more_confidence():
    def as_labels(i, j, cell):
        return Outcome(1.0, "no") if i % 3 == 0 else replace(cell, answer="yes")

    policy = Strategy(WORDS).fit(changed(simulated([0.5, 0.1]), as_labels))
    no, yes = (drive(policy.cascade(EASY), [answer] * 2).confidence for answer in ("no", "yes"))
    assert no > 0.9 and yes == pytest.approx(0.5, abs=0.1)
