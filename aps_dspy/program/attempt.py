"""One variant's try at one input, while a selector runs."""

from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.lm15 import Message, Request, Response, Usage
from dspy.utils.callback import BaseCallback

from aps_dspy.program.streaming import HeldStream
from aps_dspy.spending.billing import bill
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import total_dollars
from aps_dspy.variants.variant import Variant


@dataclass(eq=False)
class Attempt(BaseCallback):
    """It is also the DSPy callback that counts and prices its own LM calls."""

    variant: Variant
    prices: Prices
    prediction: Any = None
    error: Exception | None = None
    trace: list[Any] = field(default_factory=list)
    stream: HeldStream | None = None
    merged: bool = False  # It stands for the merge of several attempts, and has no trace or stream.
    failed_lm: dspy.BaseLM | None = None  # The last whose request failed.
    _requests: dict[str, tuple[dspy.BaseLM, Any]] = field(default_factory=dict)
    _costs: list[float | None] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return len(self._requests)

    @property
    def dollars(self) -> float | None:
        return total_dollars(self._costs)

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._requests[call_id] = instance, inputs.get("prompt") or ""

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        lm, request = self._requests[call_id]
        if outputs is None:  # A failed request is not billed.
            self.failed_lm = lm
            return
        if not isinstance(outputs, Response):  # The LM was called with plain text, and gave only text back.
            request = Request(model=lm.model, messages=(Message.user(request or " "),))
            outputs = Response(None, lm.model, Message.assistant(str(outputs)), "stop", Usage())
        self._costs.append(bill(lm, request or None, outputs, self.prices).dollars)
