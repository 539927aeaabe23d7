"""Learn how often each form of answer is right, such as a whole number against a decimal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from aps_dspy.base.values import Floats
from aps_dspy.selection.votes import Answers, form

MIN_VOTES = 3  # A rarer form is taken as average.
LEAST_MEAN = 0.01


class FormOdds(NamedTuple):
    """The log odds that an answer of each form is right, against the average answer's."""

    by_form: dict[str, float]
    held_out: Floats  # Inputs by variants: from the other inputs, since none may vouch for itself.


def learn_forms(answers: Answers, quality: Floats) -> FormOdds:
    """`quality` is inputs by variants, from 0 for wrong to 1 for right."""
    names: dict[str, int] = {}
    forms = np.array([[names.setdefault(form(one or ""), len(names)) for one in row] for row in answers])
    answered = np.array([[one is not None for one in row] for row in answers], dtype=float)
    mean = quality.mean().clip(LEAST_MEAN, 1 - LEAST_MEAN)
    one_input = quality.shape[1]

    def smoothed(right: NDArray, votes: NDArray) -> Floats:
        """Each form starts with one input's worth of average votes."""
        shares = (right + mean * one_input) / (votes + one_input)
        return np.where(votes >= MIN_VOTES, logit(shares) - logit(mean), 0)

    right = np.bincount(forms.ravel(), (answered * quality).ravel())
    votes = np.bincount(forms.ravel(), answered.ravel())
    alike = forms[:, :, None] == forms[:, None, :]  # Inputs by variants by variants.
    own_right = np.einsum("ivw,iw->iv", alike, answered * quality)
    own_votes = np.einsum("ivw,iw->iv", alike, answered)
    return FormOdds(
        by_form={
            name: odds for name, odds in zip(names, smoothed(right, votes).tolist(), strict=True) if odds
        },
        held_out=answered * smoothed(right[forms] - own_right, votes[forms] - own_votes),
    )
