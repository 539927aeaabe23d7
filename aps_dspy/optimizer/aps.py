"""Automatic Prompt Selection."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.base.storage import StrPath
from aps_dspy.evaluators import Evaluator, LinearEvaluator, TransformerEvaluator
from aps_dspy.inputs.text import input_id
from aps_dspy.labelling.cell import Metric
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Method
from aps_dspy.optimizer.plan import plan_for
from aps_dspy.optimizer.task import Task
from aps_dspy.optimizer.validation import validate
from aps_dspy.outcomes.recorded import FILE_NAME, Recorded
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.database import Database
from aps_dspy.proposers.generate import generate
from aps_dspy.report import Report, assess
from aps_dspy.selection import Policy, Strategy
from aps_dspy.spending.estimate import Stage
from aps_dspy.spending.spend import Spend
from aps_dspy.variants.applying import prepare


@dataclass(kw_only=True, eq=False)
class APS(Method):
    """Compiles a program into one that picks its prompt for each input. `Method` has the shared settings."""

    prompts: Sequence[str] | None = None  # Your own candidates; None has them written for each cluster.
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
            if not any(self.prompts):
                raise APSError("prompts is empty. Give some, or None to have them written.")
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

    def optimize(self, task: Task, runner: Runner) -> PromptSelector:
        plan = plan_for(self, task)
        self.evaluator.check()

        # 1. The prompt database.
        layout = self.database.lay_out(
            task.trainset, plan.clusters, plan.written, task.description, self.seed
        )
        candidates = self.prompts
        if candidates is None:
            ask = self.asker(runner, task)
            candidates = generate(ask, layout.orders, self.database.encoder, plan.spare_calls)
        prompts = list(dict.fromkeys(["", *candidates]))
        if len(prompts) == 1:
            note = "There is no prompt to choose besides the original, so nothing was labelled."
            return self.selector(task, runner, Policy.fixed(prompts), notes=[*plan.notes(1, None), note])

        # 2. What each prompt does on each input, and an evaluator that learns from it.
        with runner.meter.ledger.saving(plan.validation):
            table = runner.label(task.program, layout.to_label, prompts)
        unscored = table.rows_of(set(map(input_id, layout.shown)))
        if self.run_dir is not None:
            Recorded.of(table, unscored, task.reader.labelled).save(Path(self.run_dir) / FILE_NAME)
        policy = self.strategy.fit(table)

        # 3. The ranking and the vote, scored on inputs that they did not learn from.
        validation = validate(runner, task.program, plan.valset, policy, table)
        assessment = assess(self.strategy, policy, table, unscored=unscored, validation=validation)
        return self.selector(task, runner, policy, assessment, plan.notes(len(prompts), validation))

    def fit(self, student: dspy.Module, outcomes: OutcomeTable | StrPath) -> PromptSelector:
        """A selector from recorded outcomes, or from the run folder of a compile, with no LM call."""
        program = prepare(student, self.predictors)
        self.refuse_unsafe_votes(program, self.k)
        recorded = (
            Recorded.of(outcomes, [], ())
            if isinstance(outcomes, OutcomeTable)
            else Recorded.from_run(outcomes)
        )
        table = recorded.table
        policy = self.strategy.fit(table)
        assessment = assess(self.strategy, policy, table, unscored=recorded.unscored)
        report = Report(spend=Spend(dollars=0), assessment=assessment, notes=policy.notes)
        return PromptSelector.of(program, self.reader(recorded.labelled_fields), policy, report)

    def stages(self, task: Task) -> Sequence[Stage]:
        self.refuse_unsafe_votes(task.program, self.k)
        return plan_for(self, task).stages

    @property
    def strategy(self) -> Strategy:
        return Strategy(self.evaluator, self.k, self.output_budget, self.voting, self.seed)
