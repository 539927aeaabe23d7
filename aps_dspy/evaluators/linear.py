"""The default evaluator: a bias for each prompt, plus a linear term in frozen features of the input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from zlib import crc32

import numpy as np

from aps_dspy.encoder import DEFAULT_ENCODER
from aps_dspy.evaluators.base import Evaluator, Floats, Matrix, Scorer
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer, fill
from aps_dspy.evaluators.preferences import informative
from aps_dspy.outcomes.table import OutcomeTable


def _words(texts: Sequence[str]) -> Floats:
    counts = np.zeros((len(texts), 512))
    for row, text in zip(counts, texts, strict=True):
        row[[crc32(word.encode()) % 512 for word in text.lower().split()]] = 1
    return counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(1)


class LinearScorer(Scorer):
    kind: Literal["linear"] = "linear"
    bias: tuple[float, ...]
    weights: Matrix

    @property
    def width(self) -> int:
        return len(self.bias)

    def score(self, texts: Sequence[str]) -> Floats:
        return _words(texts) @ self.weights.array + self.bias


@dataclass(frozen=True)
class LinearEvaluator(Evaluator):
    encoder: str | None = DEFAULT_ENCODER
    features: Literal["embeddings", "words", "both"] | None = None
    loss: Literal["preference", "regression"] | None = None
    shrinkage: float | None = None

    def fit(self, table: OutcomeTable, seed: int = 0) -> LinearScorer | FixedScorer:
        from sklearn.linear_model import Ridge

        if not informative(table.scores).any():
            return FixedEvaluator().fit(table)
        model = Ridge(alpha=3).fit(_words(table.inputs), fill(table.scores))
        return LinearScorer(bias=tuple(model.intercept_), weights=Matrix.of(model.coef_.T))
