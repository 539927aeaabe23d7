"""95% intervals that stay sound with few inputs."""

import numpy as np

from aps_dspy.base.values import Floats, Frozen

Z = 1.959964


class Interval(Frozen):
    mean: float
    low: float
    high: float


def mean_interval(scores: Floats, lowest: float = 0, highest: float = 1) -> Interval:
    """Agresti and Coull's interval: two more scores at each end of the range, so 10 of 10 is not certain."""
    padded = np.concatenate([scores, [lowest, lowest, highest, highest]])
    centre, half = padded.mean(), Z * padded.std() / np.sqrt(len(padded))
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
    step, room = (np.abs(differences).max() or span) / count, count - z**2
    half = 2 * span
    if room > 0:
        half = (count * step + z * np.sqrt(count * step**2 + room * differences.var())) / room
    half = max(half, 3 * step)  # A difference that was never seen may still come three times in this many.
    return Interval(mean=mean, low=max(mean - half, -span), high=min(mean + half, span))


def score_text(score: float, percent: bool, sign: str = "") -> str:
    return f"{100 * score:{sign}z.1f}" if percent else f"{score:{sign}z.4g}"
