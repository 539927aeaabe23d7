"""The one runner behind every method: it runs variants and plain requests under the meter."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import dspy
from dspy.utils.exceptions import LMError

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import build_request, response_text
from aps_dspy.inputs.groups import InputGroups
from aps_dspy.inputs.text import input_id, inputs_of
from aps_dspy.labelling.cell import Cell, Metric, run_cell
from aps_dspy.labelling.parallel import fill
from aps_dspy.labelling.watch import refuse_originals, unwatched, watched
from aps_dspy.outcomes.outcome import NOT_RUN, Status, worst_score
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.spending.estimate import Stage
from aps_dspy.spending.ledger import Stop
from aps_dspy.spending.meter import Meter
from aps_dspy.spending.run import Run
from aps_dspy.spending.spend import Spend
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.call import Scoring
from aps_dspy.variants.variant import Variant

Result = TypeVar("Result")
Rows = Sequence[Sequence[Variant]]  # For each example, the variants to run on it.

HOPELESS_RUNS = 20  # If the program raises on this many replies and reads none, it has a bug.


class Hosted(NamedTuple):
    """What came of another optimizer's work. `program` is None if a cap stopped it."""

    program: dspy.Module | None
    failed_requests: int


@dataclass
class Runner:
    """Makes every LM call of a method, so that each is counted, capped and kept.

    With `groups`, no input is shown itself or a near duplicate as a demo.
    """

    meter: Meter
    metric: Metric
    reader: AnswerReader = AnswerReader()
    threads: int = 8
    groups: InputGroups | None = None

    @property
    def spend(self) -> Spend:
        return self.meter.ledger.spend

    def affords(self, calls: int) -> bool:
        return self.meter.ledger.affords(calls)

    def reserving(self, later: Stage) -> AbstractContextManager[None]:
        """Lowers the caps inside the block, so that they can still pay for a later stage."""
        return self.meter.ledger.saving(later)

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
            raise APSError("The cap was reached before one input had been run under every prompt. Raise it.")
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
        copy = watched(bindings, self.meter)
        self.meter.before_call = refuse_originals(copy.student, self.meter)
        seen: Counter[str] = Counter()
        read: list[bool] = []

        def cell(example: dspy.Example, run_id: str, variant: Variant) -> Cell:
            run = Run(run_id, variant.key)
            scoring = self.groups and Scoring(tuple(inputs_of(example)), self.groups.twins(example))
            with dspy.context(aps_run=run, trace=[]):
                result = run_cell(copy, variant, example, run, self.metric, self.reader, scoring)
            read.append(not isinstance(result.error, ValueError))
            if len(read) == HOPELESS_RUNS and result.error and not any(read):
                raise result.error
            return result if keep or result.outcome.score is None else Cell(variant, result.outcome)

        def row(example: dspy.Example, variants: Sequence[Variant]) -> list[Callable[[], Cell]]:
            seen[name := input_id(example)] += 1
            return [functools.partial(cell, example, f"{name}-{seen[name]}", v) for v in variants]

        rows = [row(example, variants) for example, variants in zip(examples, asked, strict=True)]
        first = [len(bindings.lms_of(variant)) for variants in asked[:1] for variant in variants]
        cells = self._fill(rows, sum(first) / max(len(first), 1), title)
        self._count([cell for row in cells for cell in row])
        worst = worst_score(cell.outcome for row in cells for cell in row)
        return [[replace(cell, outcome=cell.outcome.floored(worst)) for cell in row] for row in cells]

    def ask(self, lm: dspy.BaseLM, texts: Sequence[str], draw: int = 0, **options: Any) -> list[str]:
        """The replies to plain requests, "" where one failed. Each text and `draw` is a fresh sample."""
        metered = self.meter.wrap(lm)

        def reply(index: int, text: str) -> str:
            with dspy.context(aps_run=Run(f"request {draw}-{index}")):
                try:
                    response = metered(build_request(metered, text, options), rollout_id=f"{draw}-{index}")
                except LMError:
                    return ""
            return response_text(response) or ""

        rows = [[functools.partial(reply, index, text)] for index, text in enumerate(texts)]
        return [row[0] for row in self._fill(rows, 1, "Writing prompts")]

    def host(self, bindings: Bindings, optimize: Callable[[Bindings], dspy.Module]) -> Hosted:
        """Let another optimizer work on metered copies of the programs, under this runner's caps."""
        meter, result = self.meter, None
        try:
            with meter.watching():
                result = unwatched(optimize(watched(bindings, meter, strict=False)))
        except Stop:
            pass
        if meter.cause:
            raise meter.explained(meter.cause)
        return Hosted(result, meter.failures)

    def _count(self, cells: list[Cell]) -> None:
        statuses = Counter(cell.outcome.status for cell in cells)
        self.spend.failed += statuses[Status.FAILED]
        self.spend.bad_format += statuses[Status.BAD_FORMAT]
        self.spend.cut_off += statuses[Status.CUT_OFF]
        if cells and statuses[Status.FAILED] == len(cells) and (error := cells[-1].error):
            raise self.meter.explained(error)

    def _fill(
        self, rows: Sequence[Sequence[Callable[[], Result]]], calls_each: float, title: str
    ) -> list[list[Result]]:
        with self.meter.watching():
            return fill(rows, self.meter, self.threads, calls_each, title)
