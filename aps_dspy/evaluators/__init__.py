"""Evaluators learn from an outcome table which variant suits an input."""

from aps_dspy.evaluators.base import AnyScorer, Evaluator, Learned, Scorer
from aps_dspy.evaluators.checking import check_evaluator
from aps_dspy.evaluators.distinct import Distinct
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer, RandomScorer, best_fixed
from aps_dspy.evaluators.linear import LinearEvaluator, LinearScorer
from aps_dspy.evaluators.preferences import good_and_bad, informative, preference_pairs, variants_differ
from aps_dspy.evaluators.regression import Regression
from aps_dspy.evaluators.transformer import TransformerEvaluator, TransformerScorer

__all__ = [
    "AnyScorer",
    "Distinct",
    "Evaluator",
    "FixedEvaluator",
    "FixedScorer",
    "Learned",
    "LinearEvaluator",
    "LinearScorer",
    "RandomScorer",
    "Regression",
    "Scorer",
    "TransformerEvaluator",
    "TransformerScorer",
    "best_fixed",
    "check_evaluator",
    "good_and_bad",
    "informative",
    "preference_pairs",
    "variants_differ",
]
