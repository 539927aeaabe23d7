"""Baselines that learn nothing: the original, and the paper's No Prompt and Naive Prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.proposers.meta_prompts import paragraphs
from aps_dspy.proposers.task import Task
from aps_dspy.selection import Policy
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.predictor import prompted
from aps_dspy.variants.variant import ORIGINAL, Variant

REQUEST = (
    "Do not answer the input below. Tell an assistant how to go about it, "
    'in one sentence that starts with "Your task is to".'
)


@dataclass(kw_only=True, eq=False)
class Original(Method):
    """The student as it is."""

    def stages(self, task: Task) -> Sequence[Stage]:
        return ()

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        return Optimized(Policy.fixed([ORIGINAL]))


@dataclass(kw_only=True, eq=False)
class NoPrompt(Original):
    """Removes the student's instructions. An agent keeps them, because they tell it how to use its tools."""

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        agents = [agent.react for _, agent in task.student.named_sub_modules(dspy.ReAct)]
        for name, predictor in task.student.named_predictors():
            if name in prompted(task.student) and predictor not in agents:
                predictor.signature = predictor.signature.with_instructions(" ")  # "" restores DSPy's own.
        return super().optimize(task, runner)


@dataclass(kw_only=True, eq=False)
class NaivePrompt(Original):
    """It learns nothing, and makes two calls for each input."""

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        return Optimized(Policy.fixed(self.dearest_variants(task)))

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return [Variant(prompt_request=paragraphs(task.description.reminder, REQUEST))]
