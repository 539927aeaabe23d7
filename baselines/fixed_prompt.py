"""Fixed Prompt: prompts written as APS writes them, and the one that scores best overall."""

from dataclasses import dataclass
from typing import Literal

from aps_dspy.evaluators import Evaluator, FixedEvaluator
from aps_dspy.optimizer.aps import APS


@dataclass(kw_only=True, eq=False)
class FixedPrompt(APS):
    """Like the paper's other baselines, it shows no examples and runs every candidate on every input.

    The best training score wins: the original has no head start, and cost plays no part.
    """

    demos: bool | None = False
    racing: bool = False
    evaluator: Evaluator = FixedEvaluator()
    voting: Literal["learned", "majority"] = "majority"
