"""Automatic Prompt Selection for DSPy: a program that picks its prompt, examples and model for each input."""

from aps_dspy.answers import (
    choice_match,
    extract_choice,
    extract_label,
    extract_math,
    extract_number,
    extract_set,
    extract_text,
    label_match,
    math_match,
    number_match,
    set_match,
    text_match,
    without_thoughts,
)
from aps_dspy.base.errors import APSError
from aps_dspy.comparison import Comparison, DataSet, Grid, GridResults, Results
from aps_dspy.evaluators import Evaluator, LinearEvaluator, Scorer, TransformerEvaluator
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.models.local import LocalEngine, local_lm
from aps_dspy.optimizer.aps import APS
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.program.keys import LostKey
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.database import Database
from aps_dspy.variants.variant import Variant

__all__ = [
    "APS",
    "APSError",
    "Comparison",
    "DataSet",
    "Database",
    "Evaluator",
    "Grid",
    "GridResults",
    "LinearEvaluator",
    "LocalEngine",
    "LostKey",
    "Outcome",
    "OutcomeTable",
    "PlainAdapter",
    "PromptSelector",
    "Results",
    "Scorer",
    "TransformerEvaluator",
    "Variant",
    "choice_match",
    "extract_choice",
    "extract_label",
    "extract_math",
    "extract_number",
    "extract_set",
    "extract_text",
    "label_match",
    "local_lm",
    "math_match",
    "number_match",
    "set_match",
    "text_match",
    "without_thoughts",
]
