"""APS's candidates: those proposed at the start, and those proposed from the first outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import dspy
import numpy as np

from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.plan import NEAREST, WORKED, Plan
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.proposers.cleaning import instruction_in
from aps_dspy.proposers.database import Layout
from aps_dspy.proposers.examples import Showable, extended_pool, from_runs, pool_of, with_labels
from aps_dspy.proposers.generate import ROUNDS, generate
from aps_dspy.proposers.meta_prompts import Mistake, revising_meta_prompt
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL, DemoSource, Variant

OTHER_SIZES = (2, 12)  # Tried once the first size of nearest examples has shown that examples help.
MISTAKES_SHOWN = 3


@dataclass
class Proposer:
    """It gathers the demos that its variants need, the examples that the writer saw, and notes."""

    plan: Plan
    runner: Runner
    seed: int
    bindings: Bindings
    shown: list[dspy.Example] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def lay_out(self) -> Layout:
        """Examples from outside the basis are labelled in their turn, once the first round is over."""
        plan, task = self.plan, self.plan.task
        layout = plan.database.lay_out(
            plan.basis,
            plan.texts,
            task.description,
            plan.styles,
            clusters=plan.clusters,
            prompts=plan.prompts,
            seed=self.seed,
        )
        if plan.database.inputs_per_cluster or not self._newer_examples:
            return layout
        first = layout.to_label[: plan.first_inputs] if plan.in_rounds else []
        placed = set(map(id, first + layout.shown))
        rest = [example for example in task.trainset if id(example) not in placed]
        last = [example for example in layout.shown if not any(example is other for other in first)]
        return layout._replace(to_label=first + rest + last)

    def with_newer_examples(self, bindings: Bindings) -> Bindings:
        """Once labelling is over, examples from outside the basis may be shown too."""
        pool = bindings.demos.get("labels")
        if not pool or not self._newer_examples:
            return bindings
        newer = with_labels(self.plan.task.student, self._newer_examples, partly=True)
        return bindings.with_demos("labels", extended_pool(pool, newer, bindings.view))

    def first_round(self, layout: Layout) -> list[Variant]:
        """The user's candidates, written prompts, and training examples."""
        self._keep("labels", self.plan.labelled_examples)
        written = self._write(layout) if layout.requests else []
        self._teach()
        demos = [demos for demos in self.plan.first_demos if demos.source in self.bindings.demos]
        return list(dict.fromkeys([*self.plan.given, *written, *(Variant(demos=d) for d in demos)]))

    def second_round(
        self, table: OutcomeTable, examples: Sequence[dspy.Example], cells: Sequence[Sequence[Cell]]
    ) -> list[Variant]:
        """More of what has worked: other examples, a prompt that mends mistakes, and both on other models."""
        if not self.plan.second_round:
            return []
        best = _best(table, [v for v in table.variants if not (v.model or v.program)])
        variants = self._with_examples(best, examples, cells) if self.plan.shows_examples else []
        if self.plan.revises:
            variants += self._revised(best, examples, cells)
        for_models = best if best != ORIGINAL else next(iter(variants), ORIGINAL)
        variants += [for_models.model_copy(update={"model": model}) for model in self.bindings.models]
        return [v for v in dict.fromkeys(variants) if v not in table.variants][: self.plan.second_round]

    @property
    def _newer_examples(self) -> list[dspy.Example]:
        in_basis = set(map(id, self.plan.basis))
        return [example for example in self.plan.task.trainset if id(example) not in in_basis]

    def _write(self, layout: Layout) -> list[Variant]:
        plan = self.plan
        stock = [style.ending for style in self.plan.styles if plan.database.meta_prompt == "varied"]
        ask = plan.task.writer.asking(self.runner)
        written = generate(ask, layout.requests, plan.database.encoder, plan.calls_to_ask_again, stock)
        self.shown += layout.shown
        self.notes += written.notes
        return written.variants

    def _teach(self) -> None:
        task, examples = self.plan.task, self.plan.teacher_examples
        if task.teacher:
            cells = self.runner.run(
                Bindings(task.teacher), examples, [[ORIGINAL]] * len(examples), title="Teaching"
            )
            if not self._keep("runs", from_runs(task.student, task.teacher, examples, cells)):
                self.notes.append(
                    f"The teacher succeeded on too few of {len(cells)} inputs to give examples."
                )

    def _with_examples(
        self, best: Variant, examples: Sequence[dspy.Example], cells: Sequence[Sequence[Cell]]
    ) -> list[Variant]:
        student = self.plan.task.student
        if best.demos:
            sizes = [{"count": count, "choice": "nearest"} for count in OTHER_SIZES]
            return [Variant(demos=best.demos.model_copy(update=size)) for size in sizes]
        if "runs" in self.bindings.demos or self._keep("runs", from_runs(student, student, examples, cells)):
            demos = WORKED
        elif "labels" in self.bindings.demos or self._keep(
            "labels", with_labels(student, self.plan.basis, partly=True)
        ):
            demos = NEAREST  # With no success to show, the gold answers at least show the form.
        else:
            return []
        more = Variant(demos=demos.model_copy(update={"count": 2 * demos.count}))
        return [Variant(demos=demos), best.model_copy(update={"demos": demos}) if best.prompt else more]

    def _revised(
        self, best: Variant, examples: Sequence[dspy.Example], cells: Sequence[Sequence[Cell]]
    ) -> list[Variant]:
        task = self.plan.task
        top = max((cell.outcome.score or 0 for row in cells for cell in row), default=0)
        mistakes = [
            Mistake(example, cell.reply, cell.feedback)
            for example, row in zip(examples, cells, strict=False)
            for cell in row
            if cell.variant == best and cell.outcome.score is not None and cell.outcome.score < max(top, 1)
        ][:MISTAKES_SHOWN]
        if not mistakes:
            return []
        self.shown += [mistake.example for mistake in mistakes]
        request = revising_meta_prompt(mistakes, task.description, best.prompt)
        texts = filter(None, map(instruction_in, task.writer.asking(self.runner)([request], ROUNDS + 1)))
        steps = best.step_prompts or tuple((name, "") for name in task.description.earlier_steps)
        prompts = [f"{text} {self.plan.styles[0].ending}".strip() for text in texts]
        return [Variant(prompt=prompt, step_prompts=steps, demos=best.demos) for prompt in prompts]

    def _keep(self, source: DemoSource, showable: Sequence[Showable]) -> bool:
        """Whether there were any to keep."""
        if showable:
            pool = pool_of(
                showable, self.bindings.view, self.plan.database.encoder, self.plan.clusters, self.seed
            )
            self.bindings = self.bindings.with_demos(source, pool)
        return bool(showable)


def _best(table: OutcomeTable, variants: Sequence[Variant]) -> Variant:
    means = np.ma.masked_invalid(table.with_variants(variants).scores).mean(axis=0).filled(-np.inf)
    return variants[int(means.argmax())]
