"""The base of APS and every baseline: the shared settings, `estimate` and `compile`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, TypeVar, cast

import dspy
from dspy.teleprompt import Teleprompter

from aps_dspy.answers.agreement import Agreement
from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError, check_dollar_cap, require_count
from aps_dspy.base.note import Note
from aps_dspy.base.progress import Progress, showing
from aps_dspy.base.storage import StrPath
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.known import KnownInputs
from aps_dspy.inputs.view import inputs_of
from aps_dspy.labelling.batch import BatchRunner, check_batch
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.labelling.leniency import with_agreement
from aps_dspy.labelling.run_costs import RunCosts
from aps_dspy.labelling.runner import Runner
from aps_dspy.program.selector import PromptSelector
from aps_dspy.program.state import SelectorState
from aps_dspy.proposers.task import (
    Examples,
    Task,
    checked,
    has_empty_answers,
    prepared_teacher,
    warn_of_flaws,
)
from aps_dspy.proposers.writer import Writer
from aps_dspy.report import Assessment, Guarantee, Report
from aps_dspy.selection import Policy
from aps_dspy.spending.billing import require_prices
from aps_dspy.spending.ledger import Ledger
from aps_dspy.spending.prices import BATCH_DISCOUNT, Prices
from aps_dspy.spending.spend import Estimate, Spend, Stage
from aps_dspy.variants.bindings import Bindings, Origin
from aps_dspy.variants.predictor import prepare
from aps_dspy.variants.student import output_names
from aps_dspy.variants.variant import ORIGINAL, Variant

Work = TypeVar("Work", bound=Task)


@dataclass(frozen=True)
class Optimized:
    """What a method found. `bindings` is None where it leaves the task's as they are."""

    policy: Policy
    assessment: Assessment | None = None
    notes: Sequence[str] = ()
    bindings: Bindings | None = None
    deadlines: dict[str, float] = field(default_factory=dict)
    guarantee: Guarantee | None = None
    known: KnownInputs | None = None  # Tells strange inputs, where no classifier does.


