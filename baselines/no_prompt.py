"""No Prompt: the question alone."""

from dataclasses import dataclass

import dspy

from aps_dspy.baselines.controls import Original
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Optimized
from aps_dspy.optimizer.task import Task
from aps_dspy.variants.preparing import prompted


@dataclass(kw_only=True, eq=False)
class NoPrompt(Original):
    """Removes the student's instructions. An agent keeps them, because they tell it how to use its tools."""

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        agents = [agent.react for _, agent in task.student.named_sub_modules(dspy.ReAct)]
        for name, predictor in task.student.named_predictors():
            if name in prompted(task.student) and predictor not in agents:
                predictor.signature = predictor.signature.with_instructions(" ")  # "" restores DSPy's own.
        return super().optimize(task, runner)
