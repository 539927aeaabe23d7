"""The one runner behind every method: it runs variants and plain requests under the meter."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import dspy
from dspy.utils.exceptions import AdapterParseError, LMError

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.dspy_internals import build_request, response_text
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.view import as_text, input_id, inputs_of, labels_of
from aps_dspy.labelling.cell import Cell, Metric, adapted, run_cell, steadily_priced
from aps_dspy.labelling.metered_copy import metered_copy, refuse_originals, unmetered
from aps_dspy.labelling.parallel import fill
from aps_dspy.labelling.probe import References, is_probing
from aps_dspy.labelling.score_check import ScoreCheck
from aps_dspy.outcomes.outcome import NOT_RUN, Status, worst_score
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.journal import journal_in
from aps_dspy.spending.ledger import Ledger
from aps_dspy.spending.meter import Meter, Run
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Spend, Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import Scoring, prepare_as_it_is
from aps_dspy.variants.variant import ORIGINAL, Variant

Rows = Sequence[Sequence[Variant]]  # For each example, the variants to run on it.

UNREAD_RUNS = 20  # If the program or its judge raises on this many replies and reads none, it has a bug.


class Hosted(NamedTuple):
    """What came of another optimizer's work. `program` is None if a cap stopped it."""

    program: dspy.Module | None
    failed_requests: int


