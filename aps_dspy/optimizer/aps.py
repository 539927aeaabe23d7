"""Automatic Prompt Selection."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.base.storage import StrPath
from aps_dspy.evaluators import Evaluator, LinearEvaluator, TransformerEvaluator
from aps_dspy.inputs.view import InputView
from aps_dspy.labelling.cell import Metric
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.optimizer.plan import Plan, plan_for
from aps_dspy.optimizer.task import Task
from aps_dspy.optimizer.validation import validate
from aps_dspy.outcomes.stored import FILE_NAME, StoredOutcomes
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.database import Database
from aps_dspy.proposers.generate import generate
from aps_dspy.report import assess
from aps_dspy.selection import Policy, Strategy
from aps_dspy.spending.estimate import Stage
from aps_dspy.spending.spend import Spend
from aps_dspy.variants.bindings import Bindings, Models, Programs, check_bound
from aps_dspy.variants.origin import Origin
from aps_dspy.variants.preparing import prepare
from aps_dspy.variants.variant import ORIGINAL, Variant, as_variant


@dataclass(kw_only=True, eq=False)
class APS(Method):
    """Compiles a program into one that picks its prompt for each input. `Method` has the shared settings."""

    prompts: Sequence[str] | None = None  # Your own candidates; None has them written for each cluster.
    demos: bool | None = None
    models: Models | None = None
    programs: Programs | None = None
    select_on: Sequence[str] | None = None
    budget: float | None = None
    k: int = 1  # The most prompts that may vote on one input.
    output_budget: float | None = None  # 0.5 aims at half the output tokens of the best fixed prompt.
    database: Database = Database()
    evaluator: Evaluator = LinearEvaluator()
    voting: Literal["learned", "majority"] = "learned"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("k", self.k)
        if self.prompts is not None:
            self.prompts = self.prompts if isinstance(self.prompts, str) else tuple(self.prompts)
            if isinstance(self.prompts, str) or not all(isinstance(prompt, str) for prompt in self.prompts):
                raise APSError("prompts must be a list of strings.")
        check_bound(self.models, self.programs)
        self.strategy.check()

    @classmethod
    def paper(cls, metric: Metric, **settings: Any) -> Self:
        """The paper's settings. Any setting of `APS` or of `Database` can be changed by name."""
        database = Database(
            clusters=10,
            prompts_per_cluster=3,
            demonstrations=10,
            meta_prompt="paper",
            inputs_per_cluster=10,
            cluster_fields=("rationale",),
        )
        changes = {
            field.name: settings.pop(field.name) for field in fields(Database) if field.name in settings
        }
        database = replace(settings.pop("database", database), **changes)
        written = (
            0 if settings.get("prompts") is not None else database.clusters * database.prompts_per_cluster
        )
        inputs = database.clusters * (database.inputs_per_cluster or 10)
        calls = written + inputs * (1 + (written or len(settings["prompts"])))
        paper = {"k": 5, "voting": "majority", "evaluator": TransformerEvaluator(), "max_calls": calls}
        return cls(metric, **paper | settings, database=database)

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        plan = self._plan(task)
        self.evaluator.check()
        if self.run_dir is not None:
            StoredOutcomes.check_replaceable(Path(self.run_dir) / FILE_NAME)

        # 1. The prompt database.
        layout = self.database.lay_out(
            task.trainset, plan.clusters, plan.written, task.description, self.seed
        )
        written = []
        if self.prompts is None:
            written = generate(
                task.writer.asking(runner), layout.orders, self.database.encoder, plan.spare_calls
            )
        variants = [*self._given(task.bindings), *map(as_variant, written)]
        if len(variants) == 1:
            note = "There is no prompt to choose besides the original, so nothing was labelled."
            return Optimized(Policy.fixed(variants), notes=[*plan.notes(0, None), note])

        # 2. What each variant does on each input, and an evaluator that learns from it.
        with runner.reserving(plan.validation):
            table = runner.label(task.bindings, layout.to_label, variants)
        unscored = table.rows_of(set(map(task.groups.group_id, layout.shown)))
        if self.run_dir is not None:
            StoredOutcomes.of(
                table,
                unscored=unscored,
                labelled_fields=task.reader.labelled,
                view=task.bindings.view,
                origin=Origin.of(task.bindings),
            ).save_in(self.run_dir)
        policy = self.strategy.fit(table)

        # 3. The ranking and the vote, scored on inputs that they did not learn from.
        validation = validate(runner, task.bindings, plan.valset, policy, table)
        assessment = assess(self.strategy, policy, table, unscored=unscored, validation=validation)
        return Optimized(policy, assessment, plan.notes(len(written), validation))

    def fit(self, student: dspy.Module, outcomes: OutcomeTable | StrPath) -> PromptSelector:
        """A selector from recorded outcomes, or from the run folder of a compile, with no LM call."""
        bindings = self._bind(prepare(student, self.predictors))
        bindings.refuse_unsafe_votes(self.k, self.repeatable)
        stored = (
            StoredOutcomes.of(outcomes, view=bindings.view)
            if isinstance(outcomes, OutcomeTable)
            else StoredOutcomes.from_run(outcomes)
        )
        table = stored.table.priced(self._prices(bindings))
        bindings.require(table.variants, "This table", "Give that to APS.")
        policy = self.strategy.fit(table)
        found = Optimized(policy, assess(self.strategy, policy, table, unscored=stored.unscored))
        bindings = replace(bindings, view=stored.view, demos=stored.demos)
        return self._selector(
            found, bindings, self._reader(stored.labelled_fields), stored.origin, Spend(dollars=0)
        )

    def stages(self, task: Task) -> Sequence[Stage]:
        task.bindings.refuse_unsafe_votes(self.k, self.repeatable)
        return self._plan(task).stages

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return [ORIGINAL] * self.k

    @property
    def strategy(self) -> Strategy:
        return Strategy(
            self.evaluator,
            self.k,
            budget=self.budget,
            output_budget=self.output_budget,
            voting=self.voting,
            seed=self.seed,
        )

    def _bind(self, student: dspy.Module) -> Bindings:
        view = InputView(fields=None if self.select_on is None else tuple(self.select_on))
        return replace(
            Bindings.of(student, self.models, self.programs), view=view, task_model=self.task_model
        )

    def _given(self, bindings: Bindings) -> list[Variant]:
        return list(dict.fromkeys([*bindings.as_given, *map(as_variant, self.prompts or ())]))

    def _plan(self, task: Task) -> Plan:
        return plan_for(
            task, self.caps, self.database, self._given(task.bindings), self.prompts is None, self.k
        )
