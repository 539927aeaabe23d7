"""Rankings that ignore what the input says: by each prompt's mean score, or at random."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from zlib import crc32

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.base import Evaluator, Scorer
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


class RandomScorer(Scorer):
    """A control: an arbitrary ranking for each input, the same every time."""

    kind: Literal["random"] = "random"
    prompts: int
    seed: int

    @property
    def width(self) -> int:
        return self.prompts

    def score(self, texts: Sequence[str]) -> Floats:
        seeds = [crc32(f"{self.seed} {text}".encode(errors="replace")) for text in texts]
        return np.array([np.random.default_rng(seed).random(self.prompts) for seed in seeds])


@dataclass(frozen=True)
class FixedEvaluator(Evaluator):
    def fit(self, table: OutcomeTable, seed: int = 0) -> FixedScorer:
        if not informative(table.scores).any():
            return FixedScorer(scores=tuple(float(prompt == "") for prompt in table.prompts))
        # Rounding keeps equal means equal, so that the tie goes to the earlier prompt.
        return FixedScorer(scores=tuple(float(f"{mean:.12g}") for mean in fill(table.scores).mean(axis=0)))


def best_fixed(table: OutcomeTable) -> int:
    return int(np.argmax(FixedEvaluator().fit(table).scores))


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
