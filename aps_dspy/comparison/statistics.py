"""Each method's score and cost, and the paired differences between methods."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.comparison.records import Trial
from aps_dspy.inputs.duplicates import group_means
from aps_dspy.outcomes.outcome import Status
from aps_dspy.report import Interval, mean_interval, paired_gain

ALPHA = 0.05
RESAMPLES = 9999
BATCH = 500  # Resamples that are held in memory at once.


class Summary(NamedTuple):
    """One method's score and cost. RunCosts are means over seeds, and counts are totals.

    `calls`, `tokens` and `dollars` are for one test input. Dollars are None where a price is unknown.
    """

    method: str
    score: Interval | None  # None if every request failed.
    by_seed: list[float]
    compile_calls: float
    compile_tokens: float
    calls: float
    tokens: float
    unanswered: int
    cut_off: int
    failed: int
    compile_dollars: float | None = None
    dollars: float | None = None


class Difference(NamedTuple):
    """`better` scored at least as high as `worse` on the items that both have a score for."""

    better: str
    worse: str
    gain: Interval
    wins: int
    losses: int
    test: str
    p: float
    adjusted_p: float = 1

    @property
    def significant(self) -> bool:
        return self.adjusted_p < ALPHA

    def against(self, method: str) -> str:
        return self.worse if self.better == method else self.better


def item_scores(trials: Sequence[Trial]) -> Floats:
    """Each item's mean over the seeds, which share their items and so are no independent evidence."""
    scores = np.array([[outcome.score for outcome in trial.outcomes] for trial in trials], dtype=float)
    return np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)


def summarise(trials: Sequence[Trial], groups: NDArray[np.intp]) -> Summary:
    """The trials of one method. Items of one group are averaged, and count as one input."""
    scores = _distinct_scores(trials, groups)
    outcomes = [outcome for trial in trials for outcome in trial.outcomes]
    scored = [outcome for outcome in outcomes if outcome.score is not None]
    by_seed = [_distinct_scores([trial], groups) for trial in trials]
    return Summary(
        method=trials[0].method,
        score=mean_interval(scores, min(scores.min(), 0), max(scores.max(), 1)) if scored else None,
        by_seed=[float(seed.mean()) if len(seed) else np.nan for seed in by_seed],
        compile_calls=fmean(trial.compile.calls for trial in trials),
        compile_tokens=fmean(trial.compile.input_tokens + trial.compile.output_tokens for trial in trials),
        calls=fmean([outcome.calls for outcome in scored] or [0]),
        tokens=fmean([outcome.input_tokens + outcome.output_tokens for outcome in scored] or [0]),
        unanswered=sum(outcome.answer is None for outcome in scored),
        cut_off=sum(outcome.status is Status.CUT_OFF for outcome in scored),
        failed=len(outcomes) - len(scored),
        compile_dollars=_mean_if_known([trial.compile.dollars for trial in trials]),
        dollars=_mean_if_known([outcome.dollars for outcome in scored]),
    )


def _distinct_scores(trials: Sequence[Trial], groups: NDArray[np.intp]) -> Floats:
    scores = group_means(item_scores(trials), groups)
    return scores[~np.isnan(scores)]


def _mean_if_known(dollars: list[float | None]) -> float | None:
    known = [amount for amount in dollars if amount is not None]
    return fmean(known) if known and len(known) == len(dollars) else None


def differences(scores: dict[str, Floats]) -> list[Difference]:
    """Every pair of methods, given each one's score on each distinct input."""
    pairs = [
        _difference(a, b, scores)
        for a, b in combinations(scores, 2)
        if not np.isnan(scores[a] - scores[b]).all()
    ]
    return corrected(pairs)


def corrected(pairs: Sequence[Difference]) -> list[Difference]:
    """With p-values that are adjusted for making all these tests."""
    adjusted = _holm(np.array([pair.p for pair in pairs]))
    return [pair._replace(adjusted_p=float(p)) for pair, p in zip(pairs, adjusted, strict=True)]


def _holm(p_values: Floats) -> Floats:
    """Holm's (1979) correction for many tests: the smallest of n is multiplied by n, the next by n - 1..."""
    order = np.argsort(p_values)
    multipliers = np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * multipliers)  # They keep their order.
    return adjusted.clip(max=1)


def _difference(a: str, b: str, scores: dict[str, Floats]) -> Difference:
    from scipy.stats import binomtest

    both = ~np.isnan(scores[a] - scores[b])
    gaps = (scores[a] - scores[b])[both]
    if gaps.sum() < 0:
        a, b, gaps = b, a, -gaps
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    right_or_wrong = np.isin([scores[a][both], scores[b][both]], (0, 1)).all()
    if right_or_wrong:
        p = binomtest(wins, wins + losses).pvalue if wins else 1
        return Difference(a, b, paired_gain(gaps), wins, losses, "exact McNemar", float(p))
    gain, p = _bootstrap(gaps)
    # A bootstrap is overconfident when few items differ, so a test of their signs must agree.
    p = min(max(p, _sign_flip_p(gaps)), 1)
    return Difference(a, b, gain, wins, losses, "paired bootstrap", float(p))


def _bootstrap(gaps: Floats) -> tuple[Interval, float]:
    """The percentile interval of a mean that is at least zero, and its two-sided p-value."""
    from scipy.stats import bootstrap

    mean = gaps.mean()
    if not np.ptp(gaps):
        return Interval(mean=mean, low=mean, high=mean), 0
    drawn = bootstrap((gaps,), np.mean, n_resamples=RESAMPLES, batch=BATCH, method="percentile", rng=0)
    low, high = drawn.confidence_interval
    without_gain = (drawn.bootstrap_distribution <= 0).sum()
    return Interval(mean=mean, low=low, high=high), 2 * (without_gain + 1) / (RESAMPLES + 1)


def _sign_flip_p(gaps: Floats) -> float:
    """On right-or-wrong scores this is McNemar's exact test."""
    from scipy.stats import permutation_test

    if len(differing := gaps[gaps != 0]) < 2:
        return 1
    return permutation_test(
        (differing,), np.mean, permutation_type="samples", n_resamples=RESAMPLES, batch=BATCH, rng=0
    ).pvalue
