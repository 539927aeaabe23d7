import importlib.util
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from aps_dspy.base.errors import APSError
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.recipe import load
from aps_dspy.cli.settings import answers_folder
from aps_dspy.cli.source import DataFlags


def eval_command(
    file: Path,
    /,
    *flags: Annotated[str, Parameter(allow_leading_hyphen=True)],
    program: str | None = None,
    run_dir: Path | None = None,
    model: ModelFlags = ModelFlags(),
) -> None:
    """Score a saved selector or baseline with lm-eval.

    Parameters
    ----------
    file
        A saved selector or baseline.
    flags
        Passed on to lm-eval, as in --tasks aps_gsm8k --limit 100 --output_path results --log_samples.
    program
        Your own DSPy program as module:name.
    run_dir
        Where replies are kept. The same folder resumes.
    """
    if not importlib.util.find_spec("lm_eval"):
        raise APSError("This needs lm-eval. Install aps-dspy[lm-eval].")
    given = {flag.partition("=")[0] for flag in flags}
    if given & {"--model_args", "-a", "-M"}:
        raise APSError("lm-eval would write --model_args into its results. Use --model and --api-base.")
    if not given & {"--tasks", "-t", "--config", "-C"}:
        raise APSError("Name what to run, as in --tasks aps_multiarith.")
    selector, model, _ = load(file, model, DataFlags(program=program))

    from aps_dspy.harness_tasks.command import run_harness

    with model.context(own_program=bool(program)):
        run_harness(selector, file.name, flags, run_dir or answers_folder(file))
