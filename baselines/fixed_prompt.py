"""The paper's Fixed Prompt, and controls that tell real selection from luck and from extra calls."""

from dataclasses import dataclass, replace
from typing import Literal

from aps_dspy.evaluators import Evaluator, FixedEvaluator, RandomScorer
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Optimized
from aps_dspy.optimizer.plan import Plan
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.proposers.task import Task
from aps_dspy.selection import Policy
from aps_dspy.variants.variant import Sampling


@dataclass(kw_only=True, eq=False)
class FixedPrompt(APS):
    """Prompts are written as APS writes them, and the one that scores best overall answers every input.

    Like the paper's other baselines, it shows no examples and runs every variant on every input. The best
    training score wins: the original has no head start, and cost plays no part.
    """

    demos: bool | None = False
    racing: bool = False
    evaluator: Evaluator = FixedEvaluator()
    voting: Literal["learned", "majority"] = "majority"


class RandomEvaluator(Evaluator):
    def fit(self, table: OutcomeTable, seed: int = 0) -> RandomScorer:
        return RandomScorer(prompts=len(table.prompts), seed=seed)


@dataclass(kw_only=True, eq=False)
class RandomPrompt(FixedPrompt):
    """One of `FixedPrompt`'s prompts at random for each input. It costs that whole compile."""

    evaluator: Evaluator = RandomEvaluator()


@dataclass(kw_only=True, eq=False)
class FixedVoting(FixedPrompt):
    """The paper's vote among the prompts that are best overall."""

    k: int = 5


@dataclass(kw_only=True, eq=False)
class SelfConsistency(FixedPrompt):
    """The paper's vote among `k` samples of the best fixed prompt."""

    k: int = 5
    temperature: float = 0.7

    def plan(self, task: Task) -> Plan:
        plan = super().plan(task)
        return replace(plan, strategy=replace(plan.strategy, k=1))

    def optimize(self, task: Plan, runner: Runner) -> Optimized:
        best = super().optimize(task, runner)
        variant = best.policy.rank("")[0].variant
        draws = range(self.seed * self.k, (self.seed + 1) * self.k)  # Seeds share no samples.
        samples = [Sampling(temperature=self.temperature, draw=draw) for draw in draws]
        voters = [variant.changed(sampling=sample) for sample in samples]
        notes = [*best.notes, *best.policy.notes]
        return Optimized(Policy.fixed(voters, self.k), notes=notes, bindings=best.bindings)
