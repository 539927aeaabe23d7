"""The trials of a comparison, each method's score and cost in them, and the differences between methods."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.note import Note
from aps_dspy.base.statistics import ALPHA, Interval, mean_interval, paired_gain, paired_p
from aps_dspy.base.values import Floats, Frozen
from aps_dspy.inputs.duplicates import group_means
from aps_dspy.outcomes.outcome import Outcome, Status
from aps_dspy.spending.spend import Spend


class Item(Frozen):
    """One test example. Its text is None in results that were made fit for publishing."""

    id: str
    input: str | None = None
    gold: str | None = None
    group: int | None = None  # Repeats and near duplicates share one. With None, the text decides.


class HeatMap(Frozen):
    """The mean training score of each variant in each cluster of inputs."""

    sizes: list[int]
    examples: list[str]  # The input nearest each centre.
    scores: list[list[float | None]]  # Clusters by variants; None where no such cell was run.


class Trial(Frozen):
    """One method under one seed. `outcomes` and `replies` follow the order of the items."""

    method: str
    seed: int
    compile: Spend
    answering: Spend | None = None  # For all the test items. Version 1 did not keep it.
    verdict: str | None = None
    notes: list[Note] = []
    prompts: list[str] = []  # The variants, in words.
    demos: int = 0
    heat_map: HeatMap | None = None
    outcomes: list[Outcome]
    replies: list[str] = []


class Summary(NamedTuple):
    """One method's score and cost. Costs are means over seeds, and counts are totals.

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
    p: float
    adjusted_p: float = 1

    @property
    def significant(self) -> bool:
        return self.adjusted_p < ALPHA

    def against(self, method: str) -> str:
        """The other of the two methods."""
        return self.worse if self.better == method else self.better


def input_scores(trials: Sequence[Trial], groups: NDArray[np.intp]) -> Floats:
    """One score for each distinct input, or NaN where its requests failed.

    Seeds share their items, and the items of a group are one input, so neither is independent evidence.
    """
    scores = np.array([[outcome.score for outcome in trial.outcomes] for trial in trials], dtype=float)
    return group_means(np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan), groups)


def summarise(trials: Sequence[Trial], groups: NDArray[np.intp]) -> Summary:
    """Of the trials of one method."""
    scores = _known(input_scores(trials, groups))
    by_seed = [_known(input_scores([trial], groups)) for trial in trials]
    outcomes = [outcome for trial in trials for outcome in trial.outcomes]
    scored = [outcome for outcome in outcomes if outcome.score is not None]
    return Summary(
        method=trials[0].method,
        score=mean_interval(scores, *_range(scores)) if scored else None,
        by_seed=[float(seed.mean()) if len(seed) else np.nan for seed in by_seed],
        compile_calls=fmean(trial.compile.calls for trial in trials),
        compile_tokens=fmean(trial.compile.input_tokens + trial.compile.output_tokens for trial in trials),
        calls=fmean([outcome.calls for outcome in scored] or [0]),
        tokens=fmean([outcome.input_tokens + outcome.output_tokens for outcome in scored] or [0]),
        unanswered=sum(outcome.answer is None for outcome in scored),
        cut_off=sum(outcome.status is Status.CUT_OFF for outcome in scored),
        failed=len(outcomes) - len(scored),
        compile_dollars=mean_dollars([trial.compile.dollars for trial in trials]),
        dollars=mean_dollars([outcome.dollars for outcome in scored]),
    )


def mean_dollars(dollars: Sequence[float | None]) -> float | None:
    """None if any is unknown."""
    known = [amount for amount in dollars if amount is not None]
    return fmean(known) if known and len(known) == len(dollars) else None


def paired_differences(scores: Mapping[str, Floats]) -> list[Difference]:
    """Of every two methods that have an input in common, given each one's `input_scores`."""
    low, high = _range(np.concatenate(list(scores.values())))
    pairs = []
    for a, b in combinations(scores, 2):
        if not len(gaps := _known(scores[a] - scores[b])):
            continue
        better, worse, gaps = (a, b, gaps) if gaps.sum() >= 0 else (b, a, -gaps)
        wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
        pairs.append(Difference(better, worse, paired_gain(gaps, high - low), wins, losses, paired_p(gaps)))
    return corrected(pairs)


def corrected(pairs: Sequence[Difference]) -> list[Difference]:
    """With Holm's (1979) correction: the smallest of n p-values is multiplied by n, the next by n - 1..."""
    p_values = np.array([pair.p for pair in pairs])
    order, adjusted = np.argsort(p_values), np.empty(len(pairs))
    multiplied = p_values[order] * np.arange(len(pairs), 0, -1)
    adjusted[order] = np.maximum.accumulate(multiplied).clip(max=1)  # They keep their order.
    return [pair._replace(adjusted_p=float(p)) for pair, p in zip(pairs, adjusted, strict=True)]


def _known(scores: Floats) -> Floats:
    return scores[~np.isnan(scores)]


def _range(scores: Floats) -> tuple[float, float]:
    """From 0 to 1, unless the scores show that the metric goes further."""
    return np.nanmin(scores, initial=0), np.nanmax(scores, initial=1)
