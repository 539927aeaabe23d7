"""The kinds of variant that APS proposes. Each says what it will cost, and later makes its variants.

To add one, subclass `VariantKind` and give it a place in `Plan._further_kinds`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import dspy

from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.runner import Runner
from aps_dspy.outcomes.outcome import Status
from aps_dspy.proposers.database import Database, Sample
from aps_dspy.proposers.examples import Demonstration, from_runs, pool_of, shows_working, with_labels
from aps_dspy.proposers.meta_prompts import Approaches, Mistake, meta_prompt, revising_meta_prompt
from aps_dspy.proposers.task import Task
from aps_dspy.proposers.writer import REVISING_DRAW, generate, instruction_in
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL, Demos, DemoSource, Variant

MATCHED = Demos(count=4, choice="matched")
WORKED = Demos(count=3, source="runs")
MISTAKES_SHOWN = 3


@dataclass
class Proposer:
    """What the kinds make their variants from, and what they leave for each other and for the report.

    Attributes:
        examples: The training examples that variants are proposed from.
        sample: Those of them that the writer sees, and the order in which all are labelled.
        spare_calls: What may be spent on replacing unusable prompts.
        bindings: The task's at first. It gains the pools of examples that the variants show.
        base: What prompts and examples are added to: the original, or a cheaper model if the aim is to save.
        made: The variants so far.
        leader: After the first round, the best variant on that model.
        scores: After the first round, each variant's mean score.
        runs: After the first round, the runs of each input that it labelled.
    """

    task: Task
    database: Database
    examples: Sequence[dspy.Example]
    sample: Sample
    clusters: int
    seed: int
    spare_calls: int
    runner: Runner
    bindings: Bindings
    base: Variant
    made: list[Variant] = field(default_factory=list)
    leader: Variant = ORIGINAL
    scores: dict[Variant, float] = field(default_factory=dict)
    runs: Sequence[Sequence[Cell]] = ()
    notes: list[str] = field(default_factory=list)

    def make(self, kinds: Iterable["VariantKind"]) -> list[Variant]:
        """The variants of these kinds that have not been made before."""
        before = len(self.made)
        for kind in kinds:
            self.made = list(dict.fromkeys([*self.made, *kind.make(self)]))
        return self.made[before:]

    def add_pool(self, source: DemoSource, demonstrations: Sequence[Demonstration]) -> bool:
        """False if there is nothing to show."""
        if demonstrations:
            pool = pool_of(
                demonstrations, self.bindings.view, self.database.encoder, self.clusters, self.seed
            )
            self.bindings = self.bindings.with_demos(source, pool)
        return bool(demonstrations)

    def with_gold(self, demos: Demos = MATCHED, variant: Variant | None = None) -> list[Variant]:
        """The variant with gold examples, if there are any. They may lack outputs such as reasoning."""
        has_pool = "labels" in self.bindings.demos or self.add_pool(
            "labels", with_labels(self.task.student, self.examples, partly=True)
        )
        return [(variant or self.base).changed(demos=demos)] if has_pool else []

    def with_worked(self, count: int = WORKED.count, variant: Variant | None = None) -> list[Variant]:
        """The variant with that many worked examples, or all that there are."""
        count = min(count, len(self.bindings.demos["runs"].demos))
        return [(variant or self.base).changed(demos=WORKED.changed(count=count))]


class VariantKind(ABC):
    """One way to propose variants.

    Attributes:
        waits: Whether it builds on the first round's outcomes, and so joins in the second.
    """

    waits: ClassVar[bool] = False

    @abstractmethod
    def placeholders(self, base: Variant) -> list[Variant]:
        """One for each variant that it will make, and about as dear to run. `base` is as in `Proposer`."""

    def cost(self, task: Task, base: Variant) -> list[Stage]:
        """What it spends on making them."""
        return []

    @abstractmethod
    def make(self, proposer: Proposer) -> list[Variant]:
        """No more than it has placeholders. Every LM call goes through the proposer's runner."""


@dataclass(frozen=True)
class UsersOwn(VariantKind):
    """The user's own: the original, and their models, programs and prompts."""

    variants: Sequence[Variant]

    def placeholders(self, base: Variant) -> list[Variant]:
        return list(self.variants)

    def make(self, proposer: Proposer) -> list[Variant]:
        return list(self.variants)


