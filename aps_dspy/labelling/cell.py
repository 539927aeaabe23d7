"""Run a program once, and turn the result into an outcome."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError, LMError

from aps_dspy.answers.certainty import certainty_of
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.inputs.view import as_text, inputs_of, outputs_of
from aps_dspy.outcomes.outcome import Bill, Outcome, PassedOver, Status, Usage
from aps_dspy.spending.billing import Charge
from aps_dspy.spending.faults import Fault, Stop, fault_of, is_empty, is_outage, is_refusal
from aps_dspy.spending.logprobs import WANTS_LOGPROBS
from aps_dspy.spending.meter import Run
from aps_dspy.spending.spend import in_steady_use, total_dollars
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.classifier import StrangeInputError
from aps_dspy.variants.predictor import Scoring
from aps_dspy.variants.student import call, holds_tools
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
        fields = (
            list(outputs_of(self.prediction).values()) if isinstance(self.prediction, dspy.Example) else []
        )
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
    wants_logprobs: bool = False,
) -> Cell:
    """A passing fault is missing data. A refusal, or a reply that can't be read, is wrong.

    Other errors are raised.
    """
    inputs, prediction, error = inputs_of(example), None, None
    try:
        asking = dspy.context(**{WANTS_LOGPROBS: wants_logprobs})
        with asking, bindings.applying(variant, inputs, scoring) as program:
            prediction = call(program, **inputs)
    except StrangeInputError as raised:
        return Cell(variant, charged(Outcome(0.0, answered=False), []), error=raised)
    except (AdapterParseError, LMError, ValueError) as raised:
        # A ValueError after a reply is the program failing to read it, as ReAct and int() do.
        if isinstance(raised, APSError) or (isinstance(raised, ValueError) and not run.charges):
            raise
        error = raised
    # What the metric's own calls add to `run` is no part of the program's outcome.
    charges, exchange, token_limit = list(run.charges), run.last_exchange, run.cut_off_at
    outcome = charged(Outcome(None, status=Status.FAILED), charges)
    trace, answered, feedback = list(dspy.settings.trace), error is None, None
    if isinstance(error, LMError) and not is_refusal(error):
        run.failure = run.failure or error
    elif run.refusals and not exchange:  # An answer that rests on no reply is the program's apology.
        error = run.refusals[-1]

    score = 0.0
    if answered and not run.failure:
        score, feedback = _judged(metric, example, prediction, run, is_apology=error is not None)
    if failure := run.failure:
        if isinstance(failure, Stop) or (isinstance(failure, LMError) and fault_of(failure) is Fault.FATAL):
            raise failure
        return Cell(variant, outcome, error=failure, charges=charges)
    vote, last_reply = None if error else reader.read(prediction, inputs), exchange[1] if exchange else None
    outcome = replace(
        outcome,
        score=score,
        answer=vote,
        certainty=certainty_of(prediction, vote, reader, last_reply),
        status=_status(error, token_limit),
        answered=answered,
        passed_over=passed_over(error, program, last_reply) if error else None,
    )
    return Cell(variant, outcome, prediction, error, trace, feedback, exchange, token_limit, charges)


def _status(error: Exception | None, token_limit: int | None) -> Status:
    if is_refusal(error):
        return Status.REFUSED
    if token_limit:  # Thinking may use up the limit, and leave the adapter nothing to read.
        return Status.CUT_OFF
    return Status.BAD_FORMAT if error else Status.OK


class _Verdicts(BaseCallback):
    """Notices a judge's reply that could not be read, even if the metric catches the error."""

    def __init__(self) -> None:
        self._asked: dict[str, tuple[str, ...]] = {}
        # By the fields that were asked for, so that a retry which succeeds mends the failure.
        self._errors: dict[tuple[str, ...], BaseException | None] = {}

    @property
    def unreadable(self) -> AdapterParseError | None:
        return next((error for error in self._errors.values() if isinstance(error, AdapterParseError)), None)

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if isinstance(instance, dspy.Predict):
            self._asked[call_id] = tuple(instance.signature.output_fields)

    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id in self._asked:
            self._errors[self._asked[call_id]] = exception


def _judged(
    metric: Metric, example: dspy.Example, prediction: Any, run: Run, is_apology: bool
) -> tuple[float, str | None]:
    """The score and the feedback. If a judge gave no verdict, `run.failure` says why."""
    verdicts, bug = _Verdicts(), None
    verdict: tuple[float, str | None] = 0.0, None
    run.refusals = []
    try:
        with dspy.context(callbacks=[*dspy.settings.callbacks, verdicts]):
            verdict = _score(metric, example, prediction)
    except (AdapterParseError, LMError) as error:
        run.failure = run.failure or error
    except Exception as error:
        bug = error
    run.failure = run.failure or next(iter(run.refusals), None) or verdicts.unreadable
    if bug and not (run.failure or is_apology):  # Otherwise the metric only tripped over a failure.
        raise bug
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


def passed_over(error: BaseException, program: dspy.Module, last_reply: Response | None) -> PassedOver | None:
    """The variants that would fail as this run of `program` did. None means that no stand-in is asked.

    A compile records this and the served program acts on it, so that a replay does what serving would.
    """
    if isinstance(error, AdapterParseError):
        # A reply that can't be read is a wrong answer. An empty one is no answer.
        return "model" if last_reply and is_empty(last_reply) else None
    if not isinstance(error, LMError):
        return "program"
    if is_outage(error):
        return "model"
    # Another prompt may get through, but is no reason to repeat what the tools have done.
    return None if last_reply and holds_tools(program) else "variant"


def charged(outcome: Outcome, charges: Sequence[Charge]) -> Outcome:
    """The outcome with the calls, tokens, dollars and seconds of these charges."""
    by_model: dict[str, list[Charge]] = {}
    for charge in charges:
        if charge.model:  # A request that was refused has no bill.
            by_model.setdefault(charge.model, []).append(charge)
    usage, bills = tuple(map(_usage, by_model.values())), tuple(map(_bill, by_model.values()))
    times = [charge.seconds for charge in charges]
    return replace(
        outcome,
        calls=len(charges),
        input_tokens=sum(used.input_tokens for used in usage),
        output_tokens=sum(used.output_tokens for used in usage),
        dollars=total_dollars([bill.dollars for bill in bills]),
        seconds=None if None in times else sum(filter(None, times), 0.0),
        usage=usage,
        bills=bills,
    )


def _usage(charges: Sequence[Charge]) -> Usage:
    return Usage(
        charges[0].model,
        sum(charge.input_tokens for charge in charges),
        sum(charge.output_tokens for charge in charges),
    )


def _bill(charges: Sequence[Charge]) -> Bill:
    price = charges[0].own_price
    return Bill(
        total_dollars([charge.dollars for charge in charges]),
        price and (price.input, price.output),
        sum(charge.cache_reads for charge in charges),
        sum(charge.cache_writes for charge in charges),
        sum(charge.cache_saving for charge in charges),
    )


def steadily_priced(rows: Sequence[Sequence[Cell]]) -> list[list[Cell]]:
    """Outcomes get the costs of steady use where the provider's cache was cold. `charges` stay real."""
    steady = iter(in_steady_use([(cell.variant, cell.charges) for row in rows for cell in row]))

    def priced(cell: Cell) -> Cell:
        charges = next(steady)
        return cell if charges == cell.charges else cell._replace(outcome=charged(cell.outcome, charges))

    return [[priced(cell) for cell in row] for row in rows]
