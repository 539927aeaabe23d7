"""Is A better than B? One paired test says what may be claimed, and one estimate what should be chosen.

They differ because a choice must be made even where nothing can be shown. Scores are NaN for a gap.
"""

from statistics import NormalDist

import numpy as np

from aps_dspy.base.values import Floats, Frozen

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)

# The prior belief about a change, in standard deviations of its difference from what it would replace. Both
# numbers were set with `python -m benchmarks.original`, which reads training rows only.
USUAL_LOSS = 0.1  # Most changes are a little worse: about 5 points, where a quarter of the answers change.
USUAL_SPREAD = 0.04  # Half lie within this of that loss. The tails are Cauchy's: a few changes are huge.
ERRORS = np.linspace(-6, 6, 241)  # In standard errors. The posterior is summed over these.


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


def estimated_lead(scores: Floats, default: Floats) -> float:
    """How much better `scores` will be than `default` on new inputs: the posterior mean of their difference.

    A small lead on few inputs is mostly luck, so it is shrunk to below zero, and the default stays. A large
    lead, or one on many inputs, is taken almost at face value. Both scores run from 0 to 1.
    """
    if unpaired(np.column_stack([scores, default])):
        ours, theirs = scores[~np.isnan(scores)], default[~np.isnan(default)]
        lead, variance = ours.mean() - theirs.mean(), ours.var() + theirs.var()
        count = 2 / (1 / len(ours) + 1 / len(theirs))
        largest = np.ptp(np.concatenate([ours, theirs]))
    else:
        differences = (scores - default)[~np.isnan(scores - default)]
        differences = differences if len(differences) else np.zeros(1)
        lead, variance, count = differences.mean(), differences.var(), len(differences)
        largest = np.abs(differences).max()
    # One more input is taken to differ, so that a few equal differences don't pass for certainty.
    deviation = np.sqrt(variance + (largest or 1) ** 2 / count)
    effects = lead / deviation + ERRORS / np.sqrt(count)
    posterior = np.exp(-(ERRORS**2) / 2) / (1 + ((effects + USUAL_LOSS) / USUAL_SPREAD) ** 2)
    return float(deviation * np.average(effects, weights=posterior))


def unpaired(scores: Floats) -> bool:
    """Whether the columns were mostly run on different inputs, as in the log of an A/B test."""
    known = ~np.isnan(scores)
    alone = known & (known.sum(axis=1, keepdims=True) == 1)
    return bool((2 * alone.sum(axis=0) > known.sum(axis=0)).sum() > 1)


def score_text(score: float, percent: bool, sign: str = "") -> str:
    """A score for people: in points if scores lie between 0 and 1, and otherwise to four digits."""
    return f"{100 * score:{sign}z.1f}" if percent else f"{score:{sign}z.4g}"