@dataclass(frozen=True)
class WrittenPrompts(VariantKind):
    """The paper's prompt database: an LM writes instructions from each cluster's examples."""

    count: int
    database: Database
    approaches: Approaches

    def placeholders(self, base: Variant) -> list[Variant]:
        return [base] * self.count

    def cost(self, task: Task, base: Variant) -> list[Stage]:
        request = meta_prompt(task.trainset[: self.database.demonstrations], task.description)
        return [task.writing(self.count * self.database.requests_per_prompt(task.description), request)]

    def make(self, proposer: Proposer) -> list[Variant]:
        task, database, sample = proposer.task, self.database, proposer.sample
        in_turn = self.approaches.in_turn(self.count, len(sample.demonstrations))
        requests = database.requests(sample, task.description, in_turn)
        # An ending can stand alone where the writer gives too few prompts.
        stock = [approach.ending for approach in self.approaches.choices if database.meta_prompt == "varied"]
        spare_calls = min(proposer.spare_calls, 2 * self.count)
        written = generate(
            task.writer.asking(proposer.runner), requests, database.encoder, spare_calls, stock
        )
        proposer.notes += written.notes
        return [variant.changed(model=proposer.base.model) for variant in written.variants]


@dataclass(frozen=True)
class GoldExamples(VariantKind):
    """Training examples with their gold outputs."""

    demos: Demos = MATCHED

    def placeholders(self, base: Variant) -> list[Variant]:
        return [base.changed(demos=self.demos)]

    def make(self, proposer: Proposer) -> list[Variant]:
        return proposer.with_gold(self.demos)


@dataclass(frozen=True)
class TeachersRuns(VariantKind):
    """The teacher's successful runs on `examples`, as worked examples."""

    examples: Sequence[dspy.Example]

    def placeholders(self, base: Variant) -> list[Variant]:
        return [base.changed(demos=WORKED)]

    def cost(self, task: Task, base: Variant) -> list[Stage]:
        return [
            task.teacher_costs.runs(f"run the teacher on {len(self.examples)} inputs", len(self.examples))
        ]

    def make(self, proposer: Proposer) -> list[Variant]:
        task, asked = proposer.task, [[ORIGINAL]] * len(self.examples)
        assert task.teacher
        cells = proposer.runner.run(Bindings(task.teacher), self.examples, asked, title="Teaching")
        if proposer.add_pool("runs", from_runs(task.student, task.teacher, self.examples, cells)):
            return proposer.with_worked()
        proposer.notes.append(
            f"The teacher succeeded on too few of {len(cells)} inputs to give examples. "
            "Where the program reasons, a run must also show its reasoning."
        )
        return proposer.with_gold()


class OwnRuns(VariantKind):
    """The program's own successful runs, as worked examples. With none, gold answers show the form."""

    waits = True

    def placeholders(self, base: Variant) -> list[Variant]:
        return [base.changed(demos=WORKED)]

    def make(self, proposer: Proposer) -> list[Variant]:
        student, examples = proposer.task.student, proposer.sample.to_label
        gold = proposer.task.description.gold if "labels" in proposer.bindings.demos else None
        if proposer.add_pool("runs", from_runs(student, student, examples, proposer.runs, gold)):
            return proposer.with_worked()
        return proposer.with_gold()


@dataclass(frozen=True)
class OtherExamples(VariantKind):
    """The leader with another number of examples: these gold ones, or as many worked ones."""

    waits = True
    demos: Demos
    priced_as: DemoSource

    def placeholders(self, base: Variant) -> list[Variant]:
        return [base.changed(demos=self.demos.changed(source=self.priced_as))]

    def make(self, proposer: Proposer) -> list[Variant]:
        # Gold examples also cover the inputs that the model fails, so a tie goes to them.
        leader, scores = proposer.leader, proposer.scores
        gold_sets = [variant for variant in scores if variant.demos and variant.demos.source == "labels"]
        gold_keeps_up = any(scores[variant] >= scores[leader] for variant in gold_sets)
        if gold_keeps_up or "runs" not in proposer.bindings.demos:
            return proposer.with_gold(self.demos, leader)
        return proposer.with_worked(self.demos.count, leader)


