"""An answer with several items, which may each be right or may all be needed."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from aps_dspy.data.asking import Question, Way
from aps_dspy.data.cells import structure_in
from aps_dspy.data.chat import is_chat
from aps_dspy.data.golds import Accepted
from aps_dspy.data.names import ALTERNATIVES, name_words

SEPARATOR = re.compile(r"[,;|，、]")
PART = re.compile(r"-?\d+(?:\.\d+)?|[A-Za-z]")
SHOWN_ROWS = 5
WAYS = (
    Way("if a reply must give them all in any order", answer_is="set"),
    Way("if each is right by itself", answer_is="any-of"),
    Way("if a reply must repeat the answer as it is written", answer_is="as-typed"),
)


def items_in(cell: Any, labels: Sequence[str]) -> Any:
    """A cell as a list, also where it is text such as "joy,fear". A label is never divided."""
    cell = structure_in(cell)
    return _split(cell, labels) if isinstance(cell, str) and cell.strip() else cell


def refuse_lists(cells: Sequence[Any], accepted: Sequence[Accepted], column: str, has_options: bool) -> None:
    """Asks, unless the column's name and its lists both suggest ways to write one answer.

    Those are not different numbers or letters, and they seldom turn up in other company.
    """
    rows = [_distinct(answers) for answers in accepted]
    lists = {
        number: items
        for number, (cell, items) in enumerate(zip(cells, rows, strict=True), 1)
        if isinstance(cell, list) and not is_chat(cell) and len(items) > 1
    }
    are_parts = all(PART.fullmatch(item) for items in lists.values() for item in items)
    is_named_so = not ALTERNATIVES.isdisjoint(name_words(column))
    if lists and (has_options or are_parts or not is_named_so or _recombine(lists, rows)):
        raise _question(lists, column)


def refuse_joined_classes(accepted: Sequence[Accepted], column: str, labels: Sequence[str]) -> None:
    """Asks where cells such as "joy,fear" or "1,2" join the classes that the file or `labels` has."""
    texts = [answers[0] if len(answers) == 1 else "" for answers in accepted]
    rows = [_distinct(_split(text, labels)) for text in texts]
    lists = {number: items for number, items in enumerate(rows, 1) if len(items) > 1}
    known = _distinct(labels)
    are_known = any(all(item in known or item.isdecimal() for item in items) for items in lists.values())
    if (labels and are_known) or _recombine(lists, rows):
        raise _question(lists, column)


def refuse_sequences(cells: Sequence[Any]) -> None:
    """Lists that repeat their items, as [0, 1, 0] and the tags of a sentence's words do, are no sets."""
    lists = [list(map(str, cell)) for cell in cells if isinstance(cell, list) and len(cell) > 1]
    repeating = [items for items in lists if len(set(items)) < len(items)]
    if 2 * len(repeating) > len(lists):
        raise Question(f"The answer {', '.join(repeating[0]):.60} repeats an item, so is no set.", WAYS[2:])


def _split(text: str, labels: Sequence[str]) -> list[str]:
    return [text] if text.strip() in labels else SEPARATOR.split(text)


def _distinct(items: Sequence[str]) -> frozenset[str]:
    return frozenset(item.strip().removesuffix(".0").casefold() for item in items) - {""}


def _recombine(lists: dict[int, frozenset[str]], rows: Sequence[frozenset[str]]) -> bool:
    """Whether most items of the lists are also in another answer, as the members of sets of labels are."""
    answers_with = Counter(item for items in set(rows) for item in items)
    listed = [item for items in lists.values() for item in items]
    return 2 * sum(answers_with[item] > 1 for item in listed) > len(listed)


def _question(lists: dict[int, frozenset[str]], column: str) -> Question:
    first, *others = lists
    shown = ", ".join(map(str, others[:SHOWN_ROWS])) + " and more" * (len(others) > SHOWN_ROWS)
    cause = f"In row {first}, {column!r} lists {', '.join(sorted(lists[first])):.60}."
    return Question(f"{cause} Other rows with several items: {shown}." if others else cause, WAYS)
