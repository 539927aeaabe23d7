"""The interface between an outcome table and a ranking of variants, and a trial for your own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from inspect import get_annotations
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny, TypeAdapter

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.base.values import Floats, Frozen
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.variants.variant import Variant, as_variant

TRIAL_INPUTS = 24
TRIAL_PROMPTS = ("", "Be brief.", "Think step by step.")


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
            register(cls)


def register(cls: type[Scorer]) -> None:
    """Let files name this class by its kind. A notebook may define one again, but none replaces ours."""
    kind = cls.model_fields["kind"].default
    if kind not in _scorers or not is_built_in(_scorers[kind]):
        _scorers[kind] = cls


def is_built_in(definition: Any) -> bool:
    """Whether this package defines the class or function."""
    return (definition.__module__ or "").startswith("aps_dspy.")


def _as_scorer(stored: Any) -> Scorer:
    if isinstance(stored, Scorer):
        return stored
    kind = stored.get("kind") if isinstance(stored, Mapping) else None
    if not isinstance(kind, str) or kind not in _scorers:
        raise ValueError(f"no Scorer has the kind {kind!r}. If it is your own, import its class first")
    return _scorers[kind].model_validate(stored)


# The type of a field that holds a scorer of any kind, and saves and loads it.
AnyScorer = Annotated[SerializeAsAny[Scorer], BeforeValidator(_as_scorer)]


class FittedScorer(NamedTuple):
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
    is_slow: ClassVar[bool] = False  # Too slow to be tried out before a compile.

    @abstractmethod
    def fit(self, table: OutcomeTable, seed: int = 0) -> Scorer:
        """Learn from `table.inputs` and `table.scores`, which is NaN where a cell has no score."""

    def learn(self, table: OutcomeTable, seed: int = 0) -> FittedScorer:
        """`fit`, with held-out scores for the table's own rows where the evaluator can afford them."""
        return FittedScorer(self.fit(table, seed), None)

    @property
    def encoder_in_use(self) -> str | None:
        """The sentence encoder that it reads inputs with. A selector then tells strange inputs by it too."""
        return None

    def check(self) -> None:  # noqa: B027
        """Raise `APSError` if `fit` could not run. It is called before any call is paid for."""


def check_evaluator(evaluator: Evaluator, variants: Sequence[Variant | str] = ()) -> None:
    """Raise `APSError` if `evaluator` could not be fitted, used or saved.

    A user's own is tried on a small invented table, with `variants` for columns if they are known already.
    """
    if not isinstance(evaluator, Evaluator):
        raise APSError(f"evaluator must be an Evaluator, such as LinearEvaluator(), not {evaluator!r}.")
    require_count("The evaluator's folds", evaluator.folds)
    evaluator.check()
    if is_built_in(type(evaluator)) or evaluator.is_slow:
        return
    try:
        _try_out(evaluator, _invented_table(variants if len(variants) > 1 else TRIAL_PROMPTS))
    except Exception as error:  # It is the user's code, and may raise anything.
        cause = error if isinstance(error, APSError) else repr(error)
        raise APSError(f"{type(evaluator).__name__} failed on a small trial table: {cause}") from error


def _invented_table(variants: Sequence[Variant | str]) -> OutcomeTable:
    columns = range(len(variants))
    inputs = [f"What is {i} plus {i % 5}?" for i in range(TRIAL_INPUTS)]
    rows = [[Outcome(float(i % len(columns) == j)) for j in columns] for i in range(TRIAL_INPUTS)]
    return OutcomeTable(inputs, rows=rows, variants=list(map(as_variant, variants)))


def _try_out(evaluator: Evaluator, table: OutcomeTable) -> None:
    scorer = evaluator.learn(table, 0).scorer
    if not isinstance(scorer, Scorer):
        raise APSError(f"fit must return an aps_dspy.evaluators.Scorer, not a {type(scorer).__name__}.")
    scores = scorer.score(table.inputs)
    if not isinstance(scores, np.ndarray) or scores.shape != table.scores.shape:
        raise APSError("score must return an array with a row for each text and a column for each variant.")
    if not np.isfinite(scores).all():
        raise APSError("score must return finite numbers.")
    if scorer.width != len(table.variants):
        raise APSError("width must be the number of variants.")
    stored = TypeAdapter[Scorer](AnyScorer)
    again = stored.validate_json(stored.dump_json(scorer)) if scorer.kind else None
    if type(again) is not type(scorer):
        raise APSError(
            f'{type(scorer).__name__} needs a kind of its own to be saved: add kind: str = "mine".'
        )
