"""How APS divides its caps between writing prompts, labelling and validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from aps_dspy.optimizer.caps import MIN_INPUTS, Caps, prompt_count
from aps_dspy.optimizer.task import Task
from aps_dspy.optimizer.validation import variants_per_input
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.proposers.database import Database
from aps_dspy.proposers.meta_prompts import meta_prompt
from aps_dspy.spending.estimate import Stage
from aps_dspy.variants.variant import ORIGINAL, Variant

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
        if prompts < self.written:
            notes.append(
                f"The generator gave {prompts} distinct, usable prompts of the {self.written} asked for."
            )
        if (used := len(validation.inputs) if validation else 0) < self.valset_given:
            notes.append(
                f"{used} of the {self.valset_given} validation inputs were run. "
                "The others are also in the training set, or did not fit the cap."
            )
        return notes


def plan_for(
    task: Task, caps: Caps, database: Database, given: Sequence[Variant], writes: bool, k: int
) -> Plan:
    costs, runs = task.costs, caps.runs(task.costs)
    clusters, written = database.size(task.trainset, max(prompt_count(runs), k) - 1)
    written *= writes
    variants = [*given, *[ORIGINAL] * written]
    writing = task.writing(written, meta_prompt(task.trainset[: database.demonstrations], task.description))
    available = len(task.trainset)
    if database.inputs_per_cluster:
        available = min(available, clusters * database.inputs_per_cluster)
    caps.inputs(costs, writing, variants, available)
    row = costs.runs("", 1, variants).calls
    spare = caps.calls - writing.calls - min(MIN_INPUTS, available) * row
    trained = {task.groups.group_id(example) for example in task.trainset} if task.valset else set()
    unseen = [example for example in task.valset if task.groups.group_id(example) not in trained]
    left = caps.calls - writing.calls - available * row
    width = variants_per_input(k, len(variants))
    share = min(max(left, int(VALIDATION_SHARE * runs * costs.calls_per_run)), spare)
    valset = unseen[: share // (width * costs.calls_per_run)]
    validation = costs.runs(f"validate on {len(valset)} inputs", len(valset) * width)
    inputs = caps.inputs(costs, Stage.total("", [writing, validation]), variants, available)
    labelling = costs.runs(f"label {len(variants)} candidates on {inputs} inputs", inputs, variants)
    spare = min(spare - validation.calls, 2 * written)
    return Plan(clusters, written, spare, valset, len(task.valset), writing, labelling, validation)
