"""The interface between an outcome table and a ranking of variants."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from inspect import get_annotations
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, SerializeAsAny

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.outcomes.table import OutcomeTable

_scorers: dict[str, type["Scorer"]] = {}  # By kind.


class Scorer(Frozen, ABC):
    """A fitted evaluator. Its fields are what it learned, and are saved as JSON in the selector's file.

    A subclass gives `kind` a default of its own. A file names the scorer by that and holds no code, so a
    scorer of yours must be defined or imported before its selector is loaded. See `Evaluator` for an example.
    """

    kind: str = ""

    @abstractmethod
    def score(self, texts: Sequence[str]) -> Floats:
        """Inputs by variants; higher is better. Only differences within a row have a meaning."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of variants."""

    def check(self) -> None:
        """Load what `score` needs. Raise `APSError` if it is missing or has changed."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "kind" in get_annotations(cls):
            kind = cls.model_fields["kind"].default
            # A notebook may define its scorer again, but nothing replaces one of ours.
            if kind not in _scorers or not is_built_in(_scorers[kind]):
                _scorers[kind] = cls


def is_built_in(cls: type) -> bool:
    """Whether this package defines the class."""
    return cls.__module__.startswith("aps_dspy.")


def _as_scorer(stored: Any) -> Scorer:
    if isinstance(stored, Scorer):
        return stored
    kind = stored.get("kind") if isinstance(stored, Mapping) else None
    if not isinstance(kind, str) or kind not in _scorers:
        raise ValueError(f"no Scorer has the kind {kind!r}. If it is your own, import its class first")
    return _scorers[kind].model_validate(stored)


# The type of a field that holds a scorer of any kind, and saves and loads it.
AnyScorer = Annotated[SerializeAsAny[Scorer], BeforeValidator(_as_scorer)]


class Learned(NamedTuple):
    """A scorer and, if known, what it would say of each row of its table had it not seen that row."""

    scorer: Scorer
    held_out: Floats | None

    def own_rows(self, table: OutcomeTable) -> Floats:
        """Scores for the table that it learned from: held out where it has those."""
        return self.scorer.score(table.inputs) if self.held_out is None else self.held_out


class Evaluator(ABC):
    """Settings for learning which variant suits an input. To use your own, write `fit` and a `Scorer`.

    Attributes:
        folds: How many refits the report's cross-validation can afford. With 1, a fifth is held out once.

    Example:
        class Means(Scorer):
            kind: str = "means"
            means: list[float]

            @property
            def width(self):
                return len(self.means)

            def score(self, texts):
                return np.tile(self.means, (len(texts), 1))

        class ByMean(Evaluator):
            def fit(self, table, seed=0):
                return Means(means=np.nan_to_num(table.scores).mean(axis=0))

        optimizer = APS(metric=metric, evaluator=ByMean())
    """

    folds: int = 5

    @abstractmethod
    def fit(self, table: OutcomeTable, seed: int = 0) -> Scorer:
        """Learn from `table.inputs` and `table.scores`, which is NaN where a cell has no score."""

    def learn(self, table: OutcomeTable, seed: int = 0) -> Learned:
        """`fit`, with held-out scores for the table's own rows where the evaluator can afford them."""
        return Learned(self.fit(table, seed), None)

    def check(self) -> None:  # noqa: B027
        """Raise `APSError` if `fit` could not run. It is called before any call is paid for."""
