"""Read the final answer that a free-form reply states, without a model and without the gold answer."""

from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.expression import extract_math
from aps_dspy.answers.label import extract_label, extract_set
from aps_dspy.answers.metrics import (
    choice_match,
    label_match,
    math_match,
    number_match,
    set_match,
    text_match,
)
from aps_dspy.answers.number import extract_number, gold_number
from aps_dspy.answers.reader import EXTRACTORS
from aps_dspy.answers.text import extract_text
from aps_dspy.answers.thoughts import without_thoughts

__all__ = [
    "EXTRACTORS",
    "choice_match",
    "extract_choice",
    "extract_label",
    "extract_math",
    "extract_number",
    "extract_set",
    "extract_text",
    "gold_number",
    "label_match",
    "math_match",
    "number_match",
    "set_match",
    "text_match",
    "without_thoughts",
]
