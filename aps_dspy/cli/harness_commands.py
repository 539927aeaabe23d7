"""`aps eval` and `aps tasks`, which work through lm-eval."""

import importlib.util
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from aps_dspy.base.errors import APSError, check_dollar_cap
from aps_dspy.cli.loading import load_selector
from aps_dspy.cli.model_flags import ModelFlags
from aps_dspy.cli.outputs import answers_folder
from aps_dspy.cli.terminal import Repeated, Switch, say
from aps_dspy.harness_tasks import PATH, TASKS


def eval_command(
    file: Path,
    /,
    *flags: Annotated[str, Parameter(allow_leading_hyphen=True)],
    program: str | None = None,
    add_program: Repeated = (),
    run_dir: Path | None = None,
    max_dollars: float | None = None,
    model: ModelFlags = ModelFlags(),
) -> None:
    """Score a saved selector or baseline with lm-eval.

    Args:
        file: A saved selector or baseline.
        flags: Passed on to lm-eval, as in --tasks aps_gsm8k --limit 100 --output_path results --log_samples.
        program: Your own DSPy program as module:name.
        add_program: A program that the selector was compiled with, as NAME=module:name.
        run_dir: Keep the replies in this folder, and reuse all that it has. By default, kept replies only
            finish a run that was cut short.
        max_dollars: Stop before spending more.
    """
    if not importlib.util.find_spec("lm_eval"):
        raise APSError("This needs lm-eval. Install aps-dspy[lm-eval].")
    check_dollar_cap(max_dollars)
    selector, models, recipe = load_selector(file, model, program, add_program)

    from aps_dspy.harness_tasks.command import HarnessCommand

    command = HarnessCommand(flags, file.name, recipe.division, model.max_tokens or recipe.max_tokens)
    with models.context():
        spend = command.run(
            program=selector,
            labels=recipe.labels,
            run_dir=run_dir or answers_folder(file),
            afresh=run_dir is None,
            max_dollars=max_dollars,
            prices=models.prices,
        )
    if spend:
        say(spend)


def tasks_command(*, path: Switch = False) -> None:
    """List the lm-eval tasks.

    Args:
        path: Print their folder, for lm_eval's --include_path.
    """
    print(PATH if path else "\n".join(TASKS))
