"""One variant's try at one input, while a selector runs."""

from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback

from aps_dspy.program.streaming import HeldStream
from aps_dspy.spending.prices import Prices, parts_text, price_of, request_text, rough_tokens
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
    _requests: dict[str, tuple[dspy.BaseLM, Any]] = field(default_factory=dict)
    _costs: list[float | None] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return len(self._requests)

    @property
    def dollars(self) -> float | None:
        return None if None in self._costs else sum(filter(None, self._costs), 0.0)

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._requests[call_id] = instance, inputs.get("prompt") or ""

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if outputs is None:  # A failed request is not billed.
            return
        lm, request = self._requests[call_id]
        usage, price = getattr(outputs, "usage", None), price_of(lm, self.prices)
        read = (usage and usage.input_tokens) or rough_tokens(request_text(request))
        text = parts_text(outputs.message) if usage else str(outputs)
        written = (usage and usage.output_tokens) or rough_tokens(text)
        self._costs.append(price.of(read, written) if price else None)
