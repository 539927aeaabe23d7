"""How like the training inputs a new input is, and whether it is too unlike them to trust what was learned.

An input is strange if its likeness to the nearest known point is lower than almost any training input's own,
each measured without itself. So about one ordinary input in a hundred is taken for strange.
"""

import warnings
import zlib
from base64 import b64encode
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Base64Bytes, PositiveInt, model_validator

from aps_dspy.base.values import Frozen
from aps_dspy.inputs.encoder import Fingerprint, check_encoder, embed, fingerprint
from aps_dspy.inputs.features import features

WORDS_SHARE = 0.3  # Beside the embedding. Words serve a script or a notation that the encoder doesn't know.
STRANGE_SHARE = 0.01
# Where inputs are much alike, one is not strange until it is this many times as far off as is usual.
USUAL_DISTANCES, CLEARLY_ALIKE = 2.5, 0.7
LEVELS = 127  # Each number of a point is stored in one signed byte.
SUMMARISED_INPUTS, INPUTS_PER_CENTRE, MOST_CENTRES = 1000, 10, 50
SMALLEST_CLUSTER = 3  # The centre of fewer would give its inputs away.

Vectors = NDArray[np.float32]


class KnownInputs(Frozen):
    """Unit vectors that stand for the training inputs. They hold no text.

    Attributes:
        encoder: None if only words are read.
        least: The lowest likeness to the nearest point at which an input is not strange.
    """

    points: Base64Bytes
    count: PositiveInt
    encoder: str | None
    encoder_fingerprint: Fingerprint | None
    least: float = 0

    @classmethod
    def of(cls, points: Vectors, encoder: str | None) -> Self:
        """With these points. No input is strange until `bounded`."""
        levels = np.round(LEVELS * points / np.abs(points).max(axis=1, keepdims=True)).astype(np.int8)
        return cls(
            points=b64encode(zlib.compress(levels.tobytes())),
            count=len(points),
            encoder=encoder,
            encoder_fingerprint=fingerprint(encoder) if encoder else None,
        )

    @classmethod
    def summarising(cls, texts: Sequence[str], encoder: str | None, seed: int) -> Self | None:
        """With the centres of clusters as its points. None if the texts are too few."""
        from sklearn.cluster import KMeans  # Slow to import.

        texts = list(dict.fromkeys(texts))[:SUMMARISED_INPUTS]
        if (count := min(len(texts) // INPUTS_PER_CENTRE, MOST_CENTRES)) < 2:
            return None
        own = vectors(texts, encoder)
        with warnings.catch_warnings(action="ignore"):  # Of texts whose vectors are equal.
            clusters = KMeans(count, n_init=1, random_state=seed).fit_predict(own)
        members = (clusters[:, None] == np.arange(count)).astype(np.float32)
        members = members[:, members.sum(axis=0) >= SMALLEST_CLUSTER]
        sums = members.T @ own
        to_own_centre = (own * _unit(members @ sums - own)).sum(axis=1, keepdims=True)
        likeness = np.where(members, to_own_centre, own @ _unit(sums).T)
        return cls.of(sums, encoder).bounded(likeness.max(axis=1))

    def bounded(self, nearest: NDArray[np.floating]) -> Self:
        """`nearest` has each training input's likeness to the nearest point that it had no part in."""
        least = np.quantile(nearest, STRANGE_SHARE, method="lower")
        alike = max(1 - USUAL_DISTANCES * (1 - np.median(nearest)), CLEARLY_ALIKE)
        return self.changed(least=float(min(float(least), alike)))

    def likeness(self, texts: Sequence[str]) -> Vectors:
        """Texts by points: the cosine between them."""
        return vectors(texts, self.encoder) @ self.unit_points.T

    def is_strange(self, text: str) -> bool:
        return bool(self.likeness([text]).max() < self.least)

    def check(self) -> None:
        """Load the encoder, and raise if it is not the one that made the points."""
        if self.encoder:
            check_encoder(self.encoder, self.encoder_fingerprint)

    @cached_property
    def unit_points(self) -> Vectors:
        levels = np.frombuffer(zlib.decompress(self.points), np.int8)
        return _unit(levels.reshape(self.count, -1).astype(np.float32))

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        try:
            _ = self.unit_points
        except zlib.error as error:
            raise ValueError("the points can't be read") from error
        return self


def vectors(texts: Sequence[str], encoder: str | None) -> Vectors:
    """One unit vector for each text, from its meaning and its words."""
    words = features(texts, "words", "")
    if encoder is None:
        return words
    return np.hstack([(1 - WORDS_SHARE) ** 0.5 * embed(texts, encoder), WORDS_SHARE**0.5 * words])


def _unit(rows: Vectors) -> Vectors:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
