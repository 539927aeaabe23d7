"""Any DSPy optimizer, under the same caps and run folder as APS."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from aps_dspy.errors import APSError
from aps_dspy.method import Method
from aps_dspy.outcomes.runner import Runner
from aps_dspy.outcomes.watch import unwatched, watched
from aps_dspy.program import PromptSelector
from aps_dspy.selection import Policy
from aps_dspy.spending.estimate import Stage
from aps_dspy.spending.ledger import Stop
from aps_dspy.student.prompting import own_instructions
from aps_dspy.task import Task

TRIALS = 5  # The fewest candidates that a cap must let a peer score.


@dataclass(kw_only=True, eq=False)
class Peer(Method):
    """If the optimizer passes a cap it is stopped, and the student is returned unchanged."""

    optimizer: Teleprompter | None = None

    def stages(self, task: Task) -> Sequence[Stage]:
        if self.batch_api:
            raise APSError("A peer optimizer makes its own calls, so it can't use the Batch API.")
        return [task.runs("optimize, at most", self.max_calls // task.calls_per_run)]

    def run_optimizer(self, student: dspy.Module, task: Task, runner: Runner) -> dspy.Module:
        if self.optimizer is None:
            raise APSError(
                "Peer needs the optimizer to run, as in Peer(optimizer=dspy.COPRO(...), metric=...)."
            )
        optimizer = copy.copy(self.optimizer)
        vars(optimizer).update({name: runner.meter.wrap(value) for name, value in vars(optimizer).items()})
        return optimizer.compile(student, trainset=task.trainset)

    def optimize(self, task: Task, runner: Runner) -> PromptSelector:
        meter, before, notes = runner.meter, _told(task.program), []
        result = task.program
        try:
            with meter.watching():
                result = self.run_optimizer(
                    watched(task.program, meter, self.task_model, strict=False), task, runner
                )
        except Stop:
            notes.append("The optimizer did not finish within the cap.")
        if meter.cause:
            raise meter.explained(meter.cause)
        program = unwatched(result)
        if _told(program) == before:
            notes.append("The program is returned unchanged.")
        return self.selector(task, runner, Policy.fixed([""]), notes=notes, program=program)

    def split(self, task: Task, runs: int) -> tuple[list[dspy.Example], list[dspy.Example]]:
        """A training set, and a validation set of at most `runs` examples."""
        size = max(min(runs, len(task.trainset) * 2 // 3), 1)
        return task.trainset[size:] or task.trainset, task.trainset[:size]

    def writer(self, task: Task, runner: Runner) -> Any:
        """Peers ask for structured replies, which need more room than a short answer's limit."""
        lm = task.generator
        limited = lm and not self.prompt_model and 0 < (lm.kwargs.get("max_tokens") or 0) < 1000
        return runner.meter.wrap(lm.copy(max_tokens=1000) if lm and limited else lm)


def _told(program: dspy.Module) -> list[Any]:
    return [(own_instructions(p.signature), list(p.demos), p.lm and p.lm.model) for p in program.predictors()]
