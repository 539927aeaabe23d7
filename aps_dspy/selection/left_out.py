"""The variants that are never selected: those that were run too seldom, and those that only guess.

If 6 inputs in 100 are fraud, always saying "fine" scores 94 and finds nothing. A mean hides that, so where
the answers are a closed set, the classes are looked at too.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from aps_dspy.answers.closed_set import is_closed
from aps_dspy.base.statistics import estimated_lead
from aps_dspy.base.values import Floats
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.estimates import estimates, is_hopeless, is_well_run
from aps_dspy.selection.voting import ScoreRange

UNKNOWN = ""


def seldom_run(table: OutcomeTable) -> list[int]:
    """The variants whose gaps are not worth having, since each gap costs a vote that row.

    They are those with few scores, unless they seem best all the same, and those that were dropped as
    hopeless.
    """
    if not (gaps := np.isnan(table.scores)).any() or gaps.all():
        return []
    quality = ScoreRange.of(table.scores).quality(table.by_input(table.scores))
    best = estimates(quality, table.variants).argmax()
    few, stopped = ~is_well_run(quality), (~table.was_run).sum(axis=0) > 0
    return [
        j
        for j, own in enumerate(quality.T)
        if j != best and (few[j] or (stopped[j] and _is_outdone(own, quality)))
    ]


def guessers(table: OutcomeTable) -> list[int]:
    """The variants that do no better than the commonest answer, and miss classes that the original finds."""
    if table.original is None or (classes := classes_of(table)) is None:
        return []
    # A rule that only answers when it is sure is no guesser, so each is judged where it gave an answer.
    abstained = np.array([[answer is None for answer in row] for row in table.answers])
    scores = np.where(abstained & ~abstained.all(axis=0), np.nan, table.scores)
    quality, classes = ScoreRange.of(table.scores).quality(table.by_input(scores)), classes[table.distinct]
    ((commonest, _),) = Counter(classes[classes != UNKNOWN]).most_common(1)
    guess, others = (classes == commonest).astype(float), classes != commonest
    # On the other classes, a guesser is nearer to the commonest answer than to the original.
    halfway = quality[others, table.original] / 2
    return [
        j
        for j, own in enumerate(quality.T)
        if estimated_lead(own, guess) <= 0 < estimated_lead(halfway, own[others])
    ]


def classes_of(table: OutcomeTable) -> NDArray[np.str_] | None:
    """The right answer of each row, or None if the answers are no closed set."""
    for answers in (table.gold_answers, _best_answers(table)):
        if answers and is_closed(answers[row] for row in table.distinct if answers[row] != UNKNOWN):
            return np.array(answers)
    return None


def _is_outdone(own: Floats, quality: Floats) -> bool:
    shared = ~np.isnan(quality - own[:, None])
    return any(is_hopeless(own[rows], other[rows]) for other, rows in zip(quality.T, shared.T, strict=True))


def _best_answers(table: OutcomeTable) -> list[str]:
    """Without the gold answers, one that earned full marks shows the class."""
    full = np.nanmax(table.scores, initial=-np.inf)
    return [next((c.answer for c in row if c.score == full and c.answer), UNKNOWN) for row in table.rows]
