"""Run the metric on predictions that no variant made, with a judge's calls counted, capped and kept."""

import functools
from collections.abc import Sequence
from typing import Any

import dspy
from dspy.utils.exceptions import LMError

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.inputs.text import input_id
from aps_dspy.labelling.cell import run_cell
from aps_dspy.labelling.parallel import fill
from aps_dspy.labelling.runner import Runner
from aps_dspy.spending.meter import Run
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.preparing import prepare_as_it_is
from aps_dspy.variants.variant import ORIGINAL


class Given(dspy.Module):
    """A program that has its prediction already."""

    def __init__(self, prediction: Any) -> None:
        super().__init__()
        self.give = lambda: prediction

    def forward(self, **inputs: Any) -> Any:
        return self.give()


def judge(runner: Runner, answers: Sequence[tuple[dspy.Example, Any]]) -> list[float | Exception | None]:
    """For as many examples and predictions as the caps pay for: the score, or what the metric raised.

    None is for a judge's request that failed.
    """

    def score(example: dspy.Example, prediction: Any) -> float | Exception | None:
        bindings, run = Bindings(prepare_as_it_is(Given(prediction))), Run(input_id(example), "merged")
        try:
            with dspy.context(aps_run=run, trace=[]):
                cell = run_cell(bindings, ORIGINAL, example, run, runner.metric, AnswerReader(), None)
        except LMError:
            raise
        except Exception as error:
            return error
        if runner.score_check:  # A merged answer may score where no whole one has.
            runner.score_check.see(example, cell)
        return cell.outcome.score

    rows = [[functools.partial(score, example, prediction)] for example, prediction in answers]
    with runner.metering():
        return [row[0] for row in fill(rows, runner.meter, runner.threads, 0, "Scoring merged answers")]
