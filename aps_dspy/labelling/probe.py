"""Find the LM calls that a program or a metric would make, without sending any.

It is run with its calls intercepted. That can't reach threads of its own, so its references are read first.
"""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import islice
from types import CodeType, ModuleType
from typing import Any, NamedTuple, TypeVar, get_args

import dspy
from dspy.lm15 import Message, Request, Response, Usage

from aps_dspy.dspy_internals import CallResult, PreparedCall, build_request
from aps_dspy.inputs.view import as_text, inputs_of
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.interception import intercepting
from aps_dspy.variants.student import call

PROBING = "aps_probing"
MOST_CALLS = 20  # Made-up replies could keep a loop going for ever.

T = TypeVar("T")

LM_NAMES = frozenset({"LM", "lm", "Predict", "ChainOfThought"})
THREAD_NAMES = frozenset({"ThreadPoolExecutor", "ThreadPool", "Thread", "submit", "run_in_executor"})
# A metric may refer to a whole data set, so the search is kept short.
MOST_OBJECTS = 2000
MOST_ITEMS = 20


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


@dataclass(frozen=True)
class References:
    """What can be reached from a function's code, globals and attributes.

    Attributes:
        lms: The LMs among them, or else the configured one if it may call an LM at all.
        may_call_lm: Whether it refers to an LM or a DSPy module.
        uses_threads: Whether it has threads of its own, which don't inherit DSPy's context.
    """

    lms: tuple[dspy.BaseLM, ...]
    may_call_lm: bool
    uses_threads: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "References":
        values = _reachable(function)
        names = set[str]().union(*(_names_in(v.__code__) for v in values if inspect.isfunction(v)))
        lms = [value for value in values if isinstance(value, dspy.BaseLM)]
        kinds = [value if inspect.isclass(value) else type(value) for value in values]
        may_call_lm = bool(LM_NAMES & names) or any(issubclass(k, dspy.BaseLM | dspy.Module) for k in kinds)
        if may_call_lm and not lms and dspy.settings.lm:
            lms = [dspy.settings.lm]
        uses_threads = bool(THREAD_NAMES & names) or any(issubclass(kind, Executor) for kind in kinds)
        return cls(tuple(lms), may_call_lm, uses_threads)


def _reachable(function: Callable[..., Any]) -> list[Any]:
    """Breadth first, so that what is left out of a large search is what lies furthest away."""
    waiting, seen = deque[Any]([function]), {id(function): function}
    while waiting and len(seen) < MOST_OBJECTS:
        for other in _referred_to_by(waiting.popleft()):
            if id(other) not in seen and not isinstance(other, str | int | float):
                seen[id(other)] = other
                waiting.append(other)
    return list(seen.values())


def _referred_to_by(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, dspy.BaseLM):
        return
    elif isinstance(value, dspy.Module):
        yield from (predictor.lm for predictor in value.predictors())
        yield from (part for part in vars(value).values() if isinstance(part, dspy.BaseLM))
        yield getattr(type(value), "forward", None) if _is_users(type(value)) else None
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, dict | list | tuple):
        yield from islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
    elif inspect.isfunction(value):
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is not filled yet.
                yield cell.cell_contents
        yield from (value.__defaults__, value.__kwdefaults__)
        names = _names_in(value.__code__) if _is_users(value) else set()
        for used in (value.__globals__[name] for name in names & value.__globals__.keys()):
            # Of a module, only the attributes that the function names.
            yield [vars(used)[name] for name in names & vars(used).keys()] if inspect.ismodule(used) else used
    elif not isinstance(value, ModuleType):
        yield inspect.getattr_static(value, "__wrapped__", None)
        if _is_users(value if inspect.isclass(value) else type(value)):
            with suppress(Exception):  # pydantic's stand-ins raise their own error for a missing attribute.
                yield from vars(value).values()
            yield value.__bases__ if inspect.isclass(value) else type(value)


def _is_users(definition: Any) -> bool:
    package = (definition.__module__ or "").partition(".")[0]
    return package not in {*sys.stdlib_module_names, "aps_dspy", "dspy"} - {"__main__", "test"}


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
