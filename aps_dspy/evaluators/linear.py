"""The default evaluator: a bias for each variant, plus a linear term in frozen features of the input."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from aps_dspy.base.errors import APSError
from aps_dspy.base.statistics import unpaired
from aps_dspy.base.values import Floats, Matrix
from aps_dspy.evaluators.evaluator import Evaluator, FittedScorer, Scorer
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer
from aps_dspy.evaluators.gaps import advantages, fill
from aps_dspy.evaluators.preferences import PREFERENCE_SHRINKAGES, bradley_terry, informative
from aps_dspy.evaluators.ridge import SHRINKAGES, FeatureSpace, LinearFit, constant_error, ridge
from aps_dspy.inputs.encoder import DEFAULT_ENCODER, Fingerprint, check_encoder, fingerprint
from aps_dspy.inputs.features import FeatureKind, features
from aps_dspy.outcomes.table import OutcomeTable

FEATURES: dict[str, tuple[FeatureKind, ...]] = {
    "words": ("words", "pairs"),
    "embeddings": ("embeddings",),
    "both": ("words", "pairs", "embeddings"),
}
MIN_INPUTS = 4


class LinearScorer(Scorer):
    """A variant's score is its bias plus the input's features times its weights."""

    kind: Literal["linear"] = "linear"
    bias: tuple[float, ...]
    weights: dict[FeatureKind, Matrix]  # Each is features by variants.
    encoder: str = DEFAULT_ENCODER
    encoder_fingerprint: Fingerprint | None = None  # None without embeddings, and in files of version 1.

    @classmethod
    def of(cls, fit: LinearFit, encoder: str = DEFAULT_ENCODER) -> Self:
        """The scorer that predicts what `fit` does."""
        weights, bias = fit.space.on_features(fit.weights, fit.bias)
        return cls(
            bias=tuple(bias),
            weights={kind: Matrix.of(values) for kind, values in weights.items()},
            encoder=encoder,
            encoder_fingerprint=fingerprint(encoder) if "embeddings" in weights else None,
        )

    @property
    def width(self) -> int:
        return len(self.bias)

    def score(self, texts: Sequence[str]) -> Floats:
        scores = np.tile(self.bias, (len(texts), 1))
        for kind, matrix in self.weights.items():
            scores += features(texts, kind, self.encoder) @ matrix.array
        return scores

    def check(self) -> None:
        if "embeddings" in self.weights:
            check_encoder(self.encoder, self.encoder_fingerprint)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(matrix.shape[1] != self.width for matrix in self.weights.values()):
            raise ValueError("the weights don't fit the variants")
        return self


class Regression:
    """Linear models of one table's inputs. The features are decomposed once, for any number of targets."""

    def __init__(self, table: OutcomeTable, features: str = "words", encoder: str = DEFAULT_ENCODER) -> None:
        self.table, self.kinds, self.encoder = table, FEATURES[features], encoder
        self.texts = [table.inputs[row] for row in table.distinct]

    @property
    def has_enough_inputs(self) -> bool:
        return len(set(self.texts)) >= MIN_INPUTS

    @cached_property
    def space(self) -> FeatureSpace:
        return FeatureSpace({kind: features(self.texts, kind, self.encoder) for kind in self.kinds})

    def learn(self, grid: Floats) -> FittedScorer:
        """Predict each cell's value, such as its cost. If the input doesn't help, a column gets its mean."""
        values = self.table.by_input(grid)
        if self.has_enough_inputs and not np.isnan(values).all():
            # A variant that was never run has nothing to be learned from.
            targets = np.where(np.isnan(values).all(axis=0), fill(values), values)
            best = _least_error([ridge(self.space, targets, amount) for amount in SHRINKAGES])
            if best.error < constant_error(targets):
                return self.fitted(best)
        return FittedScorer(FixedScorer(scores=tuple(fill(values).mean(axis=0))), None)

    def fitted(self, fit: LinearFit) -> FittedScorer:
        return FittedScorer(LinearScorer.of(fit, self.encoder), fit.held_out[self.table.groups])


@dataclass(frozen=True)
class LinearEvaluator(Evaluator):
    """Learns in seconds which variant suits an input.

    Where no model of the input predicts better than each variant's mean, it ranks by those means.

    Attributes:
        encoder: The sentence-transformers model that makes the embeddings.
        features: What is read from an input: "both" by default. "words" needs no encoder, and so no torch.
        loss: "regression", the default, predicts each score, and "preference" which of two variants wins.
        shrinkage: The ridge penalty. A larger one keeps the ranking nearer to the same for all inputs. By
            default cross-validation chooses it.

    Example:
        optimizer = APS(metric=metric, evaluator=LinearEvaluator(features="words"))
    """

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

    @property
    def encoder_in_use(self) -> str | None:
        return None if self.features == "words" else self.encoder

    def check(self) -> None:
        if self.encoder_in_use:
            check_encoder(self.encoder)

    def fit(self, table: OutcomeTable, seed: int = 0) -> Scorer:
        return self.learn(table, seed).scorer

    def learn(self, table: OutcomeTable, seed: int = 0) -> FittedScorer:
        regression = Regression(table, self.features or "both", self.encoder)
        scores = table.by_input(table.scores)
        if regression.has_enough_inputs and informative(scores).any() and not unpaired(scores):
            best = _least_error(self._fits(regression.space, scores, seed))
            if self.shrinkage or best.error < constant_error(advantages(scores)):
                return regression.fitted(best)
        return FittedScorer(FixedEvaluator().fit(table), None)

    def _fits(self, space: FeatureSpace, scores: Floats, seed: int) -> list[LinearFit]:
        """One for each shrinkage that is tried."""
        given = [self.shrinkage] if self.shrinkage else None
        if self.loss == "preference":
            return [bradley_terry(space, scores, amount, seed) for amount in given or PREFERENCE_SHRINKAGES]
        targets = advantages(scores)
        return [ridge(space, targets, amount) for amount in given or SHRINKAGES]


def _least_error(fits: Sequence[LinearFit]) -> LinearFit:
    return min(fits, key=lambda fit: fit.error)
