"""How APS divides its caps between writing prompts, labelling and validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import dspy

from aps_dspy.inputs.text import input_id
from aps_dspy.optimizer.method import MIN_INPUTS
from aps_dspy.optimizer.prompt_count import prompt_count
from aps_dspy.optimizer.task import Task
from aps_dspy.optimizer.validation import prompts_per_input
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.proposers.meta_prompts import meta_prompt
from aps_dspy.spending.estimate import Stage

if TYPE_CHECKING:
    from aps_dspy.optimizer.aps import APS

VALIDATION_SHARE = 0.25


@dataclass(frozen=True)
class Plan:
    clusters: int
    written: int  # Prompts to ask the generator for.
    spare_calls: int  # For asking again.
    valset: list[dspy.Example]
    valset_given: int
    writing: Stage
    labelling: Stage
    validation: Stage

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.writing, self.labelling, self.validation

    def notes(self, prompts: int, validation: OutcomeTable | None) -> list[str]:
        notes = []
        if prompts - 1 < self.written:
            notes.append(
                f"The generator gave {prompts - 1} distinct, usable prompts of the {self.written} asked for."
            )
        if (used := len(validation.inputs) if validation else 0) < self.valset_given:
            notes.append(
                f"{used} of the {self.valset_given} validation inputs were run. "
                "The others are also in the training set, or did not fit the cap."
            )
        return notes


def plan_for(aps: "APS", task: Task) -> Plan:
    database, runs = aps.database, aps.max_calls // task.calls_per_run
    if aps.max_dollars and (price := task.runs("", 1).dollars):
        runs = min(runs, int(aps.max_dollars / price))
    clusters, written = database.size(task.trainset, max(prompt_count(runs), aps.k) - 1)
    prompts = written + 1
    if aps.prompts is not None:
        written, prompts = 0, len({"", *aps.prompts})
    sample = meta_prompt(task.trainset[: database.demonstrations], task.description)
    writing = task.requests(f"write {written} prompts", written, sample)

    available = len(task.trainset)
    if database.inputs_per_cluster:
        available = min(available, clusters * database.inputs_per_cluster)
    aps.affordable_inputs(task, writing, prompts, available)
    spare = aps.max_calls - writing.calls - min(MIN_INPUTS, available) * prompts * task.calls_per_run

    # Validation takes what labelling leaves, or else a share of the cap.
    trained = {input_id(example) for example in task.trainset} if task.valset else set()
    unseen = [example for example in task.valset if input_id(example) not in trained]
    left = aps.max_calls - writing.calls - available * prompts * task.calls_per_run
    width = prompts_per_input(aps.k, prompts)
    valset = unseen[
        : min(max(left, int(VALIDATION_SHARE * runs * task.calls_per_run)), spare)
        // (width * task.calls_per_run)
    ]
    validation = task.runs(f"validate on {len(valset)} inputs", len(valset) * width)

    inputs = aps.affordable_inputs(task, Stage.total("", [writing, validation]), prompts, available)
    labelling = task.runs(f"label {prompts} prompts on {inputs} inputs", prompts * inputs)
    spare = min(spare - validation.calls, 2 * written)
    return Plan(clusters, written, spare, valset, len(task.valset), writing, labelling, validation)
