"""Bring every LM call of a compile to the meter."""

import asyncio
from functools import cache
from typing import TYPE_CHECKING, Any

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.callback import BaseCallback

from aps_dspy.dspy_internals import CLIENT_KEYS, CallResult, build_request

if TYPE_CHECKING:
    from aps_dspy.spending.meter import Meter


class Metered(dspy.BaseLM):
    """Mixed into a copy of the user's LM."""

    meter: "Meter"
    original: dspy.BaseLM

    def __call__(self, prompt: Any = None, **options: Any) -> Any:
        prompt = options.pop("request", prompt)
        if isinstance(prompt, Request):
            return self.meter.call(self, prompt, options)
        request = build_request(self, prompt, options)
        sending = {name: options[name] for name in options.keys() & {*CLIENT_KEYS, "cache", "rollout_id"}}
        count = options.get("n") or self.kwargs.get("n") or 1
        replies = [self(request, **sending | ({"cache": False} if i else {})) for i in range(count)]
        return [CallResult.native(reply, model_type=self.model_type).outputs[0] for reply in replies]

    async def acall(self, prompt: Any = None, **options: Any) -> Any:
        return await asyncio.to_thread(self, prompt, **options)

    def send(self, request: Request, **options: Any) -> Response:
        if self.engine is None:
            return asyncio.run(super().acall(request, **options))
        return super().__call__(request, **options)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Metered":
        return self.copy()


def metered(lm: dspy.BaseLM, meter: "Meter") -> Metered:
    copy = lm.copy(num_retries=0)  # DSPy's own retries can't be counted.
    copy.__class__ = _mixed(lm.__class__)
    copy.meter, copy.original = meter, lm
    return copy


class OtherCalls(BaseCallback):
    """Counts calls to an LM that could not be swapped for a metered copy, such as a metric's own judge."""

    def __init__(self, meter: "Meter") -> None:
        self.meter = meter
        self.open: dict[str, tuple[dspy.BaseLM, Any, float]] = {}

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if not isinstance(instance, Metered):
            self.meter.before_call()
            request = inputs.get("prompt") or ""
            self.open[call_id] = instance, request, self.meter.admit(instance, request)

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id in self.open:
            lm, request, held = self.open.pop(call_id)
            charge = None if outputs is None else self.meter.bill(lm, request, outputs)
            self.meter.settle(held, charge)
            if charge:
                self.meter.run.add(charge)


@cache
def _mixed(kind: type) -> type:
    return kind if issubclass(kind, Metered) else type(kind.__name__, (Metered, kind), {})
