import asyncio
import threading

import dspy
import pytest
from dspy.lm15 import AuthError, InvalidRequestError
from dspy.utils.exceptions import LMAuthError, LMInvalidRequestError

from aps_dspy import extract_number
from tests.fakes import accuracy, aps, examples, formatted, student
from tests.fixed_selector import VOTERS, voting


@pytest.mark.parametrize(
    ("replies", "answer", "calls"),
    [
        (["7", "18", "18.00"], "18", 3),
        (["15", "1.5", "1.50"], "1.5", 3),
        (["3", "-3", "-3"], "-3", 3),
        (["B", "A", " A "], "A", 3),
        (["x", "y", "z"], "x", 3),
        (["x", "y", "y", "x"], "x", 4),
        (["x", "x", "x", "y", "y"], "x", 3),
        (["", "", "z"], "z", 3),
        ([InvalidRequestError("no"), "y", "z"], "y", 2),
        ([InvalidRequestError("no"), "", ""], "", 3),
    ],
)
def test_the_papers_vote(engine, replies, answer, calls):
    program = voting(engine, replies)
    for prediction in (program(question="?"), asyncio.run(program.acall(question="?"))):
        assert (prediction.answer, prediction.aps.calls) == (answer, calls)
        assert prediction.aps.prompts == VOTERS[:calls]


def test_the_default_stops_at_a_lead_of_two_and_sends_those_two_together(engine):
    barrier = threading.Barrier(2, timeout=10)

    def once_both_arrive():
        barrier.wait()
        return "4"

    prediction = voting(engine, [once_both_arrive] * 5, voting="learned")(question="?")
    assert prediction.aps.votes == ["4", "4"]


def test_if_every_call_fails_the_best_ranked_error_is_raised(engine):
    with pytest.raises(LMInvalidRequestError, match="first"):
        voting(engine, [InvalidRequestError("first"), InvalidRequestError("second")])(question="?")


def test_structures_compare_by_equality(engine):
    typed = dspy.Predict("question -> answer: dict[str, float]")
    replies = ["<a>2</a><b>1</b>", "<a>1</a><b>2</b>", "<b>2.0</b><a>1</a>"]
    assert voting(engine, replies, typed)(question="?").answer == {"a": 1, "b": 2}


def test_an_extractor_reads_the_named_field(engine):
    program = voting(
        engine,
        ["So 7.", "It is $18.", "18 eggs"],
        dspy.Predict("question -> total, mood"),
        vote_field="total",
        extractor=extract_number,
    )
    assert program(question="?").aps.votes == ["7", "18", "18"]


def test_free_text_gets_one_call_and_a_note(engine):
    engine.reply = lambda text: formatted(text, f"An essay of {len(text)} characters")
    program = aps(k=3, metric=lambda _, p: len(p.answer) + int(p.answer.split()[3]) % 2).compile(
        student(), trainset=examples()
    )
    assert "almost never agree" in str(program.report)
    assert program(question="?").aps.calls == 1


@pytest.mark.parametrize("inputs", [16, 60])
def test_a_specialist_is_not_outvoted_by_prompts_that_agree_on_a_wrong_answer(engine, inputs):
    program = aps(k=3).compile(student(), trainset=examples(inputs))
    assert accuracy(program, examples(4, start=100)) == 1
    assert program(question="What is the sum of 1 and 2?").aps.calls == 1
    assert inputs > 16 or "Voting did worse" in str(program.report)


def test_failures_are_logged_and_shown(engine, caplog):
    program = voting(engine, [InvalidRequestError("Not today."), "y", "z"])
    (failure,) = program(question="?").aps.failures
    assert failure.variant.prompt == VOTERS[0] and "Not today." in failure.error
    assert "Not today." in caplog.text


def test_a_wrong_key_is_raised_at_once(engine):
    with pytest.raises(LMAuthError):
        voting(engine, [AuthError("Bad key.")] * 5)(question="?")
    assert len(engine.requests) <= 3  # Those that went out together.
