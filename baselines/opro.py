"""OPRO (Yang et al.): show the LM its past instructions with their scores, and ask for a better one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from aps_dspy.method import MIN_INPUTS, Method
from aps_dspy.outcomes.runner import Runner
from aps_dspy.program import PromptSelector
from aps_dspy.prompts.cleaning import instruction_in
from aps_dspy.prompts.meta_prompts import paragraphs
from aps_dspy.selection import Policy
from aps_dspy.spending.estimate import Stage
from aps_dspy.task import Task

SEED_PROMPT = "Work out the answer to the following."
HISTORY = 20
EXAMPLES = 3
MAX_CHARACTERS = 500


@dataclass(kw_only=True, eq=False)
class OPRO(Method):
    """It stops at the cap. The instruction follows the student's own, which is also scored."""

    inputs: int | None = None  # The fixed subset that scores every instruction; by default twice √max_calls.
    samples: int = 4  # Instructions asked for at each step.
    steps: int = 200
    min_score: float | None = None  # Hide worse instructions from the LM. The authors use 0.3.

    def stages(self, task: Task) -> Sequence[Stage]:
        inputs, tries = self._size(task)
        return (
            task.requests(
                f"write {tries} prompts", tries, self._request(task, {SEED_PROMPT * 2: 0}, random.Random(0))
            ),
            task.runs(f"score {tries + 2} prompts on {inputs} inputs", (tries + 2) * inputs),
        )

    def optimize(self, task: Task, runner: Runner) -> PromptSelector:
        inputs, _ = self._size(task)
        ask, rng, ledger = (
            self.asker(runner, task, temperature=1.0),
            random.Random(self.seed),
            runner.meter.ledger,
        )
        scores: dict[str, float] = {}

        def score(prompts: Sequence[str]) -> None:
            for prompt in prompts:
                if prompt not in scores and len(prompt) <= MAX_CHARACTERS:
                    column = runner.label(task.program, task.trainset[:inputs], [prompt], partial=True).scores
                    if (
                        len(column) == inputs and not np.isnan(column).all()
                    ):  # The cap may cut a column short.
                        scores[prompt] = float(np.nanmean(column))

        score(["", SEED_PROMPT])
        for step in range(self.steps):
            count = min(
                self.samples, (self.max_calls - ledger.spend.calls) // (1 + inputs * task.calls_per_run)
            )
            if not (replies := ask([self._request(task, scores, rng)] * count, step)):
                break
            score([text[0].upper() + text[1:] for text in map(instruction_in, replies) if text])
        ranked = sorted(scores, key=lambda prompt: -scores[prompt]) or [""]
        note = f"It kept the best of {len(scores)} instructions on {inputs} training inputs."
        return self.selector(task, runner, Policy.fixed(ranked), notes=[note])

    def _size(self, task: Task) -> tuple[int, int]:
        """The inputs that score an instruction, and how many new instructions fit the cap."""
        most = self.affordable_inputs(task, Stage("", 1), prompts=3)
        inputs = min(self.inputs or max(2 * isqrt(self.max_calls // task.calls_per_run), MIN_INPUTS), most)
        each = inputs * task.calls_per_run
        return inputs, min((self.max_calls - 2 * each) // (each + 1), self.steps * self.samples)

    def _request(self, task: Task, scores: dict[str, float], rng: random.Random) -> str:
        shown = [
            (score, text) for text, score in scores.items() if text and score >= (self.min_score or -np.inf)
        ]
        return paragraphs(
            "These instructions were tried on a task. Higher scores are better, and 100 is the most.",
            *(f"Instruction: {text}\nScore: {100 * score:.0f}" for score, text in sorted(shown)[-HISTORY:]),
            "The instruction goes before inputs like these, and should lead to their outputs.",
            *map(task.brief.show, rng.sample(task.trainset, min(EXAMPLES, len(task.trainset)))),
            task.brief.reminder,
            "Write one short, general instruction that differs from those above and will score higher. "
            "Put it between <instruction> and </instruction>.",
        )
