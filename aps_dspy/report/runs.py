"""What one way of answering scores and spends on held-out inputs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.inputs.near_duplicates import group_means
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy, replay


class Runs(NamedTuple):
    """One value for each distinct input: the mean over its repeats and near duplicates.

    It is NaN where the table can't say what would have happened.
    """

    scores: Floats
    calls: Floats
    output_tokens: Floats

    @classmethod
    def of_variant(cls, column: int, table: OutcomeTable) -> Self:
        """One variant answers every input."""
        grids = table.scores, table.calls, table.output_tokens
        return cls(*(group_means(grid[:, column], table.groups) for grid in grids))

    @classmethod
    def of_policy(cls, policy: Policy, table: OutcomeTable) -> Self:
        """The policy answers, from the recorded outcomes.

        A row counts only if every variant that might be asked has a score in it. Keeping the rows where the
        vote happened to stop before a gap would keep the easy ones.
        """
        cascades = policy.cascades(table.inputs)
        needed = [scores[list(cascade.order)] for scores, cascade in zip(table.scores, cascades, strict=True)]
        known = np.array([not np.isnan(scores).any() for scores in needed])
        replayed = replay(cascades, table)
        by_row = replayed.scores, replayed.calls, replayed.output_tokens
        return cls(*(group_means(np.where(known, values, np.nan), table.groups) for values in by_row))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The inputs of several folds, one fold after another."""
        return cls(*np.hstack(parts))

    @property
    def known(self) -> NDArray[np.bool_]:
        """Which inputs have a score."""
        return ~np.isnan(self.scores)

    def on(self, inputs: NDArray[np.bool_]) -> Self:
        """The same, with the scores of all other inputs unknown."""
        return type(self)(*(np.where(inputs, values, np.nan) for values in self))
