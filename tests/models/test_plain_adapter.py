import dspy
import pytest
from dspy.utils.exceptions import AdapterParseError

from aps_dspy import PlainAdapter


def answer(reply, kind="str"):
    return PlainAdapter().parse(dspy.Signature(f"question -> answer: {kind}"), reply)["answer"]


@pytest.mark.parametrize("thought", ["<think>\nIt may be 5.\n</think>\n\n", "It may be 5.\n</think>\n", ""])
def test_the_answer_is_what_a_model_says_after_it_has_thought(thought):
    assert answer(f"{thought}4") == "4" and answer(f"{thought}4\n", "int") == 4


@pytest.mark.parametrize(
    "reply",
    [
        "Write it as\n<think>\nlike this\n</think>\nin the file.",
        "The tag is <think>, unclosed.",
        "Use </think> to close it.",
        "<reasoning>As asked.</reasoning> 4",
        "analysisOfVariance(x)",
        "",
    ],
)
def test_markers_within_what_it_says_stay(reply):
    assert answer(reply) == reply


def test_a_model_that_only_thought_gave_no_answer():
    with pytest.raises(AdapterParseError, match="reasoning_effort"):
        answer("<think>\nThe answer is 4, but let me")
