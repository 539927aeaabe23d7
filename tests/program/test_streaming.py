import asyncio

import dspy
import pytest
from dspy.lm15 import StreamDeltaEvent, StreamEndEvent, StreamStartEvent, TextDelta
from dspy.streaming import StreamListener, StreamResponse

from tests.fakes import AsyncEngine, Engine, aps, examples, student
from tests.fixed_selector import voting


class Streaming(Engine):
    def stream(self, request):
        response = self.complete(request)
        yield StreamStartEvent()
        for place in range(0, len(response.text), 3):
            yield StreamDeltaEvent(TextDelta(response.text[place : place + 3]))
        yield StreamEndEvent("stop", response.usage)


class AsyncStreaming(AsyncEngine):
    async def stream(self, request):
        for event in self.engine.stream(request):
            await asyncio.sleep(0)  # Lets the other votes interleave.
            yield event


@pytest.fixture
def engine():
    engine = Streaming()
    with dspy.context(
        lm=dspy.LM("fake/model", engine=engine, async_engine=AsyncStreaming(engine), cache=False)
    ):
        yield engine


def streamed(program, is_async, question="?", **listening):
    """The text that a listener hears, and the returned answer."""
    listener = StreamListener("answer", **listening)
    stream = dspy.streamify(program, stream_listeners=[listener], is_async_program=is_async)

    async def collect():
        return [value async for value in stream(question=question)]

    *chunks, prediction = asyncio.run(collect())
    return "".join(c.chunk for c in chunks if isinstance(c, StreamResponse)), prediction.answer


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