@dataclass(frozen=True)
class LeaderOnModel(VariantKind):
    """What has worked on the base's model, on one of the others. None is the student's own."""

    waits = True
    model: str | None
    likely: Demos | None  # What the leader is likely to show.

    def placeholders(self, base: Variant) -> list[Variant]:
        return [Variant(model=self.model, demos=self.likely)]

    def make(self, proposer: Proposer) -> list[Variant]:
        # The model has already run as the original does, so it gets something new.
        others = [proposer.leader, *(v for v in proposer.made if v.demos), *proposer.made]
        base = proposer.base
        new = [v.changed(model=self.model) for v in others if v != base and v.source == base.source]
        if not (new and new[0].demos and new[0].demos.source == "runs"):
            return new[:1]
        if shows_working(proposer.bindings, proposer.examples, self.model):
            return new[:1]
        return proposer.with_gold(variant=new[0]) or new[:1]


@dataclass(frozen=True)
class ModelForSteps(VariantKind):
    """Another model for some of the program's predictors, and the student's own for the rest."""

    model: str
    steps: tuple[str, ...]

    def placeholders(self, base: Variant) -> list[Variant]:
        return [Variant(model=self.model, steps=self.steps)]

    def make(self, proposer: Proposer) -> list[Variant]:
        return self.placeholders(proposer.base)


@dataclass(frozen=True)
class RevisedPrompt(VariantKind):
    """The leader with a prompt that is written from its mistakes, if it makes any.

    They are sought on up to `inputs` that the writer has seen already. The report can't score an input that a
    prompt was written from, and to leave out just the leader's mistakes would flatter it.
    """

    waits = True
    inputs: int
    ending: str
    likely: Demos | None  # What the leader is likely to show.

    def placeholders(self, base: Variant) -> list[Variant]:
        return [base.changed(demos=self.likely)]

    def cost(self, task: Task, base: Variant) -> list[Stage]:
        writing = task.writing(1, meta_prompt(task.trainset[:MISTAKES_SHOWN], task.description))
        looking = task.costs.runs("", self.inputs, self.placeholders(base))
        return [Stage.total(f"revise a prompt from its mistakes on {self.inputs} inputs", [looking, writing])]

    def make(self, proposer: Proposer) -> list[Variant]:
        task, leader = proposer.task, proposer.leader
        if not (mistakes := self._mistakes(proposer)):
            return []
        request = revising_meta_prompt(mistakes, task.description, leader.prompt)
        replies = task.writer.asking(proposer.runner)([request], REVISING_DRAW)
        if not replies or not (instruction := instruction_in(replies[0])):
            return []
        steps = leader.step_prompts or tuple((name, "") for name in task.description.earlier_steps)
        return [leader.changed(prompt=f"{instruction} {self.ending}".strip(), step_prompts=steps)]

    def _mistakes(self, proposer: Proposer) -> list[Mistake]:
        """The leader is run on a few inputs at a time, until it has made enough."""
        examples = proposer.sample.seen_by_writer[: self.inputs]
        cells: list[Cell] = []
        for start in range(0, len(examples), MISTAKES_SHOWN):
            if len(_below_full_marks(examples, cells)) >= MISTAKES_SHOWN or len(cells) < start:
                break
            more = examples[start : start + MISTAKES_SHOWN]
            cells += [
                cell
                for (cell,) in proposer.runner.run(proposer.bindings, more, [[proposer.leader]] * len(more))
            ]
        return _below_full_marks(examples, cells)[:MISTAKES_SHOWN]


def _below_full_marks(examples: Sequence[dspy.Example], cells: Sequence[Cell]) -> list[Mistake]:
    """Full marks are 1, or the best score seen where the metric goes higher."""
    full_marks = max([1, *(cell.outcome.score or 0 for cell in cells)])
    return [
        Mistake(example, cell.reply, cell.feedback)
        for example, cell in zip(examples, cells, strict=False)
        if cell.outcome.status not in (Status.FAILED, Status.REFUSED)
        and (cell.outcome.score or 0) < full_marks
    ]
