"""How often each form of answer is right: a whole number against a decimal, or "yes" against "no"."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.selection.votes import Answers

FORM_READS = 200  # Characters of an answer.
FORM_LENGTH = 8
MIN_VOTES = 3  # A rarer form is taken as average.
LEAST_MEAN = 0.01
# An answer that is short and this common is a label, and counts as a form of its own.
LABEL_SHARE, LABEL_INPUTS, LABEL_LENGTH = 0.05, 10, 40


class FormOdds(Frozen):
    """The log odds that an answer is right, against the average answer's. One not listed is average."""

    labels: dict[str, float] = {}
    forms: dict[str, float] = {}

    def of(self, answers: Answers) -> Floats:
        """For each answer of each input."""
        return np.array([[self._of_one(answer) for answer in row] for row in answers])

    @property
    def examples(self) -> set[str]:
        """An answer for each entry. A form is an answer of its own form."""
        return {*self.labels, *self.forms}

    def _of_one(self, answer: str | None) -> float:
        if answer is None:
            return 0.0
        return self.labels[answer] if answer in self.labels else self.forms.get(form(answer), 0.0)


class LearnedForms(NamedTuple):
    """The odds, and those of each training answer from the other inputs, since none may vouch for itself."""

    odds: FormOdds
    held_out: Floats  # Inputs by variants.


@lru_cache(maxsize=4096)
def form(answer: str) -> str:
    """The answer with its numbers as 0 and its words as a: 12.5 is "0.0", seldom right where 12 is usual."""
    without_digits = re.sub(r"\d+", "0", answer[:FORM_READS])
    return re.sub(r"[^\W\d]+", "a", without_digits)[:FORM_LENGTH]


def learn_forms(answers: Answers, quality: Floats) -> LearnedForms:
    """`quality` is inputs by variants, from 0 for wrong to 1 for right."""
    labels = _labels(answers)
    numbers: dict[tuple[bool, str], int] = {}  # By whether it is a label, and its text.

    def number(answer: str) -> int:
        key = (True, answer) if answer in labels else (False, form(answer))
        return numbers.setdefault(key, len(numbers))

    forms = np.array([[number(answer or "") for answer in row] for row in answers])
    answered = np.array([[answer is not None for answer in row] for row in answers], dtype=float)
    mean = quality.mean().clip(LEAST_MEAN, 1 - LEAST_MEAN)
    one_input = quality.shape[1]

    def smoothed(right: NDArray, votes: NDArray) -> Floats:
        """Each form starts with one input's worth of average votes."""
        shares = (right + mean * one_input) / (votes + one_input)
        return np.where(votes >= MIN_VOTES, logit(shares) - logit(mean), 0)

    right = np.bincount(forms.ravel(), (answered * quality).ravel())
    votes = np.bincount(forms.ravel(), answered.ravel())
    found = dict(zip(numbers, smoothed(right, votes).tolist(), strict=True))
    odds = FormOdds(
        labels={text: value for (is_label, text), value in found.items() if is_label},
        forms={text: value for (is_label, text), value in found.items() if value and not is_label},
    )
    alike = forms[:, :, None] == forms[:, None, :]  # Inputs by variants by variants.
    own_right = np.einsum("ivw,iw->iv", alike, answered * quality)
    own_votes = np.einsum("ivw,iw->iv", alike, answered)
    return LearnedForms(odds, answered * smoothed(right[forms] - own_right, votes[forms] - own_votes))


def _labels(answers: Answers) -> set[str]:
    votes = Counter(answer for row in answers for answer in row if answer)
    inputs = Counter(answer for row in answers for answer in set(row))
    common = LABEL_SHARE * votes.total()
    return {
        answer
        for answer, count in votes.items()
        if count >= common and inputs[answer] >= LABEL_INPUTS and len(answer) <= LABEL_LENGTH
    }
