"""lm-eval tasks for GSM8K, MultiArith and AQuA. `harness_tasks.model` runs a DSPy program on any task."""

from pathlib import Path
from typing import Any

from aps_dspy.base.values import Frozen

PATH = Path(__file__).parent
TASKS = ("aps_gsm8k", "aps_multiarith", "aps_aqua", "aps_math")


class Division(Frozen):
    """Of a task with no training split: the first `trained` of its `documents` are for training."""

    task: str
    source: str  # As the user named it, without the folder of a YAML file.
    trained: int
    documents: int


def task_manager(prompt: str = "", *, include_defaults: bool = True) -> Any:
    """A `TaskManager` that has these tasks. `prompt` goes before every question."""
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=str(PATH), include_defaults=include_defaults, metadata={"prompt": prompt})
