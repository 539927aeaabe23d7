"""The interface between an outcome table and a ranking of prompts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.outcomes.table import OutcomeTable

if TYPE_CHECKING:
    from aps_dspy.evaluators import AnyScorer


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
