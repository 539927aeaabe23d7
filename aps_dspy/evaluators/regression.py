"""Predict any of a table's grids, such as its costs, from the input."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators import ridge
from aps_dspy.evaluators.base import Learned
from aps_dspy.evaluators.distinct import Distinct
from aps_dspy.evaluators.fixed import FixedScorer
from aps_dspy.evaluators.gaps import fill
from aps_dspy.evaluators.linear import MIN_INPUTS, LinearScorer
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.inputs.features import Kind, features
from aps_dspy.outcomes.table import OutcomeTable


class Regression:
    """Ridge regression on one table's inputs. The features are decomposed once, for any number of grids."""

    def __init__(
        self, table: OutcomeTable, kinds: Sequence[Kind] = ("words",), encoder: str = DEFAULT_ENCODER
    ) -> None:
        self.table, self.kinds, self.encoder = table, kinds, encoder
        self.distinct = Distinct.of(table)

    def learn(self, grid: Floats) -> Learned:
        """`grid` has a row for each of the table's. Where the input doesn't help, a column gets its mean."""
        values = self.distinct.mean(grid)
        if len(set(self.distinct.texts)) >= MIN_INPUTS and not np.isnan(values).all():
            # A variant that was never run has nothing to be learned from.
            targets = np.where(np.isnan(values).all(axis=0), fill(values), values)
            fits = [ridge.ridge(self._basis, targets, amount) for amount in ridge.SHRINKAGES]
            best = min(fits, key=lambda fit: fit.error)
            if best.error < ridge.constant_error(targets):
                return Learned(LinearScorer.of(best, self.encoder), best.held_out[self.distinct.row_of])
        return Learned(FixedScorer(scores=tuple(fill(values).mean(axis=0))), None)

    @cached_property
    def _basis(self) -> ridge.Basis:
        return ridge.Basis({kind: features(self.distinct.texts, kind, self.encoder) for kind in self.kinds})
