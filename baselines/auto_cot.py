"""Auto-CoT (Zhang et al.): the LM works through one simple question from each cluster as a demo.

Gold answers are never used, so a demo can be wrong.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from aps_dspy.answers.votes import vote_key
from aps_dspy.encoder import DEFAULT_ENCODER
from aps_dspy.errors import APSError
from aps_dspy.method import Method
from aps_dspy.outcomes.runner import Runner
from aps_dspy.program import PromptSelector
from aps_dspy.prompts.clusters import MAX_CLUSTERED, cluster, cluster_count
from aps_dspy.prompts.meta_prompts import paragraphs
from aps_dspy.selection import Policy
from aps_dspy.spending.estimate import Stage
from aps_dspy.student import input_text, inputs_of
from aps_dspy.task import Task

CUE = "Let's think step by step."
REASONING_TOKENS = 256  # The authors' limit. A lower one, meant for short answers, would cut every demo.
TRIES = 10  # Questions tried in a cluster before it goes without a demo.


@dataclass(kw_only=True, eq=False)
class AutoCoT(Method):
    """The demos go into the prompt as text, so they suit any signature."""

    clusters: int = 8
    max_question_words: int = 60
    max_reasoning_lines: int = 10  # The authors allow 5, which chat models seldom keep to.
    encoder: str = DEFAULT_ENCODER

    def stages(self, task: Task) -> Sequence[Stage]:
        texts = _texts(task)
        calls = 2 * cluster_count(self.clusters, texts)
        if calls > self.max_calls:
            raise APSError(f"max_calls={self.max_calls} is too small. The smallest that works is {calls}.")
        return [
            task.runs("reason and answer, if each cluster's first question will do", calls, first_only=True)
        ]

    def optimize(self, task: Task, runner: Runner) -> PromptSelector:
        texts, solver = _texts(task), task.solvers[-1]
        if solver is None:
            raise APSError("No LM is set. Call dspy.configure(lm=...).")
        groups = cluster(texts, cluster_count(self.clusters, texts), self.encoder, self.seed)
        queues = [
            [i for i in group if len(texts[i].split()) + 2 <= self.max_question_words] for group in groups
        ]
        short = 0 < (solver.kwargs.get("max_tokens") or 0) < REASONING_TOKENS
        room = {"max_tokens": REASONING_TOKENS} if short else {}
        demos: dict[int, str] = {}
        for turn in range(TRIES):
            asked = {n: queue[turn] for n, queue in enumerate(queues) if n not in demos and turn < len(queue)}
            starts = [paragraphs(task.brief.instructions, f"Q: {texts[i]}\nA: {CUE}") for i in asked.values()]
            steps = runner.ask(solver, starts, 2 * turn, **room)
            cued = [
                f"{s} {r}\n\nNow give only the final answer." for s, r in zip(starts, steps, strict=False)
            ]
            for (n, i), reasoning, reply in zip(
                asked.items(), steps, runner.ask(solver, cued, 2 * turn + 1), strict=False
            ):
                answer = (
                    task.ballot.read(reply, inputs_of(task.trainset[i]))
                    if task.ballot.extractor
                    else vote_key(reply)
                )
                if answer and self._is_simple(reasoning, answer):
                    demos[n] = (
                        f"Q: {texts[i]}\nA: {CUE} {' '.join(reasoning.split())} "
                        f"The answer is {answer.rstrip('.')}."
                    )
        notes = [f"{len(groups) - len(demos)} of {len(groups)} clusters gave no demo."] * (
            len(demos) < len(groups)
        )
        for note in notes:
            warnings.warn(note, stacklevel=2)
        prompt = paragraphs(*(demos[n] for n in sorted(demos)), CUE)
        return self.selector(task, runner, Policy.fixed([prompt]), notes=notes)

    def _is_simple(self, reasoning: str, answer: str) -> bool:
        lines = [line.strip() for line in reasoning.splitlines() if line.strip()]
        if not 0 < len(lines) <= self.max_reasoning_lines or not lines[-1].endswith("."):
            return False
        ending = f"{lines[-1].rpartition('. ')[2]} {' '.join(reasoning.split()[-10:])}".replace(",", "")
        return not answer.lstrip("-").replace(".", "").isdigit() or answer in ending


def _texts(task: Task) -> list[str]:
    return [input_text(inputs_of(example)) for example in task.trainset[:MAX_CLUSTERED]]
