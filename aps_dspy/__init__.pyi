"""The public names. Each is imported when it is first used."""

from . import baselines as baselines
from . import data as data
from .answers import (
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
from .base.errors import APSError
from .comparison import Comparison, DataSet, Grid, GridResults, Results
from .evaluators import Evaluator, LinearEvaluator, Scorer, TransformerEvaluator
from .models.adapter import PlainAdapter
from .models.local import LocalEngine, local_lm
from .optimizer.aps import APS
from .outcomes.outcome import Outcome
from .outcomes.table import OutcomeTable
from .program.keys import LostKey
from .program.selector import PromptSelector
from .proposers.database import Database
from .variants.variant import Variant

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
