"""The base of APS and every baseline: the shared settings, `estimate` and `compile`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import dspy
from dspy.teleprompt import Teleprompter

from aps_dspy.answers.agreement import Agreement
from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError, check_dollar_cap, require_count
from aps_dspy.base.storage import StrPath
from aps_dspy.inputs.groups import InputGroups
from aps_dspy.inputs.text import inputs_of
from aps_dspy.labelling.batch import check_batch
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.labelling.costs import Costs
from aps_dspy.labelling.leniency import with_agreement
from aps_dspy.labelling.opening import open_runner
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.caps import Caps
from aps_dspy.optimizer.notes import example_notes
from aps_dspy.optimizer.task import Examples, Task, checked, prepared_teacher, warn_of_flaws
from aps_dspy.program.selector import PromptSelector
from aps_dspy.program.state import Selection
from aps_dspy.proposers.writer import Writer
from aps_dspy.report import Assessment, Report
from aps_dspy.selection import Policy
from aps_dspy.selection.tuning import with_calibration
from aps_dspy.spending.billing import require_prices
from aps_dspy.spending.prices import BATCH_DISCOUNT, Prices
from aps_dspy.spending.spend import Estimate, Spend, Stage
from aps_dspy.student.signatures import output_names
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.origin import Origin
from aps_dspy.variants.preparing import prepare
from aps_dspy.variants.variant import ORIGINAL, Variant


@dataclass(frozen=True)
class Optimized:
    """What a method found. `bindings` is None where it leaves the task's as they are."""

    policy: Policy
    assessment: Assessment | None = None
    notes: Sequence[str] = ()
    bindings: Bindings | None = None
    deadlines: dict[str, float] = field(default_factory=dict)


@dataclass(kw_only=True, eq=False)
class Method(Teleprompter, ABC):
    """An optimizer with caps, a run folder and a report. `APS` explains these settings.

    A subclass says what it will spend in `stages`, and does its work in `optimize`.
    """

    takes_teacher: ClassVar[bool] = False

    metric: Metric = field(kw_only=False)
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
        if not callable(self.metric):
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

    @abstractmethod
    def stages(self, task: Task) -> Sequence[Stage]:
        """The planned cost. It raises if the caps are too small, or the task does not suit the method."""

    @abstractmethod
    def optimize(self, task: Task, runner: Runner) -> Optimized:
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
            student: Any DSPy module. It is run whole, tools included, once for each candidate and input.
            trainset: The examples to learn from.
            teacher: A program with the student's predictors, whose successful runs become examples.
            valset: Examples that only the report is scored on.
        """
        task = self.task(student, trainset, valset, teacher)
        self.stages(task)
        task = replace(task, reader=with_agreement(task.reader, self.metric, task.student, task.trainset))
        with open_runner(
            self.metric,
            task.reader,
            groups=task.groups,
            max_calls=self.max_calls,
            max_dollars=self.max_dollars,
            prices=task.costs.prices,
            run_dir=self.run_dir,
            num_threads=self.num_threads,
            batch_api=self.batch_api,
        ) as runner:
            found = self.optimize(task, runner)
            runner.leave_resumable(has_work_left=False)
        bindings = found.bindings or task.bindings
        return self._selector(found, bindings, task.reader, Origin.of(bindings), runner.spend)

    def answering(self, task: Task, inputs: int) -> Stage:
        """The most that the compiled program will spend on this many inputs."""
        return replace(task.costs, discount=1).runs("", inputs, self.dearest_variants(task))

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        """Those that one input may get at most, as far as that is known before compiling."""
        return [ORIGINAL]

    def task(
        self, student: dspy.Module, trainset: Examples, valset: Examples | None = None, teacher: Any = None
    ) -> Task:
        """Check and prepare all that a compile works on."""
        bindings = self._bind(prepare(student, self.predictors))
        train = checked(trainset, "trainset", student)
        validation = [] if valset is None else checked(valset, "valset", student)
        if not train:
            raise APSError("The training set is empty.")
        if teacher is not None and not self.takes_teacher:
            raise APSError(f"{type(self).__name__} has no use for a teacher. Leave it out.")
        bindings = replace(bindings, view=bindings.view.settled(list(map(inputs_of, train))))
        groups = InputGroups(train + validation, output_names(student))
        warn_of_flaws(train, groups)
        train, validation = (self._shuffled(examples, groups) for examples in (train, validation))
        costs = Costs(
            bindings, train, self._prices(bindings), BATCH_DISCOUNT if self.batch_api else 1, self.metric
        )
        lm = (
            self.prompt_model or self.task_model or dspy.settings.lm or [None, *bindings.lms_of(ORIGINAL)][-1]
        )
        reader = self._reader(sorted({name for example in train[:100] for name in example.labels()}))
        if self.max_dollars:
            require_prices(
                [*bindings.lms, *(lm for lm, _ in costs.metric_calls)], costs.prices, "max_dollars"
            )
        if self.batch_api:
            check_batch(bindings, train[0], adapted(self.metric), self.run_dir is not None)
        writer = Writer(lm, chosen=self.prompt_model is not None)
        return Task(
            bindings, train, validation, groups, reader, writer, costs, prepared_teacher(teacher, student)
        )

    @property
    def caps(self) -> Caps:
        return Caps(self.max_calls, self.max_dollars)

    def _shuffled(self, examples: list[dspy.Example], groups: InputGroups) -> list[dspy.Example]:
        return groups.shuffled(examples, self.seed)

    def _bind(self, student: dspy.Module) -> Bindings:
        return Bindings(student, task_model=self.task_model)

    def _prices(self, bindings: Bindings) -> Prices:
        """By model name. The user may also give a price under a key of `models`."""
        names = {key: lm.model for key, lm in bindings.models.items()}
        return {names.get(key, key): price for key, price in (self.prices or {}).items()}

    def _reader(self, labelled: Iterable[str] = (), agreement: Agreement | None = None) -> AnswerReader:
        """The ready metrics bring their extractor, so that votes are read as answers are graded."""
        extractor = self.extractor or getattr(self.metric, "extractor", None)
        return AnswerReader.of(self.vote_field, tuple(labelled), extractor, agreement)

    def _selector(
        self,
        found: Optimized,
        bindings: Bindings,
        reader: AnswerReader,
        origin: Origin,
        spend: Spend,
    ) -> PromptSelector:
        selection = Selection(replace(bindings, task_model=None), reader)
        selection.policy, selection.origin, selection.prices = found.policy, origin, self._prices(bindings)
        selection.deadlines = found.deadlines
        if found.assessment and found.assessment.unproven:
            selection.policy = with_calibration(found.policy, None)
        notes = [*found.notes, *example_notes(bindings, found.policy), *found.policy.notes]
        selection.report = Report.of(spend, found.assessment, notes)
        return PromptSelector.of(selection)
