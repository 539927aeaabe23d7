"""The numbers in a grid's table: each method's mean and spread over seeds, and which gaps are real."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from aps_dspy.comparison.findings import Findings
from aps_dspy.comparison.places import Place
from aps_dspy.comparison.statistics import Difference, Summary, corrected


class Score(NamedTuple):
    """One cell of the table.

    Attributes:
        mean: Over distinct test inputs and seeds.
        deviation: The sample standard deviation over seeds. None for a single trial.
        percent: Whether scores lie between 0 and 1, and so print as percentages.
        is_best: Whether no row of this model scores higher in this column.
        is_beaten: Whether it is significantly below a row that is best.
    """

    mean: float
    deviation: float | None
    percent: bool
    is_best: bool = False
    is_beaten: bool = False


class Line(NamedTuple):
    """One method on one model. The costs are for one input, averaged over the data sets.

    `scores` has every data set, with None where the method did not run or every request failed.
    `average` is None unless it has a score for each, and all are percentages.
    """

    model: str
    method: str
    scores: dict[str, Score | None]
    average: Score | None
    calls: float
    dollars: float | None


def score_lines(comparisons: Mapping[Place, Findings], methods: Sequence[str]) -> list[Line]:
    """A line for each of `methods` on each model where it ran."""
    pairs = _corrected_together(comparisons)
    columns = {place: _column(results, methods, pairs[place]) for place, results in comparisons.items()}
    data_sets = list(dict.fromkeys(place.data for place in comparisons))
    lines = []
    for model in dict.fromkeys(place.model for place in comparisons):
        of_model = [
            s for place, found in comparisons.items() if place.model == model for s in found.summaries
        ]
        for method in methods:
            if summaries := [summary for summary in of_model if summary.method == method]:
                scores = {name: columns.get(Place(name, model), {}).get(method) for name in data_sets}
                lines.append(_line(model, scores, summaries))
    return lines


def _corrected_together(comparisons: Mapping[Place, Findings]) -> dict[Place, list[Difference]]:
    """Each column is one more chance of a false finding, so the correction covers every pair in the grid."""
    pairs = iter(corrected([pair for results in comparisons.values() for pair in results.differences]))
    return {place: [next(pairs) for _ in results.differences] for place, results in comparisons.items()}


def _column(results: Findings, methods: Sequence[str], pairs: Sequence[Difference]) -> dict[str, Score]:
    scores = {
        summary.method: Score(summary.score.mean, _deviation(summary.by_seed), results.percent)
        for summary in results.summaries
        if summary.score and summary.method in methods
    }
    highest = max((score.mean for score in scores.values()), default=0)
    best = {name for name, score in scores.items() if np.isclose(score.mean, highest, rtol=1e-9, atol=0)}
    beaten = {pair.worse for pair in pairs if pair.significant and pair.better in best}
    return {name: s._replace(is_best=name in best, is_beaten=name in beaten) for name, s in scores.items()}


def _line(model: str, scores: dict[str, Score | None], summaries: Sequence[Summary]) -> Line:
    answered = [summary for summary in summaries if summary.score] or summaries
    dollars = [summary.dollars for summary in answered if summary.dollars is not None]
    return Line(
        model=model,
        method=summaries[0].method,
        scores=scores,
        average=_average(list(scores.values()), [summary.by_seed for summary in summaries]),
        calls=fmean(summary.calls for summary in answered),
        dollars=fmean(dollars) if len(dollars) == len(answered) else None,
    )


def _average(scores: Sequence[Score | None], by_seed: Sequence[Sequence[float]]) -> Score | None:
    """Each data set weighs the same. `by_seed` is data sets by seeds. The spread is of each seed's mean."""
    means = [score.mean for score in scores if score and score.percent]
    if len(means) < len(scores):
        return None
    has_same_seeds = len(set(map(len, by_seed))) == 1
    deviation = _deviation(np.mean(by_seed, axis=0).tolist()) if has_same_seeds else None
    return Score(fmean(means), deviation, percent=True)


def _deviation(by_seed: Sequence[float]) -> float | None:
    known = [score for score in by_seed if not np.isnan(score)]
    return float(np.std(known, ddof=1)) if len(known) > 1 else None
