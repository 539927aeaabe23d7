"""Split an outcome table for cross-validation."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aps_dspy.outcomes.table import OutcomeTable

MIN_SCORED = 5  # Fewer distinct inputs than this give no figure.
SINGLE_SPLIT_PARTS = 5  # An evaluator that can afford one refit holds out one part in this many.


class Split(NamedTuple):
    """Rows to learn from, and other rows to be scored on."""

    train: OutcomeTable
    test: OutcomeTable
    rows: NDArray[np.intp]  # Those of `test`, by their numbers in the table that it was taken from.


def splits(table: OutcomeTable, folds: int, unscored: Collection[int], seed: int) -> list[Split]:
    """Repeats and near duplicates share a fold. The `unscored` rows and their twins are only trained on."""
    groups = table.groups
    scored = np.setdiff1d(groups, groups[list(unscored)])
    if len(scored) < MIN_SCORED:
        return []
    order = np.random.default_rng(seed).permutation(scored)
    parts = min(folds, len(scored)) if folds > 1 else SINGLE_SPLIT_PARTS
    held_out = [np.isin(groups, order[fold::parts]) for fold in range(min(folds, parts))]
    return [
        Split(table.take(np.flatnonzero(~test)), table.take(np.flatnonzero(test)), np.flatnonzero(test))
        for test in held_out
        if not np.isnan(table.scores[~test]).all()
    ]
