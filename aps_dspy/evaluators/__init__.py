"""Evaluators learn from an outcome table which variant suits an input."""

from aps_dspy.evaluators.evaluator import AnyScorer, Evaluator, FittedScorer, Scorer, check_evaluator
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer, RandomScorer
from aps_dspy.evaluators.linear import LinearEvaluator, LinearScorer, Regression
from aps_dspy.evaluators.preferences import good_and_bad, informative, variants_differ
from aps_dspy.evaluators.transformer import TransformerEvaluator, TransformerScorer

__all__ = [
    "AnyScorer",
    "Evaluator",
    "FittedScorer",
    "FixedEvaluator",
    "FixedScorer",
    "LinearEvaluator",
    "LinearScorer",
    "RandomScorer",
    "Regression",
    "Scorer",
    "TransformerEvaluator",
    "TransformerScorer",
    "check_evaluator",
    "good_and_bad",
    "informative",
    "variants_differ",
]
