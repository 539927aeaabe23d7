"""Run lm-eval's own command line on a program."""

import re
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

import dspy
import lm_eval.models  # noqa: F401 (registering a model before the built-in ones would hide them)
from lm_eval.__main__ import cli_evaluate
from lm_eval.api.registry import register_model

from aps_dspy.base.storage import StrPath
from aps_dspy.harness_tasks import PATH
from aps_dspy.harness_tasks.model import ProgramLM


@register_model("aps")
class CommandLM(ProgramLM):
    """lm-eval writes a model's arguments into its results, so the real ones don't pass through it."""

    arguments: ClassVar[dict[str, Any]] = {}

    def __init__(self, **from_lm_eval: Any) -> None:
        super().__init__(**self.arguments)


def run_harness(program: dspy.Module, name: str, flags: Sequence[str], run_dir: StrPath) -> None:
    CommandLM.arguments = {"program": program, "run_dir": run_dir}
    ours = [
        "--model",
        "aps",
        "--model_args",
        "model=" + re.sub(r"[^\w.-]", "_", name),
        "--include_path",
        str(PATH),
    ]
    before, sys.argv = sys.argv, ["lm_eval", "run", *ours, *flags]
    try:
        cli_evaluate()
    finally:
        sys.argv = before
