"""DSPy's GEPA as a peer, stopped in time to keep its best candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import dspy

from aps_dspy.baselines.peer import MAX_VALIDATION, TRIALS, Peer
from aps_dspy.baselines.proposer_adapter import ProposerAdapter
from aps_dspy.dspy_internals import InstructionProposer
from aps_dspy.labelling.runner import Runner
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.optimizer.task import Task
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import ORIGINAL

SCALE_SAMPLE = 5  # Runs that show the metric's scale.
REFLECTION_RUNS = 10  # An iteration runs a few examples before and after it reflects, with room to spare.


@dataclass(kw_only=True, eq=False)
class GEPA(Peer):
    """It reflects on the metric's feedback, or else on the right output."""

    takes_teacher: ClassVar[bool] = False

    def stages(self, task: Task) -> Sequence[Stage]:
        self.require_trials(task, setup_calls=0)
        return super().stages(task)

    def run_optimizer(
        self, student: dspy.Module, teacher: dspy.Module | None, task: Task, runner: Runner
    ) -> dspy.Module:
        trainset, valset = self.split(
            task, min(self.max_calls // task.costs.calls_per_run // (2 * TRIALS), MAX_VALIDATION)
        )
        step = (len(valset) + REFLECTION_RUNS) * task.costs.calls_per_run  # The most that an iteration takes.

        def metric(
            gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
        ) -> Any:
            result = runner.metric(gold, pred, trace, pred_name, pred_trace)
            feedback = getattr(result, "feedback", None) or f"The right output is {gold.labels().toDict()}."
            return dspy.Prediction(score=float(result), feedback=feedback)

        # GEPA takes 1 for a perfect score, so on a longer scale it would find nothing to reflect on.
        sample = runner.label(task.bindings, valset[:SCALE_SAMPLE], [ORIGINAL]).scores
        # Its proposer asks for JSON, which a model that needs the plain adapter can't write.
        plain = isinstance(dspy.settings.adapter, PlainAdapter)
        optimizer = dspy.GEPA(
            instruction_proposer=InstructionProposer(adapter=ProposerAdapter()) if plain else None,
            metric=metric,
            max_metric_calls=self.max_calls,
            reflection_lm=runner.metered(self.writer(task)),
            num_threads=runner.threads,
            seed=self.seed,
            skip_perfect_score=not (sample > 1).any(),
            gepa_kwargs={"stop_callbacks": [lambda state: not runner.affords(step)]},
        )
        return optimizer.compile(student, trainset=trainset, valset=valset, **self.options)
