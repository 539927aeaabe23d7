"""What APS and every baseline share: their settings, the estimate, the caps and the runner."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError, check_dollar_cap, require_count
from aps_dspy.base.storage import StrPath
from aps_dspy.labelling.batch import BatchRunner, check_batch
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.task import Task, checked, shuffled, warn_of_flaws
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.generate import GENERATOR_TOKENS, Ask, room
from aps_dspy.report import Assessment, Report
from aps_dspy.selection import Policy
from aps_dspy.spending.estimate import Estimate, Stage
from aps_dspy.spending.journal import journal_in
from aps_dspy.spending.ledger import Ledger
from aps_dspy.spending.meter import Meter
from aps_dspy.spending.prices import BATCH_DISCOUNT, Prices, price_of
from aps_dspy.student.copying import holds_tools
from aps_dspy.variants.applying import prepare

MIN_INPUTS = 10

Examples = Iterable[dspy.Example]


@dataclass(kw_only=True, eq=False)
class Method(Teleprompter, ABC):
    metric: Metric = field(kw_only=False)
    max_calls: int = 3000
    max_dollars: float | None = None
    prices: Prices | None = None  # Model name to dollars for a million input and output tokens.
    run_dir: StrPath | None = None
    seed: int = 0
    num_threads: int | None = None
    prompt_model: dspy.BaseLM | None = None  # Writes the prompts.
    task_model: dspy.BaseLM | None = None  # Answers during compile, in place of the student's own LMs.
    batch_api: bool = False
    predictors: Collection[str] | None = None  # Those that get the prompt; all by default.
    vote_field: str | None = None
    extractor: Extractor | None = None
    repeatable: bool = False  # The program's tools are safe to run several times on one input.

    def __post_init__(self) -> None:
        if not callable(self.metric):
            raise APSError("metric must be a function of an example and a prediction.")
        require_count("max_calls", self.max_calls, least=0)
        require_count("num_threads", self.num_threads or 1)
        check_dollar_cap(self.max_dollars)

    @abstractmethod
    def stages(self, task: Task) -> Sequence[Stage]:
        """The planned cost. Raises if the caps are too small."""

    @abstractmethod
    def optimize(self, task: Task, runner: Runner) -> PromptSelector:
        """The method itself. Every LM call goes through `runner`."""

    def compile(
        self, student: dspy.Module, *, trainset: Examples, teacher: Any = None, valset: Examples | None = None
    ) -> PromptSelector:
        """A new program; `student` is left as it was. It is run once, whole, for each prompt and input."""
        task = self.task(student, trainset, valset)
        self.stages(task)
        with self.runner(task) as runner:
            return self.optimize(task, runner)

    def estimate(
        self, student: dspy.Module, *, trainset: Examples, valset: Examples | None = None
    ) -> Estimate:
        """What `compile` will spend. It makes no LM call."""
        return Estimate(tuple(self.stages(self.task(student, trainset, valset))))

    def task(self, student: dspy.Module, trainset: Examples, valset: Examples | None = None) -> Task:
        program = prepare(student, self.predictors)
        train, validation = checked(trainset, "trainset"), checked(valset or [], "valset")
        if not train:
            raise APSError("The training set is empty.")
        warn_of_flaws(train, "training")
        solvers = [self.task_model or predictor.lm or dspy.settings.lm for predictor in program.predictors()]
        generator = self.prompt_model or self.task_model or dspy.settings.lm or solvers[-1]
        reader = self.reader(sorted({name for example in train[:100] for name in example.labels()}))
        task = Task(
            program,
            shuffled(train, self.seed),
            shuffled(validation, self.seed),
            reader,
            solvers,
            generator,
            self.prices,
            discount=BATCH_DISCOUNT if self.batch_api else 1,
        )
        for lm in filter(None, solvers if self.max_dollars else []):
            if not price_of(lm, self.prices):
                raise APSError(
                    f"max_dollars needs a price for {lm.model}. Give one with `prices` or --price."
                )
        if self.batch_api:
            check_batch(task, adapted(self.metric), self.run_dir is not None)
        return task

    @property
    def runs_per_input(self) -> int:
        """The most times that the compiled program runs its student, or another call, for one input."""
        return getattr(self, "k", 1)

    def reader(self, labelled: Iterable[str] = ()) -> AnswerReader:
        """The ready metrics bring their extractor, so that votes are read as answers are graded."""
        return AnswerReader(
            self.vote_field, tuple(labelled), self.extractor or getattr(self.metric, "extractor", None)
        )

    @contextmanager
    def runner(self, task: Task) -> Iterator[Runner]:
        with journal_in(self.run_dir) as journal:
            meter = Meter(Ledger(self.max_calls, self.max_dollars), journal, self.prices)
            threads = self.num_threads or dspy.settings.num_threads
            kind = BatchRunner if self.batch_api else Runner
            yield kind(meter, adapted(self.metric), task.reader, threads, self.task_model)

    def selector(
        self,
        task: Task,
        runner: Runner,
        policy: Policy,
        assessment: Assessment | None = None,
        notes: Sequence[str] = (),
        program: dspy.Module | None = None,
    ) -> PromptSelector:
        report = Report(spend=runner.meter.ledger.spend, assessment=assessment, notes=(*notes, *policy.notes))
        return PromptSelector.of(program or task.program, task.reader, policy, report)

    def asker(self, runner: Runner, task: Task, temperature: float = 0.8) -> Ask:
        """Sends plain requests to the generator, as fresh samples."""
        lm, options = self.writer(task, temperature)
        return partial(runner.ask, lm, **options)

    def writer(
        self, task: Task, temperature: float, tokens: int = GENERATOR_TOKENS
    ) -> tuple[dspy.BaseLM, dict[str, Any]]:
        """The generator, and the options under which it writes varied, whole prompts."""
        if (lm := task.generator) is None:
            raise APSError("No LM is set. Call dspy.configure(lm=...) or pass prompt_model.")
        own, options = lm.kwargs.get("temperature"), dict[str, Any]()
        if own is None and "max_completion_tokens" not in lm.kwargs:
            options["temperature"] = 1.0  # The only one that every model accepts.
        elif own is not None and own < temperature and not (own and self.prompt_model):
            options["temperature"] = 1.0 if "max_completion_tokens" in lm.kwargs else temperature
        return lm, options if self.prompt_model else options | room(lm, tokens)

    def affordable_inputs(self, task: Task, setup: Stage, prompts: int, available: int | None = None) -> int:
        """How many inputs can be run under every prompt after `setup`. Refuses too few to learn from."""
        available = len(task.trainset) if available is None else available
        least = min(MIN_INPUTS, available)
        row = task.runs("", prompts)
        if (needed := setup.calls + least * row.calls) > self.max_calls:
            raise APSError(
                f"max_calls={self.max_calls} is too small to learn anything. The smallest that works is "
                f"{needed}: {prompts} prompts on {least} inputs"
                + (f", after {setup.calls} other calls." if setup.calls else ".")
            )
        inputs = min(available, (self.max_calls - setup.calls) // row.calls)
        if self.max_dollars and row.dollars:
            # Replies may be shorter than assumed, so only their inputs are certain to be paid for.
            certain = task.runs("", prompts, replies=False).dollars or 0
            if least * certain > self.max_dollars:
                raise APSError(
                    f"max_dollars={self.max_dollars:g} is too small to learn anything: {prompts} prompts on "
                    f"{least} inputs cost about ${(setup.dollars or 0) + least * row.dollars:.4f}."
                )
            inputs = min(inputs, max(least, int((self.max_dollars - (setup.dollars or 0)) / row.dollars)))
        return inputs

    def refuse_unsafe_votes(self, program: dspy.Module, k: int) -> None:
        if k > 1 and not self.repeatable and holds_tools(program):
            raise APSError(
                f"k={k} would run this program's tools up to {k} times for one input. "
                "Use k=1, or pass repeatable=True if that is safe."
            )
