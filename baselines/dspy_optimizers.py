"""DSPy's GEPA and MIPROv2 as peers, each sized so that it finishes within the cap."""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import dspy
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError

from aps_dspy.base.errors import APSError
from aps_dspy.baselines.peer import MAX_VALIDATION, TRIALS, Peer, ProposerAdapter
from aps_dspy.dspy_internals import InstructionProposer
from aps_dspy.labelling.runner import Runner
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.proposers.meta_prompts import paragraphs
from aps_dspy.proposers.task import MIN_INPUTS, Task, describe_fields
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import ORIGINAL

SCALE_SAMPLE = 5  # Runs that show the metric's scale.
REFLECTION_RUNS = 10  # An iteration runs a few examples before and after it reflects, with room to spare.

SUMMARY_CALLS = 12  # The most that MIPROv2 spends on summarising the data.
INSTRUCTION_CALLS = 3  # For one instruction: it describes the program, then the predictor, then writes.
MIN_DEMO_RUNS = 9  # The fewest runs from which one candidate's demos are drawn.
SETUP_SHARE = 0.25  # Of the cap. The rest scores the candidates.
PROGRAM_AWARE_CALLS = 1000  # A smaller cap needs the calls that describe the program for trials.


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
        fields = describe_fields(task.description.declared)

        def metric(
            gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
        ) -> Any:
            result = runner.metric(gold, pred, trace, pred_name, pred_trace)
            # Its proposer is not shown the signature, which may list the labels or give a format.
            right = paragraphs(f"The right output is {gold.labels().toDict()}.", fields)
            return dspy.Prediction(score=float(result), feedback=getattr(result, "feedback", None) or right)

        # GEPA takes 1 for a perfect score, so on a longer scale it would find nothing to reflect on.
        sample = runner.label(task.bindings, valset[:SCALE_SAMPLE], [ORIGINAL]).scores
        optimizer = dspy.GEPA(
            instruction_proposer=_proposer(writes_json=not isinstance(dspy.settings.adapter, PlainAdapter)),
            metric=metric,
            max_metric_calls=self.max_calls,
            reflection_lm=runner.metered(self.writer(task)),
            num_threads=runner.threads,
            seed=self.seed,
            skip_perfect_score=not (sample > 1).any(),
            gepa_kwargs={"stop_callbacks": [lambda state: not runner.affords(step)]},
        )
        return optimizer.compile(student, trainset=trainset, valset=valset, **self.options)


def _proposer(writes_json: bool) -> Any:
    """GEPA's own asks for JSON. A model that can't write it is asked in plain words."""
    usual, plain = InstructionProposer(), InstructionProposer(adapter=ProposerAdapter())

    def propose(*arguments: Any, **named: Any) -> Any:
        try:
            return usual(*arguments, **named)
        except AdapterParseError:
            return plain(*arguments, **named)

    return propose if writes_json else plain


@dataclass(kw_only=True, eq=False)
class MIPROv2(Peer):
    """Its validation set is as large as the cap allows, up to 200.

    `options` go to its `compile`, as in `{"max_labeled_demos": 8}`.
    """

    candidates: int = 4

    def stages(self, task: Task) -> Sequence[Stage]:
        if not importlib.util.find_spec("optuna"):
            raise APSError("MIPROv2 needs optuna. Install aps-dspy[compare].")
        self.require_trials(task, self._setup_calls(task))
        return super().stages(task)

    def run_optimizer(
        self, student: dspy.Module, teacher: dspy.Module | None, task: Task, runner: Runner
    ) -> dspy.Module:
        runs = (self.max_calls - self._setup_calls(task)) // task.costs.calls_per_run
        trainset, valset = self.split(task, max(min(runs // (TRIALS + 1), MAX_VALIDATION), MIN_INPUTS))
        # Each set of demos that is bootstrapped may take a run of every training example.
        setup_runs = self._setup_calls(task) // task.costs.calls_per_run
        demo_runs = setup_runs - SUMMARY_CALLS - self.candidates * INSTRUCTION_CALLS
        trainset = trainset[: demo_runs // self._bootstrapped_sets]
        optimizer = dspy.MIPROv2(
            metric=lambda example, prediction, trace=None: float(runner.metric(example, prediction, trace)),
            prompt_model=runner.metered(self.writer(task)),
            task_model=runner.metered(task.bindings.lms_of(ORIGINAL)[-1]),
            auto=None,
            num_candidates=self.candidates,
            num_threads=runner.threads,
            max_errors=self.max_calls,
            seed=self.seed,
        )
        sized = {
            "num_trials": task.runs // len(valset),  # More than the cap pays for. `_Trials` ends them.
            "minibatch": False,
            "program_aware_proposer": self.max_calls >= PROGRAM_AWARE_CALLS,
        }
        options = {**sized, **self.options}
        trials = _Trials(runner, task.costs.calls_per_run)
        try:
            with dspy.context(callbacks=[*dspy.settings.callbacks, trials]):
                return optimizer.compile(
                    student, teacher=teacher, trainset=trainset, valset=valset, **options
                )
        except Stop:
            if trials.best is None:
                raise
            return trials.best

    @property
    def _bootstrapped_sets(self) -> int:
        """One candidate shows no demos, and one shows labelled examples if it may. Neither needs a run."""
        has_labelled_set = self.options.get("max_labeled_demos") != 0
        return max(self.candidates - 1 - has_labelled_set, 1)

    def _setup_calls(self, task: Task) -> int:
        """An allowance for bootstrapping demos and proposing instructions."""
        least = SUMMARY_CALLS + self.candidates * (INSTRUCTION_CALLS + MIN_DEMO_RUNS)
        return max(int(SETUP_SHARE * self.max_calls), least * task.costs.calls_per_run)


class _Trials(BaseCallback):
    """Keeps MIPROv2's best program so far, and stops it before a trial that the cap can't pay for.

    A trial's calls can't be known in advance, since an adapter asks again when it can't read a reply.
    """

    def __init__(self, runner: Runner, calls_per_run: int) -> None:
        self.runner, self.calls_per_run = runner, calls_per_run
        self.best: dspy.Module | None = None
        self._best_score = -math.inf
        self._full_trials: dict[str, dspy.Module] = {}

    def on_evaluate_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if not self.runner.affords(len(inputs["devset"]) * self.calls_per_run):
            raise Stop
        if inputs["callback_metadata"] == {"metric_key": "eval_full"}:
            self._full_trials[call_id] = inputs["program"]

    def on_evaluate_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id in self._full_trials and outputs is not None and outputs.score > self._best_score:
            self.best, self._best_score = self._full_trials[call_id], outputs.score
