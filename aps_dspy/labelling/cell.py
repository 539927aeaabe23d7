"""Run a program once and judge the result."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError, LMError, is_retryable_lm_error

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.inputs.text import as_text, inputs_of
from aps_dspy.outcomes.table import Outcome, Status
from aps_dspy.spending.faults import about_the_request
from aps_dspy.spending.ledger import Stop
from aps_dspy.spending.run import Run
from aps_dspy.variants.applying import call

Metric = Callable[..., Any]


@dataclass(frozen=True)
class Cell:
    outcome: Outcome
    prediction: Any = None
    error: Exception | None = None

    @property
    def reply(self) -> str:
        fields = self.prediction.values() if isinstance(self.prediction, dspy.Example) else []
        return as_text(fields[0] if len(fields) == 1 else self.prediction)

    @property
    def prompt(self) -> str | None:
        """The one that a selector answered with."""
        details = getattr(self.prediction, "__dict__", {}).get("aps")
        return details and details.prompt


def adapted(metric: Metric) -> Metric:
    """Takes two arguments or more. GEPA's metrics require five, and others may accept only the two."""
    parameters = inspect.signature(metric).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    required = sum(p.default is p.empty for p in positional)

    def call_metric(*arguments: Any) -> Any:
        given = arguments if len(arguments) <= len(positional) else arguments[:2]
        return metric(*given, *[None] * (required - len(given)))

    return call_metric


def run_cell(
    program: dspy.Module, example: dspy.Example, run: Run, metric: Metric, reader: AnswerReader
) -> Cell:
    """A failed request is missing data, and a reply that can't be read is wrong. Other errors are raised."""
    inputs, prediction, error = inputs_of(example), None, None
    try:
        prediction = call(program, **inputs)
    except (AdapterParseError, LMError, ValueError) as raised:
        # A ValueError after a reply is the program failing to read it, as ReAct and int() do.
        if isinstance(raised, APSError) or (isinstance(raised, ValueError) and not run.charges):
            raise
        error = raised
    cost: dict[str, Any] = {
        "calls": len(run.charges),
        "input_tokens": sum(charge.input_tokens for charge in run.charges),
        "output_tokens": sum(charge.output_tokens for charge in run.charges),
    }
    status = Status.CUT_OFF if run.cut_off else Status.OK
    score = None
    if not (error or run.failure):
        try:
            score = _score(metric, example, prediction)
        except LMError as raised:
            error = raised
    if isinstance(run.failure, Stop):
        raise run.failure
    if isinstance(error, LMError) and not (is_retryable_lm_error(error) or about_the_request(error)):
        raise error
    if isinstance(failure := run.failure or error, LMError):
        return Cell(Outcome(None, status=Status.FAILED, **cost), error=failure)
    if error:
        return Cell(Outcome(0.0, status=Status.BAD_FORMAT, **cost), error=error)
    return Cell(Outcome(score, reader.read(prediction, inputs), status=status, **cost), prediction)


def _score(metric: Metric, example: dspy.Example, prediction: Any) -> float:
    try:
        result = metric(example, prediction)
    except Exception as error:
        error.add_note("The metric raised this.")
        raise
    try:
        score = float(result)
    except (TypeError, ValueError):
        score = math.nan
    if not math.isfinite(score):
        raise APSError(f"The metric returned {result!r:.80}. It must return a bool or a finite number.")
    return score
