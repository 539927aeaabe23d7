"""Rankings that ignore what the input says: by each variant's mean score, or at random."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from zlib import crc32

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.evaluator import Evaluator, Scorer
from aps_dspy.evaluators.gaps import fill
from aps_dspy.evaluators.preferences import variants_differ
from aps_dspy.outcomes.table import OutcomeTable


class FixedScorer(Scorer):
    """One score for each variant, whatever the input."""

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
    prompts: int  # How many variants there are.
    seed: int

    @property
    def width(self) -> int:
        return self.prompts

    def score(self, texts: Sequence[str]) -> Floats:
        seeds = [crc32(f"{self.seed} {text}".encode(errors="replace")) for text in texts]
        return np.array([np.random.default_rng(seed).random(self.prompts) for seed in seeds])


@dataclass(frozen=True)
class FixedEvaluator(Evaluator):
    """Ranks the variants by their mean score. If no input tells them apart, the original comes first."""

    def fit(self, table: OutcomeTable, seed: int = 0) -> FixedScorer:
        if not variants_differ(table.scores):
            return FixedScorer(scores=tuple(float(j == table.original) for j in range(len(table.variants))))
        means = fill(table.by_input(table.scores)).mean(axis=0)
        # Rounding keeps equal means equal, so that the tie goes to the earlier variant.
        return FixedScorer(scores=tuple(float(f"{mean:.12g}") for mean in means))
