"""The flags that set up an optimizer."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from aps_dspy.cli.model import ModelFlags
from aps_dspy.data.tables import read_text
from aps_dspy.labelling.cell import Metric
from aps_dspy.models.local import DEFAULT_MAX_TOKENS

Switch = Annotated[bool, Parameter(negative=())]
RUNS = Path("aps-runs")


@Parameter(name="*", group="Optimizer")
@dataclass(frozen=True, kw_only=True)
class OptimizerFlags:
    max_calls: int | None = None
    """The cap on LM calls in a compile, retries included. 3,000 by default."""
    max_dollars: float | None = None
    """A cap in dollars, beside --max-calls."""
    instruction: str = ""
    """Your own instruction, which every prompt follows."""
    prompts: Path | None = None
    """A text file of your own candidate prompts, one a line, in place of generated ones."""
    prompt_model: str | None = None
    """The model that writes prompts, if it is not --model."""
    output_budget: float | None = None
    """0.5 aims at half the output tokens of the best fixed prompt."""
    run_dir: Path | None = None
    """Where replies are kept. The same folder resumes. It is under aps-runs by default."""
    batch_api: Switch = False
    """Label at half price through OpenAI's Batch API."""
    repeatable: Switch = False
    """The program's tools are safe to run several times on one input."""
    dry_run: Switch = False
    """Print the estimate and stop."""

    def settings(self, metric: Metric, model: ModelFlags, name: str) -> dict[str, Any]:
        """Those that were given, by their names in Python."""
        lines = read_text(self.prompts).splitlines() if self.prompts else None
        # A --max-tokens that suits short answers would cut prompts short.
        writer = replace(model, max_tokens=model.max_tokens and max(model.max_tokens, DEFAULT_MAX_TOKENS))
        given = {
            "metric": metric,
            "max_calls": self.max_calls,
            "max_dollars": self.max_dollars,
            "prices": model.prices,
            "prompts": lines and [line.strip() for line in lines if line.strip()],
            "prompt_model": self.prompt_model and writer.lm(self.prompt_model),
            "output_budget": self.output_budget,
            "run_dir": self.run_dir or RUNS / name,
            "batch_api": self.batch_api,
            "repeatable": self.repeatable,
        }
        return {name: value for name, value in given.items() if value is not None}


def answers_folder(selector: Path) -> Path:
    """`aps run` and `aps eval` share it, so each reuses the replies of the other."""
    return RUNS / f"{selector.stem}-answers"


def say(message: object) -> None:
    """Progress goes to standard error, so that results can be piped."""
    print(message, file=sys.stderr, flush=True)
