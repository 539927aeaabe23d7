"""What a text looks like: the form and the characters of an input, and the pattern of an answer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.features import TOKEN
from aps_dspy.inputs.text import as_text

FORM_CHARACTERS = 300  # Its two ends show an input's form.
COPIED, OTHER, EMPTY = "<copied>", "<other>", "<empty>"


def form_of(text: str) -> list[str]:
    """Runs of one to three word shapes. "Ann, 42" and "Bo, 7" have the same form: `Aa , 0`."""
    shapes = ["<start>", *map(_shape, TOKEN.findall(clip(text, FORM_CHARACTERS))), "<end>"]
    return [" ".join(shapes[i : i + size]) for size in (1, 2, 3) for i in range(len(shapes) - size + 1)]


def characters_of(text: str) -> list[str]:
    """Its characters and their pairs, which stand for words in any script, with spaces or without."""
    padded = f" {clip(text, FORM_CHARACTERS).casefold()} "
    return [*padded, *map("".join, pairwise(padded))]


class Word(NamedTuple):
    """One word of an answer."""

    field: str
    text: str
    is_in_input: bool


class Patterns:
    """The patterns of some inputs' answers: the words that are the task's own, and a mark for each other one.

    A word is the task's own if two answers have it where their inputs don't, as with a label or a slot's
    name. So "time=9ish" and "time=noon" have the same pattern: `time = <copied>`.
    """

    def __init__(self, texts: Sequence[str], answers: Sequence[Mapping[str, Any]]) -> None:
        self.answers = [_answer_words(text, answer) for text, answer in zip(texts, answers, strict=True)]
        self.counts = self._new_words(range(len(texts)))

    def of(self, rows: Iterable[int], hidden: Iterable[int] = ()) -> list[list[str]]:
        """The patterns of these rows, as they would be without the `hidden` ones."""
        uncounted = self._new_words(hidden)

        def mark(word: Word) -> str:
            if self.counts[word.text] - uncounted[word.text] > 1:
                return word.text
            return COPIED if word.is_in_input else OTHER

        return [[f"{word.field} {mark(word)}" for word in self.answers[row]] or [EMPTY] for row in rows]

    def _new_words(self, rows: Iterable[int]) -> Counter[str]:
        """For each word, how many of these answers have it where their input doesn't."""
        return Counter(
            text for row in rows for text in {w.text for w in self.answers[row] if not w.is_in_input}
        )


def _answer_words(text: str, answer: Mapping[str, Any]) -> set[Word]:
    given = set(_words(text))
    return {
        Word(field, word, word in given) for field, value in answer.items() for word in _words(as_text(value))
    }


def _words(text: str) -> list[str]:
    return TOKEN.findall(text.casefold())


def _shape(word: str) -> str:
    return "".join(kind for kind, _ in groupby(map(_kind, word)))


def _kind(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "0" if character.isdigit() else character
