"""A fake model that streams its replies, and a listener."""

import asyncio
from contextlib import contextmanager

import dspy
from dspy.lm15 import StreamDeltaEvent, StreamEndEvent, StreamStartEvent, TextDelta
from dspy.streaming import StreamListener, StreamResponse

from tests.fakes import AsyncEngine, Engine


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


def streamed(program, is_async, question="?", **listening):
    """The text that a listener hears, and the returned answer."""
    listener = StreamListener("answer", **listening)
    stream = dspy.streamify(program, stream_listeners=[listener], is_async_program=is_async)

    async def collect():
        return [value async for value in stream(question=question)]

    *chunks, prediction = asyncio.run(collect())
    return "".join(c.chunk for c in chunks if isinstance(c, StreamResponse)), prediction.answer


@contextmanager
def streaming():
    """Inside the block, the configured LM streams. It gives the engine."""
    engine = Streaming()
    lm = dspy.LM("fake/model", engine=engine, async_engine=AsyncStreaming(engine), cache=False)
    with dspy.context(lm=lm):
        yield engine
