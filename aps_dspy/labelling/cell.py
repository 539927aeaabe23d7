"""Run a program once and judge the result."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import AdapterParseError, LMError

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.inputs.text import as_text, inputs_of
from aps_dspy.labelling.charged import charged
from aps_dspy.outcomes.outcome import Outcome, Status
from aps_dspy.spending.faults import Fault, fault_of
from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.run import Run
from aps_dspy.spending.stopping import Stop
from aps_dspy.student.function import call
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.call import Scoring
from aps_dspy.variants.variant import Variant

Metric = Callable[..., Any]


class Cell(NamedTuple):
    """One run: its outcome, and what the outcome table leaves out."""

    variant: Variant
    outcome: Outcome
    prediction: Any = None
    error: Exception | None = None
    trace: Sequence[Any] = ()  # DSPy's: each predictor with its inputs and outputs.
    feedback: str | None = None  # The metric's.
    exchange: tuple[Request, Response] | None = None  # The program's last LM call.
    token_limit: int | None = None  # The one that cut a reply off.
    charges: Sequence[Charge] = ()  # What was really billed for the program's calls.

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
    # What the metric's own calls add to `run` is no part of the program's outcome.
    charges, exchange, token_limit = list(run.charges), run.last_exchange, run.cut_off_at
    trace, score, feedback, answer = list(dspy.settings.trace), None, None, None
    if isinstance(error, LMError):
        run.failure = run.failure or error
    elif not charges:  # An answer that rests on no reply is the program's apology.
        run.failure = run.failure or run.too_long
    if not (error or run.failure):
        score, feedback = _judged(metric, example, prediction, run)
    if failure := run.failure:
        if isinstance(failure, Stop) or (isinstance(failure, LMError) and fault_of(failure) is Fault.FATAL):
            raise failure
        return Cell(variant, _outcome(None, None, Status.FAILED, charges), error=failure, charges=charges)
    if error:
        # Thinking may use up the token limit, and leave the adapter nothing to read.
        score, status = 0.0, Status.CUT_OFF if token_limit else Status.BAD_FORMAT
    else:
        answer, status = reader.read(prediction, inputs), Status.CUT_OFF if token_limit else Status.OK
    outcome = _outcome(score, answer, status, charges)
    return Cell(variant, outcome, prediction, error, trace, feedback, exchange, token_limit, charges)


def _outcome(score: float | None, answer: str | None, status: Status, charges: Sequence[Charge]) -> Outcome:
    return charged(Outcome(score, answer, status=status), charges)


def _judged(
    metric: Metric, example: dspy.Example, prediction: Any, run: Run
) -> tuple[float | None, str | None]:
    """The score and the feedback. If a judge gave no verdict, `run.failure` says why."""
    verdict: tuple[float | None, str | None] = None, None
    run.too_long = None
    try:
        verdict = _score(metric, example, prediction)
    except (AdapterParseError, LMError) as error:
        run.failure = run.failure or error
    except Exception:
        if not (run.failure or run.too_long):  # Otherwise the metric only tripped over its judge's failure.
            raise
    run.failure = run.failure or run.too_long
    return verdict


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
