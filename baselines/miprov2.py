"""DSPy's MIPROv2 as a peer, sized to fit the cap."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.baselines.peer import TRIALS, Peer
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.caps import MIN_INPUTS
from aps_dspy.optimizer.task import Task
from aps_dspy.spending.estimate import Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL


@dataclass(kw_only=True, eq=False)
class MIPROv2(Peer):
    """Its validation set is as large as the cap allows, up to 200."""

    candidates: int = 4

    def stages(self, task: Task) -> Sequence[Stage]:
        if not importlib.util.find_spec("optuna"):
            raise APSError("MIPROv2 needs optuna. Install aps-dspy[compare].")
        self.require_trials(task, self._setup_calls(task))
        return super().stages(task)

    def run_optimizer(self, metered: Bindings, task: Task, runner: Runner) -> dspy.Module:
        runs = (self.max_calls - self._setup_calls(task)) // task.costs.calls_per_run
        trainset, valset = self.split(task, max(min(runs // (TRIALS + 1), 200), MIN_INPUTS))
        # Each set of demos may take a run of every training example, and each instruction three calls.
        trainset = trainset[
            : (self._setup_calls(task) // task.costs.calls_per_run - 12) // self.candidates - 3
        ]
        optimizer = dspy.MIPROv2(
            metric=lambda example, prediction, trace=None: float(runner.metric(example, prediction, trace)),
            prompt_model=self.metered_writer(task, runner),
            task_model=runner.metered(task.bindings.lms_of(ORIGINAL)[-1]),
            auto=None,
            num_candidates=self.candidates,
            num_threads=runner.threads,
            max_errors=self.max_calls,
            seed=self.seed,
        )
        return optimizer.compile(
            metered.student,
            trainset=trainset,
            valset=valset,
            num_trials=runs // len(valset) - 1,
            minibatch=False,
            program_aware_proposer=self.max_calls >= 1000,  # A small cap needs these calls for trials.
        )

    def _setup_calls(self, task: Task) -> int:
        """An allowance for bootstrapping demos and proposing instructions."""
        return max(self.max_calls // 4, (12 + 12 * self.candidates) * task.costs.calls_per_run)
