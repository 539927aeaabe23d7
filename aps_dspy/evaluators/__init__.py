"""Evaluators learn from an outcome table which prompt suits an input."""

from typing import Annotated

from pydantic import Field

from aps_dspy.evaluators.base import Evaluator, Learned, Scorer
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer, RandomScorer
from aps_dspy.evaluators.linear import LinearEvaluator, LinearScorer
from aps_dspy.evaluators.preferences import good_and_bad, informative, preference_pairs
from aps_dspy.evaluators.transformer import TransformerEvaluator, TransformerScorer

# Every scorer that a policy can hold, save and load.
AnyScorer = Annotated[
    FixedScorer | LinearScorer | RandomScorer | TransformerScorer, Field(discriminator="kind")
]

__all__ = [
    "AnyScorer",
    "Evaluator",
    "FixedEvaluator",
    "FixedScorer",
    "Learned",
    "LinearEvaluator",
    "LinearScorer",
    "RandomScorer",
    "Scorer",
    "TransformerEvaluator",
    "TransformerScorer",
    "good_and_bad",
    "informative",
    "preference_pairs",
]
