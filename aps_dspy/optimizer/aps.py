"""Automatic Prompt Selection."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.base.note import Note
from aps_dspy.base.storage import StrPath
from aps_dspy.evaluators import Evaluator, LinearEvaluator, TransformerEvaluator, check_evaluator
from aps_dspy.inputs.known import KnownInputs
from aps_dspy.inputs.view import InputView
from aps_dspy.labelling.batch import check_batch
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.labelling.probe import References
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.certify import stored_rows_to_test, tested_policy, untested_notes
from aps_dspy.optimizer.field_votes import FieldVoting, refit_notes
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.optimizer.no_labels import SameAnswer, unanswered_notes, with_answers
from aps_dspy.optimizer.plan import Plan
from aps_dspy.optimizer.racing import Race
from aps_dspy.optimizer.run_folder import OUTCOMES_FILE, ProposalSet, StoredOutcomes, metric_name
from aps_dspy.optimizer.saving import hosts_for, with_inputs_divided
from aps_dspy.optimizer.validation import validate, validation_notes
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.program.fallback import deadlines
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.database import Database
from aps_dspy.proposers.examples import with_more_labels
from aps_dspy.proposers.task import Task
from aps_dspy.report import Assessment, Guarantee, assess
from aps_dspy.selection import Policy, Strategy
from aps_dspy.selection.left_out import seldom_run
from aps_dspy.spending.billing import price_of, require_prices
from aps_dspy.spending.spend import Spend, Stage
from aps_dspy.variants.bindings import Bindings, Models, Origin, Programs, check_bound
from aps_dspy.variants.predictor import prepare, prompted
from aps_dspy.variants.student import holds_tools
from aps_dspy.variants.variant import ORIGINAL, Variant, as_variant

NOTHING_TO_LABEL = "There is no variant besides the original, so nothing was labelled."
NO_AIM = "Nothing agrees with the original more than it does itself. To save, give max_loss or a budget."
DIFFERENCES_HELD = (
    "For its page, the selector's file holds {count} inputs on which it differs from the original. "
    "demos=False keeps them out."
)
STORED_SCORES = (
    "The scores are those that {metric} gave during the compile. If it has changed since, compile again with "
    "that run_dir, which scores the kept replies anew."
)


@dataclass(kw_only=True, eq=False)
class APS(Method[Plan]):
    """Compiles a program into one that picks, for each input, its prompt, examples and model.

    It proposes variants of the program, runs them on training inputs, and learns which suits which input.
    The result is a `PromptSelector`, whose `report` says whether that helped on inputs that it did not
    learn from. `estimate` gives the cost first, and `APS.paper` has the settings of Do et al. (2024).

    Args:
        metric: Any DSPy metric: a function of an example and a prediction. Higher is better. With
            None the examples need no labels: the original's answers are the labels, and the score is
            agreement with them.
        prompts: Your own instructions to try. None has them written, and [] adds none. An earlier
            selector's `variants` keeps the prompts that were written for it.
        demos: Whether training examples may be shown to the model, and saved in the selector's file. By
            default they may, unless `prompts` is given.
        models: Other LMs that may answer beside the student's own, as in {"big": dspy.LM(...)}.
        programs: Other programs with the student's inputs and outputs, by name. Each runs as it is. One
            that calls no LM, such as a rule, is free.
        budget: 0.5 spends half of what the best of your own variants would, all calls together. Those are
            the student, `models`, `programs` and `prompts`. What APS proposes never raises the bill.
        output_budget: The same, counting only output tokens.
        max_loss: 0.02 gives the cheapest selector that scores within 0.02 of the original, in the metric's
            units, as shown with 90% confidence on inputs that nothing learned from. See `report.guarantee`.
        local: Whether a classifier that was trained on the examples may answer, with no LM call. By default
            it may if `demos` may be shown, the answers are a closed set and the program holds no tools.
        k: The most variants that may call an LM for one input. Above 1 they vote, or escalate to save. From
            3, structured answers vote field by field where that pays.
        select_on: The input fields that selection reads. All by default.
        max_calls: The cap on LM calls in a compile, with retries and the metric's own.
        max_dollars: A cap in dollars, beside it.
        prices: For a model with no list price: its name, or its key in `models`, to dollars for a million
            input and output tokens.
        run_dir: A folder that keeps every reply, so that the same call resumes and `fit` can use it.
        batch_api: Label at half price through OpenAI's Batch API.
        num_threads: Runs in flight at once. By default DSPy's setting, or an embedded model's `batch_size`.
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
        racing: Drop hopeless variants after the first inputs, and propose new ones from what those showed.

    Example:
        >>> optimizer = APS(metric=text_match, max_calls=1000, run_dir="aps-runs/tickets")
        >>> program = optimizer.compile(dspy.Predict("ticket -> answer"), trainset=trainset)
        >>> print(program.report)
        >>> program(ticket="I was charged twice.").aps.variant.name
        '4 matched examples'
    """

    takes_teacher: ClassVar[bool] = True

    metric: Metric | None = field(default=None, kw_only=False)
    prompts: Sequence[str | Variant] | None = None
    demos: bool | None = None
    models: Models | None = None
    programs: Programs | None = None
    budget: float | None = None
    output_budget: float | None = None
    max_loss: float | None = None
    local: bool | None = None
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
        if self.local not in (None, True, False) or (self.local and self.voting == "majority"):
            raise APSError(
                "local must be True or False, and a classifier can't take part in the paper's vote."
            )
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
        changes = {each.name: settings.pop(each.name) for each in fields(Database) if each.name in settings}
        database = replace(settings.pop("database", database), **changes)
        clusters = database.clusters or 10
        written = clusters * (database.prompts_per_cluster or 3) if settings.get("prompts") is None else 0
        own = sum(len(settings.get(name) or ()) for name in ("prompts", "models", "programs"))
        variants = 1 + written + own  # The original is one.
        inputs = clusters * (database.inputs_per_cluster or 10)
        paper: dict[str, Any] = {
            "k": 5,
            "voting": "majority",
            "evaluator": TransformerEvaluator(),
            "demos": False,
            "racing": False,
            "max_calls": written + inputs * variants,
        }
        return cls(metric, **paper | settings, database=database)

    def optimize(self, task: Plan, runner: Runner) -> Optimized:
        check_evaluator(self.evaluator, task.given)
        if self.run_dir is not None:
            ProposalSet.save_in(self.run_dir, task.proposal_set)
        planned = task
        if self.metric is None:
            with runner.reserving(task.after_answers):
                task = with_answers(task, runner)

        # 1. Build the prompt database: cluster the inputs, and have an LM write prompts for each cluster.
        # Examples, a classifier, and the user's models and programs join the prompts as further variants.
        proposer = task.proposer(runner)
        variants = proposer.make(kind for kind in task.kinds if not kind.waits)
        if len(variants) == 1 and not (task.awaits_examples or task.trains_classifier or self.max_loss):
            notes = [*proposer.notes, *task.notes_on_examples(has_examples=False), NOTHING_TO_LABEL]
            return Optimized(Policy.fixed(variants), notes=notes)

        # 2. Train the evaluator: label each input under each variant, and learn from those outcomes.
        runner.keeps_predictions = task.strategy.may_vote_by_field(runner.reader)
        runner.wants_logprobs = task.wants_logprobs and not self.batch_api
        race = Race(task, proposer)
        with runner.reserving(task.validation), runner.reserving(task.merging):
            table = race.label(variants)
        bindings = with_more_labels(proposer.bindings.keeping_demos_of(table.variants), task.newer_examples)
        unscored = table.rows_of(set(map(task.groups.group_id, proposer.sample.seen_by_writer)))
        self._store(task, runner, table, bindings, unscored)
        training = task.strategy.train(table)

        # 3. Rank the variants for a new input, and let the best of them vote.
        field_voting = FieldVoting(task, runner)
        strategy = field_voting if field_voting.pays(table) else task.strategy
        with field_voting.reserving():
            policy, validation, guarantee = tested_policy(
                strategy, training, lambda policies: validate(task, runner, bindings, policies, table)
            )
        if guarantee and validation:
            self._store(task, runner, table, bindings, unscored, validation)

        # The report: how that does on inputs that it did not learn from.
        unscored += field_voting.deciding
        assessment = assess(
            strategy, policy, table, unscored=unscored, validation=validation, training=training
        )
        notes = [*proposer.notes, *race.notes(), *_left_out_notes(table, race.dropped)]
        notes += [
            *field_voting.notes(),
            *validation_notes(task, validation),
            *unanswered_notes(planned, task),
        ]
        return self._found(policy, assessment, notes, bindings, table, guarantee)

    def fit(self, student: dspy.Module, outcomes: OutcomeTable | StrPath) -> PromptSelector:
        """A selector from your own outcomes, or from the run folder of a compile, with no LM call.

        Use it to try another `k`, limit or price. With a run folder, `prompts`, `models`, `programs`,
        `demos` and `local` may leave out variants that were run, and another program is refused. The scores
        stay those of the compile, so a metric of another name is refused too.
        """
        bindings = self._bind(prepare(student, self.predictors))
        bindings.refuse_unsafe_votes(self.k, self.repeatable)
        if isinstance(outcomes, OutcomeTable):
            variants, notes = list(outcomes.variants), []
            bindings.require(variants, "A selector for this table", "Give that to APS.")
            if any(variant.demos or variant.local for variant in variants):
                raise APSError(
                    "A table doesn't hold the examples that its variants show. Give the run folder."
                )
            stored = StoredOutcomes.of(outcomes, bindings, own=variants)
            stored = stored.model_copy(update={"origin": Origin()})  # What a table was run on is unknown.
        else:
            stored = StoredOutcomes.from_run(outcomes)
            stored.check_describes(bindings, self.scoring)
            local = self._may_show_examples if self.local is None else self.local
            variants = stored.wanted_variants(bindings, self._own_prompts, self._may_show_examples, local)
            notes = [STORED_SCORES.format(metric=stored.metric or "the metric")] if self.metric else []
        usual = {lm.model: price for lm in bindings.lms if (price := price_of(lm))}
        table, tested = stored.table.with_variants(variants), None
        if self.max_loss:
            table, tested = stored_rows_to_test(stored, variants, self.seed)
            notes += untested_notes(variants, table)
            tested = tested.priced(self._prices(bindings), usual).floored(table)
        table = table.priced(self._prices(bindings), usual).floored()
        bindings = replace(bindings, view=stored.view, demos=stored.demos, classifier=stored.classifier)
        reader = self._reader(stored.labelled_fields, stored.agreement)
        reader = replace(reader, counts_empty=stored.counts_empty)

        strategy = self._strategy_for(bindings, [*stored.own, *(self._own_prompts or ())])
        training = strategy.train(table)
        policy, validation, guarantee = tested_policy(strategy, training, lambda policies: tested)
        assessment = assess(
            strategy, policy, table, unscored=stored.unscored, validation=validation, training=training
        )
        notes += [*_left_out_notes(table), *refit_notes(strategy, reader, bindings.student, table)]
        bindings = bindings.keeping_demos_of(table.variants)
        found = self._found(policy, assessment, notes, bindings, table, guarantee)
        selector = self._selector(found, bindings, reader, stored.origin, Spend(dollars=0))
        selector.selection.prices = {**table.prices, **selector.selection.prices}
        return selector

    def plan(self, task: Task) -> Plan:
        self._check(task)
        given = list(dict.fromkeys([*task.bindings.as_given, *(self._own_prompts or ())]))
        strategy, local = self._strategy_for(task.bindings, given), self._local_for(task.student)
        hosts = hosts_for(task, strategy, local)
        takes_prompts = bool(prompted(task.student) and hosts)
        writes_prompts = takes_prompts and self.prompts is None
        shows_examples = takes_prompts and self._may_show_examples
        rivals = self.k if writes_prompts or shows_examples else min(self.k, len(given) - 1)
        task = with_inputs_divided(task, strategy, rivals)
        earlier = [] if self.run_dir is None else ProposalSet.earlier(self.run_dir, task.trainset)
        has_kept_prompts = any(isinstance(prompt, Variant) and prompt.prompt for prompt in self.prompts or ())
        return Plan(
            **{each.name: getattr(task, each.name) for each in fields(Task)},
            database=self.database,
            strategy=strategy,
            given=given,
            proposal_set=earlier or task.trainset,
            writes_prompts=writes_prompts,
            keeps_written_prompts=has_kept_prompts and bool(earlier),
            shows_examples=shows_examples,
            racing=self.racing and not self.batch_api,  # Each round of a batch may take a day.
            hosts=hosts,
            local=local,
        )

    def stages(self, task: Plan) -> Sequence[Stage]:
        return task.stages

    def dearest_variants(self, task: Plan) -> Sequence[Variant]:
        return task.dearest(self.k, task.placeholders)

    @property
    def strategy(self) -> Strategy:
        """The settings that turn outcomes into a policy."""
        return Strategy(
            self.evaluator,
            k=self.k,
            budget=self.budget,
            output_budget=self.output_budget,
            max_loss=self.max_loss,
            voting=self.voting,
            seed=self.seed,
            agreement=self.metric is None,
        )

    @property
    def scoring(self) -> Metric:
        return SameAnswer(self._reader()) if self.metric is None else self.metric

    def _strategy_for(self, bindings: Bindings, own: Iterable[Variant]) -> Strategy:
        acting = [Variant(program=key) for key, program in bindings.programs.items() if holds_tools(program)]
        return replace(self.strategy, own=frozenset(own), acting=frozenset(() if self.repeatable else acting))

    def _local_for(self, student: dspy.Module) -> bool | None:
        """None if it depends on the answers. A classifier would skip what a program's tools do."""
        is_open = self._may_show_examples and self.voting == "learned" and not holds_tools(student)
        return self.local if self.local is not None or is_open else False

    def _found(
        self,
        policy: Policy,
        assessment: Assessment,
        notes: list[str],
        bindings: Bindings,
        table: OutcomeTable,
        guarantee: Guarantee | None,
    ) -> Optimized:
        """With what the served program needs beside its policy."""
        known = None
        if self.voting == "learned" and not policy.asks_classifier:
            known = KnownInputs.summarising(table.inputs, self.evaluator.encoder_in_use, self.seed)
        if guarantee and guarantee.differences and self._may_show_examples:
            guarantee = guarantee.changed(saves_differences=True)
            notes.append(Note(DIFFERENCES_HELD.format(count=len(guarantee.differences)), "routine"))
        if self.metric is None and not self.strategy.saves:
            notes.append(NO_AIM)
        return Optimized(policy, assessment, notes, bindings, deadlines(table), guarantee, known)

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

    def _check(self, task: Task) -> None:
        """Refuse what can't work, before the first call."""
        bindings, prices = task.bindings, task.costs.prices
        bindings.refuse_unsafe_votes(self.k, self.repeatable)
        has_prompts = any(variant.prompt for variant in self._own_prompts or ())
        if not prompted(task.student) and (has_prompts or not (self.models or self.programs)):
            raise APSError("The student has no predictor to give a prompt to.")
        if self.run_dir is not None:
            StoredOutcomes.check_replaceable(Path(self.run_dir) / OUTCOMES_FILE)
        if self.budget or self.max_loss:
            # A program may also reach a model in its own code, as with `dspy.context(lm=...)`.
            reached = [lm for program in (self.programs or {}).values() for lm in References.of(program).lms]
            lms = [*bindings.lms, *(lm for lm in reached if lm is not dspy.settings.lm)]
            if len({lm.model for lm in lms}) > 1:
                setting = "A budget" if self.budget else "max_loss"
                require_prices(lms, prices, f"{setting} over several models")
        own = {lm.model for lm in replace(bindings, task_model=None).lms_of(ORIGINAL) if lm}
        if (self.max_loss or not self.metric) and self.task_model and own - {self.task_model.model}:
            raise APSError(
                "The original is what this compile measures against, so no task_model can stand in."
            )
        if task.teacher:
            self._check_teacher(task)

    def _check_teacher(self, task: Task) -> None:
        """Its calls are capped and batched as the student's are, so it must meet the same conditions."""
        teacher = task.teacher_costs.bindings
        if self.metric is None:
            raise APSError(
                "With no metric, the original is the teacher. Give a metric, or leave the teacher out."
            )
        if not self._may_show_examples:
            raise APSError("A teacher only supplies examples. Pass demos=True, or leave the teacher out.")
        if self.max_dollars:
            require_prices(teacher.lms, task.costs.prices, "max_dollars")
        if self.batch_api:
            try:
                check_batch(teacher, task.trainset[0], adapted(self.scoring), has_run_dir=True)
            except APSError as error:
                raise APSError(f"The teacher would run in a batch too, and {error}") from None

    def _store(
        self,
        plan: Plan,
        runner: Runner,
        table: OutcomeTable,
        bindings: Bindings,
        unscored: list[int],
        tested: OutcomeTable | None = None,
    ) -> None:
        if self.run_dir is not None:
            StoredOutcomes.of(
                table.extended(tested, len(table.inputs)) if tested else table,
                bindings,
                set_aside=len(tested.inputs) if tested else 0,
                unscored=unscored,
                own=list(plan.given),
                labelled_fields=runner.reader.labelled,
                agreement=runner.reader.agreement,
                counts_empty=runner.reader.counts_empty,
                metric=metric_name(self.scoring),
            ).save_in(self.run_dir)


def _left_out_notes(table: OutcomeTable, dropped: Collection[Variant] = ()) -> Iterator[str]:
    """`dropped` have been named already."""
    left_out = [table.variants[j] for j in seldom_run(table)]
    if names := [variant.name for variant in left_out if variant not in dropped]:
        yield Note(f"Left out of selection, for having too few scores: {', '.join(names)}.", "routine")


def _texts(name: str, given: Any, kind: Any = str) -> tuple[Any, ...] | None:
    """The setting `name` as a tuple. One string is refused, since it would be read letter by letter."""
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        texts = tuple(given)
        if all(isinstance(text, kind) for text in texts):
            return texts
    raise APSError(f"{name} must be a list of strings, not {given!r:.60}.")
