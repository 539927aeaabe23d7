"""Run a program once and judge the result."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError, LMError, is_retryable_lm_error

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.inputs.text import as_text, inputs_of
from aps_dspy.outcomes.outcome import Outcome, Status, Usage, usage_by_model
from aps_dspy.spending.faults import about_the_request
from aps_dspy.spending.ledger import Stop
from aps_dspy.spending.run import Run
from aps_dspy.student.function import call
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.call import Scoring
from aps_dspy.variants.variant import Variant

Metric = Callable[..., Any]


@dataclass(frozen=True)
class Cell:
    """One run: its outcome, and what the outcome table leaves out."""

    variant: Variant
    outcome: Outcome
    prediction: Any = None
    error: Exception | None = None
    trace: Sequence[Any] = ()  # DSPy's: each predictor with its inputs and outputs.
    feedback: str | None = None  # The metric's.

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
    bindings: Bindings,
    variant: Variant,
    example: dspy.Example,
    run: Run,
    metric: Metric,
    reader: AnswerReader,
    scoring: Scoring | None,
) -> Cell:
    """A failed request is missing data, and a reply that can't be read is wrong. Other errors are raised."""
    inputs, prediction, error = inputs_of(example), None, None
    try:
        with bindings.applying(variant, inputs, scoring) as program:
            prediction = call(program, **inputs)
    except (AdapterParseError, LMError, ValueError) as raised:
        # A ValueError after a reply is the program failing to read it, as ReAct and int() do.
        if isinstance(raised, APSError) or (isinstance(raised, ValueError) and not run.charges):
            raise
        error = raised
    trace, dollars = list(dspy.settings.trace), [charge.dollars for charge in run.charges]
    cost: dict[str, Any] = {
        "calls": len(run.charges),
        "input_tokens": sum(charge.input_tokens for charge in run.charges),
        "output_tokens": sum(charge.output_tokens for charge in run.charges),
        "usage": usage_by_model(Usage(c.model, c.input_tokens, c.output_tokens) for c in run.charges),
        "dollars": None if None in dollars else sum(filter(None, dollars), 0.0),
    }
    status = Status.CUT_OFF if run.cut_off else Status.OK
    score = feedback = None
    if not (error or run.failure):
        try:
            score, feedback = _score(metric, example, prediction)
        except LMError as raised:
            error = raised
    if isinstance(run.failure, Stop):
        raise run.failure
    if isinstance(error, LMError) and not (is_retryable_lm_error(error) or about_the_request(error)):
        raise error
    if isinstance(failure := run.failure or error, LMError):
        return Cell(variant, Outcome(None, status=Status.FAILED, **cost), error=failure)
    if error:
        return Cell(variant, Outcome(0.0, status=Status.BAD_FORMAT, **cost), error=error)
    return Cell(
        variant,
        Outcome(score, reader.read(prediction, inputs), status=status, **cost),
        prediction,
        None,
        trace,
        feedback,
    )


def _score(metric: Metric, example: dspy.Example, prediction: Any) -> tuple[float, str | None]:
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
    return score, getattr(result, "feedback", None)
