"""Auto-CoT (Zhang et al.): the LM works through one simple question from each cluster as a demo.

Gold answers are never used, so a demo can be wrong.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from aps_dspy.answers import without_thoughts
from aps_dspy.answers.reader import NUMBER, vote_key
from aps_dspy.base.errors import APSError, TooFewCalls
from aps_dspy.inputs.clusters import MAX_CLUSTERED, cluster, cluster_count
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.inputs.view import input_text, inputs_of
from aps_dspy.labelling.run_costs import reply_limit
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.proposers.meta_prompts import paragraphs
from aps_dspy.proposers.task import Task
from aps_dspy.proposers.writer import longer_replies
from aps_dspy.selection import Policy
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import ORIGINAL

CUE = "Let's think step by step."
REASONING_TOKENS = 256  # The authors' limit. A lower one, meant for short answers, would cut every demo.
TRIES = 10  # Questions tried in a cluster before it goes without a demo.
ENDINGS = tuple(".*$}]")  # A finished sentence, or an answer in bold or LaTeX.


@dataclass(kw_only=True, eq=False)
class AutoCoT(Method):
    """The demos go into the prompt as text, so they suit any signature.

    It tries several questions in a cluster, so it may take more calls than its estimate.
    """

    clusters: int = 8
    max_question_words: int = 60
    max_reasoning_lines: int = 10  # The authors allow 5, which chat models seldom keep to.
    encoder: str = DEFAULT_ENCODER

    def stages(self, task: Task) -> Sequence[Stage]:
        texts = _texts(task)
        calls = 2 * cluster_count(self.clusters, texts)
        if calls > self.max_calls:
            raise TooFewCalls(f"max_calls={self.max_calls} is too small. The smallest that works is {calls}.")
        return [
            Stage.total(
                "reason and answer, if each cluster's first question will do", task.costs.calls(calls)[:1]
            )
        ]

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        texts, solver = _texts(task), task.bindings.lms_of(ORIGINAL)[-1]
        if solver is None:
            raise APSError("No LM is set. Call dspy.configure(lm=...).")
        groups = cluster(texts, cluster_count(self.clusters, texts), self.encoder, self.seed)
        queues = [
            [i for i in group if len(texts[i].split()) + 2 <= self.max_question_words] for group in groups
        ]
        demos: dict[int, str] = {}
        for turn in range(TRIES):
            asked = {n: queue[turn] for n, queue in enumerate(queues) if n not in demos and turn < len(queue)}
            worked = self._work([task.trainset[i] for i in asked.values()], task, runner, solver, turn)
            demos |= {n: demo for n, demo in zip(asked, worked, strict=True) if demo}
        notes = []
        if len(demos) < len(groups):
            notes.append(f"{len(groups) - len(demos)} of {len(groups)} clusters gave no demo.")
        limit = reply_limit(solver, task.student.predictors()[-1].config)
        if limit and limit < REASONING_TOKENS:
            notes.append(f"Replies stop at {limit} tokens, which may cut reasoning short.")
        for note in notes:
            warnings.warn(note, stacklevel=2)
        prompt = paragraphs(*(demos[n] for n in sorted(demos)), CUE)
        return Optimized(Policy.fixed([prompt]), notes=notes)

    def _work(
        self, examples: list[dspy.Example], task: Task, runner: Runner, solver: dspy.BaseLM, turn: int
    ) -> list[str]:
        """A demo for each example, or "" where the reasoning is not simple. It takes two stages."""
        questions = [f"Q: {input_text(inputs_of(example))}\nA: {CUE}" for example in examples]
        starts = [paragraphs(task.description.instructions, question) for question in questions]
        replies = runner.ask(solver, starts, 2 * turn, **longer_replies(solver, REASONING_TOKENS))
        steps = {i: said for i, said in enumerate(map(without_thoughts, replies)) if self._is_simple(said)}
        cued = [
            f"{starts[i]} {reasoning}\n\nNow give only the final answer." for i, reasoning in steps.items()
        ]
        demos = [""] * len(examples)
        for i, reply in zip(steps, runner.ask(solver, cued, 2 * turn + 1), strict=False):
            extractor = task.reader.extractor
            answer = task.reader.read(reply, inputs_of(examples[i])) if extractor else vote_key(reply)
            if answer and _ends_on(steps[i], answer):
                demos[i] = f"{questions[i]} {' '.join(steps[i].split())} The answer is {answer.rstrip('.')}."
        return demos

    def _is_simple(self, reasoning: str) -> bool:
        lines = [line for line in reasoning.splitlines() if line.strip()]
        return len(lines) <= self.max_reasoning_lines and reasoning.rstrip().endswith(ENDINGS)


def _ends_on(reasoning: str, answer: str) -> bool:
    """A numeric answer must be in the last sentence or the last ten words."""
    sentence = reasoning.strip().splitlines()[-1].rpartition(". ")[2]
    numbers = NUMBER.findall(" ".join([sentence, *reasoning.split()[-10:]]))
    return not NUMBER.fullmatch(answer) or answer in map(vote_key, numbers)


def _texts(task: Task) -> list[str]:
    return [input_text(inputs_of(example)) for example in task.trainset[:MAX_CLUSTERED]]
