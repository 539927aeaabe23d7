"""The flags that set up an optimizer."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from aps_dspy.base.errors import APSError
from aps_dspy.cli.model import Models
from aps_dspy.cli.programs import added_programs
from aps_dspy.cli.terminal import Repeated, Switch
from aps_dspy.data.tables import read_text
from aps_dspy.spending.journal import as_one_run

RUNS = Path("aps-runs")


@Parameter(name="*", group="Optimizer")
@dataclass(frozen=True, kw_only=True)
class OptimizerFlags:
    """What may be chosen among, and what may be spent."""

    max_calls: int | None = None
    """The cap on LM calls in a compile, retries included. 3,000 by default."""
    max_dollars: float | None = None
    """A cap in dollars, beside --max-calls."""
    instruction: str = ""
    """Your own instruction, which every prompt follows."""
    prompts: Path | None = None
    """A text file of your own candidate prompts, one a line, in place of generated ones."""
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
    """0.5 aims at half the dollars that the best of your own candidates would spend."""
    output_budget: float | None = None
    """0.5 aims at half the output tokens of the best of your own candidates."""
    run_dir: Path | None = None
    """Keep the replies in this folder, and reuse all that it has. By default they are under aps-runs, and
    only finish a run that was cut short."""
    batch_api: Switch = False
    """Label at half price through OpenAI's Batch API."""
    repeatable: Switch = False
    """The program's tools are safe to run several times on one input."""
    dry_run: Switch = False
    """Print the estimate and stop."""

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
            "run_dir": self.run_dir or RUNS / name,
            "batch_api": self.batch_api,
            "repeatable": self.repeatable,
        }
        return {name: value for name, value in given.items() if value is not None}

    def running_in(self, run_dir: Path) -> AbstractContextManager[None]:
        """A server may give no sign of a new model, so only a folder that the user named is trusted."""
        return as_one_run(run_dir, afresh=self.run_dir is None)

    def kept_in(self, run_dir: Path) -> str:
        hint = "" if self.run_dir else " To reuse them, name that folder with --run-dir."
        return f"The replies are in {run_dir}.{hint}"

    def _prompts(self) -> list[str] | None:
        if self.prompts and self.no_prompts:
            raise APSError("Give either --prompts or --no-prompts.")
        if not self.prompts:
            return [] if self.no_prompts else None
        prompts = [line.strip() for line in read_text(self.prompts).splitlines() if line.strip()]
        if not prompts:
            raise APSError(f"{self.prompts} is empty. To have no prompts at all, give --no-prompts.")
        return prompts


def answers_folder(selector: Path) -> Path:
    """The default run folder of `aps run --data` and `aps eval`."""
    return RUNS / f"{selector.stem}-answers"
