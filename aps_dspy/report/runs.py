"""What one way of answering scores and spends on held-out inputs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.gaps import unpaired
from aps_dspy.inputs.near_duplicates import group_means
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy, replay
from aps_dspy.selection.costs import Unit
from aps_dspy.selection.forecast import Forecast


class Runs(NamedTuple):
    """A `Replay` with one value for each distinct input: the mean over its repeats and near duplicates.

    It is NaN where the table can't say what would have happened.
    """

    scores: Floats
    calls: Floats
    input_tokens: Floats
    output_tokens: Floats
    dollars: Floats
    confidence: Floats
    asked: Floats  # Inputs by variants.
    weights: Floats

    @classmethod
    def of_variant(cls, column: int, table: OutcomeTable) -> Self:
        """One variant answers every input."""
        grids = table.scores, table.calls, table.input_tokens, table.output_tokens, table.dollars
        scores, *costs = (group_means(grid[:, column], table.groups) for grid in grids)
        asked = np.zeros((len(scores), len(table.variants)))
        asked[:, column] = 1
        return cls._make([scores, *costs, np.full(len(scores), np.nan), asked, np.ones(len(scores))])

    @classmethod
    def of_policy(cls, policy: Policy, table: OutcomeTable, forecast: Forecast | None = None) -> Self:
        """The policy answers, from the recorded outcomes."""
        return cls(*(group_means(values, table.groups) for values in replay(policy, table, forecast)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The inputs of several folds, one fold after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, inputs: NDArray[np.intp]) -> Self:
        """Some of the inputs."""
        return type(self)._make(field[inputs] for field in self)

    @property
    def known(self) -> NDArray[np.bool_]:
        """Which inputs have a score."""
        return ~np.isnan(self.scores)

    def is_paired_with(self, other: Self) -> bool:
        """Whether the two were mostly run on the same inputs."""
        return not unpaired(np.column_stack([self.scores, other.scores]))

    def beside(self, other: Self) -> Self:
        """The same on just the inputs that `other` has a score on, if the two are paired."""
        if not self.is_paired_with(other):
            return self
        return self._replace(scores=np.where(other.known, self.scores, np.nan), weights=other.weights)

    def sample(self, values: Floats, inputs: NDArray[np.bool_] | None = None) -> Floats:
        """The values of some inputs, by default the known ones, as a plain sample of them all.

        Its mean is the weighted mean, and its spread gives that mean's error.
        """
        inputs = self.known if inputs is None else inputs
        values, weights = values[inputs], self.weights[inputs]
        if not np.ptp(weights):
            return values
        mean = np.average(values, weights=weights)
        return mean + weights / weights.mean() * (values - mean)

    def costs(self, unit: Unit) -> Floats:
        """For each input."""
        if unit == "dollars":
            return self.dollars
        return self.input_tokens + self.output_tokens if unit == "tokens" else self.output_tokens
