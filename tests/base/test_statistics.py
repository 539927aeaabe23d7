import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from aps_dspy.base.statistics import paired_gain, paired_p


@pytest.mark.parametrize(("wins", "losses"), [(5, 0), (6, 0), (9, 2), (10, 2), (30, 17), (31, 16)])
def test_an_interval_excludes_zero_when_the_exact_test_does(wins, losses):
    gain = paired_gain(np.array([1.0] * wins + [-1.0] * losses + [0.0] * 100))
    assert (gain.low > 0) == (binomtest(wins, wins + losses).pvalue < 0.05)


@given(st.lists(st.integers(-3, 10), min_size=1, max_size=40), st.sampled_from([1, -1]))
def test_the_interval_and_the_p_value_never_disagree(tenths, sign):
    differences = sign * np.array(tenths) / 10
    gain = paired_gain(differences)
    assert (gain.low > 0 or gain.high < 0) == (paired_p(differences) < 0.05)
