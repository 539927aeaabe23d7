"""Grading takes no longer for a long question."""

import dspy

from aps_dspy import number_match
from aps_dspy.answers.sentence import Question


def test_a_long_question_is_read_once_for_all_its_replies():
    question = "Ann has 3 pears. " * 6000 + "How many pears are left?"
    example = dspy.Example(question=question, answer="7")
    scores = [number_match(example, dspy.Prediction(answer=f"She has {n} pears.")) for n in (6, 7, 8)]
    assert scores == [False, True, False]
    assert Question.read(question) is Question.read(question)
