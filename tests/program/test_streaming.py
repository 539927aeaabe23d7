import dspy
import pytest

from tests.fakes import aps, examples, student
from tests.fixed_selector import voting
from tests.streams import streamed, streaming


@pytest.fixture
def engine():
    with streaming() as engine:
        yield engine


@pytest.mark.parametrize("is_async", [False, True])
def test_the_streamed_text_is_the_answer_that_won_the_vote(engine, is_async):
    program = voting(engine, ["a losing answer", "the winner", "another loser", "the winner", "the winner"])
    assert streamed(program, is_async) == ("the winner", "the winner")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_listener_bound_to_the_students_predictor_gets_its_chunks(engine, is_async):
    original = student()
    program = aps().compile(original, trainset=examples())
    assert streamed(program, is_async, "What is the sum of 100 and 23?", predict=original) == ("123", "123")


@pytest.mark.parametrize("is_async", [False, True])
def test_another_program_streams_in_the_students_place(engine, is_async):
    other = dspy.ChainOfThought(dspy.Signature("question -> answer", "Add with care."))
    program = aps(prompts=[], programs={"adder": other}).compile(student(), trainset=examples())
    assert streamed(program, is_async, "What is the sum of 100 and 23?") == ("123", "123")
