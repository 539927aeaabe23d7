"""Which kinds of candidate APS will propose, and how many of each. It is settled before any LM call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import dspy

from aps_dspy.inputs.clusters import cluster_count
from aps_dspy.optimizer.caps import MIN_INPUTS, prompt_count
from aps_dspy.optimizer.task import Task
from aps_dspy.proposers.database import Database
from aps_dspy.proposers.examples import Showable, why_no_labels, with_labels
from aps_dspy.proposers.native_reasoning import native_fields
from aps_dspy.proposers.styles import Styles, styles_for
from aps_dspy.variants.variant import Demos, DemoSource, Variant

MIN_FIRST_ROUND_INPUTS = 12
TIGHT_RUNS = 100  # Below this, examples take the place of one written prompt.
RUNS_PER_PROMPT = 50  # The caps allow one more kind of input its own prompt for each this many runs.
LARGE_CAP_RUNS = 200  # Below this, more candidates would leave too few inputs to choose among them.
NEAREST_RUNS = 1000  # With fewer, the nearest examples can't be told from the matched ones.
TEACHER_SHARE = 0.1  # Of the runs that the caps pay for.
MAX_TEACHER_INPUTS = 200

MATCHED = Demos(count=4, choice="matched")
FIXED = Demos(count=6, choice="cluster")
WORKED = Demos(count=3, source="runs")
OTHER_SIZES = (2, 8)  # Tried once the first round has shown that examples help.
NEAREST = Demos(count=12)  # Their answers vary more than matched ones', which an able model can use.


@dataclass(frozen=True)
class Proposals:
    """What a compile will try. `Plan` works out its cost, and `Proposer` makes the candidates.

    Attributes:
        task: The student and its examples.
        database: How prompts are written.
        runs: How many runs of the student the caps pay for.
        given: The user's own candidates, the original first.
        basis: The training examples that candidates are proposed from: all, or a run folder's earlier ones.
        k: The most candidates that one input may get.
        writes_prompts: Whether an LM writes prompts.
        keeps_written_prompts: Whether `given` has the prompts that were written from this basis before.
        shows_examples: Whether training examples may be shown.
        has_budget: Whether a candidate can earn its place by being cheap.
        in_rounds: Whether hopeless candidates are dropped, and new ones proposed from the first outcomes.
    """

    task: Task
    database: Database
    runs: int
    given: Sequence[Variant]
    basis: list[dspy.Example]
    k: int
    writes_prompts: bool
    keeps_written_prompts: bool
    shows_examples: bool
    has_budget: bool
    in_rounds: bool

    # The inputs.

    @cached_property
    def group_ids(self) -> list[str]:
        """For each example of the basis, an id that it shares with its near duplicates."""
        return [self.task.groups.group_id(example) for example in self.basis]

    @cached_property
    def cluster_count(self) -> int:
        """The inputs are grouped for the sake of prompts and examples, or where the user asks for it."""
        database, proposes = self.database, self.writes_prompts or self.shows_examples
        if not (proposes or database.clusters or database.inputs_per_cluster):
            return 1
        texts = database.texts(self.basis, self.task.bindings.view)
        most_prompts = self.runs // RUNS_PER_PROMPT if proposes else 0
        count = database.count_clusters(texts, self._usual_prompts, most_prompts)
        # Other wordings of an input don't make room for more clusters.
        return count if database.clusters else cluster_count(count, self.group_ids)

    @property
    def available_inputs(self) -> int:
        """How many inputs could be labelled if the caps allowed."""
        count, per_cluster = len(self.task.trainset), self.database.inputs_per_cluster
        return min(count, self.cluster_count * per_cluster) if per_cluster else count

    @cached_property
    def newer_examples(self) -> list[dspy.Example]:
        """The training examples that are not in the basis."""
        in_basis = set(map(id, self.basis))
        return [example for example in self.task.trainset if id(example) not in in_basis]

    # The first round.

    @cached_property
    def prompt_count(self) -> int:
        """How many prompts the writer is first asked for."""
        if not self.writes_prompts:
            return 0
        return self.database.count_prompts(self.cluster_count, self._usual_prompts)

    @cached_property
    def styles(self) -> Styles:
        """The approaches that the written prompts take in turn."""
        return styles_for(self.task.description, self.basis, self.task.reader.extractor, self.has_budget)

    @cached_property
    def gold_examples(self) -> list[Showable]:
        """The training examples that the first round shows with their gold outputs."""
        if not self.shows_examples:
            return []
        # Worked examples are better for a program that reasons. Where none will come, the answers must do.
        has_worked_examples = self.shows_working() and (self._has_second_round or bool(self.task.teacher))
        return with_labels(self.task.student, self.basis, partly=not has_worked_examples)

    def shows_working(self, model: str | None = None) -> bool:
        """False if a run would show the model just what a gold example does, since it reasons natively."""
        student, lms = self.task.student, self.task.bindings.lms_of(Variant(model=model))
        unshown = native_fields(student.predictors()[0], lms[0]) if len(lms) == 1 else []
        return not (unshown and with_labels(student, self.basis, unshown=unshown))

    @cached_property
    def teacher_examples(self) -> list[dspy.Example]:
        """Those that the teacher is run on. They come from the end, since labelling starts at the front."""
        count = min(max(int(TEACHER_SHARE * self.runs), MIN_INPUTS), MAX_TEACHER_INPUTS)
        return self.basis[-count:] if self.task.teacher and self.shows_working() else []

    @cached_property
    def first_round_demos(self) -> list[Demos]:
        demos = []
        if self.gold_examples:
            demos += [MATCHED, FIXED] if self._has_large_cap else [MATCHED]
        if self.teacher_examples:
            demos.append(WORKED)
        return demos

    # The second round.

    @property
    def revises_prompt(self) -> bool:
        """Whether the writer is shown the first round's mistakes, and writes one more prompt."""
        can_revise = self.writes_prompts and self.task.description.answer_takes_prompt
        return can_revise and self._has_second_round and self._has_large_cap

    @property
    def awaits_examples(self) -> bool:
        """Whether the only examples will come from the first round's runs."""
        return self.shows_examples and not self.first_round_demos and bool(self.second_round_stand_ins)

    @property
    def why_no_examples(self) -> str | None:
        """For the report of a compile that was to show examples, and found none."""
        if not (self.shows_examples and (reason := why_no_labels(self.task.student, self.basis))):
            return None
        runs = "Too few of the program's runs succeeded to be shown in their place."
        if not (self._has_second_round or self.task.teacher):
            runs = (
                "The program's own successful runs could be, with a second round of labelling or a teacher."
            )
        return f"No examples were shown. The gold answers can't be shown, since {reason}. {runs}"

    def other_demos(self, source: DemoSource) -> list[Demos]:
        """What to try where the first round's leader shows examples from `source`."""
        if source == "runs":
            return [Demos(count=count, source=source) for count in OTHER_SIZES]
        matched = [Demos(count=count, choice="matched") for count in OTHER_SIZES]
        return [*matched, NEAREST] if self.runs >= NEAREST_RUNS and self.gold_examples else matched

    @cached_property
    def second_round_stand_ins(self) -> list[Variant]:
        """One variant for each that the second round may add, and about as dear."""
        if not self._has_second_round or not (self.writes_prompts or self.shows_examples):
            return []
        likeliest = Variant(demos=MATCHED if self.shows_examples else None)
        if not self._has_large_cap:  # Only the program's own runs are worth waiting for.
            return [likeliest] if self.shows_examples and not self.first_round_demos else []
        variants = [Variant(demos=demos) for demos in self.other_demos("labels") if self.shows_examples]
        if self.revises_prompt:
            variants.append(likeliest)
        return variants + [likeliest.model_copy(update={"model": key}) for key in self.task.bindings.models]

    @property
    def _has_second_round(self) -> bool:
        return self.in_rounds and self.available_inputs > MIN_FIRST_ROUND_INPUTS

    @property
    def _has_large_cap(self) -> bool:
        return self.runs >= LARGE_CAP_RUNS

    @property
    def _usual_prompts(self) -> int:
        """How many to write for inputs of one kind. The original takes one of the places."""
        places = max(prompt_count(self.runs), self.k)
        if self.shows_examples and self.runs < TIGHT_RUNS:
            places -= 1
        return max(places - 1, 1)
