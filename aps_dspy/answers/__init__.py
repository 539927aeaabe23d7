"""Read the final answer that a free-form reply states, without a model and without the gold answer."""

from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.metrics import choice_match, number_match, text_match
from aps_dspy.answers.number import extract_number
from aps_dspy.answers.thoughts import without_thoughts

__all__ = [
    "choice_match",
    "extract_choice",
    "extract_number",
    "number_match",
    "text_match",
    "without_thoughts",
]
