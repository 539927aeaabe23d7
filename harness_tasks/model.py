"""A DSPy program as an lm-eval model."""

from typing import Any, NoReturn

import dspy
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM, CacheHook

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.harness_tasks import TASKS, functions
from aps_dspy.inputs.text import as_text
from aps_dspy.program.answering import evaluate
from aps_dspy.program.selector import PromptSelector
from aps_dspy.student.signatures import input_names


class ProgramLM(LM):
    """The program keeps its own LM and generation settings. The same `run_dir` resumes."""

    def __init__(
        self, program: dspy.Module, *, run_dir: StrPath | None = None, num_threads: int | None = None
    ) -> None:
        super().__init__()
        self.program, self.run_dir, self.num_threads = program, run_dir, num_threads
        self.names = input_names(program)
        self.reader = program.selection.reader if isinstance(program, PromptSelector) else AnswerReader()

    def generate_until(self, requests: list[Instance]) -> list[str]:
        examples = [dspy.Example(**self._inputs(request)).with_inputs(*self.names) for request in requests]
        cells, spend = evaluate(self.program, examples, run_dir=self.run_dir, num_threads=self.num_threads)
        if spend.failed:
            hint = "Run again to retry just those." if self.run_dir else "Give a run_dir to keep the others."
            raise APSError(f"{spend.failed} requests failed, and lm-eval would score them as wrong. {hint}")
        replies = [as_text(self.reader.answer(cell.prediction)) for cell in cells]
        return [
            _until(reply, request.args[1].get("until"))
            for reply, request in zip(replies, requests, strict=True)
        ]

    def loglikelihood(self, requests: list[Instance]) -> NoReturn:
        raise APSError(
            "A DSPy program gives no log-likelihoods. Use a generate_until task, such as aps_aqua."
        )

    loglikelihood_rolling = loglikelihood

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """The program's own LM applies the real template."""
        return "\n\n".join(message["content"] for message in chat_history)

    @property
    def tokenizer_name(self) -> str:
        return "dspy-program"

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        """lm-eval's cache is keyed by the question alone, so it would give one program another's answers.

        It is pointed at an empty, temporary table, and a run folder beside the file does its job.
        """
        cache = cache_hook.dbdict
        cache.tablename = "unshared"
        cache.conn.execute('CREATE TEMPORARY TABLE "unshared" (key TEXT PRIMARY KEY, value BLOB)')
        self.run_dir = self.run_dir or f"{cache.filename}.aps"

    def _inputs(self, request: Instance) -> dict[str, Any]:
        """The document holds the gold answer, so only named inputs of our own tasks are taken from it."""
        text, ours = request.args[0], request.task_name in TASKS
        fields = functions.inputs(request.doc) if ours else {}
        if ours and set(fields) == set(self.names) and text == functions.request({**fields, "prompt": ""}):
            return fields
        first, *others = sorted(self.names, key=lambda name: name != "question")
        if missing := [name for name in others if name not in fields]:
            raise APSError(
                f"The program needs {missing[0]!r}, which the task {request.task_name} doesn't give."
            )
        return {first: text} | {name: fields[name] for name in others}


def _until(reply: str, stops: str | list[str] | None) -> str:
    for stop in [stops] if isinstance(stops, str) else filter(None, stops or ()):
        reply = reply.split(stop)[0]
    return reply
