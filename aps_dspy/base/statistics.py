"""What may be claimed of scores: 95% intervals, and the one paired test behind reports and comparisons."""

from statistics import NormalDist

import numpy as np

from aps_dspy.base.values import Floats, Frozen

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)


class Interval(Frozen):
    """A mean with its 95% confidence interval."""

    mean: float
    low: float
    high: float


def mean_interval(scores: Floats, lowest: float = 0, highest: float = 1, inflation: float = 1) -> Interval:
    """Agresti and Coull's interval: two more scores at each end of the range, so 10 of 10 is not certain.

    `inflation` multiplies the variance, for scores that are not independent.
    """
    padded = np.concatenate([scores, [lowest, lowest, highest, highest]])
    centre, half = padded.mean(), Z * padded.std() * np.sqrt(inflation / len(padded))
    mean = scores.mean()
    return Interval(
        mean=mean, low=np.clip(centre - half, lowest, mean), high=np.clip(centre + half, mean, highest)
    )


def paired_p(differences: Floats) -> float:
    """The two-sided p-value of paired differences, by a score test with continuity correction.

    On right-or-wrong scores that is McNemar's test, which follows the exact one closely: 5 wins and no loss
    are not enough. It is below `ALPHA` just where `paired_gain` leaves out zero.
    """
    if not differences.any():
        return 1.0
    lead = max(abs(differences.sum()) - np.abs(differences).max(), 0)
    return 2 * NormalDist().cdf(-lead / np.linalg.norm(differences))


def paired_gain(differences: Floats, span: float = 1, inflation: float = 1) -> Interval:
    """The mean of paired differences, with every mean that the test of `paired_p` would not reject.

    `span` is the range of the scores. `inflation` multiplies the variance, for differences that are not
    independent.
    """
    count, mean, z = len(differences), differences.mean(), Z * inflation**0.5
    step = (np.abs(differences).max() or span) / count  # The continuity correction: one input's worth.
    half = 2 * span  # With so few inputs, the test rejects nothing.
    if count > z**2:
        # The larger root of (half - step)² = z² (variance + half²) / count.
        root = np.sqrt(count * step**2 + (count - z**2) * differences.var())
        half = (count * step + z * root) / (count - z**2)
    half = max(half, (1 + Z) * step)  # What these inputs never showed may still come about 3 times in them.
    return Interval(mean=mean, low=max(mean - half, -span), high=min(mean + half, span))


def unpaired_gain(ours: Interval, theirs: Interval, inflation: float = 1) -> Interval:
    """The difference of two means over different inputs, from their own intervals (Newcombe, 1998)."""
    mean = ours.mean - theirs.mean
    below = np.hypot(ours.mean - ours.low, theirs.high - theirs.mean) * inflation**0.5
    above = np.hypot(ours.high - ours.mean, theirs.mean - theirs.low) * inflation**0.5
    return Interval(mean=mean, low=mean - below, high=mean + above)


def score_text(score: float, percent: bool, sign: str = "") -> str:
    """A score for people: in points if scores lie between 0 and 1, and otherwise to four digits."""
    return f"{100 * score:{sign}z.1f}" if percent else f"{score:{sign}z.4g}"
