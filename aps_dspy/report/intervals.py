"""95% intervals that stay sound with few inputs."""

import numpy as np

from aps_dspy.base.values import Floats, Frozen

Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations.
UNSEEN = 3  # The rule of three: what n trials never showed may still come 3 times in n.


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


def paired_gain(differences: Floats, span: float = 1, inflation: float = 1) -> Interval:
    """The mean of paired differences, between scores whose range is `span`.

    It holds every mean that a score test with continuity correction would not reject. On right-or-wrong
    scores that is McNemar's test, which follows the exact one closely: 5 wins and no loss are not enough.
    `inflation` multiplies the variance, for differences that are not independent.
    """
    count, mean, z = len(differences), differences.mean(), Z * inflation**0.5
    step = (np.abs(differences).max() or span) / count  # The continuity correction: one input's worth.
    half = 2 * span  # With so few inputs, the test rejects nothing.
    if count > z**2:
        # The larger root of (half - step)² = z² (variance + half²) / count.
        root = np.sqrt(count * step**2 + (count - z**2) * differences.var())
        half = (count * step + z * root) / (count - z**2)
    half = max(half, UNSEEN * step)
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
