"""Controls that the paper lacks. They tell choosing for each input apart from luck and from extra calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from aps_dspy.baselines.fixed_prompt import FixedPrompt
from aps_dspy.evaluators import Evaluator, RandomScorer
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.optimizer.task import Task
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import ORIGINAL, Sampling


@dataclass(kw_only=True, eq=False)
class Original(Method):
    """The student as it is."""

    def stages(self, task: Task) -> Sequence[Stage]:
        return ()

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        return Optimized(Policy.fixed([ORIGINAL]))


class RandomEvaluator(Evaluator):
    def fit(self, table: OutcomeTable, seed: int = 0) -> RandomScorer:
        return RandomScorer(prompts=len(table.prompts), seed=seed)


@dataclass(kw_only=True, eq=False)
class RandomPrompt(FixedPrompt):
    """One of `FixedPrompt`'s candidates at random for each input."""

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

    def stages(self, task: Task) -> Sequence[Stage]:
        task.bindings.refuse_unsafe_votes(self.k, self.repeatable)
        return FixedPrompt.stages(replace(self, k=1), task)

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        best = FixedPrompt.optimize(replace(self, k=1), task, runner)
        variant = best.policy.rank("")[0].variant
        draws = range(self.seed * self.k, (self.seed + 1) * self.k)  # Seeds share no samples.
        samples = [Sampling(temperature=self.temperature, draw=draw) for draw in draws]
        voters = [variant.model_copy(update={"sampling": sample}) for sample in samples]
        notes = [*best.notes, *best.policy.notes]
        return Optimized(Policy.fixed(voters, self.k), notes=notes, bindings=best.bindings)
