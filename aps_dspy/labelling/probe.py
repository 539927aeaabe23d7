"""Find the LM calls that a program or a metric would make, without sending any."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, TypeVar, get_args

import dspy
from dspy.lm15 import Message, Request, Response, Usage

from aps_dspy.dspy_internals import CallResult, PreparedCall, build_request
from aps_dspy.inputs.text import as_text, inputs_of
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.labelling.lm_references import References
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.interception import intercepting
from aps_dspy.student.function import call

PROBING = "aps_probing"
MOST_CALLS = 20  # Made-up replies could keep a loop going for ever.

T = TypeVar("T")


class PlannedCall(NamedTuple):
    lm: dspy.BaseLM
    request: Request


def metric_calls(metric: Metric, example: dspy.Example) -> list[PlannedCall]:
    """The LM calls that a metric makes to score one prediction.

    A metric that refers to no LM or DSPy module is not run at all. Another is run on made-up predictions,
    and its LM calls get made-up replies.
    """
    references = References.of(metric)
    if not references.may_call_lm:
        return []
    if references.uses_threads:  # Its calls there would really be sent, so one to each LM is assumed.
        return [PlannedCall(lm, build_request(lm, as_text(example.toDict()))) for lm in references.lms]
    # A metric may ask its judge only about a wrong answer, or only about a right one.
    right = dspy.Prediction(**example.labels())
    wrong = dspy.Prediction(**dict.fromkeys(["answer", *example.labels()], "another answer"))
    tries = [
        _calls_of(functools.partial(adapted(metric), example, guess), example) for guess in (right, wrong)
    ]
    return max(tries, key=len)


def calls_made(program: dspy.Module, example: dspy.Example, metric: Metric) -> int:
    """Of a program and its metric together. Every predictor is answered with the example's labels."""
    return len(_calls_of(lambda: metric(example, call(program, **inputs_of(example))), example))


def without_lm(work: Callable[[], T]) -> T | None:
    """What `work` returns, or None if it tries to call an LM. That call is not sent."""
    asked = []

    def refuse(lm: dspy.BaseLM, call: PreparedCall) -> CallResult:
        asked.append(lm)
        raise Stop

    with intercepting(refuse), _unseen(), suppress(Stop):
        result = work()
        return None if asked else result  # The work may have caught even `Stop`.
    return None


def is_probing() -> bool:
    return bool(dspy.settings.get(PROBING))


def _calls_of(work: Callable[[], Any], example: dspy.Example) -> list[PlannedCall]:
    calls: list[PlannedCall] = []
    formatter = dspy.settings.adapter or dspy.XMLAdapter()

    def note(lm: dspy.BaseLM, request: Request, samples: int) -> None:
        calls.extend([PlannedCall(lm, request)] * samples)
        if len(calls) >= MOST_CALLS:
            raise Stop

    def answer_predictor(
        lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Any, demos: Any, inputs: Any
    ) -> list[dict[str, Any]]:
        prompt: Any = str(inputs)
        with suppress(Exception):  # The adapter may not suit this signature, and a rough size will do.
            prompt = formatter.format(signature, demos, inputs)
        note(lm, build_request(lm, prompt, lm_kwargs), lm_kwargs.get("n") or lm.kwargs.get("n") or 1)
        fields = signature.output_fields
        return [{name: example.get(name, _made_up(field.annotation)) for name, field in fields.items()}]

    def answer_request(lm: dspy.BaseLM, asked: PreparedCall) -> CallResult:
        note(lm, asked.request, asked.n)
        return CallResult.native(Response(None, lm.model, Message.assistant("1"), "stop", Usage()))

    # A made-up reply may well break the code that reads it. Only the calls until then matter.
    with (
        intercepting(answer_request),
        _unseen(),
        dspy.context(adapter=answer_predictor),
        suppress(Exception, Stop),
    ):
        work()
    return calls


def _unseen() -> AbstractContextManager[None]:
    return dspy.context(trace=[], callbacks=[], disable_history=True, usage_tracker=None, **{PROBING: True})


def _made_up(annotation: Any) -> Any:
    if annotation in (bool, int, float):
        return annotation(1)
    choices = [choice for choice in get_args(annotation) if isinstance(choice, str | int)]
    return choices[0] if choices else "1"
