"""How APS divides its caps between writing prompts, labelling and validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import dspy

from aps_dspy.optimizer.caps import MIN_INPUTS, Caps, prompt_count
from aps_dspy.optimizer.task import Task
from aps_dspy.optimizer.validation import variants_per_input
from aps_dspy.proposers.database import Database
from aps_dspy.proposers.examples import Showable, with_labels
from aps_dspy.proposers.meta_prompts import meta_prompt
from aps_dspy.proposers.styles import Style, styles_for
from aps_dspy.spending.estimate import Stage
from aps_dspy.variants.variant import ORIGINAL, Demos, Variant

VALIDATION_SHARE = 0.25
# The first round takes about a quarter of the inputs. A kind too rare to show there can't be learned anyway.
FIRST_ROUND_SHARE, RUNS_PER_FIRST_INPUT = 0.25, 40
FIRST_ROUND_INPUTS = 12  # At least.
RUNS_PER_PROMPT = 50  # The caps allow one more kind of input its own prompt for each this many runs.
ROOMY_RUNS = 200  # Below this, more candidates would leave too few inputs to choose among them.
SECOND_ROUND = 3  # Candidates.
TEACHER_SHARE, MOST_TEACHER_INPUTS = 0.1, 200

NEAREST = Demos(count=4)
FIXED = Demos(count=6, choice="cluster")
WORKED = Demos(count=3, source="runs")


@dataclass(frozen=True)
class Plan:
    """Both the estimate and the compile follow it.

    Attributes:
        given: The user's own candidates, the original first.
        basis: The training examples that candidates are proposed from.
        writes: Whether prompts are written.
        shows_examples: Whether training examples may be shown.
        in_rounds: Whether hopeless candidates are dropped, and new ones proposed from the first outcomes.
    """

    task: Task
    caps: Caps
    database: Database
    given: Sequence[Variant]
    basis: list[dspy.Example]
    k: int
    writes: bool
    shows_examples: bool
    has_budget: bool
    in_rounds: bool

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.writing, self.teaching, self.labelling, self.validation

    # What to propose.

    @cached_property
    def texts(self) -> list[str]:
        return self.database.texts(self.basis, self.task.bindings.view)

    @cached_property
    def clusters(self) -> int:
        needs_kinds = self.writes or self.shows_examples
        most = self._runs // RUNS_PER_PROMPT if needs_kinds else 0
        return self.database.count_clusters(self.texts, self._usual_prompts, most)

    @cached_property
    def prompts(self) -> int:
        """How many the writer is first asked for."""
        return self.database.count_prompts(self.clusters, self._usual_prompts) if self.writes else 0

    @cached_property
    def styles(self) -> Sequence[Style]:
        task = self.task
        if not self.writes:
            return ()
        return styles_for(task.description, self.basis, task.reader.extractor, self.has_budget)

    @cached_property
    def labelled_examples(self) -> list[Showable]:
        return with_labels(self.task.student, self.basis) if self.shows_examples else []

    @cached_property
    def first_demos(self) -> list[Demos]:
        demos = [NEAREST, FIXED] if self._is_roomy else [NEAREST]
        return (demos if self.labelled_examples else []) + ([WORKED] if self.task.teacher else [])

    @cached_property
    def second_round(self) -> int:
        """How many candidates are proposed after the first outcomes."""
        if not self.in_rounds or len(self._available) <= FIRST_ROUND_INPUTS:
            return 0
        if not self._is_roomy:  # Only the program's own runs are worth waiting for.
            return int(self.shows_examples and not self.first_demos)
        if not (self.shows_examples or self.writes):
            return 0
        own = self.writes + (SECOND_ROUND - 1) * self.shows_examples
        return own + len(self.task.bindings.models)

    @property
    def revises(self) -> bool:
        """Whether the writer is shown the first round's mistakes."""
        return self.writes and self._is_roomy and self.second_round > 0

    @cached_property
    def teacher_examples(self) -> list[dspy.Example]:
        """From the end of the training set, since labelling starts at its other end."""
        count = min(max(int(TEACHER_SHARE * self._runs), MIN_INPUTS), MOST_TEACHER_INPUTS)
        return self.basis[-count:] if self.task.teacher else []

    # What it costs.

    @cached_property
    def writing(self) -> Stage:
        task = self.task
        steps = len(task.description.earlier_steps) if self.database.meta_prompt == "varied" else 0
        sample = meta_prompt(task.trainset[: self.database.demonstrations], task.description)
        return task.writing(self.prompts * (1 + steps) + self.revises, sample)

    @cached_property
    def teaching(self) -> Stage:
        count = len(self.teacher_examples)
        return self.task.teacher_costs.runs(f"run the teacher on {count} inputs", count)

    @cached_property
    def valset(self) -> list[dspy.Example]:
        """Validation takes what labelling leaves, or else a share of the cap."""
        task = self.task
        trained = {task.groups.group_id(example) for example in task.trainset} if task.valset else set()
        unseen = [example for example in task.valset if task.groups.group_id(example) not in trained]
        left = self.caps.calls - self._setup.calls - len(self._available) * self._row_calls
        share = int(VALIDATION_SHARE * self._runs * task.costs.calls_per_run)
        calls = min(max(left, share), self._spare_calls)
        return unseen[: max(calls, 0) // max(task.costs.runs("", 1, self._validated).calls, 1)]

    @cached_property
    def validation(self) -> Stage:
        count = len(self.valset)
        return self.task.costs.runs(f"validate on {count} inputs", count, self._validated)

    @cached_property
    def inputs(self) -> int:
        """How many are labelled if no candidate is dropped. It raises if they are too few."""
        others = Stage.total("", [self._setup, self.validation])
        return self.caps.inputs(self.task.costs, others, self.candidates, len(self._available))

    @cached_property
    def labelling(self) -> Stage:
        name = f"label {len(self.candidates)} candidates on {self.inputs} inputs"
        return self.task.costs.runs(name, self.inputs, self.candidates)

    @property
    def first_inputs(self) -> int:
        """How many every candidate is run on."""
        if not self.in_rounds:
            return len(self.task.trainset)
        # It doesn't depend on the candidates, so that adding one leaves the others' first round as it was.
        share = min(int(FIRST_ROUND_SHARE * len(self.basis)), self._runs // RUNS_PER_FIRST_INPUT)
        return min(max(share, FIRST_ROUND_INPUTS, 2 * self.clusters), self.inputs)

    @property
    def calls_to_ask_again(self) -> int:
        return min(self._spare_calls - self.validation.calls, 2 * self.prompts)

    @cached_property
    def candidates(self) -> list[Variant]:
        """Stand-ins that cost what the real candidates will."""
        later = Variant(demos=NEAREST if self.shows_examples else None)
        models = list(self.task.bindings.models) if self._is_roomy and self.second_round else []
        return [
            *self.given,
            *[ORIGINAL] * self.prompts,
            *(Variant(demos=demos) for demos in self.first_demos),
            *[later] * (self.second_round - len(models)),
            *(later.model_copy(update={"model": model}) for model in models),
        ]

    def dearest(self, count: int) -> list[Variant]:
        def cost(variant: Variant) -> tuple[int, float, int]:
            stage = self.task.costs.runs("", 1, [variant])
            return stage.calls, stage.dollars or 0, stage.input_tokens

        return sorted(self.candidates, key=cost, reverse=True)[:count]

    @cached_property
    def _runs(self) -> int:
        return self.caps.runs(self.task.costs)

    @property
    def _is_roomy(self) -> bool:
        return self._runs >= ROOMY_RUNS

    @property
    def _usual_prompts(self) -> int:
        return max(prompt_count(self._runs), self.k) - 1

    @property
    def _available(self) -> Sequence[dspy.Example]:
        per_cluster = self.database.inputs_per_cluster
        return self.task.trainset[: self.clusters * per_cluster] if per_cluster else self.task.trainset

    @property
    def _setup(self) -> Stage:
        return Stage.total("", [self.writing, self.teaching])

    @cached_property
    def _row_calls(self) -> int:
        return self.task.costs.runs("", 1, self.candidates).calls

    @property
    def _spare_calls(self) -> int:
        """What is left once the fewest inputs that can teach anything are labelled."""
        return self.caps.calls - self._setup.calls - min(MIN_INPUTS, len(self._available)) * self._row_calls

    @cached_property
    def _validated(self) -> list[Variant]:
        """It is not yet known which variants validation will run, so the dearest stand in."""
        return self.dearest(variants_per_input(self.k, len(self.candidates)))
