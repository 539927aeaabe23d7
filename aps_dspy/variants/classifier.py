"""The local variant: a classifier that was trained on the examples, and answers with no LM call.

It is kernel ridge regression on one column for each class. On the recorded training rows that was more
accurate than logistic regression, and its leave-one-out predictions are exact and cost nothing. So every
training input is scored by a classifier that never saw it, and that knows as much as the one that is served.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

import dspy
import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PositiveFloat, TypeAdapter, model_validator
from scipy.special import log_softmax, softmax

from aps_dspy.answers.certainty import CHANCES, CONFIDENCE
from aps_dspy.base.values import Floats, Frozen, Indices, Matrix
from aps_dspy.inputs.known import KnownInputs, vectors
from aps_dspy.inputs.view import InputView
from aps_dspy.variants.predictor import current_call
from aps_dspy.variants.student import output_types

SHARD = 4000  # More inputs than this are divided, and the parts' models averaged (Zhang et al., 2013).
SHARPNESS = 3  # How fast the kernel falls as likeness does.
SHRINKAGE = 0.1
LINEAR_WITHIN = 0.05  # A class's output counts by its logarithm beyond this, as a probability does.
LIKELIEST, LEAST_CHANCE = 20, 1e-3  # The classes whose chances an outcome keeps.

Chances = tuple[tuple[int, float], ...]  # Classes with their probabilities, likeliest first.


class StrangeInputError(Exception):
    """The classifier gives no answer to an input that is unlike those it learned from."""


class Classifier(Frozen):
    """What the local variant has learned, as numbers.

    Attributes:
        classes: Each one's output fields, as JSON holds them.
        votes: What each class votes for.
        known: The training inputs that a new one is compared with.
        weights: Points by classes.
        scale: Turns the outputs into calibrated probabilities.
        sure: The program's own `confidence` when it is sure, as 1.0 or 100, if it returns one.
        held_out: By a training input's id, the chances from all the other inputs. None are for a strange
            input. They are never saved.
    """

    classes: tuple[dict[str, JsonValue], ...]
    votes: tuple[str | None, ...]
    known: KnownInputs
    weights: Matrix
    scale: PositiveFloat
    sure: int | float | None = None
    held_out: dict[str, Chances] = Field(default={}, exclude=True, repr=False)

    @classmethod
    def trained(cls, texts: Mapping[str, str], labels: Indices, encoder: str, **described: Any) -> Self:
        """`texts` are by id, in random order and with no twins. `described` are the other fields."""
        known = KnownInputs.of(vectors(list(texts.values()), encoder), encoder)
        weights, left_out, nearest = _kernel_ridge(known.unit_points, np.eye(labels.max() + 1)[labels])
        known, scale = known.bounded(nearest), _best_scale(left_out, labels)
        held_out = {
            name: _likeliest(outputs, scale) if near >= known.least else ()
            for name, outputs, near in zip(texts, left_out, nearest, strict=True)
        }
        return cls(**described, known=known, weights=Matrix.of(weights), scale=scale, held_out=held_out)

    def chances(self, text: str) -> Chances:
        """Empty for a strange input."""
        (likeness,) = self.known.likeness([text])
        if likeness.max() < self.known.least:
            return ()
        return _likeliest(_kernel(likeness) @ self.weights.array, self.scale)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        count = len(self.classes)
        if self.weights.shape != (self.known.count, count) or len(self.votes) != count:
            raise ValueError("the weights don't fit the classes")
        return self


class LocalProgram(dspy.Module):
    """A classifier in the place of `student`. Its prediction has the same fields, of the same types."""

    aps_id = "local"

    def __init__(self, classifier: Classifier, view: InputView, student: dspy.Module) -> None:
        super().__init__()
        self.classifier, self.view, self.types = classifier, view, output_types(student)

    def forward(self, **inputs: Any) -> dspy.Prediction:
        classifier, call = self.classifier, current_call()
        seen = call.scoring.twins & classifier.held_out.keys() if call and call.scoring else ()
        chances = classifier.held_out[min(seen)] if seen else classifier.chances(self.view.text(inputs))
        if not chances:
            raise StrangeInputError("This input is unlike those that the classifier learned from.")
        fields = dict(classifier.classes[chances[0][0]])
        if sure := classifier.sure:
            fields[CONFIDENCE] = round(sure * chances[0][1], None if isinstance(sure, int) else 3)
        prediction = dspy.Prediction(**typed(fields, self.types))
        # Plain assignment would add an output field.
        object.__setattr__(prediction, CHANCES, [(classifier.votes[i], chance) for i, chance in chances])
        return prediction


def typed(fields: Mapping[str, JsonValue], types: Mapping[str, Any]) -> dict[str, Any]:
    """Stored fields as values of the types that the signatures declare. Raises `ValueError` if one is not."""

    def value_of(name: str, stored: JsonValue) -> Any:
        if name not in types:
            return deepcopy(stored)
        return str(stored) if types[name] is str else TypeAdapter(types[name]).validate_python(stored)

    return {name: value_of(name, stored) for name, stored in fields.items()}


def _kernel(likeness: NDArray[np.float32]) -> NDArray[np.float32]:
    """The Gaussian kernel, between unit vectors."""
    return np.exp(SHARPNESS * (likeness - 1))


def _kernel_ridge(points: NDArray[np.float32], targets: Floats) -> tuple[Floats, Floats, Floats]:
    """The weights. Then for each point, without itself: its outputs, and its nearest likeness."""
    from sklearn.kernel_ridge import KernelRidge  # Slow to import.

    shards = np.array_split(np.arange(len(points)), -(-len(points) // SHARD))
    weights, left_out, nearest = np.zeros_like(targets), np.zeros_like(targets), np.zeros(len(points))
    for rows in shards:
        kernel = _kernel(likeness := points @ points[rows].T)
        own = kernel[rows] + SHRINKAGE * np.eye(len(rows), dtype=np.float32)
        weights[rows] = (
            KernelRidge(SHRINKAGE, kernel="precomputed").fit(kernel[rows], targets[rows]).dual_coef_
        )
        outputs = kernel @ weights[rows].astype(np.float32)
        outputs[rows] = (
            targets[rows] - weights[rows] / scipy.linalg.inv(own).diagonal()[:, None]
        )  # Rifkin and Lippert, 2007.
        likeness[rows, np.arange(len(rows))] = 0
        left_out, nearest = left_out + outputs, np.maximum(nearest, likeness.max(axis=1))
    return weights / len(shards), left_out / len(shards), nearest


def _log_odds(outputs: NDArray[np.floating], scale: float) -> Floats:
    return scale * np.arcsinh(outputs / LINEAR_WITHIN)


def _best_scale(outputs: Floats, labels: Sequence[int] | Indices) -> float:
    """Temperature scaling. One more input is taken to be wrong, so that no mistakes are not certainty."""

    def loss(scale: float) -> float:
        log_chances = log_softmax(_log_odds(outputs, scale), axis=1)
        return -log_chances[np.arange(len(outputs)), labels].sum() - log_chances.mean()

    return float(scipy.optimize.minimize_scalar(loss, bounds=(0.01, 10), method="bounded").x)


def _likeliest(outputs: NDArray[np.floating], scale: float) -> Chances:
    chances = softmax(_log_odds(outputs, scale))
    best = np.argsort(-chances, kind="stable")[:LIKELIEST]
    return tuple((int(i), round(float(chances[i]), 6)) for i in best if chances[i] >= LEAST_CHANCE)