@dataclass(kw_only=True, eq=False)
class Method(Teleprompter, ABC, Generic[Work]):
    """An optimizer with caps, a run folder and a report. `APS` explains these settings.

    A subclass says what it will spend in `stages`, and does its work in `optimize`.
    """

    takes_teacher: ClassVar[bool] = False

    metric: Metric | None = field(kw_only=False)
    max_calls: int = 3000
    max_dollars: float | None = None
    prices: Prices | None = None
    run_dir: StrPath | None = None
    seed: int = 0
    num_threads: int | None = None
    prompt_model: dspy.BaseLM | None = None
    task_model: dspy.BaseLM | None = None
    batch_api: bool = False
    predictors: Collection[str] | None = None
    vote_field: str | None = None
    extractor: Extractor | None = None
    repeatable: bool = False

    def __post_init__(self) -> None:
        if not callable(self.scoring):
            raise APSError("metric must be a function of an example and a prediction.")
        require_count("max_calls", self.max_calls, least=0)
        require_count("num_threads", self.num_threads or 1)
        check_dollar_cap(self.max_dollars)
        for name in ("prompt_model", "task_model"):
            if not isinstance(lm := getattr(self, name), dspy.BaseLM | None):
                raise APSError(
                    f"{name} must be one dspy.LM, not a {type(lm).__name__}. "
                    'To choose among several, pass models={"name": lm}.'
                )

    @property
    def scoring(self) -> Metric:
        """What scores a prediction."""
        return cast(Metric, self.metric)

    @abstractmethod
    def stages(self, task: Work) -> Sequence[Stage]:
        """The planned cost. It raises if the caps are too small, or the task does not suit the method."""

    @abstractmethod
    def optimize(self, task: Work, runner: Runner) -> Optimized:
        """The method itself. Every LM call goes through `runner`."""

    def estimate(
        self, student: dspy.Module, *, trainset: Examples, teacher: Any = None, valset: Examples | None = None
    ) -> Estimate:
        """What `compile` will spend. It makes no LM call."""
        return Estimate(tuple(self.stages(self.task(student, trainset, valset, teacher))))

    def compile(
        self, student: dspy.Module, *, trainset: Examples, teacher: Any = None, valset: Examples | None = None
    ) -> PromptSelector:
        """Return a new program, and leave `student` as it was.

        Args:
            student: Any DSPy module. It is run whole, tools included, once for each variant and input.
            trainset: The examples to learn from.
            teacher: A program with the student's predictors, whose successful runs become examples.
            valset: Examples that only the report is scored on.
        """
        with showing(Progress("Planning"), "call") as progress:
            task = self.task(student, trainset, valset, teacher)
            progress.total = sum(stage.calls for stage in self.stages(task))
            reader = task.reader
            if self.metric:
                reader = with_agreement(reader, self.metric, task.student, task.trainset)
            with (BatchRunner if self.batch_api else Runner).open(
                self.scoring,
                reader,
                Ledger(self.max_calls, self.max_dollars),
                prices=task.costs.prices,
                run_dir=self.run_dir,
                num_threads=self.num_threads,
                groups=task.groups,
            ) as runner:
                progress.stage, progress.status = (
                    "Learning",
                    lambda: (runner.spend.calls, runner.spend.so_far),
                )
                found = self.optimize(task, runner)
                runner.leave_resumable(has_work_left=False)
            bindings = found.bindings or task.bindings
            return self._selector(found, bindings, runner.reader, Origin.of(bindings), runner.spend)

    def answering(self, task: Work, inputs: int) -> Stage:
        """The most that the compiled program will spend on this many inputs."""
        return replace(task.costs, discount=1).runs("", inputs, self.dearest_variants(task))

    def dearest_variants(self, task: Work) -> Sequence[Variant]:
        """Those that one input may get at most, as far as that is known before compiling."""
        return [ORIGINAL]

    def task(
        self, student: dspy.Module, trainset: Examples, valset: Examples | None = None, teacher: Any = None
    ) -> Work:
        """Check and prepare all that a compile works on."""
        bindings = self._bind(prepare(student, self.predictors))
        train = checked(trainset, "trainset", student, allow_texts=self.metric is None)
        validation = checked(() if valset is None else valset, "valset", student, self.metric is None)
        if not train:
            raise APSError("The training set is empty.")
        if teacher is not None and not self.takes_teacher:
            raise APSError(f"{type(self).__name__} has no use for a teacher. Leave it out.")
        bindings = replace(bindings, view=bindings.view.settled(list(map(inputs_of, train))))
        groups = InputGroups(train + validation, output_names(student))
        warn_of_flaws(train, groups)
        train, validation = (groups.shuffled(examples, self.seed) for examples in (train, validation))
        costs = RunCosts(
            bindings, train, self._prices(bindings), BATCH_DISCOUNT if self.batch_api else 1, self.metric
        )
        lm = (
            self.prompt_model or self.task_model or dspy.settings.lm or [None, *bindings.lms_of(ORIGINAL)][-1]
        )
        reader = self._reader(sorted({name for example in train[:100] for name in example.labels()}))
        reader = replace(reader, counts_empty=self.metric is None or has_empty_answers(train, student))
        if self.max_dollars:
            require_prices(
                [*bindings.lms, *(lm for lm, _ in costs.metric_calls)], costs.prices, "max_dollars"
            )
        if self.batch_api:
            check_batch(bindings, train[0], adapted(self.scoring), self.run_dir is not None)
        writer = Writer(lm, chosen=self.prompt_model is not None)
        teacher = prepared_teacher(teacher, student)
        caps = self.max_calls, self.max_dollars
        return self.plan(Task(bindings, train, validation, groups, reader, writer, costs, *caps, teacher))

    def plan(self, task: Task) -> Work:
        """A method that settles more before its first call returns a subclass of `Task` that holds it."""
        return cast(Work, task)

    def _bind(self, student: dspy.Module) -> Bindings:
        return Bindings(student, task_model=self.task_model)

    def _prices(self, bindings: Bindings) -> Prices:
        """By model name. The user may also give a price under a key of `models`."""
        names = {key: lm.model for key, lm in bindings.models.items()}
        return {names.get(key, key): price for key, price in (self.prices or {}).items()}

    def _reader(self, labelled: Iterable[str] = (), agreement: Agreement | None = None) -> AnswerReader:
        """The ready metrics bring their extractor, so that votes are read as answers are graded."""
        extractor = self.extractor or getattr(self.metric, "extractor", None)
        reader = AnswerReader.of(self.vote_field, tuple(labelled), extractor, agreement)
        return replace(reader, whole=self.metric is None)

    def _selector(
        self,
        found: Optimized,
        bindings: Bindings,
        reader: AnswerReader,
        origin: Origin,
        spend: Spend,
    ) -> PromptSelector:
        policy = found.policy
        if found.assessment and found.assessment.unproven:
            policy = policy.with_calibration(None)
        notes = [*found.notes, *_examples_held(bindings, policy), *policy.notes]
        state = SelectorState(replace(bindings, task_model=None), reader)
        state.policy, state.origin, state.prices = policy, origin, self._prices(bindings)
        state.report = Report.of(spend, found.assessment, notes, found.guarantee)
        state.deadlines, state.known = found.deadlines, found.known
        return PromptSelector.of(state)


def _examples_held(bindings: Bindings, policy: Policy) -> Iterator[str]:
    """Says how much training text the selector carries with it."""
    pools = bindings.keeping_only(policy.shown_demos).demos.values()
    if held := {demo.input_id for pool in pools for demo in pool.demos if demo.steps}:
        yield Note(
            f"The selector's file holds {len(held):,} training examples, and a variant that shows examples "
            "sends some of them to the model with each input. demos=False keeps them out.",
            "routine",
        )
    if policy.asks_classifier:
        yield Note(
            "The selector's file holds the local classifier: its classes, and vectors of training inputs, "
            "from which their gist can be guessed. local=False keeps it out.",
            "routine",
        )
