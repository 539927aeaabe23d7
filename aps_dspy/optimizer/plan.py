"""How APS divides its caps between writing prompts, the teacher, labelling and validation."""

from dataclasses import dataclass
from functools import cached_property

import dspy

from aps_dspy.optimizer.caps import MIN_INPUTS, Caps
from aps_dspy.optimizer.proposals import MIN_FIRST_ROUND_INPUTS, Proposals
from aps_dspy.optimizer.task import Task
from aps_dspy.optimizer.validation import variants_per_input
from aps_dspy.proposers.database import FIRST_INPUTS_PER_CLUSTER
from aps_dspy.proposers.meta_prompts import meta_prompt
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import ORIGINAL, Variant

VALIDATION_SHARE = 0.25  # Of the cap, where labelling could use it all.
# The first round takes about a quarter of the inputs. A kind too rare to show there can't be learned anyway.
FIRST_ROUND_SHARE = 0.25
MAX_REVISING_INPUTS = 20
RUNS_PER_FIRST_INPUT = 40  # The same quarter of what the caps pay for, with about ten candidates.


@dataclass(frozen=True)
class Plan:
    """What the proposals will cost. Both the estimate and the compile follow it.

    Writing and the teacher cost what they cost. Validation then takes its share, and labelling gets as many
    inputs as the rest pays for.
    """

    proposals: Proposals
    caps: Caps
    merges: bool = False  # Whether a vote for each field will be tried.

    @property
    def task(self) -> Task:
        return self.proposals.task

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.writing, self.revising, self.teaching, self.labelling, self.validation, self.merging

    @cached_property
    def stand_ins(self) -> list[Variant]:
        """One variant for each candidate, and about as dear. The real ones are not written yet."""
        proposals = self.proposals
        return [
            *proposals.given,
            *[ORIGINAL] * proposals.prompt_count,
            *(Variant(demos=demos) for demos in proposals.first_round_demos),
            *proposals.second_round_stand_ins,
        ]

    def dearest(self, count: int) -> list[Variant]:
        """The `count` stand-ins that cost the most to run."""

        def cost(variant: Variant) -> tuple[int, float, int]:
            stage = self.task.costs.runs("", 1, [variant])
            return stage.calls, stage.dollars or 0, stage.input_tokens

        return sorted(self.stand_ins, key=cost, reverse=True)[:count]

    # Writing prompts, and the teacher.

    @cached_property
    def writing(self) -> Stage:
        task, proposals, database = self.task, self.proposals, self.proposals.database
        requests = proposals.prompt_count * database.requests_per_prompt(task.description)
        if proposals.revises_prompt:
            requests += 1
        return task.writing(requests, meta_prompt(task.trainset[: database.demonstrations], task.description))

    @property
    def revising_inputs(self) -> int:
        """How many of the writer's inputs the first round's leader is run on, to find its mistakes."""
        proposals = self.proposals
        seen = proposals.cluster_count * proposals.database.demonstrations
        return min(seen, MAX_REVISING_INPUTS) if proposals.revises_prompt else 0

    @cached_property
    def revising(self) -> Stage:
        count = self.revising_inputs
        return self.task.costs.runs(
            f"look for mistakes on {count} inputs", count, self.stand_ins[-1:] if count else []
        )

    @property
    def calls_to_ask_again(self) -> int:
        """What may be spent on replacing unusable prompts: two more tries for each, if the cap has room."""
        spare = self._spare_calls - self.validation.calls - self.merging.calls
        return min(spare, 2 * self.proposals.prompt_count)

    @cached_property
    def teaching(self) -> Stage:
        count = len(self.proposals.teacher_examples)
        return self.task.teacher_costs.runs(f"run the teacher on {count} inputs", count)

    # Validation.

    @cached_property
    def valset(self) -> list[dspy.Example]:
        """The validation examples that are not in the training set, as far as the cap pays for them."""
        task = self.task
        if not task.valset:
            return []
        trained = {task.groups.group_id(example) for example in task.trainset}
        unseen = [example for example in task.valset if task.groups.group_id(example) not in trained]
        left_by_labelling = self._calls_left_after_labelling(self.proposals.available_inputs)
        share = int(VALIDATION_SHARE * self.proposals.runs * task.costs.calls_per_run)
        calls = min(max(left_by_labelling, share), self._spare_calls)
        calls_per_input = max(task.costs.runs("", 1, self._validated).calls, 1)
        return unseen[: max(calls, 0) // calls_per_input]

    @cached_property
    def validation(self) -> Stage:
        count = len(self.valset)
        return self.task.costs.runs(f"validate on {count} inputs", count, self._validated)

    # The vote for each field.

    @cached_property
    def merged_answers(self) -> int:
        """How many a metric that calls an LM may be asked to score: one for each input."""
        if not (self.merges and (calls := len(self.task.costs.metric_calls))):
            return 0
        labelled = min(self.proposals.available_inputs, self.proposals.runs // len(self.stand_ins))
        return min(labelled + len(self.valset), max(self._spare_calls - self.validation.calls, 0) // calls)

    @cached_property
    def merging(self) -> Stage:
        count = self.merged_answers
        return Stage.total(f"score {count} merged answers", self.task.costs.scoring(count))

    # Labelling.

    @cached_property
    def input_count(self) -> int:
        """How many inputs are labelled if no candidate is dropped. It raises if they are too few."""
        others = Stage.total("", [self.writing, self.revising, self.teaching, self.validation, self.merging])
        return self.caps.inputs(self.task.costs, others, self.stand_ins, self.proposals.available_inputs)

    @cached_property
    def labelling(self) -> Stage:
        name = f"label {len(self.stand_ins)} candidates on {self.input_count} inputs"
        return self.task.costs.runs(name, self.input_count, self.stand_ins)

    @property
    def first_round_inputs(self) -> int:
        """How many inputs every candidate is run on before any is dropped."""
        proposals = self.proposals
        if not proposals.in_rounds:
            return len(self.task.trainset)
        # It doesn't depend on the candidates, so that adding one leaves the others' first round as it was.
        share = min(int(FIRST_ROUND_SHARE * len(proposals.basis)), proposals.runs // RUNS_PER_FIRST_INPUT)
        least = max(MIN_FIRST_ROUND_INPUTS, FIRST_INPUTS_PER_CLUSTER * proposals.cluster_count)
        return min(max(share, least), self.input_count)

    @property
    def _spare_calls(self) -> int:
        """What is left once the fewest inputs that can teach anything are labelled."""
        return self._calls_left_after_labelling(min(MIN_INPUTS, self.proposals.available_inputs))

    def _calls_left_after_labelling(self, inputs: int) -> int:
        labelling = self.task.costs.runs("", inputs, self.stand_ins)
        return (
            self.caps.calls - self.writing.calls - self.revising.calls - self.teaching.calls - labelling.calls
        )

    @cached_property
    def _validated(self) -> list[Variant]:
        """It is not yet known which variants validation will run, so the dearest stand in."""
        return self.dearest(
            variants_per_input(self.proposals.k, self.proposals.has_budget, len(self.stand_ins))
        )
