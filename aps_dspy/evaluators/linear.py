"""The default evaluator: a bias for each variant, plus a linear term in frozen features of the input.

Cross-validation chooses the features, the loss and the shrinkage. Full shrinkage is the best fixed variant.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Floats, Matrix
from aps_dspy.evaluators import bradley_terry, ridge
from aps_dspy.evaluators.base import Evaluator, Learned, Scorer
from aps_dspy.evaluators.distinct import Distinct
from aps_dspy.evaluators.fixed import FixedEvaluator
from aps_dspy.evaluators.gaps import advantages, doubt, unpaired
from aps_dspy.evaluators.preferences import informative
from aps_dspy.inputs.encoder import DEFAULT_ENCODER, Fingerprint, check_encoder, fingerprint
from aps_dspy.inputs.features import Kind, features
from aps_dspy.outcomes.table import OutcomeTable

FEATURES: dict[str, tuple[Kind, ...]] = {
    "words": ("words",),
    "embeddings": ("embeddings",),
    "both": ("words", "embeddings"),
}
MIN_INPUTS = 4


class LinearScorer(Scorer):
    """A variant's score is its bias plus the input's features times its weights."""

    kind: Literal["linear"] = "linear"
    bias: tuple[float, ...]
    weights: dict[Kind, Matrix]  # Each is features by variants.
    encoder: str = DEFAULT_ENCODER
    encoder_fingerprint: Fingerprint | None = None  # None without embeddings, and in files of version 1.

    @classmethod
    def of(cls, fit: ridge.Fit, encoder: str = DEFAULT_ENCODER) -> Self:
        """The scorer that predicts what `fit` does."""
        weights, bias = fit.basis.on_features(fit.weights, fit.bias)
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


@dataclass(frozen=True)
class LinearEvaluator(Evaluator):
    """Learns in seconds which variant suits an input. A setting left at None is chosen by cross-validation.

    Where no model of the input predicts better than each variant's mean, it ranks by those means.

    Attributes:
        encoder: The sentence-transformers model that makes the embeddings.
        features: What is read from an input. "words" needs no encoder, and so no torch.
        loss: "regression" predicts each score, and "preference" which of two variants does better.
        shrinkage: The ridge penalty. A larger one keeps the ranking nearer to the same for all inputs.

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

    def check(self) -> None:
        if self.features != "words":
            check_encoder(self.encoder)

    def fit(self, table: OutcomeTable, seed: int = 0) -> Scorer:
        return self.learn(table, seed).scorer

    def learn(self, table: OutcomeTable, seed: int = 0) -> Learned:
        distinct = Distinct.of(table)
        scores = distinct.mean(table.scores)
        if len(set(distinct.texts)) >= MIN_INPUTS and informative(scores).any() and not unpaired(scores):
            targets = advantages(scores)
            best = self._best_fit(distinct.texts, scores, targets, seed)
            if self.shrinkage or best.error < ridge.constant_error(targets):
                best = _with_doubt(best, scores)
                return Learned(LinearScorer.of(best, self.encoder), best.held_out[distinct.row_of])
        return Learned(FixedEvaluator().fit(table), None)

    def _best_fit(self, texts: list[str], scores: Floats, targets: Floats, seed: int) -> ridge.Fit:
        choices = [FEATURES[self.features]] if self.features else list(FEATURES.values())
        blocks = {kind: features(texts, kind, self.encoder) for kind in set().union(*choices)}
        bases = (ridge.Basis({kind: blocks[kind] for kind in kinds}) for kinds in choices)
        amounts: Sequence[float] = [self.shrinkage] if self.shrinkage else ridge.SHRINKAGES
        regression = _least_error(
            ridge.ridge(basis, targets, amount) for basis in bases for amount in amounts
        )

        # The preference loss has no closed form, so it is tried only on the best features, where they help.
        features_help = regression.error < ridge.constant_error(targets)
        if self.loss == "regression" or (self.loss is None and not features_help):
            return regression
        amounts = [self.shrinkage] if self.shrinkage else bradley_terry.SHRINKAGES
        preference = _least_error(
            bradley_terry.bradley_terry(regression.basis, scores, targets, amount, seed) for amount in amounts
        )
        return preference if self.loss == "preference" else _least_error([regression, preference])


def _least_error(fits: Iterable[ridge.Fit]) -> ridge.Fit:
    return min(fits, key=lambda fit: fit.error)


def _with_doubt(fit: ridge.Fit, scores: Floats) -> ridge.Fit:
    """Mark down the variants that were run on fewer inputs, and put those that were never run last."""
    never_run = np.isnan(scores).all(axis=0)
    markdown = doubt(scores) + never_run * np.ptp(fit.held_out)
    return fit._replace(bias=fit.bias - markdown, held_out=fit.held_out - markdown)
