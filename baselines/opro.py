"""OPRO (Yang et al.): show the LM its past instructions with their scores, and ask for a better one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isqrt
from statistics import fmean

from aps_dspy.base.note import Note
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.outcomes.outcome import Outcome, worst_score
from aps_dspy.proposers.meta_prompts import paragraphs
from aps_dspy.proposers.task import MIN_INPUTS, Task
from aps_dspy.proposers.writer import instruction_in
from aps_dspy.selection import Policy
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import ORIGINAL, as_variant

SEED_PROMPT = "Work out the answer to the following."
HISTORY = 20
EXAMPLES = 3
MAX_CHARACTERS = 500


@dataclass(kw_only=True, eq=False)
class OPRO(Method):
    """It stops at the cap. The instruction follows the student's own, which is also scored.

    The authors' own settings take up to 417,600 calls, so the defaults are smaller. `min_score` is off,
    because with a weak model it empties the history.
    """

    inputs: int | None = None  # The fixed subset that scores every instruction; by default twice √max_calls.
    samples: int = 4  # Instructions asked for at each step.
    steps: int = 200
    min_score: float | None = None  # Hide worse instructions from the LM. The authors use 0.3.

    def stages(self, task: Task) -> Sequence[Stage]:
        inputs, tries = self._size(task)
        return (
            task.writing(tries, self._request(task, {SEED_PROMPT * 2: 0}, random.Random(0))),
            task.costs.runs(f"score {tries + 2} prompts on {inputs} inputs", (tries + 2) * inputs),
        )

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        inputs, _ = self._size(task)
        ask, rng = task.writer.asking(runner, temperature=1.0), random.Random(self.seed)
        columns: dict[str, list[Outcome]] = {}

        def score(prompts: Sequence[str]) -> None:
            for prompt in prompts:
                if prompt not in columns and len(prompt) <= MAX_CHARACTERS:
                    rows = runner.label(
                        task.bindings, task.trainset[:inputs], [as_variant(prompt)], partial=True
                    ).rows
                    scored = [outcome for (outcome,) in rows if outcome.score is not None]
                    if scored and len(rows) == inputs:  # The cap may cut a column short.
                        columns[prompt] = scored

        score(["", SEED_PROMPT])
        for step in range(self.steps):
            if step and runner.score_check.gives_up:  # A first written instruction may still mend the format.
                break
            count = min(
                self.samples, (self.max_calls - runner.spend.calls) // (1 + inputs * task.costs.calls_per_run)
            )
            if not (replies := ask([self._request(task, _means(columns), rng)] * count, step)):
                break
            score(list(filter(None, map(_instruction, replies))))
        scores = _means(columns)
        ranked = sorted(scores, key=lambda prompt: -scores[prompt]) or [""]
        note = Note(f"It kept the best of {len(scores)} instructions on {inputs} training inputs.", "routine")
        return Optimized(Policy.fixed(ranked), notes=[runner.score_check.note or note])

    def _size(self, task: Task) -> tuple[int, int]:
        """The inputs that score an instruction, and how many new instructions fit the cap."""
        most = task.affordable_inputs(Stage("", 1), [ORIGINAL] * 3, len(task.trainset))
        inputs = min(
            self.inputs or max(2 * isqrt(self.max_calls // task.costs.calls_per_run), MIN_INPUTS), most
        )
        each = inputs * task.costs.calls_per_run
        return inputs, min((self.max_calls - 2 * each) // (each + 1), self.steps * self.samples)

    def _request(self, task: Task, scores: dict[str, float], rng: random.Random) -> str:
        shown = [
            (score, text) for text, score in scores.items() if text and score >= (self.min_score or -inf)
        ]
        return paragraphs(
            "These instructions were tried on a task. Higher scores are better, and 100 is the most.",
            *(f"Instruction: {text}\nScore: {100 * score:.0f}" for score, text in sorted(shown)[-HISTORY:]),
            "The instruction goes before inputs like these, and should lead to their outputs.",
            *map(task.description.show, rng.sample(task.trainset, min(EXAMPLES, len(task.trainset)))),
            task.description.reminder,
            "Write one short, general instruction that differs from those above and will score higher. "
            "Put it between <instruction> and </instruction>.",
        )


def _means(columns: dict[str, list[Outcome]]) -> dict[str, float]:
    worst = worst_score(outcome for column in columns.values() for outcome in column)
    return {prompt: fmean(o.floored(worst).score or 0 for o in column) for prompt, column in columns.items()}


def _instruction(reply: str) -> str:
    """A model that follows the history's form gives its own instruction a score."""
    text = instruction_in(reply).partition("\nScore:")[0].strip()
    return text[:1].upper() + text[1:]
