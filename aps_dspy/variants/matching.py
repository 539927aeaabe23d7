"""Finds the examples that match an input: those like it, whose answers are like the one it will need.

The nearest inputs often call for different answers, and a model copies from what it is shown. So the pattern
of the answer is first predicted from the input's neighbours, and neighbours with that pattern come first.
This calls no LM.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.statistics import estimated_lead
from aps_dspy.base.values import Floats, Indices
from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.features import TOKEN
from aps_dspy.inputs.tf_idf import TfIdf
from aps_dspy.inputs.view import as_text

NEIGHBOURS = 50
RIDGE = 0.2
FORM_WEIGHTS, CHARACTER_WEIGHTS = (0.2, 0.4), (0.5, 0.8)  # Each is tried against none.
TRIAL_INPUTS, TRIAL_NEIGHBOURS = 1000, 8

FORM_CHARACTERS = 300  # Its two ends show an input's form.
COPIED, OTHER, EMPTY = "<copied>", "<other>", "<empty>"


Vectors = NDArray[np.float32]


class Likeness(NamedTuple):
    """What counts beside meaning, from 0 to 1. Form takes its share first, and characters a share of both."""

    form: float = 0
    characters: float = 0


class Matcher:
    """An index of examples by their meaning, their characters, their form and the pattern of their answers.

    Args:
        meanings: The unit embedding of each example's input.
        texts: The inputs.
        answers: The output fields.
    """

    def __init__(self, meanings: Vectors, texts: Sequence[str], answers: Sequence[Mapping[str, Any]]) -> None:
        self.meanings = meanings
        self.characters, self.forms = _Terms(texts, characters_of), _Terms(texts, form_of)
        self.patterns = Patterns(texts, answers)
        self.pattern_index = TfIdf(self.patterns.of(range(len(texts))))
        self.pattern_vectors = self.pattern_index.vectors

    def best_weights(self) -> Likeness:
        """Neither characters nor form count, unless they find clearly more fitting answers.

        Form tells a sum from a date, and says nothing of a ticket's topic. Characters serve a script that
        the encoder doesn't know.
        """
        tried = np.arange(len(self.meanings))[:: -(-len(self.meanings) // TRIAL_INPUTS)]
        agreement = _cosines(self.pattern_vectors, tried)

        def fit(similarity: Floats) -> Floats:
            similarity[np.arange(len(tried)), tried] = -np.inf
            count = min(TRIAL_NEIGHBOURS, len(self.meanings) - 1)
            nearest = np.argpartition(-similarity, count - 1, axis=1)[:, :count]
            return np.take_along_axis(agreement, nearest, axis=1).mean(axis=1).round(6)

        def best(weights: Sequence[float], so_far: NDArray[np.floating], shared: Floats) -> float:
            plain, *fits = (fit((1 - weight) * so_far + weight * shared) for weight in (0, *weights))
            leads = [0, *(estimated_lead(found, plain) for found in fits)]
            return (0.0, *weights)[np.argmax(leads)]

        def shared(terms: _Terms) -> Floats:
            return _cosines(terms.vectors, tried)

        meaning = self.meanings[tried] @ self.meanings.T
        form = best(FORM_WEIGHTS, meaning, shared(self.forms))
        with_form = self._mixed(meaning, shared, Likeness(form))
        return Likeness(form, best(CHARACTER_WEIGHTS, with_form, shared(self.characters)))

    def similarity(self, meaning: Vectors, text: str, weights: Likeness) -> Floats:
        """How like one input each example's input is."""
        return self._mixed(self.meanings @ meaning, lambda terms: terms.similarity(text), weights)

    def best_first(
        self,
        neighbours: Sequence[int],
        similarity: NDArray[np.floating],
        hidden: Sequence[int],
        weights: Likeness,
    ) -> list[int]:
        """`neighbours` by their similarity to the input, plus their answers' to the predicted pattern.

        `hidden` are the rows of the input itself, while it is scored. Its answer must not shape the patterns.
        """
        rows = list(neighbours)
        meanings = self.meanings[rows]
        patterns = (
            self.pattern_index.of(self.patterns.of(rows, hidden)) if hidden else self.pattern_vectors[rows]
        )
        kernel = self._mixed(meanings @ meanings.T, lambda terms: _cosines(terms.vectors[rows]), weights)
        # Kernel ridge regression: the predicted pattern is this mix of the neighbours' patterns.
        mix = np.linalg.solve(kernel + RIDGE * np.eye(len(rows)), similarity[rows])
        match = similarity[rows] + patterns @ (mix @ patterns)
        return [rows[i] for i in np.argsort(-match.round(6), kind="stable")]

    def _mixed(self, by_meaning: Any, by_terms: Callable[["_Terms"], Floats], weights: Likeness) -> Floats:
        mixed = by_meaning
        for terms, weight in ((self.forms, weights.form), (self.characters, weights.characters)):
            if weight:
                mixed = (1 - weight) * mixed + weight * by_terms(terms)
        return mixed


class _Terms:
    """The TF-IDF vectors of the terms that `read` finds in each text. They are made when first needed."""

    def __init__(self, texts: Sequence[str], read: Callable[[str], list[str]]) -> None:
        self.texts, self.read = texts, read

    @property
    def vectors(self) -> Any:
        return self._index.vectors

    def similarity(self, text: str) -> Floats:
        return self.vectors @ self._index.of([self.read(text)]).toarray()[0]

    @cached_property
    def _index(self) -> TfIdf:
        return TfIdf(list(map(self.read, self.texts)))


def _cosines(vectors: Any, rows: Indices | None = None) -> Floats:
    """Between some rows of a sparse matrix of unit vectors, by default all, and all of them."""
    return ((vectors if rows is None else vectors[rows]) @ vectors.T).toarray()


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

        return [sorted({f"{w.field} {mark(w)}" for w in self.answers[row]}) or [EMPTY] for row in rows]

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
