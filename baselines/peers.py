"""Any DSPy optimizer under the same caps and run folder as APS, and two of DSPy's own sized to fit."""

import copy
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter
from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer

from aps_dspy.errors import APSError
from aps_dspy.method import MIN_INPUTS, Method
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.outcomes.runner import Runner
from aps_dspy.outcomes.watch import unwatched, watched
from aps_dspy.program import PromptSelector
from aps_dspy.selection import Policy
from aps_dspy.spending.estimate import Stage
from aps_dspy.spending.ledger import Stop
from aps_dspy.task import Task

TRIALS = 5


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
        meter, before, notes = runner.meter, task.program.dump_state(), []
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
        if program.dump_state() == before:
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


@dataclass(kw_only=True, eq=False)
class MIPROv2(Peer):
    """DSPy's MIPROv2, with four candidates and as large a validation set as the cap allows."""

    candidates: int = 4

    def stages(self, task: Task) -> Sequence[Stage]:
        if not importlib.util.find_spec("optuna"):
            raise APSError("MIPROv2 needs optuna. Install aps-dspy[compare].")
        self.affordable_inputs(task, Stage("", self._setup_calls(task)), TRIALS + 1)
        return super().stages(task)

    def run_optimizer(self, student: dspy.Module, task: Task, runner: Runner) -> dspy.Module:
        runs = (self.max_calls - self._setup_calls(task)) // task.calls_per_run
        trainset, valset = self.split(task, max(min(runs // (TRIALS + 1), 200), MIN_INPUTS))
        # Each set of demos may take a run of every training example, and each instruction three calls.
        trainset = trainset[: (self._setup_calls(task) // task.calls_per_run - 12) // self.candidates - 3]
        optimizer = dspy.MIPROv2(
            metric=lambda example, prediction, trace=None: float(runner.metric(example, prediction)),
            prompt_model=self.writer(task, runner),
            task_model=runner.meter.wrap(task.solvers[-1]),
            auto=None,
            num_candidates=self.candidates,
            num_threads=runner.threads,
            max_errors=self.max_calls,
            seed=self.seed,
        )
        return optimizer.compile(
            student,
            trainset=trainset,
            valset=valset,
            num_trials=runs // len(valset) - 1,
            minibatch=False,
            program_aware_proposer=self.max_calls >= 1000,  # A small cap needs these calls for trials.
        )

    def _setup_calls(self, task: Task) -> int:
        """An allowance for bootstrapping demos and proposing instructions."""
        return max(self.max_calls // 4, (12 + 12 * self.candidates) * task.calls_per_run)


@dataclass(kw_only=True, eq=False)
class GEPA(Peer):
    """DSPy's GEPA. A metric that gives feedback keeps it."""

    def stages(self, task: Task) -> Sequence[Stage]:
        self.affordable_inputs(task, Stage("", 0), TRIALS + 1)
        return super().stages(task)

    def run_optimizer(self, student: dspy.Module, task: Task, runner: Runner) -> dspy.Module:
        trainset, valset = self.split(task, min(self.max_calls // task.calls_per_run // (2 * TRIALS), 200))
        step = (len(valset) + 10) * task.calls_per_run  # The most that one more iteration should take.

        def metric(
            gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
        ) -> Any:
            result = runner.metric(gold, pred)
            feedback = getattr(result, "feedback", None) or f"The right output is {gold.labels().toDict()}."
            return dspy.Prediction(score=float(result), feedback=feedback)

        # Its proposer asks for JSON, which a model that needs the plain adapter can't write.
        plain = isinstance(dspy.settings.adapter, PlainAdapter)
        optimizer = dspy.GEPA(
            instruction_proposer=InstructionProposer(adapter=PlainAdapter()) if plain else None,
            metric=metric,
            max_metric_calls=self.max_calls,
            reflection_lm=self.writer(task, runner),
            num_threads=runner.threads,
            seed=self.seed,
            gepa_kwargs={"stop_callbacks": [lambda state: not runner.meter.ledger.affords(step)]},
        )
        return optimizer.compile(student, trainset=trainset, valset=valset)
