"""Naive Prompt: for each input, the LM first writes a prompt and then answers under it."""

from dataclasses import dataclass

from aps_dspy.baselines.controls import Original
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.task import Task
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.meta_prompts import paragraphs
from aps_dspy.selection import Policy

REQUEST = (
    "Do not answer the input below. Tell an assistant how to go about it, "
    'in one sentence that starts with "Your task is to".'
)


@dataclass(kw_only=True, eq=False)
class NaivePrompt(Original):
    runs_per_input = 2

    def optimize(self, task: Task, runner: Runner) -> PromptSelector:
        policy = Policy.fixed([""]).model_copy(
            update={"prompt_request": paragraphs(task.description.reminder, REQUEST)}
        )
        return self.selector(task, runner, policy)
