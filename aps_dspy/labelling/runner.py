"""The one runner behind every method: it runs programs and plain requests under the meter."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import dspy
from dspy.utils.exceptions import LMError

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import build_request, response_text
from aps_dspy.inputs.text import input_id, input_text, inputs_of
from aps_dspy.labelling.cell import Cell, Metric, run_cell
from aps_dspy.labelling.parallel import fill
from aps_dspy.labelling.watch import refuse_originals, watched
from aps_dspy.outcomes.table import MISSING, OutcomeTable, Status, worst_score
from aps_dspy.spending.meter import Meter
from aps_dspy.spending.run import Run
from aps_dspy.variants.applying import with_prompt

Result = TypeVar("Result")

HOPELESS_RUNS = 20  # If the program raises on this many replies and reads none, it has a bug.


@dataclass
class Runner:
    meter: Meter
    metric: Metric
    reader: AnswerReader = AnswerReader()
    threads: int = 8
    task_model: dspy.BaseLM | None = None

    def label(
        self,
        program: dspy.Module,
        examples: Sequence[dspy.Example],
        prompts: Sequence[str],
        columns: Sequence[Sequence[int]] | None = None,
        partial: bool = False,
    ) -> OutcomeTable:
        """Every prompt on as many examples as fit. `columns` limits each row to some of the prompts.

        `partial` accepts a table with no rows.
        """
        columns = columns or [range(len(prompts))] * len(examples)
        cells = self.run(program, examples, [[prompts[j] for j in row] for row in columns], keep=False)
        if not cells and not partial:
            raise APSError("The cap was reached before one input had been run under every prompt. Raise it.")
        rows = [[MISSING] * len(prompts) for _ in cells]
        for row, asked, results in zip(rows, columns, cells, strict=False):
            for j, cell in zip(asked, results, strict=True):
                row[j] = cell.outcome
        labelled = examples[: len(rows)]
        texts = [input_text(inputs_of(example)) for example in labelled]
        return OutcomeTable(texts, list(prompts), rows, list(map(input_id, labelled)))

    def run(
        self,
        program: dspy.Module,
        examples: Sequence[dspy.Example],
        prompts: Sequence[Sequence[str]],
        keep: bool = True,
        title: str = "Labelling",
    ) -> list[list[Cell]]:
        """Run a prepared program on each example under its list of prompts. `keep` keeps the predictions."""
        copy = watched(program, self.meter, self.task_model)
        self.meter.before_call = refuse_originals(copy, self.meter)
        seen: Counter[str] = Counter()
        read: list[bool] = []

        def cell(example: dspy.Example, run_id: str, prompt: str) -> Cell:
            run = Run(run_id)
            with with_prompt(copy, prompt, aps_run=run, trace=[]):
                result = run_cell(copy, example, run, self.metric, self.reader)
            read.append(not isinstance(result.error, ValueError))
            if len(read) == HOPELESS_RUNS and result.error and not any(read):
                raise result.error
            return result if keep or result.outcome.score is None else Cell(result.outcome)

        def row(example: dspy.Example, asked: Sequence[str]) -> list[Callable[[], Cell]]:
            seen[name := input_id(example)] += 1
            return [functools.partial(cell, example, f"{name}-{seen[name]}", prompt) for prompt in asked]

        rows = [row(example, asked) for example, asked in zip(examples, prompts, strict=True)]
        cells = self._fill(rows, len(program.predictors()), title)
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

    def _count(self, cells: list[Cell]) -> None:
        statuses = Counter(cell.outcome.status for cell in cells)
        spend = self.meter.ledger.spend
        spend.failed += statuses[Status.FAILED]
        spend.bad_format += statuses[Status.BAD_FORMAT]
        spend.cut_off += statuses[Status.CUT_OFF]
        if cells and statuses[Status.FAILED] == len(cells) and (error := cells[-1].error):
            raise self.meter.explained(error)

    def _fill(
        self, rows: Sequence[Sequence[Callable[[], Result]]], calls_each: int, title: str
    ) -> list[list[Result]]:
        with self.meter.watching():
            return fill(rows, self.meter, self.threads, calls_each, title)
