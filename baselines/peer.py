"""Any DSPy optimizer, under the same caps and run folder as APS."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from aps_dspy.base.errors import APSError
from aps_dspy.baselines.proposer_adapter import ProposerAdapter
from aps_dspy.labelling.runner import Runner
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.optimizer.task import Task
from aps_dspy.selection import Policy
from aps_dspy.spending.estimate import Stage
from aps_dspy.student.signatures import own_instructions
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL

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
        return [task.costs.runs("optimize, at most", self.max_calls // task.costs.calls_per_run)]

    def run_optimizer(self, metered: Bindings, task: Task, runner: Runner) -> dspy.Module:
        assert self.optimizer
        optimizer = copy.copy(self.optimizer)
        vars(optimizer).update({name: runner.metered(value) for name, value in vars(optimizer).items()})
        return optimizer.compile(metered.student, trainset=task.trainset)

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        adapter, before, notes = dspy.settings.adapter, _told(task.student), []
        with dspy.context(adapter=ProposerAdapter() if type(adapter) is PlainAdapter else adapter):
            program, failed = runner.host(
                task.bindings, partial(self.run_optimizer, task=task, runner=runner)
            )
        if program is None:
            program = task.student
            notes.append("The optimizer did not finish within the cap.")
        if failed:
            notes.append(f"{failed} requests failed in compile. The optimizer may have scored them 0.")
        if _told(program) == before:
            notes.append("The program is returned unchanged.")
        return Optimized(
            Policy.fixed([ORIGINAL]), notes=notes, bindings=replace(task.bindings, student=program)
        )

    def require_trials(self, task: Task, setup_calls: int) -> None:
        """Refuse caps that are too small to score a few candidates."""
        self.caps.inputs(task.costs, Stage("", setup_calls), [ORIGINAL] * (TRIALS + 1), len(task.trainset))

    def split(self, task: Task, runs: int) -> tuple[list[dspy.Example], list[dspy.Example]]:
        """A training set, and a validation set of at most `runs` examples."""
        size = max(min(runs, len(task.trainset) * 2 // 3), 1)
        return task.trainset[size:] or task.trainset, task.trainset[:size]

    def metered_writer(self, task: Task, runner: Runner) -> Any:
        return runner.metered(task.writer.copy(temperature=1.0, tokens=WRITER_TOKENS))


def _told(program: dspy.Module) -> list[Any]:
    return [(own_instructions(p.signature), list(p.demos), p.lm and p.lm.model) for p in program.predictors()]
