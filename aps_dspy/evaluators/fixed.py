"""The evaluator that ignores the input: prompts rank by their mean score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from aps_dspy.evaluators.base import Evaluator, Floats, Scorer
from aps_dspy.evaluators.preferences import informative
from aps_dspy.outcomes.table import OutcomeTable


class FixedScorer(Scorer):
    kind: Literal["fixed"] = "fixed"
    scores: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.scores)

    def score(self, texts: Sequence[str]) -> Floats:
        return np.tile(self.scores, (len(texts), 1))


@dataclass(frozen=True)
class FixedEvaluator(Evaluator):
    def fit(self, table: OutcomeTable, seed: int = 0) -> FixedScorer:
        if not informative(table.scores).any():
            return FixedScorer(scores=tuple(float(prompt == "") for prompt in table.prompts))
        # Rounding keeps equal means equal, so that the tie goes to the earlier prompt.
        return FixedScorer(scores=tuple(float(f"{mean:.12g}") for mean in fill(table.scores).mean(axis=0)))


def fill(values: Floats) -> Floats:
    """Estimate missing cells from their row and column, so that missing the hard inputs is no advantage.

    A prompt that was never observed gets the lowest value in the table.
    """
    known = ~np.isnan(values)
    if known.all() or not known.any():
        return np.nan_to_num(values)
    filled = np.where(known, values, np.nanmean(values))
    for _ in range(30):
        additive = filled.mean(axis=0) + filled.mean(axis=1, keepdims=True) - filled.mean()
        filled = np.where(known, values, additive)
    low, high = np.nanmin(values), np.nanmax(values)
    return np.where(known.any(axis=0), filled.clip(low, high), low)
