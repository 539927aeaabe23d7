"""Each method's score and cost, and the paired differences between methods."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.comparison.records import Trial
from aps_dspy.outcomes.table import Status
from aps_dspy.report import Interval, mean_interval, paired_gain

ALPHA = 0.05
RESAMPLES = 9999


class Summary(NamedTuple):
    """Costs are means over seeds, and counts are totals."""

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


def summarise(trials: Sequence[Trial]) -> Summary:
    scores = item_scores(trials)
    scores = scores[~np.isnan(scores)]
    outcomes = [outcome for trial in trials for outcome in trial.outcomes]
    scored = [outcome for outcome in outcomes if outcome.score is not None]
    return Summary(
        method=trials[0].method,
        score=mean_interval(scores, min(scores.min(), 0), max(scores.max(), 1)) if scored else None,
        by_seed=[
            fmean([o.score for o in trial.outcomes if o.score is not None] or [np.nan]) for trial in trials
        ],
        compile_calls=fmean(trial.compile.calls for trial in trials),
        compile_tokens=fmean(trial.compile.input_tokens + trial.compile.output_tokens for trial in trials),
        calls=fmean([outcome.calls for outcome in scored] or [0]),
        tokens=fmean([outcome.input_tokens + outcome.output_tokens for outcome in scored] or [0]),
        unanswered=sum(outcome.answer is None for outcome in scored),
        cut_off=sum(outcome.status is Status.CUT_OFF for outcome in scored),
        failed=len(outcomes) - len(scored),
    )


def differences(scores: dict[str, Floats]) -> list[Difference]:
    """Every pair of methods, with Holm's correction over all the pairs."""
    from statsmodels.stats.multitest import multipletests

    pairs = [
        _difference(a, b, scores)
        for a, b in combinations(scores, 2)
        if not np.isnan(scores[a] - scores[b]).all()
    ]
    adjusted = multipletests([pair.p for pair in pairs], method="holm")[1] if pairs else []
    return [pair._replace(adjusted_p=float(p)) for pair, p in zip(pairs, adjusted, strict=True)]


def _difference(a: str, b: str, scores: dict[str, Floats]) -> Difference:
    from scipy.stats import binomtest, bootstrap

    both = ~np.isnan(scores[a] - scores[b])
    gaps = (scores[a] - scores[b])[both]
    if gaps.sum() < 0:
        a, b, gaps = b, a, -gaps
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    if np.isin([scores[a][both], scores[b][both]], (0, 1)).all():
        p = binomtest(wins, wins + losses).pvalue if wins else 1
        return Difference(a, b, paired_gain(gaps), wins, losses, "exact McNemar", float(p))
    gain, p = Interval(mean=gaps.mean(), low=gaps.mean(), high=gaps.mean()), 0.0
    if np.ptp(gaps):
        drawn = bootstrap((gaps,), np.mean, n_resamples=RESAMPLES, batch=500, method="percentile", rng=0)
        gain = Interval(
            mean=gaps.mean(), low=drawn.confidence_interval.low, high=drawn.confidence_interval.high
        )
        p = 2 * ((drawn.bootstrap_distribution <= 0).sum() + 1) / (RESAMPLES + 1)
    # A bootstrap is overconfident when few items differ, so a test of their signs must agree.
    return Difference(a, b, gain, wins, losses, "paired bootstrap", float(min(max(p, _sign_flip_p(gaps)), 1)))


def _sign_flip_p(gaps: Floats) -> float:
    """On right-or-wrong scores this is McNemar's exact test."""
    from scipy.stats import permutation_test

    if len(differing := gaps[gaps != 0]) < 2:
        return 1
    return permutation_test(
        (differing,), np.mean, permutation_type="samples", n_resamples=RESAMPLES, batch=500, rng=0
    ).pvalue
