"""A DSPy program as an lm-eval model."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import dspy
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM, CacheHook

from aps_dspy.answers import without_thoughts
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.harness_tasks import TASKS, functions
from aps_dspy.inputs.view import as_text
from aps_dspy.program.answering import evaluate
from aps_dspy.program.selector import PromptSelector
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Spend
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.student import input_names
from aps_dspy.variants.variant import ORIGINAL

# A task's names for its token limit. lm-eval takes the first.
TASK_LIMITS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")


class ProgramLM(LM):
    """Lets lm-eval score any DSPy program on a generative task.

    The program keeps its own LMs and generation settings. A task's stop strings are applied to its answer.

    Args:
        program: It is given the task's text, and never the gold answer.
        labels: The classes, for a classifier that takes them as its input `labels`.
        run_dir: Where replies are kept. The same folder resumes.
        afresh: Kept replies only finish a run that was cut short, and a finished one is asked again.
        num_threads: Calls in flight at once.
        max_dollars: Stop before spending more.
        prices: Dollars for a million input and output tokens, by model name, where no list price is known.

    Attributes:
        spend: What the last run cost, and how many of its replies were reused.
    """

    def __init__(
        self,
        program: dspy.Module,
        *,
        labels: Sequence[str] = (),
        run_dir: StrPath | None = None,
        afresh: bool = False,
        num_threads: int | None = None,
        max_dollars: float | None = None,
        prices: Prices | None = None,
    ) -> None:
        super().__init__()
        self.program, self.run_dir, self.num_threads = program, run_dir, num_threads
        self.afresh, self.max_dollars, self.prices = afresh, max_dollars, prices
        self.names = input_names(program)
        self.constants = {"labels": list(labels)} if labels and "labels" in self.names else {}
        self.reader = program.selection.reader if isinstance(program, PromptSelector) else AnswerReader()
        self.spend: Spend | None = None

    def generate_until(self, requests: list[Instance]) -> list[str]:
        self._check_sampling(requests)
        self._check_limit(requests)
        examples = [dspy.Example(**self._inputs(request)).with_inputs(*self.names) for request in requests]
        cells, self.spend = evaluate(
            self.program,
            examples,
            run_dir=self.run_dir,
            afresh=self.afresh,
            num_threads=self.num_threads,
            max_dollars=self.max_dollars,
            prices=self.prices,
        )
        if missing := len(requests) - len(cells) + self.spend.failed - self.spend.refused:
            cause = "failed" if len(cells) == len(requests) else "did not fit the cap in dollars"
            hint = "Run again to ask just those." if self.run_dir else "Give a run_dir to keep the others."
            raise APSError(f"{missing} requests {cause}, and lm-eval would score them as wrong. {hint}")
        return [
            cut_at_stops(self.reader.answer(cell.prediction), request.args[1].get("until"))
            for cell, request in zip(cells, requests, strict=True)
        ]

    def get_model_info(self) -> dict[str, Any]:
        """lm-eval adds this to its results, which would else not show reused replies or the limits sent."""
        return {"aps_spend": str(self.spend), "aps_max_tokens": list(dict.fromkeys(self._limits))}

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

    def _check_sampling(self, requests: list[Instance]) -> None:
        """lm-eval records the temperature that it asks for, so the program must really sample at it."""
        asked = {request.args[1].get("temperature") for request in requests} - {None, 0}
        own = {settings.get("temperature") for settings in self._settings}
        if unmet := [temperature for temperature in asked if own - {temperature}]:
            raise APSError(
                f"lm-eval asks for temperature {unmet[0]}, and a program keeps its own settings. Give its LM "
                f"that temperature, or --temperature {unmet[0]} on the command line."
            )

    def _check_limit(self, requests: list[Instance]) -> None:
        """lm-eval records the task's token limit, so no reply may be cut off below it."""
        asked = max((_first_of(TASK_LIMITS, request.args[1]) or 0 for request in requests), default=0)
        if lower := [limit for limit in self._limits if limit and limit < asked]:
            raise APSError(
                f"lm-eval asks for replies of up to {asked} tokens, and the program's stop at {lower[0]}. "
                f"Give --max-tokens {asked}. In Python, raise that limit or lower max_gen_toks in gen_kwargs."
            )

    @property
    def _limits(self) -> list[int | None]:
        return [_first_of(("max_tokens", "max_completion_tokens"), settings) for settings in self._settings]

    @property
    def _settings(self) -> list[dict[str, Any]]:
        """What each predictor sends, with every model and program that may answer."""
        if isinstance(self.program, PromptSelector):
            bindings, variants = self.program.bindings, self.program.variants
        else:
            bindings, variants = Bindings(self.program), (ORIGINAL,)
        return [
            lm.kwargs | predictor.config
            for variant in variants
            for predictor, lm in zip(
                bindings.program_of(variant).predictors(), bindings.lms_of(variant), strict=True
            )
            if lm
        ]

    def _inputs(self, request: Instance) -> dict[str, Any]:
        """The document holds the gold answer, so only named inputs of our own tasks are taken from it."""
        text, ours = request.args[0], request.task_name in TASKS
        fields = functions.inputs(request.doc) if ours else {}
        if ours and set(fields) == set(self.names) and text == functions.request({**fields, "prompt": ""}):
            return fields
        fields |= self.constants
        first, *others = sorted(self.names, key=lambda name: (name in self.constants, name != "question"))
        if missing := [name for name in others if name not in fields]:
            raise APSError(
                f"The program needs {missing[0]!r}, which the task {request.task_name} doesn't give."
            )
        return {first: text} | {name: fields[name] for name in others}


def _first_of(names: Sequence[str], settings: Mapping[str, Any]) -> int | None:
    return next((int(settings[name]) for name in names if settings.get(name)), None)


def cut_at_stops(answer: Any, stops: str | list[str] | None) -> str:
    """What lm-eval takes for the model's text: the answer without its thoughts, up to a stop string."""
    text = without_thoughts(as_text(answer))
    for stop in filter(None, [stops] if isinstance(stops, str) else stops or ()):
        text = text.split(stop)[0]
    return text
