"""A transformers model as a DSPy engine. Calls that arrive together are generated as one batch."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from operator import methodcaller
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Message, Request, Response, Usage

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.models.batching import Job, next_batch
from aps_dspy.models.checkpoint import Checkpoint

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_MAX_TOKENS = 1000
DTYPES = ("auto", "float32", "float64", "bfloat16", "float16")
GATHER_SECONDS = 0.05  # A batch that is not full waits this long for one more call.


def local_lm(
    model: str = DEFAULT_MODEL,
    *,
    batch_size: int = 32,
    device: str | None = None,
    dtype: str | None = None,
    **options: Any,
) -> dspy.LM:
    """A `dspy.LM` that runs a Hugging Face chat model in this process. It is loaded by the first call.

    Calls are generated in batches, and each gets the reply that it would get alone, with its own limit, stop
    strings and seed. That is tested in float32 on a CPU, on Llama, GPT-2, Mistral, Gemma 3, Qwen3.5, LFM2,
    Mamba and RWKV. A request and its reply must fit `lm.engine.context`. It reads only text.

    Args:
        model: A name on the hub, or a folder.
        batch_size: The most calls that are generated together. A batch that runs out of memory is halved.
        device: Such as "cpu" or "cuda:1". By default a GPU, where there is one.
        dtype: By default "float32" on a CPU, and the checkpoint's own on a GPU. "bfloat16" takes half the
            memory, but its rounding can change a reply from one batch to another.
        **options: Settings of `dspy.LM`: `temperature` (0 here), `max_tokens` (1,000), `top_p`, `top_k`,
            `stop`, `seed` and `logprobs`. `reasoning_effort="none"` stops a model that thinks by default.

    Example:
        dspy.configure(lm=local_lm("HuggingFaceTB/SmolLM2-360M-Instruct"), adapter=PlainAdapter())
    """
    engine = LocalEngine(str(model), batch_size, device, dtype)
    if device:
        Checkpoint(str(model)).placement(device, "float32")  # Refuses one that isn't there.
    defaults = {"temperature": 0.0, "max_tokens": DEFAULT_MAX_TOKENS, "cache": False}
    return dspy.LM(f"local/{model}", engine=engine, async_engine=engine.asynchronous(), **defaults | options)


class LocalEngine:
    """The engine behind `local_lm`. Any thread may call it, and one thread of its own does the generating."""

    def __init__(self, name: str, batch_size: int, device: str | None, dtype: str | None = None) -> None:
        require_count("batch_size", batch_size)
        dtype = dtype and str(dtype).removeprefix("torch.")
        if dtype not in (None, *DTYPES):
            raise APSError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
        self.name, self.batch_size, self.device, self.dtype = name, batch_size, device, dtype
        self._settings = name, batch_size, device, dtype
        self._checkpoint = Checkpoint(name)
        self._batcher = _Batcher(self._checkpoint, batch_size, device, dtype)
        # Allocators keep freed memory for each thread, so memory would grow with every thread that generated.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="local model")

    @property
    def context(self) -> int:
        """The most tokens that a request and its reply may hold together. The weights are not loaded."""
        return self._checkpoint.context

    @cached_property
    def identity(self) -> str:
        """Changes with the weights and their precision, so that kept replies never stand in for others."""
        _, dtype = self._checkpoint.placement(self.device, self.dtype)
        is_usual = dtype == "float32" and not self.dtype  # Run folders name that by the version alone.
        return self._checkpoint.version + ("" if is_usual else f" {dtype}")

    @cached_property
    def version_1_identity(self) -> str:
        """What stands for `identity` in the keys of a run folder of format version 1."""
        return str([file.stat().st_mtime_ns for file in sorted(Path(self.name).glob("*.safetensors"))])

    def submit(self, request: Request) -> Future[Response]:
        """Queue a request, and return at once."""
        call = _Call(request, Future())
        self._batcher.calls.put(call)
        self._thread.submit(self._batcher.answer_all)
        return call.result

    def complete(self, request: Request) -> Response:
        result = self.submit(request)
        try:
            return result.result()
        finally:
            result.cancel()  # After Ctrl-C, nobody waits for it.

    def __deepcopy__(self, memo: dict[int, Any]) -> "LocalEngine":
        return self

    def asynchronous(self) -> "AsyncEngine":
        """The same engine for `acall`."""
        return AsyncEngine(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's name, and no weights."""
        return LocalEngine, self._settings


