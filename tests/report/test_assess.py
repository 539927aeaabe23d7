import numpy as np
import pytest
from scipy.stats import binomtest

from aps_dspy import Outcome, OutcomeTable
from aps_dspy.report import paired_gain
from tests.fakes import aps, student


def luck(seed, repeats=1):
    rng = np.random.default_rng(seed)
    texts = [" ".join(map(str, rng.integers(10**6, size=4))) for _ in range(40)]
    rows = [[Outcome(float(score)) for score in rng.integers(2, size=6)] for _ in texts]
    return OutcomeTable(texts * repeats, ["", *"abcde"], rows * repeats)


def test_luck_is_seldom_claimed_as_a_gain():
    assert sum(aps().fit(student(), luck(seed)).report.gain_claimed for seed in range(40)) <= 3


def test_repeating_the_inputs_adds_no_evidence():
    once, often = (aps().fit(student(), luck(0, repeats)).report.assessment for repeats in (1, 4))
    assert often.scored_inputs == 40 and often.gain_over_original == once.gain_over_original


@pytest.mark.parametrize(("wins", "losses"), [(5, 0), (6, 0), (9, 2), (10, 2), (30, 17), (31, 16)])
def test_an_interval_excludes_zero_when_the_exact_test_does(wins, losses):
    gain = paired_gain(np.array([1.0] * wins + [-1.0] * losses + [0.0] * 100))
    assert (gain.low > 0) == (binomtest(wins, wins + losses).pvalue < 0.05)
