"""Whether a task's answers are a closed set of classes."""

from collections import Counter
from collections.abc import Iterable

MOST_CLASSES = 1000
# The share of answers that were seen once is the chance that the next is new (Good, 1953).
MOST_NEW_ANSWERS = 0.1


def is_closed(answers: Iterable[str]) -> bool:
    """Whether a further answer would most likely be one of these."""
    counts = Counter(answers)
    seen_once = sum(count == 1 for count in counts.values())
    return 1 < len(counts) <= MOST_CLASSES and seen_once <= MOST_NEW_ANSWERS * counts.total()
