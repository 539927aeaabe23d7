"""Any DSPy optimizer, under the same caps and run folder as APS."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from aps_dspy.base.errors import APSError
from aps_dspy.baselines.proposer_adapter import ProposerAdapter
from aps_dspy.labelling.runner import Runner
from aps_dspy.labelling.watch import unwatched, watched
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.optimizer.method import Method
from aps_dspy.optimizer.task import Task
from aps_dspy.program.selector import PromptSelector
from aps_dspy.selection import Policy
from aps_dspy.spending.estimate import Stage
from aps_dspy.spending.ledger import Stop
from aps_dspy.variants.applying import own_instructions

TRIALS = 5  # The fewest candidates that a cap must let a peer score.
WRITER_TOKENS = 1000  # Peers ask for summaries and long instructions.


@dataclass(kw_only=True, eq=False)
class Peer(Method):
    """If the optimizer passes a cap it is stopped, and the student is returned unchanged."""

    optimizer: Teleprompter | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self) is Peer and self.optimizer is None:
            raise APSError(
                "Peer needs the optimizer to run, as in Peer(optimizer=dspy.COPRO(...), metric=...)."
            )

    def stages(self, task: Task) -> Sequence[Stage]:
        if self.batch_api:
            raise APSError("A peer optimizer makes its own calls, so it can't use the Batch API.")
        return [task.runs("optimize, at most", self.max_calls // task.calls_per_run)]

    def run_optimizer(self, student: dspy.Module, task: Task, runner: Runner) -> dspy.Module:
        assert self.optimizer
        optimizer = copy.copy(self.optimizer)
        vars(optimizer).update({name: runner.meter.wrap(value) for name, value in vars(optimizer).items()})
        return optimizer.compile(student, trainset=task.trainset)

    def optimize(self, task: Task, runner: Runner) -> PromptSelector:
        meter, before, notes = runner.meter, _told(task.program), []
        result, adapter = task.program, dspy.settings.adapter
        if type(adapter) is PlainAdapter:
            adapter = ProposerAdapter()
        try:
            with meter.watching(), dspy.context(adapter=adapter):
                result = self.run_optimizer(
                    watched(task.program, meter, self.task_model, strict=False), task, runner
                )
        except Stop:
            notes.append("The optimizer did not finish within the cap.")
        if meter.cause:
            raise meter.explained(meter.cause)
        if meter.failures:
            notes.append(
                f"{meter.failures} requests failed in compile. The optimizer may have scored them 0."
            )
        program = unwatched(result)
        if _told(program) == before:
            notes.append("The program is returned unchanged.")
        return self.selector(task, runner, Policy.fixed([""]), notes=notes, program=program)

    def split(self, task: Task, runs: int) -> tuple[list[dspy.Example], list[dspy.Example]]:
        """A training set, and a validation set of at most `runs` examples."""
        size = max(min(runs, len(task.trainset) * 2 // 3), 1)
        return task.trainset[size:] or task.trainset, task.trainset[:size]

    def metered_writer(self, task: Task, runner: Runner) -> Any:
        lm, options = self.writer(task, temperature=1.0, tokens=WRITER_TOKENS)
        return runner.meter.wrap(lm.copy(**options))


def _told(program: dspy.Module) -> list[Any]:
    return [(own_instructions(p.signature), list(p.demos), p.lm and p.lm.model) for p in program.predictors()]
