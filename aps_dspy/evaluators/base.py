"""The interface between an outcome table and a ranking of prompts."""

from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Base64Bytes, BaseModel, ConfigDict, model_validator

from aps_dspy.outcomes.table import OutcomeTable

if TYPE_CHECKING:
    from aps_dspy.evaluators import AnyScorer

Floats = NDArray[np.float64]


class Frozen(BaseModel):
    """A fitted value: it never changes, and comes back from JSON exactly."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Scorer(Frozen, ABC):
    """A fitted evaluator. Each subclass has a `kind` literal and a place in `AnyScorer`."""

    @abstractmethod
    def score(self, texts: Sequence[str]) -> Floats:
        """Inputs by prompts; higher is better. Only differences within a row have a meaning."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of prompts."""

    def check(self) -> None:
        """Raise if a file that the scorer needs is missing or has changed."""


class Learned(NamedTuple):
    scorer: "AnyScorer"
    held_out: Floats | None

    def own_rows(self, table: OutcomeTable) -> Floats:
        """Scores for the table that it learned from: held out where it has those."""
        return self.scorer.score(table.inputs) if self.held_out is None else self.held_out


class Evaluator(ABC):
    """Settings for learning which prompt suits an input. Subclasses are frozen dataclasses."""

    folds: int = 5  # How many refits the report can afford; 1 is a single held-out split.

    @abstractmethod
    def fit(self, table: OutcomeTable, seed: int = 0) -> "AnyScorer": ...

    def learn(self, table: OutcomeTable, seed: int = 0) -> "Learned":
        """`fit`, with held-out scores for the table's own rows where the evaluator can afford them."""
        return Learned(self.fit(table, seed), None)

    def check(self) -> None:  # noqa: B027
        """Raise if `fit` could not run, before any call is paid for."""


class Matrix(Frozen):
    """A float32 matrix that is saved as base64."""

    shape: tuple[int, int]
    data: Base64Bytes

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(shape=values.shape, data=b64encode(values.astype("<f4").tobytes()))

    @property
    def array(self) -> NDArray[np.float32]:
        return np.frombuffer(self.data, dtype="<f4").reshape(self.shape)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not np.isfinite(self.array).all():
            raise ValueError("weights must be finite")
        return self
