"""What a text looks like, whatever it is about: the form of an input, and the pattern of an answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.features import TOKEN
from aps_dspy.inputs.text import as_text

FORM_CHARACTERS = 300  # Its two ends show an input's form.
COPIED, OTHER, EMPTY = "<copied>", "<other>", "<empty>"


def form_of(text: str) -> list[str]:
    """Runs of one to three word shapes. "Ann, 42" and "Bo, 7" have the same form: `Aa , 0`."""
    shapes = ["<start>", *map(_shape, TOKEN.findall(clip(text, FORM_CHARACTERS))), "<end>"]
    return [" ".join(shapes[i : i + size]) for size in (1, 2, 3) for i in range(len(shapes) - size + 1)]


def patterns_of(texts: Sequence[str], answers: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """For each input's answer, the words that are the task's own, and a mark for each of the others.

    A word is the task's own if two answers have it where their inputs don't, as with a label or a slot's
    name. So "time=9ish" and "time=noon" have the same pattern: `time = <copied>`.
    """
    inputs = [set(_words(text)) for text in texts]
    outputs = [
        [(field, word) for field, value in answer.items() for word in _words(as_text(value))]
        for answer in answers
    ]
    brought = Counter(
        word for given, output in zip(inputs, outputs, strict=True) for word in {w for _, w in output} - given
    )

    def mark(word: str, given: set[str]) -> str:
        if brought[word] > 1:
            return word
        return COPIED if word in given else OTHER

    return [
        [f"{field} {mark(word, given)}" for field, word in output] or [EMPTY]
        for given, output in zip(inputs, outputs, strict=True)
    ]


def _words(text: str) -> list[str]:
    return TOKEN.findall(text.casefold())


def _shape(word: str) -> str:
    return "".join(kind for kind, _ in groupby(map(_kind, word)))


def _kind(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "0" if character.isdigit() else character
