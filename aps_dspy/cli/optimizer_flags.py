"""From the optimizer flags and a method's name to an optimizer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from dspy.teleprompt import Teleprompter

from aps_dspy import baselines
from aps_dspy.base.errors import APSError
from aps_dspy.cli.loading import added_programs, imported
from aps_dspy.cli.model_flags import Models
from aps_dspy.cli.outputs import RUNS
from aps_dspy.cli.terminal import Repeated, Switch
from aps_dspy.data.formats import read_text
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Method
from aps_dspy.spending.journal import as_one_run

METHODS: dict[str, Callable[..., Method]] = {
    "aps": APS,
    "paper": APS.paper,
    "original": baselines.Original,
    "no-prompt": baselines.NoPrompt,
    "fixed": baselines.FixedPrompt,
    "naive": baselines.NaivePrompt,
    "ape": baselines.APE,
    "ape-voting": baselines.APEVoting,
    "opro": baselines.OPRO,
    "auto-cot": baselines.AutoCoT,
    "random": baselines.RandomPrompt,
    "fixed-voting": baselines.FixedVoting,
    "self-consistency": baselines.SelfConsistency,
    "nearest-examples": baselines.NearestExamples,
    "nearest-answer": baselines.NearestAnswer,
    "knn": baselines.KNNFewShot,
    "miprov2": baselines.MIPROv2,
    "gepa": baselines.GEPA,
}
NOT_SAVED = ("nearest-answer", "knn")  # Their results are code, which a file can't hold.
FLAGS = {"models": "add-model", "programs": "add-program"}  # Those that are not named as their settings.


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """What a command may pay, and where it keeps the replies."""

    max_dollars: float | None = None
    """A cap in dollars on all that the command pays."""
    run_dir: Path | None = None
    """Keep the replies in this folder, and reuse all that it has. By default they are under aps-runs, and
    only finish a run that was cut short."""
    dry_run: Switch = False
    """Print the estimate and stop."""

    def folder(self, name: str) -> Path:
        """The run folder. `name` is for the default one."""
        return self.run_dir or RUNS / name

    def running_in(self, run_dir: Path) -> AbstractContextManager[None]:
        """A server may give no sign of a new model, so only a folder that the user named is trusted."""
        return as_one_run(run_dir, afresh=self.run_dir is None)

    def kept_in(self, run_dir: Path) -> str:
        hint = "" if self.run_dir else " To reuse them, name that folder with --run-dir."
        return f"The replies are in {run_dir}.{hint}"


@Parameter(name="*", group="Optimizer")
@dataclass(frozen=True, kw_only=True)
class OptimizerFlags(RunFlags):
    """What may be chosen among, and what may be spent."""

    max_calls: int | None = None
    """The cap on LM calls in a compile, retries included. 3,000 by default."""
    instruction: str = ""
    """Your own instruction, which every prompt follows."""
    prompts: Path | None = None
    """A text file of your own prompts, one a line, in place of generated ones."""
    no_prompts: Switch = False
    """Write no prompts: choose among models, programs and examples alone."""
    prompt_model: str | None = None
    """The model that writes prompts, if it is not --model: an added model's name, or MODEL,api-base=URL."""
    demos: Annotated[bool | None, Parameter(negative="--no-demos")] = None
    """May training examples be shown to the model, and so be saved? Yes, unless you give the prompts."""
    add_program: Repeated = ()
    """Another program that may answer, as gepa=module:name. Repeat it for more."""
    select_on: Repeated = ()
    """An input field that selection reads. Repeat it for more. All by default."""
    budget: float | None = None
    """0.5 aims at half the dollars that the best of your own variants would spend."""
    output_budget: float | None = None
    """0.5 aims at half the output tokens of the best of your own variants."""
    max_loss: float | None = None
    """0.02 gives the cheapest selector that is shown to score within 0.02 of the original. With no answers in
    the data, the score is agreement with the original."""
    local: Annotated[bool | None, Parameter(negative="--no-local")] = None
    """May a classifier that is trained on the examples answer, with no call? Yes, where --demos is."""
    batch_api: Switch = False
    """Label at half price through OpenAI's Batch API."""
    repeatable: Switch = False
    """The program's tools are safe to run several times on one input."""

    def settings(self, models: Models, name: str) -> dict[str, Any]:
        """Those that were given, by their names in Python. `name` is for the default run folder."""
        given = {
            "max_calls": self.max_calls,
            "max_dollars": self.max_dollars,
            "prices": models.prices,
            "prompts": self._prompts(),
            "prompt_model": models.writer,
            "demos": self.demos,
            "models": models.added or None,
            "programs": added_programs(self.add_program) or None,
            "select_on": self.select_on or None,
            "budget": self.budget,
            "output_budget": self.output_budget,
            "max_loss": self.max_loss,
            "local": self.local,
            "run_dir": self.folder(name),
            "batch_api": self.batch_api,
            "repeatable": self.repeatable,
        }
        return {name: value for name, value in given.items() if value is not None}

    def _prompts(self) -> list[str] | None:
        if self.prompts and self.no_prompts:
            raise APSError("Give either --prompts or --no-prompts.")
        if not self.prompts:
            return [] if self.no_prompts else None
        prompts = [line.strip() for line in read_text(self.prompts).splitlines() if line.strip()]
        if not prompts:
            raise APSError(f"{self.prompts} is empty. To have no prompts at all, give --no-prompts.")
        return prompts


def method_named(name: str, settings: dict[str, Any], for_comparison: bool = False) -> Method:
    """`aps@5` is APS with k=5, and module:name is the user's own optimizer.

    For a comparison, settings that the method lacks are left out. Otherwise they are refused.
    """
    name, _, k = name.partition("@")
    if name in NOT_SAVED and not for_comparison:
        raise APSError(
            f"The result of {name} can't be saved. Use it in aps compare, or use nearest-examples."
        )
    given: dict[str, Any] = {"optimizer": _own(name, settings)} if ":" in name else {}
    if not (build := baselines.Peer if given else METHODS.get(name)):
        raise APSError(
            f"There is no method {name!r}. Choose from: {', '.join(METHODS)}, or give module:name."
        )
    known = {field.name for field in fields(build if isinstance(build, type) else APS)}
    if for_comparison and name not in ("aps", "paper"):  # The controls must stay what their names say.
        known -= {"budget", "output_budget", "max_loss", "demos", "local"}
    if name == "self-consistency":
        known -= {"models", "programs"}
    if k and not (k.isdecimal() and "k" in known):
        raise APSError(f"{name}@{k} is not a method. A number after @ sets k, as in aps@5.")
    if not for_comparison and (unknown := sorted(settings.keys() - known)):
        flag = FLAGS.get(unknown[0], unknown[0].replace("_", "-"))
        raise APSError(f"The method {name} has no --{flag}.")
    given |= {key: settings[key] for key in settings.keys() & known}
    given |= {"k": int(k)} if k else {}
    return build(**given)


def _own(name: str, settings: dict[str, Any]) -> Teleprompter:
    found = imported(name, "The method")
    return found if isinstance(found, Teleprompter) else found(metric=settings["metric"])
