"""Automatic Prompt Selection."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.base.storage import StrPath
from aps_dspy.evaluators import Evaluator, LinearEvaluator, TransformerEvaluator, check_evaluator
from aps_dspy.inputs.view import InputView
from aps_dspy.labelling.cell import Metric
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.basis import earlier_basis, save_basis
from aps_dspy.optimizer.checks import check_budget_prices, check_teacher
from aps_dspy.optimizer.merging import Merging, plans_to_merge, refit_notes
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.optimizer.notes import labelling_notes, left_out_notes, validation_notes
from aps_dspy.optimizer.plan import Plan
from aps_dspy.optimizer.proposals import Proposals
from aps_dspy.optimizer.proposer import Proposer
from aps_dspy.optimizer.refitting import (
    check_describes,
    metric_name,
    scores_note,
    wanted_variants,
)
from aps_dspy.optimizer.rounds import label_in_rounds
from aps_dspy.optimizer.task import Task
from aps_dspy.optimizer.validation import validate
from aps_dspy.outcomes.stored import FILE_NAME, StoredOutcomes
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.program.fallback import deadlines
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.database import Database
from aps_dspy.report import assess
from aps_dspy.selection import Policy, Strategy
from aps_dspy.spending.billing import price_of
from aps_dspy.spending.spend import Spend, Stage
from aps_dspy.variants.bindings import Bindings, Models, Programs, check_bound
from aps_dspy.variants.origin import Origin
from aps_dspy.variants.preparing import prepare, prompted
from aps_dspy.variants.variant import Variant, as_variant


@dataclass(kw_only=True, eq=False)
class APS(Method):
    """Compiles a program into one that picks, for each input, its prompt, examples and model.

    It proposes variants of the program, runs them on training inputs, and learns which suits which input.
    The result is a `PromptSelector`, whose `report` says whether that helped on inputs that it did not
    learn from. `estimate` gives the cost first, and `APS.paper` has the settings of Do et al. (2024).

    Args:
        metric: Any DSPy metric: a function of an example and a prediction. Higher is better.
        prompts: Your own candidate instructions. None has them written, and [] adds none. An earlier
            selector's `variants` keeps the prompts that were written for it.
        demos: Whether training examples may be shown to the model, and saved in the selector's file. By
            default they may, unless `prompts` is given.
        models: Other LMs that may answer beside the student's own, as in {"big": dspy.LM(...)}.
        programs: Other programs with the student's inputs and outputs, by name. Each runs as it is. One
            that calls no LM, such as a rule, is free.
        budget: 0.5 spends half of what the best of your own candidates would, all calls together. Those are
            the student, `models`, `programs` and `prompts`. What APS proposes never raises the bill.
        output_budget: The same, counting only output tokens.
        k: The most variants that may be asked for one input. Above 1 they vote, or escalate under a budget.
            From 3, structured answers vote field by field where that pays.
        select_on: The input fields that selection reads. All by default.
        max_calls: The cap on LM calls in a compile, with retries and the metric's own.
        max_dollars: A cap in dollars, beside it.
        prices: For a model with no list price: its name, or its key in `models`, to dollars for a million
            input and output tokens.
        run_dir: A folder that keeps every reply, so that the same call resumes and `fit` can use it.
        batch_api: Label at half price through OpenAI's Batch API.
        num_threads: Runs in flight at once. DSPy's setting by default.
        seed: For sampling, clustering and folds.
        prompt_model: The LM that writes prompts. The student's by default.
        task_model: Answers in place of the student's LMs, during compile only.
        predictors: The names of the predictors, or modules, that get prompts and examples. All by default.
        vote_field: The output that votes. By default `answer`, or else the labelled outputs.
        extractor: Reads a vote out of that output. The ready metrics bring their own.
        repeatable: The program's tools are safe to run several times on one input, so `k` may pass 1.
        database: How prompts are written.
        evaluator: What learns which variant suits an input.
        voting: "learned" weighs the votes and stops when another isn't worth its cost. "majority" is the
            paper's count.
        racing: Drop hopeless candidates after the first inputs, and propose new ones from what those showed.

    Example:
        >>> optimizer = APS(metric=text_match, max_calls=1000, run_dir="aps-runs/tickets")
        >>> program = optimizer.compile(dspy.Predict("ticket -> answer"), trainset=trainset)
        >>> print(program.report)
        >>> program(ticket="I was charged twice.").aps.variant.name
        '4 matched examples'
    """

    takes_teacher: ClassVar[bool] = True

    prompts: Sequence[str | Variant] | None = None
    demos: bool | None = None
    models: Models | None = None
    programs: Programs | None = None
    budget: float | None = None
    output_budget: float | None = None
    k: int = 1
    select_on: Sequence[str] | None = None
    database: Database = Database()
    evaluator: Evaluator = LinearEvaluator()
    voting: Literal["learned", "majority"] = "learned"
    racing: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("k", self.k)
        self.prompts = _texts("prompts", self.prompts, str | Variant)
        self.select_on = _texts(
            "select_on", [self.select_on] if isinstance(self.select_on, str) else self.select_on
        )
        if self.demos not in (None, True, False):
            raise APSError("demos must be True or False. The examples come from the training set.")
        check_bound(self.models, self.programs)
        self.strategy.check()

    @classmethod
    def paper(cls, metric: Metric, **settings: Any) -> Self:
        """The paper's settings. Any setting of `APS` or of `Database` can be changed by name.

        Unless `max_calls` is given, the cap is just what writing and labelling all the prompts takes.
        """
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
        clusters = database.clusters or 10
        written = clusters * (database.prompts_per_cluster or 3) if settings.get("prompts") is None else 0
        own = sum(len(settings.get(name) or ()) for name in ("prompts", "models", "programs"))
        candidates = 1 + written + own  # The original is one.
        inputs = clusters * (database.inputs_per_cluster or 10)
        paper: dict[str, Any] = {
            "k": 5,
            "voting": "majority",
            "evaluator": TransformerEvaluator(),
            "demos": False,
            "racing": False,
            "max_calls": written + inputs * candidates,
        }
        return cls(metric, **paper | settings, database=database)

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        plan = self._plan(task)
        check_evaluator(self.evaluator, plan.proposals.given)
        save_basis(self.run_dir, plan.proposals.basis)

        # 1. The candidates: the paper's prompt database, examples, and the user's models and programs.
        proposer = Proposer(plan, runner, self.seed, task.bindings)
        layout = proposer.lay_out()
        variants = proposer.first_round(layout)
        if len(variants) == 1 and not plan.proposals.awaits_examples:
            note = "There is no candidate besides the original, so nothing was labelled."
            notes = [*proposer.notes, *filter(None, [plan.proposals.why_no_examples]), note]
            return Optimized(Policy.fixed(variants), notes=notes)

        # 2. What each does on each input.
        calls_before = runner.spend.calls
        strategy = replace(self.strategy, own=frozenset(plan.proposals.given))
        merging = Merging(strategy, plan, runner)
        with runner.reserving(plan.validation), runner.reserving(merging.reserve):
            race = label_in_rounds(proposer, variants, layout.to_label)
        calls = runner.spend.calls - calls_before
        table, bindings = race.table, proposer.final_bindings(race.table.variants)
        unscored = table.rows_of({task.groups.group_id(example) for example in proposer.seen_by_writer})
        self._store(table, unscored, plan, bindings)

        # 3. The ranking and the vote, scored on inputs that they did not learn from.
        policy = merging.fit(table)
        notes = [*proposer.notes, *labelling_notes(plan, race, calls), *left_out_notes(table, race.dropped)]
        reference = table.variants[strategy.reference(table)] if plan.proposals.has_budget else None
        with runner.reserving(merging.reserve):
            validation = validate(runner, bindings, plan.valset, policy, table, reference)
        assessment = merging.assess(policy, table, unscored, validation)
        notes += [*merging.notes, *validation_notes(plan, validation)]
        return Optimized(policy, assessment, notes, bindings, deadlines(table))

    def fit(self, student: dspy.Module, outcomes: OutcomeTable | StrPath) -> PromptSelector:
        """A selector from your own outcomes, or from the run folder of a compile, with no LM call.

        Use it to try another `k`, budget or price. With a run folder, `prompts`, `models`, `programs` and
        `demos` may leave out candidates that were run, and another program is refused. The scores stay
        those of the compile, so a metric of another name is refused too.
        """
        bindings = self._bind(prepare(student, self.predictors))
        bindings.refuse_unsafe_votes(self.k, self.repeatable)
        if isinstance(outcomes, OutcomeTable):
            variants = list(outcomes.variants)
            stored = StoredOutcomes.of(outcomes, view=bindings.view, own=variants)
            bindings.require(variants, "A selector for this table", "Give that to APS.")
            if any(variant.demos for variant in variants):
                raise APSError(
                    "A table doesn't hold the examples that its variants show. Give the run folder."
                )
        else:
            stored = StoredOutcomes.from_run(outcomes)
            check_describes(stored, bindings, self.metric)
            variants = wanted_variants(stored.variants, bindings, self._own_prompts, self._may_show_examples)
        usual = {lm.model: price for lm in bindings.lms if (price := price_of(lm))}
        table = stored.table.with_variants(variants).priced(self._prices(bindings), usual).floored()
        bindings = replace(bindings, view=stored.view, demos=stored.demos).keeping_demos_of(variants)
        strategy = replace(self.strategy, own=frozenset([*stored.own, *(self._own_prompts or ())]))
        policy, forecast = strategy.fit_with_forecast(table)
        assessment = assess(strategy, policy, table, unscored=stored.unscored, forecast=forecast)
        reader = self._reader(stored.labelled_fields, stored.agreement)
        notes = [] if isinstance(outcomes, OutcomeTable) else [scores_note(stored)]
        notes += left_out_notes(table)
        notes += refit_notes(strategy, reader, bindings.student, table)
        found = Optimized(policy, assessment, notes, deadlines=deadlines(table))
        selector = self._selector(found, bindings, reader, stored.origin, Spend(dollars=0))
        selector.selection.prices = {**table.prices, **selector.selection.prices}
        return selector

    def stages(self, task: Task) -> Sequence[Stage]:
        task.bindings.refuse_unsafe_votes(self.k, self.repeatable)
        if self.budget:
            check_budget_prices(task, self.programs)
        if task.teacher is not None:
            check_teacher(task, self)
        if self.run_dir is not None:
            StoredOutcomes.check_replaceable(Path(self.run_dir) / FILE_NAME)
        return self._plan(task).stages

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return self._plan(task).dearest(self.k)

    @property
    def strategy(self) -> Strategy:
        """The settings that turn outcomes into a policy."""
        return Strategy(
            self.evaluator,
            k=self.k,
            budget=self.budget,
            output_budget=self.output_budget,
            voting=self.voting,
            seed=self.seed,
        )

    @property
    def _own_prompts(self) -> list[Variant] | None:
        """Of a variant in `prompts`, only the text counts."""
        if self.prompts is None:
            return None
        return [Variant(prompt=v.prompt, step_prompts=v.step_prompts) for v in map(as_variant, self.prompts)]

    @property
    def _may_show_examples(self) -> bool:
        return self.prompts is None if self.demos is None else self.demos

    def _bind(self, student: dspy.Module) -> Bindings:
        view = InputView(fields=None if self.select_on is None else tuple(self.select_on))
        return replace(
            Bindings.of(student, self.models, self.programs), view=view, task_model=self.task_model
        )

    def _plan(self, task: Task) -> Plan:
        takes_prompts = bool(prompted(task.student))
        shows_examples = self._may_show_examples
        if not takes_prompts and (
            any(v.prompt for v in self._own_prompts or ()) or not (self.models or self.programs)
        ):
            raise APSError("The student has no predictor to give a prompt to.")
        if task.teacher and not shows_examples:
            raise APSError("A teacher only supplies examples. Pass demos=True, or leave the teacher out.")
        earlier = earlier_basis(self.run_dir, task.trainset)
        has_kept_prompts = any(isinstance(prompt, Variant) and prompt.prompt for prompt in self.prompts or ())
        # Each round of a batch may take a day.
        in_rounds = self.racing and not self.batch_api
        proposals = Proposals(
            task,
            self.database,
            runs=self.caps.runs(task.costs),
            given=list(dict.fromkeys([*task.bindings.as_given, *(self._own_prompts or ())])),
            basis=earlier or task.trainset,
            k=self.k,
            writes_prompts=takes_prompts and self.prompts is None,
            keeps_written_prompts=has_kept_prompts and bool(earlier),
            shows_examples=takes_prompts and shows_examples,
            has_budget=bool(self.budget or self.output_budget),
            in_rounds=in_rounds,
        )
        return Plan(proposals, self.caps, plans_to_merge(self.strategy, task))

    def _store(self, table: OutcomeTable, unscored: list[int], plan: Plan, bindings: Bindings) -> None:
        if self.run_dir is not None:
            StoredOutcomes.of(
                table,
                unscored=unscored,
                own=list(plan.proposals.given),
                labelled_fields=plan.task.reader.labelled,
                agreement=plan.task.reader.agreement,
                view=bindings.view,
                demos=dict(bindings.demos),
                origin=Origin.of(bindings),
                prompted=tuple(prompted(bindings.student)),
                metric=metric_name(self.metric),
            ).save_in(self.run_dir)


def _texts(name: str, given: Any, kind: Any = str) -> tuple[Any, ...] | None:
    """The setting `name` as a tuple. One string is refused, since it would be read letter by letter."""
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        texts = tuple(given)
        if all(isinstance(text, kind) for text in texts):
            return texts
    raise APSError(f"{name} must be a list of strings, not {given!r:.60}.")
