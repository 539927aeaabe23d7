"""Run lm-eval's own command line on a program."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import lm_eval.models  # noqa: F401 (registering a model before the built-in ones would hide them)
from lm_eval._cli import HarnessCLI
from lm_eval.api.instance import Instance
from lm_eval.api.registry import register_model
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.utils import setup_logging, simple_parse_args_string

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import check_writable
from aps_dspy.harness_tasks import PATH, Division
from aps_dspy.harness_tasks.model import ProgramLM
from aps_dspy.spending.spend import Spend


@register_model("aps")
class CommandLM(ProgramLM):
    """lm-eval writes a model's arguments into its results, so the real ones don't pass through it."""

    running: ClassVar["HarnessCommand"]

    def __init__(self, **from_lm_eval: Any) -> None:
        super().__init__(**self.running.model_arguments)
        self.running.model = self

    def generate_until(self, requests: list[Instance]) -> list[str]:
        self.running.refuse_trained_documents(requests)
        return super().generate_until(requests)


class HarnessCommand:
    """`lm_eval run` with the user's flags, which are checked before anything runs.

    Args:
        flags: As lm-eval takes them, without those that name a model.
        name: What the results call the model.
        division: The documents that the selector was trained on, which are not scored.
        max_tokens: A limit that the user chose. It takes the place of the task's, also in the results.
    """

    def __init__(
        self, flags: Sequence[str], name: str, division: Division | None = None, max_tokens: int | None = None
    ) -> None:
        self._cli, self._division = HarnessCLI(), division
        self._arguments = self._parsed(flags)
        self._config = EvaluatorConfig.load_yaml_config(path) if (path := self._arguments.config) else {}
        self.model_arguments: dict[str, Any] = {}
        self.model: ProgramLM | None = None
        self._check()
        self._arguments.model = "aps"
        self._arguments.model_args = {"model": re.sub(r"[^\w.-]", "_", name)}
        theirs = self._setting("include_path") or []
        self._arguments.include_path = [str(PATH), *([theirs] if isinstance(theirs, str) else theirs)]
        # That cache would send the prompt of an earlier run, whatever the task.
        self._arguments.cache_requests = {"cache_requests": False}
        if max_tokens:
            self._arguments.gen_kwargs = self._gen_kwargs | {"max_gen_toks": max_tokens}
        if division:
            self._skip_trained_documents(division)

    def run(self, **model_arguments: Any) -> Spend | None:
        """Prints lm-eval's table. The arguments are those of `ProgramLM`."""
        self.model_arguments, CommandLM.running = model_arguments, self
        setup_logging()
        try:
            self._cli.execute(self._arguments)
        except ValueError as error:
            if self.model:  # Until then, lm-eval has only read its flags and looked for the tasks.
                raise
            raise APSError(f"lm-eval: {error}") from None
        return self.model.spend if self.model else None

    def refuse_trained_documents(self, requests: list[Instance]) -> None:
        division = self._division
        if division is None or division.task in self._samples:
            return
        if any(request.task_name == division.task for request in requests):
            raise APSError(
                f"The selector was trained on the first {division.trained} documents of {division.task}. "
                "To score only the others, leave out --limit or name that task alone."
            )

    def _parsed(self, flags: Sequence[str]) -> Namespace:
        before, sys.argv = sys.argv, ["lm_eval", "run", *(flags or ["--tasks", ""])]
        try:
            return self._cli.parse_args()
        except SystemExit:
            raise APSError("lm-eval can't read its flags, for the reason above.") from None
        finally:
            sys.argv = before

    def _setting(self, name: str) -> Any:
        """A flag comes before the file in --config."""
        return getattr(self._arguments, name) or self._config.get(name)

    def _check(self) -> None:
        if self._arguments.model or self._arguments.model_args:
            raise APSError("lm-eval would write --model_args into its results. Use --model and --api-base.")
        if not any(self._setting("tasks") or ()):
            raise APSError("Name what to run, as in --tasks aps_multiarith.")
        if unsent := sorted(self._gen_kwargs.keys() - {"until"}):
            raise APSError(
                f"--gen_kwargs {unsent[0]} would be recorded but not sent, since a program keeps its own "
                "settings. Use --temperature and --max-tokens."
            )
        if output := self._setting("output_path"):
            folder = Path(output).parent if Path(output).suffix == ".json" else Path(output)
            check_writable(folder / "results_new.json")  # lm-eval names its files by the time.

    @property
    def _gen_kwargs(self) -> dict[str, Any]:
        asked = self._setting("gen_kwargs") or {}
        return dict(simple_parse_args_string(asked) if isinstance(asked, str) else asked)

    @property
    def _samples(self) -> dict[str, list[int]]:
        samples = self._setting("samples") or {}
        if not isinstance(samples, str):
            return dict(samples)
        try:
            return dict(json.loads(samples if "{" in samples else Path(samples).read_bytes()))
        except (TypeError, ValueError):
            raise APSError("--samples must be JSON, with a list of documents for each task.") from None

    def _skip_trained_documents(self, division: Division) -> None:
        """lm-eval takes either --limit or --samples, so with a limit this works for that task alone."""
        samples, limit = self._samples, self._setting("limit")
        unseen = range(division.trained, division.documents)
        if limit:
            named = [Path(task).name for task in self._setting("tasks")]
            if named not in ([division.task], [division.source]) or self._config.get("limit"):
                return
            unseen = unseen[: int(limit) if limit >= 1 else max(1, round(limit * len(unseen)))]
            self._arguments.limit = None
        chosen = samples.setdefault(division.task, list(unseen))
        if not chosen or min(chosen) < division.trained:
            raise APSError(
                f"The selector was trained on the first {division.trained} documents of --samples."
            )
        self._arguments.samples = samples
