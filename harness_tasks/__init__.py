"""lm-eval tasks for GSM8K, MultiArith and AQuA. `harness_tasks.model` runs a DSPy program on any task."""

from pathlib import Path
from typing import Any

PATH = Path(__file__).parent
TASKS = ("aps_gsm8k", "aps_multiarith", "aps_aqua", "aps_math")


def task_manager(prompt: str = "", *, include_defaults: bool = True) -> Any:
    """A `TaskManager` that has these tasks. `prompt` goes before every question."""
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=str(PATH), include_defaults=include_defaults, metadata={"prompt": prompt})
