"""The paper's preference data: on each input, every good variant is preferred to every bad one."""

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.gaps import unpaired


def good_and_bad(scores: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Masks of the cells above, and at or below, the midpoint of their row's scores.

    A missing cell is neither, and nor is any cell of a row whose scores are all equal.
    """
    high = np.fmax.reduce(scores, axis=1, keepdims=True)
    low = np.fmin.reduce(scores, axis=1, keepdims=True)
    midpoint = (high + low) / 2
    return (scores > midpoint) & (high > low), (scores <= midpoint) & (high > low)


def informative(scores: Floats) -> NDArray[np.bool_]:
    """Which inputs tell the variants apart."""
    return good_and_bad(scores)[0].sum(axis=1) > 0


def variants_differ(scores: Floats) -> bool:
    """Whether there is anything to choose by: an input that tells variants apart, or else unequal means."""
    if unpaired(scores):
        return bool(np.nanmax(scores) > np.nanmin(scores))
    return bool(informative(scores).any())


def preference_pairs(scores: Floats) -> NDArray[np.intp]:
    """One row of (input, good variant, bad variant) for each preference."""
    good, bad = good_and_bad(scores)
    return np.argwhere(good[:, :, None] & bad[:, None, :])


def pair_weights(pairs: NDArray[np.intp]) -> Floats:
    """A weight for each pair, so that each input weighs 1 however many pairs it has."""
    inputs = pairs[:, 0]
    return 1 / np.bincount(inputs)[inputs]
