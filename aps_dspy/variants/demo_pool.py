"""The training examples that variants may show, and how those for one input are found."""

from base64 import b64encode
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Base64Bytes, JsonValue, model_validator

from aps_dspy.base.values import Frozen
from aps_dspy.inputs.encoder import Fingerprint, check_encoder, embed, fingerprint
from aps_dspy.variants.variant import Demos

LEVELS = 127  # Each number of an embedding is stored in one signed byte.


class Demo(Frozen):
    """One training example as the predictors are shown it."""

    input_id: str
    steps: dict[str, dict[str, JsonValue]]  # For each predictor's name, its input and output fields.
    cluster: int = 0


class DemoPool(Frozen):
    """Demos with the embeddings of their inputs. A cluster's fixed set is its first demos."""

    demos: tuple[Demo, ...]
    embeddings: Base64Bytes
    encoder: str
    encoder_fingerprint: Fingerprint

    @classmethod
    def of(cls, demos: Sequence[Demo], texts: Sequence[str], encoder: str) -> Self:
        """`texts` are the demos' inputs as selection reads them."""
        vectors = embed(texts, encoder)
        scaled = np.round(LEVELS * vectors / np.abs(vectors).max(axis=1, keepdims=True))
        return cls(
            demos=tuple(demos),
            embeddings=b64encode(scaled.astype(np.int8).tobytes()),
            encoder=encoder,
            encoder_fingerprint=fingerprint(encoder),
        )

    def choose(self, wanted: Demos, text: str, hidden: Collection[str] = ()) -> list[Demo]:
        """The demos for one input, the most fitting last, since a model leans on what it read last.

        `hidden` has the ids of the inputs that must not be shown.
        """
        similarity = self._unit_vectors @ embed([text], self.encoder)[0]
        shown = (self.demos[i] for i in np.argsort(-similarity, kind="stable"))
        shown = (demo for demo in shown if demo.input_id not in hidden)
        if wanted.choice == "cluster":
            nearest = next(shown, None)
            members = (demo for demo in self.demos if nearest and demo.cluster == nearest.cluster)
            shown = (demo for demo in members if demo.input_id not in hidden)
        return list(islice(shown, wanted.count))[::-1]

    def check(self) -> None:
        """Load the encoder, and raise if it is not the one that made the embeddings."""
        check_encoder(self.encoder, self.encoder_fingerprint)

    def __add__(self, other: "DemoPool") -> "DemoPool":
        return DemoPool(
            demos=self.demos + other.demos,
            embeddings=b64encode(self.embeddings + other.embeddings),
            encoder=self.encoder,
            encoder_fingerprint=self.encoder_fingerprint,
        )

    @cached_property
    def _unit_vectors(self) -> NDArray[np.float32]:
        """Demos by dimensions."""
        vectors = np.frombuffer(self.embeddings, np.int8).reshape(len(self.demos), -1).astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not self.demos or not self.embeddings or len(self.embeddings) % len(self.demos):
            raise ValueError("the embeddings don't fit the examples")
        return self