@dataclass
class Runner:
    """Makes every LM call of a method, so that each is counted, capped and kept.

    Attributes:
        threads: Runs in flight at once. By default DSPy's setting, or as many as fill a model's batch.
        groups: If given, no input is shown itself or a near duplicate as a demo.
        score_check: Ends a `run` early once it is clear that nothing scores.
        serving: Whether the answers are wanted, and not a measurement of the program.
        keeps_predictions: Whether each outcome holds its example and prediction.
        wants_logprobs: Whether the program's requests also ask for token probabilities.
        answered: By an input's id, the original's run that gave its label. That stands for any further one.
    """

    meter: Meter
    metric: Metric
    reader: AnswerReader = AnswerReader()
    threads: int | None = None
    groups: InputGroups | None = None
    score_check: ScoreCheck = field(default_factory=ScoreCheck)
    serving: bool = False
    keeps_predictions: bool = False
    wants_logprobs: bool = False
    answered: dict[str, Cell] = field(default_factory=dict)
    # Once the program is known to work, later trouble is down to some variants or inputs, and stops nothing.
    _has_worked: bool = field(default=False, init=False)

    @classmethod
    @contextmanager
    def open(
        cls,
        metric: Metric,
        reader: AnswerReader,
        ledger: Ledger,
        *,
        prices: Prices | None = None,
        run_dir: StrPath | None = None,
        afresh: bool = False,
        num_threads: int | None = None,
        groups: InputGroups | None = None,
        serving: bool = False,
    ) -> Iterator[Self]:
        """A runner under the caps of `ledger`, which holds its folder against other processes.

        With `afresh`, kept replies only resume an interrupted run.
        """
        if is_probing():  # A metric that compiles or evaluates would make real calls during an estimate.
            raise Stop
        with journal_in(run_dir, afresh) as journal:
            yield cls(
                Meter(ledger, journal, prices), adapted(metric), reader, num_threads, groups, serving=serving
            )

    @property
    def spend(self) -> Spend:
        return self.meter.ledger.spend

    def affords(self, calls: int) -> bool:
        return self.meter.ledger.affords(calls)

    def reserving(self, later: Stage) -> AbstractContextManager[None]:
        """Lowers the caps inside the block, so that they can still pay for a later stage."""
        return self.meter.ledger.saving(later)

    def leave_resumable(self, has_work_left: bool) -> None:
        """Let the folder's next run resume this one, if work is left or a failure may pass."""
        if self.meter.journal and (has_work_left or self.meter.worth_resuming):
            self.meter.journal.interrupted = True

    def metered(self, lm: Any) -> Any:
        """A copy of an LM whose calls count. Anything else is returned as it is."""
        return self.meter.wrap(lm)

    def label(
        self,
        bindings: Bindings,
        examples: Sequence[dspy.Example],
        variants: Sequence[Variant],
        asked: Rows | None = None,
        partial: bool = False,
    ) -> OutcomeTable:
        """Every variant on as many examples as fit. `asked` limits each row to some of the variants.

        `partial` accepts a table with no rows.
        """
        cells = self.run(bindings, examples, asked or [variants] * len(examples), keep=False)
        if not cells and not partial:
            raise APSError("The cap was reached before one input had been run under every variant. Raise it.")
        return self.table(bindings, examples, variants, cells)

    def table(
        self,
        bindings: Bindings,
        examples: Sequence[dspy.Example],
        variants: Sequence[Variant],
        cells: Sequence[Sequence[Cell]],
    ) -> OutcomeTable:
        """The outcomes of the cells that `run` gave for these examples."""
        outcomes = [{cell.variant: cell.outcome for cell in row} for row in cells]
        examples, groups = examples[: len(cells)], self.groups or InputGroups()
        return OutcomeTable(
            [bindings.view.text(inputs_of(example)) for example in examples],
            rows=[[row.get(variant, NOT_RUN) for variant in variants] for row in outcomes],
            ids=[groups.group_id(example) for example in examples],
            variants=variants,
            gold_answers=[_gold(example, self.reader) for example in examples],
            grouped=self.groups is not None,
        )

    def run(
        self,
        bindings: Bindings,
        examples: Sequence[dspy.Example],
        asked: Rows,
        keep: bool = True,
        title: str = "Labelling",
    ) -> list[list[Cell]]:
        """Run each example under its variants, for as many as fit. `keep` keeps predictions and traces."""
        copy = metered_copy(bindings, self.meter)
        self.meter.before_call = refuse_originals(copy.student)
        seen: Counter[str] = Counter()
        read: list[bool] = []

        def cell(example: dspy.Example, run_id: str, scoring: Scoring | None, variant: Variant) -> Cell:
            run = Run(run_id, variant.key, self.serving)
            if not (result := variant == ORIGINAL and self.answered and self.answered.get(input_id(example))):
                with dspy.context(aps_run=run, trace=[]):
                    judging = self.metric, self.reader, scoring
                    result = run_cell(copy, variant, example, run, *judging, self.wants_logprobs)
            self.score_check.see(example, result)
            read.append(_was_read(result))
            if len(read) >= UNREAD_RUNS and result.error and not (any(read) or self._has_worked):
                raise result.error
            if self.keeps_predictions and result.error is None:
                result = result._replace(outcome=replace(result.outcome, run=(example, result.prediction)))
            return (
                result if keep else result._replace(prediction=None, trace=(), feedback=None, exchange=None)
            )

        def row(example: dspy.Example, variants: Sequence[Variant]) -> list[Callable[[], Cell]]:
            seen[name := self.groups.input_id(example) if self.groups else input_id(example)] += 1
            scoring = Scoring(tuple(inputs_of(example)), self.groups.twins(example)) if self.groups else None
            return [functools.partial(cell, example, f"{name}-{seen[name]}", scoring, v) for v in variants]

        rows = [row(example, variants) for example, variants in zip(examples, asked, strict=True)]
        to_run = [v for variants in asked[:1] for v in variants if not (v == ORIGINAL and self.answered)]
        first = [len(bindings.lms_of(variant)) for variant in to_run]
        # A method that goes on after the note may be trying something new.
        had_given_up = self.score_check.gives_up

        def give_up() -> bool:
            return self.score_check.gives_up and not had_given_up

        with self.metering():
            cells = fill(
                rows, self.meter, self._threads(bindings.lms), sum(first) / max(len(first), 1), title, give_up
            )
        cells = steadily_priced(cells)
        self._count([cell for row in cells for cell in row])
        worst = worst_score(cell.outcome for row in cells for cell in row)
        return [[cell._replace(outcome=cell.outcome.floored(worst)) for cell in row] for row in cells]

    def ask(self, lm: dspy.BaseLM, texts: Sequence[str], draw: int = 0, **options: Any) -> list[str]:
        """The replies to plain requests, "" where one failed. Each text and `draw` is a fresh sample."""

        def reply(index: int, text: str) -> str:
            with dspy.context(aps_run=Run(f"request {draw}-{index}")):
                try:
                    response = lm(build_request(lm, text, options), rollout_id=f"{draw}-{index}")
                except LMError:
                    return ""
            return response_text(response) or ""

        rows = [[functools.partial(reply, index, text)] for index, text in enumerate(texts)]
        with self.metering():
            return [row[0] for row in fill(rows, self.meter, self._threads([lm]), 1, "Writing prompts")]

    def score(self, answers: Sequence[tuple[dspy.Example, Any]]) -> list[float | Exception | None]:
        """For predictions that no variant made, as far as the caps go: the score, or what the metric raised.

        None is for a judge's request that failed.
        """

        def score(example: dspy.Example, prediction: Any) -> float | Exception | None:
            program = prepare_as_it_is(_Answered(prediction))
            run = Run(input_id(example), "merged")
            try:
                with dspy.context(aps_run=run, trace=[]):
                    cell = run_cell(
                        Bindings(program), ORIGINAL, example, run, self.metric, AnswerReader(), None
                    )
            except LMError:
                raise
            except Exception as error:
                return error
            self.score_check.see(example, cell)  # A merged answer may score where no whole one has.
            return cell.outcome.score

        rows = [[functools.partial(score, example, prediction)] for example, prediction in answers]
        with self.metering():
            return [row[0] for row in fill(rows, self.meter, self._threads([]), 0, "Scoring merged answers")]

    def host(self, bindings: Bindings, optimize: Callable[[Bindings], dspy.Module]) -> Hosted:
        """Let another optimizer work on metered copies of the programs, under this runner's caps."""
        meter, result = self.meter, None
        try:
            with self.metering():
                result = unmetered(optimize(metered_copy(bindings, meter, hosted=True)))
        except Stop:
            pass
        if meter.halt.cause:
            raise meter.explained(meter.halt.cause)
        return Hosted(result, meter.failures)

    def _threads(self, lms: Sequence[dspy.BaseLM]) -> int:
        """A hosted model beside an embedded one keeps DSPy's setting, which its rate limit may need."""
        batch = min((getattr(lm.engine, "batch_size", 0) for lm in lms), default=0)
        return self.threads or max(dspy.settings.num_threads, batch)

    def _count(self, cells: list[Cell]) -> None:
        statuses = Counter(cell.outcome.status for cell in cells)
        failed = statuses[Status.FAILED] + statuses[Status.REFUSED]
        self.spend.failed += failed
        self.spend.refused += statuses[Status.REFUSED]
        self.spend.bad_format += statuses[Status.BAD_FORMAT]
        self.spend.cut_off += statuses[Status.CUT_OFF]
        limits = [self.spend.token_limit, *(cell.token_limit for cell in cells)]
        self.spend.token_limit = min(filter(None, limits), default=None)
        self._has_worked |= Status.OK in statuses
        nothing_answered = cells and failed == len(cells) and not self._has_worked
        if nothing_answered and (error := cells[-1].error):
            raise self.meter.explained(error)

    @contextmanager
    def metering(self) -> Iterator[None]:
        """Inside the block every LM call counts, the metric's included."""
        metric = References.of(self.metric)
        judges_on_own_threads = metric.lms if metric.uses_threads else ()
        # Programs run on threads here, where DSPy would refuse an async tool.
        with self.meter.metering(judges_on_own_threads), dspy.context(allow_tool_async_sync_conversion=True):
            yield


class _Answered(dspy.Module):
    """A program that has its prediction already."""

    def __init__(self, prediction: Any) -> None:
        super().__init__()
        self.give = lambda: prediction

    def forward(self, **inputs: Any) -> Any:
        return self.give()


def _was_read(cell: Cell) -> bool:
    """False if the program's own code, or the metric's judge, could not read a whole reply."""
    if cell.outcome.status is Status.FAILED:
        return not isinstance(cell.error, AdapterParseError)
    return bool(cell.token_limit) or not isinstance(cell.error, ValueError)


def _gold(example: dspy.Example, reader: AnswerReader) -> str:
    labels = labels_of(example)
    every = list(labels.values())
    return as_text(every if reader.whole else labels.get(reader.field or "answer", every))
