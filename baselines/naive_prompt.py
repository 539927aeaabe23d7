"""Naive Prompt: for each input, the LM first writes a prompt and then answers under it."""

from collections.abc import Sequence
from dataclasses import dataclass

from aps_dspy.baselines.controls import Original
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Optimized
from aps_dspy.optimizer.task import Task
from aps_dspy.proposers.meta_prompts import paragraphs
from aps_dspy.selection import Policy
from aps_dspy.variants.variant import Variant

REQUEST = (
    "Do not answer the input below. Tell an assistant how to go about it, "
    'in one sentence that starts with "Your task is to".'
)


@dataclass(kw_only=True, eq=False)
class NaivePrompt(Original):
    """It learns nothing, and makes two calls for each input."""

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        return Optimized(Policy.fixed(self.dearest_variants(task)))

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return [Variant(prompt_request=paragraphs(task.description.reminder, REQUEST))]
