"""A transformers model as a DSPy engine. Calls that arrive together are generated as one batch."""

import asyncio
import threading
import time
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any

import dspy
from dspy.lm15 import Config, ContextLengthError, Message, Request, Response, Usage

from aps_dspy.inputs.encoder import quiet_loading
from aps_dspy.spending.prices import parts_text

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GATHER_SECONDS = 0.05
DEFAULT_MAX_TOKENS = 1000


def local_lm(
    model: str = DEFAULT_MODEL, *, batch_size: int = 32, device: str | None = None, **options: Any
) -> dspy.LM:
    """A `dspy.LM` that runs a Hugging Face chat model in this process, on a GPU where there is one."""
    engine = LocalEngine(model, batch_size, device)
    defaults = {"temperature": 0.0, "max_tokens": DEFAULT_MAX_TOKENS, "cache": False}
    return dspy.LM(f"local/{model}", engine=engine, async_engine=AsyncEngine(engine), **defaults | options)


class LocalEngine:
    def __init__(self, name: str, batch_size: int, device: str | None) -> None:
        self.name, self.batch_size, self.device = name, batch_size, device
        self._waiting: list[tuple[Request, Future[Response]]] = []
        self._generating = threading.Lock()

    @cached_property
    def identity(self) -> str:
        """Changes when a checkpoint is trained again in place, so that its old replies aren't reused."""
        return str([file.stat().st_mtime_ns for file in sorted(Path(self.name).glob("*.safetensors"))])

    def complete(self, request: Request) -> Response:
        """Whichever caller holds the model also generates for those who wait."""
        result: Future[Response] = Future()
        self._waiting.append((request, result))
        while not result.done():
            if self._generating.acquire(timeout=GATHER_SECONDS):
                try:
                    if not result.done():
                        self._serve(request.config)
                finally:
                    self._generating.release()
        return result.result()

    def __deepcopy__(self, memo: dict[int, Any]) -> "LocalEngine":
        return self

    @cached_property
    def _generator(self) -> Any:
        from aps_dspy.models.generation import Generator

        with quiet_loading():
            return Generator(self.name, self.device)

    def _serve(self, config: Config) -> None:
        arrived = 0
        while arrived < len(self._waiting) < self.batch_size:
            arrived = len(self._waiting)
            time.sleep(GATHER_SECONDS)
        batch = [entry for entry in self._waiting[:] if entry[0].config == config][: self.batch_size]
        for entry in batch:
            self._waiting.remove(entry)
        try:
            self._generate(batch, config)
        except BaseException as error:
            for _, result in batch:
                if not result.done():
                    result.set_exception(error)

    def _generate(self, batch: list[tuple[Request, Future[Response]]], config: Config) -> None:
        generator, jobs = self._generator, []
        for request, result in batch:
            tokens = generator.tokens(_chat(request))
            if len(tokens) < generator.context:
                jobs.append((tokens, request, result))
            else:
                result.set_exception(
                    ContextLengthError(f"{len(tokens)} tokens exceed the model's {generator.context}.")
                )
        replies = (
            generator.generate([job[0] for job in jobs], config, config.max_tokens or DEFAULT_MAX_TOKENS)
            if jobs
            else []
        )
        for (tokens, request, result), (text, written, finished) in zip(jobs, replies, strict=True):
            usage = Usage(input_tokens=len(tokens), output_tokens=written)
            reason = "stop" if finished else "length"
            result.set_result(Response(None, request.model, Message.assistant(text), reason, usage))


class AsyncEngine:
    def __init__(self, engine: LocalEngine) -> None:
        self.engine = engine

    async def complete(self, request: Request) -> Response:
        return await asyncio.to_thread(self.engine.complete, request)


def _chat(request: Request) -> list[dict[str, str]]:
    if any(part.type != "text" for message in request.messages for part in message.parts):
        raise ValueError("The local model reads text only.")
    system = [{"role": "system", "content": str(request.system)}] if request.system else []
    return system + [{"role": message.role, "content": parts_text(message)} for message in request.messages]
