"""The order in which an input's variants are asked."""

from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from aps_dspy.base.values import Floats, Frozen, Matrix
from aps_dspy.selection.votes import Indices


class Ranking(NamedTuple):
    """Both fields are inputs by places."""

    order: Indices  # The variant in each place.
    values: Floats  # What it was worth there. It never rises from one place to the next.


class Ordering(Frozen):
    """Fills the places one by one, each with the variant whose score less its charge is highest.

    Attributes:
        markups: Multiply the charges in the first few places. Above 1, cheap variants open, and dear ones
            are kept for the inputs that those leave in doubt.
        overlap: Variants by variants: the score that two lose by giving the same wrong answer. Such
            agreement tells nothing, so a variant is marked down by its mean overlap with those before it.
        left_out: Variants that are never chosen, as for having been run too seldom. They come last.
    """

    markups: tuple[float, ...] = ()
    overlap: Matrix | None = None
    left_out: tuple[NonNegativeInt, ...] = ()

    def rank(self, scores: Floats, charges: Floats, places: int) -> Ranking:
        """`scores` and `charges` are inputs by variants, in the same unit."""
        inputs = np.arange(len(scores))
        available, shared = np.ones(scores.shape, dtype=bool), np.zeros(scores.shape)
        available[:, self.left_out] = False
        order, values = [], []
        for place in range(places):
            if place == scores.shape[1] - len(self.left_out):
                available[:, self.left_out] = True
            markup = self.markups[place] if place < len(self.markups) else 1
            worth = np.where(available, scores - markup * charges - shared / max(place, 1), -np.inf)
            picks = worth.argmax(axis=1)
            order.append(picks)
            values.append(worth[inputs, picks])
            available[inputs, picks] = False
            if self.overlap is not None:
                shared += self.overlap.array[picks]
        return Ranking(np.column_stack(order), np.minimum.accumulate(np.column_stack(values), axis=1))
