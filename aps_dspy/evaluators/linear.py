"""The default evaluator: a bias for each prompt, plus a linear term in frozen features of the input.

Cross-validation chooses the features, the loss and the shrinkage. Full shrinkage is the best fixed prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Floats, Matrix
from aps_dspy.evaluators import bradley_terry, ridge
from aps_dspy.evaluators.base import Evaluator, Learned, Scorer
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer, fill
from aps_dspy.evaluators.preferences import informative
from aps_dspy.inputs.encoder import DEFAULT_ENCODER, embed
from aps_dspy.inputs.features import Kind, features
from aps_dspy.outcomes.table import OutcomeTable

FEATURES: dict[str, tuple[Kind, ...]] = {
    "words": ("words",),
    "embeddings": ("embeddings",),
    "both": ("words", "embeddings"),
}
MIN_INPUTS = 4


class LinearScorer(Scorer):
    kind: Literal["linear"] = "linear"
    bias: tuple[float, ...]
    weights: dict[Kind, Matrix]
    encoder: str = DEFAULT_ENCODER

    @classmethod
    def of(cls, fit: ridge.Fit, encoder: str = DEFAULT_ENCODER) -> Self:
        weights, bias = fit.basis.on_features(fit.weights, fit.bias)
        return cls(
            bias=tuple(bias), weights={kind: Matrix.of(w) for kind, w in weights.items()}, encoder=encoder
        )

    @property
    def width(self) -> int:
        return len(self.bias)

    def score(self, texts: Sequence[str]) -> Floats:
        scores = np.tile(self.bias, (len(texts), 1))
        for kind, matrix in self.weights.items():
            scores += features(texts, kind, self.encoder) @ matrix.array
        return scores

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(matrix.shape[1] != self.width for matrix in self.weights.values()):
            raise ValueError("the weights don't fit the prompts")
        return self


@dataclass(frozen=True)
class LinearEvaluator(Evaluator):
    """A setting left at None is chosen by cross-validation."""

    encoder: str = DEFAULT_ENCODER
    features: Literal["embeddings", "words", "both"] | None = None
    loss: Literal["preference", "regression"] | None = None
    shrinkage: float | None = None

    def __post_init__(self) -> None:
        if self.features not in (None, *FEATURES) or self.loss not in (None, "preference", "regression"):
            raise APSError(
                f"features must be one of {', '.join(FEATURES)}, and loss preference or regression."
            )
        if self.shrinkage is not None and not self.shrinkage > 0:
            raise APSError(f"shrinkage must be above zero, not {self.shrinkage!r}.")

    def check(self) -> None:
        if self.features != "words":
            embed(["Loading the encoder now costs no calls if it fails."], self.encoder)

    def fit(self, table: OutcomeTable, seed: int = 0) -> LinearScorer | FixedScorer:
        scorer = self.learn(table, seed).scorer
        assert isinstance(scorer, LinearScorer | FixedScorer)
        return scorer

    def learn(self, table: OutcomeTable, seed: int = 0) -> Learned:
        texts, row_of, scores = merge_repeats(table.inputs, fill(table.scores))
        if len(texts) >= MIN_INPUTS and informative(table.scores).any():
            # How hard an input is says nothing about which prompt suits it.
            targets = scores - scores.mean(axis=1, keepdims=True)
            observed = merge_repeats(table.inputs, table.scores)[2]
            best = self._best_fit(texts, observed, targets, seed)
            if self.shrinkage or best.error < ridge.constant_error(targets):
                return Learned(LinearScorer.of(best, self.encoder), best.held_out[row_of])
        return Learned(FixedEvaluator().fit(table), None)

    def _best_fit(self, texts: list[str], scores: Floats, targets: Floats, seed: int) -> ridge.Fit:
        choices = [FEATURES[self.features]] if self.features else list(FEATURES.values())
        blocks = {kind: features(texts, kind, self.encoder) for kind in choices[-1]}
        bases = (ridge.Basis({kind: blocks[kind] for kind in kinds}) for kinds in choices)
        fixed = [self.shrinkage] if self.shrinkage else None
        fits = (
            ridge.ridge(basis, targets, amount) for basis in bases for amount in fixed or ridge.SHRINKAGES
        )
        best = min(fits, key=attrgetter("error"))
        # The preference loss has no closed form, so it is tried only on the best features, where they help.
        if self.loss == "regression" or (not self.loss and best.error >= ridge.constant_error(targets)):
            return best
        amounts = fixed or bradley_terry.SHRINKAGES
        preferred = [
            bradley_terry.bradley_terry(best.basis, scores, targets, amount, seed) for amount in amounts
        ]
        return min(preferred if self.loss else [best, *preferred], key=attrgetter("error"))


def merge_repeats(texts: Sequence[str], values: Floats) -> tuple[list[str], list[int], Floats]:
    """The distinct texts, each row's place among them, and their mean values.

    Otherwise a held-out row would be predicted from its own repeat.
    """
    places: dict[str, int] = {}
    row_of = [places.setdefault(text, len(places)) for text in texts]
    sums, counts = np.zeros((2, len(places), values.shape[1]))
    np.add.at(sums, row_of, np.nan_to_num(values))
    np.add.at(counts, row_of, ~np.isnan(values))
    return list(places), row_of, np.where(counts, sums / counts.clip(1), np.nan)
