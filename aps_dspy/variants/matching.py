"""Finds the examples that match an input: those like it, whose answers are like the one it will need.

The nearest inputs often call for different answers, and a model copies from what it is shown. So the pattern
of the answer is first predicted from the input's neighbours, and neighbours with that pattern come first.
This calls no LM.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.inputs.patterns import Patterns, form_of

NEIGHBOURS = 50
RIDGE = 0.2
FORM_WEIGHTS = (0.2, 0.4)  # Tried against none.
TRIAL_INPUTS, TRIAL_NEIGHBOURS = 1000, 8
CLEAR_GAIN = 2  # In standard errors.

Vectors = NDArray[np.float32]


class Matcher:
    """An index of examples by their meaning, their form and the pattern of their answers.

    Args:
        meanings: The unit embedding of each example's input.
        texts: The inputs.
        answers: The output fields.
        form_weight: How much form counts beside meaning, from 0 to 1.
    """

    def __init__(
        self,
        meanings: Vectors,
        texts: Sequence[str],
        answers: Sequence[Mapping[str, Any]],
        form_weight: float,
    ) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # Slow to import.

        self.meanings, self.form_weight = meanings, form_weight
        self.form_reader = TfidfVectorizer(analyzer=form_of, sublinear_tf=True)
        self.forms = self.form_reader.fit_transform(texts)
        self.patterns = Patterns(texts, answers)
        self.pattern_reader = TfidfVectorizer(analyzer=list, binary=True)
        self.pattern_vectors = self.pattern_reader.fit_transform(self.patterns.of(range(len(texts))))

    def best_form_weight(self) -> float:
        """How much form should count beside meaning: none, unless it finds clearly more fitting answers.

        Form tells a sum from a date, and says nothing of a ticket's topic.
        """
        tried = np.arange(len(self.meanings))[:: -(-len(self.meanings) // TRIAL_INPUTS)]
        meaning = self.meanings[tried] @ self.meanings.T
        form, agreement = _cosines(self.forms, tried), _cosines(self.pattern_vectors, tried)

        def fit(weight: float) -> Floats:
            similarity = (1 - weight) * meaning + weight * form
            similarity[np.arange(len(tried)), tried] = -np.inf
            count = min(TRIAL_NEIGHBOURS, len(self.meanings) - 1)
            nearest = np.argpartition(-similarity, count - 1, axis=1)[:, :count]
            return np.take_along_axis(agreement, nearest, axis=1).mean(axis=1)

        plain = fit(0)
        gains = {weight: (fit(weight) - plain).round(6) for weight in FORM_WEIGHTS}
        clear = [weight for weight, gain in gains.items() if gain.sum() > CLEAR_GAIN * np.linalg.norm(gain)]
        return max(clear, key=lambda weight: gains[weight].sum(), default=0.0)

    def similarity(self, meaning: Vectors, text: str) -> Floats:
        """How like one input each example's input is."""
        form = self.forms @ self.form_reader.transform([text]).toarray()[0] if self.form_weight else 0
        return (1 - self.form_weight) * (self.meanings @ meaning) + self.form_weight * np.asarray(form)

    def best_first(self, neighbours: Sequence[int], similarity: Floats, hidden: Sequence[int]) -> list[int]:
        """`neighbours` by their similarity to the input, plus their answers' to the predicted pattern.

        `hidden` are the rows of the input itself, while it is scored. Its answer must not shape the patterns.
        """
        rows = list(neighbours)
        meanings, forms, patterns = self.meanings[rows], self.forms[rows], self.pattern_vectors[rows]
        if hidden:
            patterns = self.pattern_reader.transform(self.patterns.of(rows, hidden))
        kernel = (1 - self.form_weight) * meanings @ meanings.T + self.form_weight * _cosines(forms)
        # Kernel ridge regression: the predicted pattern is this mix of the neighbours' patterns.
        mix = np.linalg.solve(kernel + RIDGE * np.eye(len(rows)), similarity[rows])
        match = similarity[rows] + _cosines(patterns) @ mix
        return [rows[i] for i in np.argsort(-match.round(6), kind="stable")]


def _cosines(vectors: Any, rows: Any = slice(None)) -> Floats:
    """Between some rows of a sparse matrix of unit vectors, and all of them."""
    return (vectors[rows] @ vectors.T).toarray()
