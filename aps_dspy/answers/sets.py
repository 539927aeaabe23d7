"""An answer of several items, in which order doesn't matter."""

import re
from collections.abc import Sequence
from typing import Any

from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.fields import COLLECTIONS, as_text, spelled_structure
from aps_dspy.answers.label import extract_label
from aps_dspy.answers.markup import unwrapped
from aps_dspy.answers.text import comparable, folded, layers

_IN_BRACKETS = re.compile(r"\[[^\[\]]*+\]")
_LEAD_IN = re.compile(r"\A[^:,\n]{1,80}:\s")
_SEPARATOR = re.compile(r"[,;|\n，、；]| and | & ")
_BULLET = re.compile(r"\A(?:[-*•]|\d{1,2}[.)]) ")
_NOTHING = ("none", "nothing", "none of them", "none of the above", "none apply")


def extract_set(
    reply: Any, labels: Sequence[str] | None = None, options: Sequence[str] | None = None
) -> list[str] | None:
    """The items that the reply lists, sorted; None if it says nothing.

    An item is one of `labels`, the letter of one of `options`, or else its text as `extract_text` gives it.

    >>> extract_set("Refund, cancel")
    ['cancel', 'refund']
    >>> extract_set("They want to cancel, and ask for a refund.", ["address", "cancel", "refund"])
    ['cancel', 'refund']
    """
    names = [as_text(label) or "" for label in labels or ()]

    def known(item: Any) -> str | None:
        if options:
            return extract_choice(as_text(item), options)
        return extract_label(as_text(item), names) if names else None

    text = "" if isinstance(reply, COLLECTIONS) else layers(as_text(reply) or "")[-1]
    items = reply if isinstance(reply, COLLECTIONS) else _spelled_items(text)
    if items is None:
        if folded(text) in _NOTHING and not known(text):
            return []
        items = _pieces(text, names)
        # In a bare list, an unknown item is a wrong one. In a sentence, it is only the rest of the sentence.
        if options or any(known(item) and not _is_label(item, names) for item in items):
            items = list(filter(known, items))
        if not items:
            return None
    return sorted({known(item) or comparable(item) for item in items} - {""})


def _spelled_items(text: str) -> Any:
    """The list that the text spells, or else the last one inside it."""
    for candidate in [text, *_IN_BRACKETS.findall(text)[-1:]]:
        if isinstance(found := spelled_structure(candidate), COLLECTIONS):
            return found
    return None


def _pieces(text: str, labels: Sequence[str]) -> list[str]:
    """The text between separators. A list of labels ends where an explanation starts."""
    text = _LEAD_IN.sub("", text)
    for opening in (text.partition("\n\n")[0], text.partition(". ")[0]):
        pieces = _split(opening, labels)
        if pieces and all(_is_label(piece, labels) for piece in pieces):
            return pieces
    return _split(text, labels)


def _split(text: str, labels: Sequence[str]) -> list[str]:
    """A label that holds a separator, as "rock and roll" does, stays whole."""
    whole = []
    for label in sorted(filter(_SEPARATOR.search, labels), key=len, reverse=True):
        text, count = re.subn(re.escape(label), ",", text, flags=re.IGNORECASE)
        whole += [label] if count else []
    pieces = (_BULLET.sub("", piece.strip(" []{}")) for piece in _SEPARATOR.split(text))
    return whole + [unwrapped(piece) for piece in pieces if re.search(r"\w", piece)]


def _is_label(text: str, labels: Sequence[str]) -> bool:
    return folded(text).replace("_", " ") in (folded(label).replace("_", " ") for label in labels)
