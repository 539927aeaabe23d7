"""Where the answers are a closed set: each input's class, and the variants that ignore the rare ones.

If 6 inputs in 100 are fraud, always saying "fine" scores 94 and finds nothing. A mean hides that.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from aps_dspy.evaluators import Distinct
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.evidence import clearly_beats

MOST_CLASSES = 100
# The share of answers that were seen once is the chance that the next is new (Good, 1953).
MOST_NEW_ANSWERS = 0.1
UNKNOWN = ""


def classes_of(table: OutcomeTable) -> NDArray[np.str_] | None:
    """The right answer of each row, or None if the answers are no closed set."""
    rows = Distinct.of(table).rows
    for answers in (table.golds, _best_answers(table)):
        if answers and _is_closed([answers[row] for row in rows]):
            return np.array(answers)
    return None


def guessers(table: OutcomeTable) -> list[int]:
    """The variants that do no better than the commonest answer, and miss classes that the original finds."""
    if table.original is None or (classes := classes_of(table)) is None:
        return []
    distinct, low, high = Distinct.of(table), np.nanmin(table.scores), np.nanmax(table.scores)
    # A rule that only answers when it is sure is no guesser, so each is judged where it gave an answer.
    abstained = np.array([[answer is None for answer in row] for row in table.answers])
    scores = distinct.mean(np.where(abstained & ~abstained.all(axis=0), np.nan, table.scores))
    classes = classes[distinct.rows]
    ((commonest, _),) = Counter(classes[classes != UNKNOWN]).most_common(1)
    guess, others = np.where(classes == commonest, high, low), classes != commonest
    # On the other classes, a guesser is nearer to the commonest answer than to the original.
    halfway = (scores[others, table.original] + low) / 2
    return [
        j
        for j, own in enumerate(scores.T)
        if not clearly_beats(own, guess) and clearly_beats(halfway, own[others])
    ]


def _best_answers(table: OutcomeTable) -> list[str]:
    """Without the gold answers, one that earned full marks shows the class."""
    full = np.nanmax(table.scores, initial=-np.inf)
    return [next((c.answer for c in row if c.score == full and c.answer), UNKNOWN) for row in table.rows]


def _is_closed(answers: Sequence[str]) -> bool:
    counts = Counter(answer for answer in answers if answer != UNKNOWN)
    seen_once = sum(count == 1 for count in counts.values())
    return 1 < len(counts) <= MOST_CLASSES and seen_once <= MOST_NEW_ANSWERS * counts.total()
