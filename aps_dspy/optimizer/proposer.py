"""Makes APS's candidates: those of the first round, and those that build on its outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import dspy
import numpy as np

from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.plan import Plan
from aps_dspy.optimizer.proposals import MATCHED, WORKED, Proposals
from aps_dspy.outcomes.outcome import Status
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.proposers.cleaning import instruction_in
from aps_dspy.proposers.database import Layout
from aps_dspy.proposers.examples import Showable, extended_pool, from_runs, pool_of, with_labels
from aps_dspy.proposers.generate import REVISING_DRAW, generate
from aps_dspy.proposers.meta_prompts import Mistake, revising_meta_prompt
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL, DemoSource, Variant

MISTAKES_SHOWN = 3

Cells = Sequence[Sequence[Cell]]  # For each example, its runs.


@dataclass
class Proposer:
    """Makes the candidates that the plan counted, and gathers what comes with them.

    Attributes:
        plan: What to propose, and what that may cost.
        runner: Makes the writer's and the teacher's calls.
        seed: For clustering, and for the examples that the writer sees.
        bindings: The task's at first. It gains the pools of examples that the candidates show.
        seen_by_writer: The examples that prompts were written from, which the report must not score.
        notes: For the report.
    """

    plan: Plan
    runner: Runner
    seed: int
    bindings: Bindings
    seen_by_writer: list[dspy.Example] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def proposals(self) -> Proposals:
        return self.plan.proposals

    def lay_out(self) -> Layout:
        """Cluster the basis, and settle what the writer sees and the order in which inputs are labelled."""
        proposals = self.proposals
        layout = proposals.database.lay_out(
            proposals.basis,
            proposals.task.bindings.view,
            proposals.task.description,
            group_ids=proposals.group_ids,
            clusters=proposals.cluster_count,
            for_writer=proposals.writes_prompts or proposals.keeps_written_prompts,
            seed=self.seed,
        )
        self.seen_by_writer += layout.seen_by_writer
        if proposals.newer_examples and not proposals.database.inputs_per_cluster:
            return layout._replace(to_label=self._order_with_newer_examples(layout))
        return layout

    def first_round(self, layout: Layout) -> list[Variant]:
        """The user's candidates, written prompts, and training examples."""
        proposals = self.proposals
        self._add_pool("labels", proposals.gold_examples)
        written = self._write_prompts(layout) if proposals.prompt_count else []
        self._run_teacher()
        with_examples = [
            Variant(demos=demos)
            for demos in proposals.first_round_demos
            if demos.source in self.bindings.demos
        ]
        if proposals.teacher_examples and not with_examples and self._has_gold_pool():
            with_examples = [Variant(demos=MATCHED)]
        return list(dict.fromkeys([*proposals.given, *written, *with_examples]))

    def second_round(
        self, table: OutcomeTable, examples: Sequence[dspy.Example], cells: Cells
    ) -> list[Variant]:
        """More of what has worked: other examples, a prompt that mends mistakes, and both on other models.

        `table` and `cells` are the first round's runs of `examples`.
        """
        proposals = self.proposals
        if not (places := len(proposals.second_round_stand_ins)):
            return []
        leader = _best(table, [v for v in table.variants if not (v.model or v.program)])
        variants = []
        if proposals.shows_examples:
            variants += self._with_other_examples(leader, examples, cells)
        if proposals.revises_prompt:
            variants += self._with_revised_prompt(leader)
        # Each model has already run as the original does, so it gets something new.
        for_models = variants[0] if leader == ORIGINAL and variants else leader
        variants += [self._on_model(for_models, key) for key in self.bindings.models]
        return [variant for variant in dict.fromkeys(variants) if variant not in table.variants][:places]

    def last_resort(self) -> list[Variant]:
        """For a first round in which nothing scored: the gold answers, if they have not been shown yet."""
        proposals = self.proposals
        if not (proposals.shows_examples and proposals.second_round_stand_ins) or self.bindings.demos:
            return []
        return [Variant(demos=MATCHED)] if self._has_gold_pool() else []

    def final_bindings(self, variants: Sequence[Variant]) -> Bindings:
        """With just the pools that `variants` show. Now that labelling is over, newer examples join them."""
        bindings, proposals = self.bindings.keeping_demos_of(variants), self.proposals
        if "labels" not in bindings.demos or not proposals.newer_examples:
            return bindings
        newer = with_labels(proposals.task.student, proposals.newer_examples, partly=True)
        return bindings.with_demos("labels", extended_pool(bindings.demos["labels"], newer, bindings.view))

    def _order_with_newer_examples(self, layout: Layout) -> list[dspy.Example]:
        """The first round stays as it was, so its replies are found. Then new and old inputs mix."""
        first = layout.to_label[: self.plan.first_round_inputs] if self.proposals.in_rounds else []
        in_first, seen = set(map(id, first)), set(map(id, layout.seen_by_writer))
        rest = [example for example in self.plan.task.trainset if id(example) not in in_first]
        return first + sorted(rest, key=lambda example: id(example) in seen)

    def _write_prompts(self, layout: Layout) -> list[Variant]:
        proposals, task, database = self.proposals, self.plan.task, self.proposals.database
        styles = proposals.styles.in_turn(proposals.prompt_count, len(layout.demonstrations))
        requests = database.requests(layout, task.description, styles)
        # An ending can stand alone where the writer gives too few prompts.
        stock = [style.ending for style in proposals.styles.choices if database.meta_prompt == "varied"]
        ask = task.writer.asking(self.runner)
        written = generate(ask, requests, database.encoder, self.plan.calls_to_ask_again, stock)
        self.notes += written.notes
        return written.variants

    def _run_teacher(self) -> None:
        task, examples = self.plan.task, self.proposals.teacher_examples
        if task.teacher is None:
            return
        if not examples:
            self.notes.append("The teacher was not run: a model that reasons natively is shown no working.")
            return
        asked = [[ORIGINAL]] * len(examples)
        cells = self.runner.run(Bindings(task.teacher), examples, asked, title="Teaching")
        self._add_pool("runs", from_runs(task.student, task.teacher, examples, cells))
        if "runs" not in self.bindings.demos:
            self.notes.append(
                f"The teacher succeeded on too few of {len(cells)} inputs to give examples. "
                "Where the program reasons, a run must also show its reasoning."
            )

    def _with_other_examples(
        self, leader: Variant, examples: Sequence[dspy.Example], cells: Cells
    ) -> list[Variant]:
        """Other numbers of the leader's examples. If it shows none, the program's own successful runs."""
        if leader.demos:
            return [Variant(demos=demos) for demos in self.proposals.other_demos(leader.demos.source)]
        if "runs" not in self.bindings.demos and self.proposals.shows_working():
            student = self.plan.task.student
            self._add_pool("runs", from_runs(student, student, examples, cells))
        if "runs" in self.bindings.demos:
            demos = WORKED
        elif self._has_gold_pool():
            demos = MATCHED  # With no success to show, the gold answers at least show the form.
        else:
            return []
        if leader.prompt:
            return [Variant(demos=demos), leader.model_copy(update={"demos": demos})]
        return [Variant(demos=demos), Variant(demos=demos.model_copy(update={"count": 2 * demos.count}))]

    def _on_model(self, variant: Variant, key: str) -> Variant:
        """A model that would be shown none of the working gets the gold examples."""
        is_worked = variant.demos and variant.demos.source == "runs"
        if is_worked and not self.proposals.shows_working(key) and self._has_gold_pool():
            return variant.model_copy(update={"model": key, "demos": MATCHED})
        return variant.model_copy(update={"model": key})

    def _with_revised_prompt(self, leader: Variant) -> list[Variant]:
        """The leader with a prompt that is written from its mistakes, if it makes any.

        They are sought on inputs that the writer has seen already. The report can't score an input that a
        prompt was written from, and to leave out just the leader's mistakes would flatter it.
        """
        task = self.plan.task
        if not (mistakes := self._mistakes_of(leader, self.seen_by_writer[: self.plan.revising_inputs])):
            return []
        request = revising_meta_prompt(mistakes, task.description, leader.prompt)
        replies = task.writer.asking(self.runner)([request], REVISING_DRAW)
        if not replies or not (instruction := instruction_in(replies[0])):
            return []
        prompt = f"{instruction} {self.proposals.styles.choices[0].ending}".strip()
        steps = leader.step_prompts or tuple((name, "") for name in task.description.earlier_steps)
        return [Variant(prompt=prompt, step_prompts=steps, demos=leader.demos)]

    def _mistakes_of(self, variant: Variant, examples: Sequence[dspy.Example]) -> list[Mistake]:
        """It is run on a few of `examples` at a time, until it has made enough."""
        cells: list[Cell] = []
        for start in range(0, len(examples), MISTAKES_SHOWN):
            if len(_mistakes(examples, cells)) >= MISTAKES_SHOWN or len(cells) < start:
                break
            more = examples[start : start + MISTAKES_SHOWN]
            cells += [cell for (cell,) in self.runner.run(self.bindings, more, [[variant]] * len(more))]
        return _mistakes(examples, cells)[:MISTAKES_SHOWN]

    def _has_gold_pool(self) -> bool:
        """Add the examples with gold outputs if they are missing, even those that lack the reasoning."""
        if "labels" not in self.bindings.demos:
            self._add_pool("labels", with_labels(self.plan.task.student, self.proposals.basis, partly=True))
        return "labels" in self.bindings.demos

    def _add_pool(self, source: DemoSource, showable: Sequence[Showable]) -> None:
        if showable:
            encoder, clusters = self.proposals.database.encoder, self.proposals.cluster_count
            pool = pool_of(showable, self.bindings.view, encoder, clusters, self.seed)
            self.bindings = self.bindings.with_demos(source, pool)


def _best(table: OutcomeTable, variants: Sequence[Variant]) -> Variant:
    """The one of `variants` with the highest mean score."""
    means = np.ma.masked_invalid(table.with_variants(variants).scores).mean(axis=0).filled(-np.inf)
    return variants[int(means.argmax())]


def _mistakes(examples: Sequence[dspy.Example], cells: Sequence[Cell]) -> list[Mistake]:
    """The replies below full marks. Those are 1, or the best score seen where the metric goes higher."""
    full_marks = max([1, *(cell.outcome.score or 0 for cell in cells)])
    return [
        Mistake(example, cell.reply, cell.feedback)
        for example, cell in zip(examples, cells, strict=False)
        if cell.outcome.status not in (Status.FAILED, Status.REFUSED)
        and (cell.outcome.score or 0) < full_marks
    ]