class AsyncEngine:
    """A `LocalEngine` for `acall`. Sync and async calls share its batches."""

    def __init__(self, engine: LocalEngine) -> None:
        self.engine = engine

    async def complete(self, request: Request) -> Response:
        return await asyncio.wrap_future(self.engine.submit(request))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only the public class."""
        return methodcaller("asynchronous"), (self.engine,)


class _Call(NamedTuple):
    request: Request
    result: Future[Response]

    def settle(self, outcome: Response | BaseException) -> None:
        if not self.result.set_running_or_notify_cancel():
            return
        if isinstance(outcome, BaseException):
            self.result.set_exception(outcome)
        else:
            self.result.set_result(outcome)


class _Batcher:
    """Turns queued calls into batches. Every error goes to the callers, who would otherwise wait for ever."""

    def __init__(self, checkpoint: Checkpoint, batch_size: int, device: str | None, dtype: str | None):
        self.checkpoint, self.batch_size, self.device, self.dtype = checkpoint, batch_size, device, dtype
        self.calls: SimpleQueue[_Call] = SimpleQueue()
        self._jobs: dict[Job, _Call] = {}  # Oldest first.

    def answer_all(self) -> None:
        """Generate until no call is left, taking in new ones between batches."""
        while self._jobs or not self.calls.empty():
            self._admit(self._arrivals())
            self._jobs = {job: call for job, call in self._jobs.items() if not call.result.cancelled()}
            if self._jobs:
                batch_size = self.batch_size if self._generator.can_batch else 1
                limits = self._generator.context, self._generator.batch_tokens
                self._advance(next_batch(list(self._jobs), batch_size, *limits))

    @cached_property
    def _generator(self) -> Any:
        from aps_dspy.models.generation import Generator

        return Generator(self.checkpoint, self.device, self.dtype)

    def _arrivals(self) -> list[_Call]:
        calls: list[_Call] = []
        with suppress(Empty):
            while True:
                full = len(self._jobs) + len(calls) >= self.batch_size
                calls.append(self.calls.get(block=not full, timeout=GATHER_SECONDS))
        return calls

    def _admit(self, calls: list[_Call]) -> None:
        try:
            generator = self._generator
        except BaseException as error:
            for call in calls:
                call.settle(error)
            return
        for call in calls:
            try:
                limit = call.request.config.max_tokens or DEFAULT_MAX_TOKENS
                job = generator.job(call.request, limit)
            except BaseException as error:
                call.settle(error)
            else:
                self._jobs[job] = call
                call.result.add_done_callback(job.abandon)

    def _advance(self, batch: list[Job]) -> None:
        try:
            self._generator.advance(batch)
            finished = {job: self._response(job) for job in batch if job.finish_reason}
        except BaseException as error:
            from aps_dspy.models.generation import is_out_of_memory

            if len(batch) > 1 and is_out_of_memory(error):
                self._generator.batch_tokens = len(batch) * max(job.length for job in batch) // 2
                finished = {job: self._response(job) for job in batch if job.finish_reason}
            else:
                for job in batch:
                    self._jobs.pop(job).settle(error)
                return
        for job, response in finished.items():
            self._jobs.pop(job).settle(response)

    def _response(self, job: Job) -> Response:
        message = Message.assistant(self._generator.text(job))
        usage = Usage(input_tokens=len(job.prompt), output_tokens=len(job.written))
        model, logprobs = self._jobs[job].request.model, tuple(job.logprobs) or None
        return Response(None, model, message, job.finish_reason, usage, logprobs=logprobs)
