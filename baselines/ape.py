"""APE (Zhou et al.): infer instructions from random demonstrations, and keep the one that scores best."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from aps_dspy.evaluators import FixedEvaluator
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.proposers.database import prompt_count
from aps_dspy.proposers.meta_prompts import meta_prompt
from aps_dspy.proposers.task import MIN_INPUTS, Task
from aps_dspy.proposers.writer import PromptRequest, generate
from aps_dspy.report import assess
from aps_dspy.selection import Strategy
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import ORIGINAL, Variant

VOTERS = 5


@dataclass(kw_only=True, eq=False)
class APE(Method):
    """Every prompt, and the student's own instruction, is scored on the same examples, with no bandit."""

    candidates: int | None = None  # By default as many as APS would write, and enough for five to vote.
    demonstrations: int = 5
    k: int = 1
    encoder: str = DEFAULT_ENCODER  # Finds the repeats that are asked for again.

    def stages(self, task: Task) -> Sequence[Stage]:
        task.bindings.refuse_unsafe_votes(self.k, self.repeatable)
        count = self._count(task)
        writing = task.writing(count, meta_prompt(task.trainset[:5], task.description))
        inputs = task.affordable_inputs(writing, [ORIGINAL] * (count + 1), len(task.trainset))
        return writing, task.costs.runs(f"score {count + 1} prompts on {inputs} inputs", (count + 1) * inputs)

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        # Demonstrations come from the end of the training set, and scoring starts at its other end.
        rng, pool = random.Random(self.seed), task.trainset[-min(100, len(task.trainset) // 2 + 1) :]
        draws = [rng.sample(pool, min(self.demonstrations, len(pool))) for _ in range(self._count(task))]
        requests = [PromptRequest(meta_prompt(draw, task.description)) for draw in draws]
        spare_calls = self.max_calls - len(draws) - MIN_INPUTS * (len(draws) + 1) * task.costs.calls_per_run
        ask = task.writer.asking(runner, temperature=0.9)
        written = generate(ask, requests, self.encoder, spare_calls)

        table = runner.label(task.bindings, task.trainset, [ORIGINAL, *written.variants])
        strategy = Strategy(FixedEvaluator(), k=self.k, voting="majority", seed=self.seed)
        policy = strategy.fit(table)
        shown = {task.groups.group_id(example) for draw in draws for example in draw}
        assessment = assess(strategy, policy, table, unscored=table.rows_of(shown))
        return Optimized(policy, assessment, [*written.notes, *filter(None, [runner.score_check.note])])

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return [ORIGINAL] * self.k

    def _count(self, task: Task) -> int:
        return (
            self.candidates
            or max(prompt_count(self.max_calls // task.costs.calls_per_run), VOTERS, self.k) - 1
        )


@dataclass(kw_only=True, eq=False)
class APEVoting(APE):
    """APE's five best prompts answer every input, and the most common answer wins.

    A small cap pays for just five prompts, so all of them vote.
    """

    k: int = VOTERS
