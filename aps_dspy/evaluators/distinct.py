"""The distinct inputs of an outcome table."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.inputs.near_duplicates import group_means
from aps_dspy.outcomes.table import OutcomeTable


class Distinct(NamedTuple):
    """One input for each group of repeats and near duplicates.

    Fitted apart, twins would count twice, and a held-out row would be predicted from its own twin.
    """

    texts: list[str]
    rows: NDArray[np.intp]  # The first row of the table in each group.
    row_of: NDArray[np.intp]  # For each row of the table, its group's place in `texts`.

    @classmethod
    def of(cls, table: OutcomeTable) -> Self:
        _, rows, row_of = np.unique(table.groups, return_index=True, return_inverse=True)
        return cls([table.inputs[row] for row in rows], rows, row_of)

    def mean(self, values: Floats) -> Floats:
        """Values for the table's rows, averaged within each group. Gaps are left out."""
        return group_means(values, self.row_of)
