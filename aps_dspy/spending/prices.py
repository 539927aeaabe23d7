"""What tokens cost, and how many a request or reply holds."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Request, UnknownModelError

from aps_dspy.dspy_internals import model_info, rate, resolve

BATCH_DISCOUNT = 0.5
CHARACTERS_PER_TOKEN = 4

Prices = Mapping[str, tuple[float, float]]


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


def price_of(lm: dspy.BaseLM, prices: Prices | None = None) -> Price | None:
    """The user's price for this model, or else its list price in DSPy's table. None is unknown."""
    if prices and lm.model in prices:
        return Price(*prices[lm.model])
    if not isinstance(lm.engine, str):
        return None
    try:
        route = resolve(lm)
    except UnknownModelError:
        return _listed(*lm.model.partition("/")[::2])
    return _listed(route.provider, route.model)


def request_text(request: Request | str) -> str:
    if isinstance(request, str):
        return request
    system = request.system if isinstance(request.system, str) else ""
    return system + "".join(parts_text(message) for message in request.messages)


def parts_text(message: Any) -> str:
    return "".join(getattr(part, "text", None) or "" for part in message.parts)


def rough_tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


@cache
def _listed(provider: str, model: str) -> Price | None:
    info = model_info(provider, model)
    per_input, per_output = rate(info, "input_cost_per_token"), rate(info, "output_cost_per_token")
    if not per_input or not per_output:  # The table lists self-hosted models at $0, which is no price.
        return None
    return Price(per_input * 1e6, per_output * 1e6)
