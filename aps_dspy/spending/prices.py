"""What tokens cost, and how many a request or reply holds."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Request, UnknownModelError, UnsupportedFeatureError

from aps_dspy.dspy_internals import model_info, rate, resolve

BATCH_DISCOUNT = 0.5
CHARACTERS_PER_TOKEN = 4
# A rate in DSPy's table, such as "input_cost_per_token_above_200k_tokens_priority".
TOKEN_RATE = re.compile(r"(input|output)_cost_per_token(?:_above_(\d+)k_tokens)?(_priority)?")

Prices = Mapping[str, tuple[float, float]]
ModelFacts = Mapping[str, Any]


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
    facts = facts_of(lm)
    per_input, per_output = rate(facts, "input_cost_per_token"), rate(facts, "output_cost_per_token")
    if not per_input or not per_output:  # The table lists self-hosted models at $0, which is no price.
        return None
    return Price(per_input * 1e6, per_output * 1e6)


class Tariff:
    """A model's price together with the surcharges that DSPy's table lists for it.

    Those are for long inputs, priority service, audio, and writing to the provider's prompt cache.
    Discounts are left out, so a bill may be lower than this says, but not higher.
    """

    def __init__(self, base: Price, facts: ModelFacts) -> None:
        self.base = base
        self._facts = facts
        self._rates = [match for name in facts if (match := TOKEN_RATE.fullmatch(name))]

    @classmethod
    def of(cls, lm: dspy.BaseLM, prices: Prices | None) -> "Tariff | None":
        """None if the price is unknown. A price that the user gave has no surcharges."""
        base = price_of(lm, prices)
        return base and cls(base, {} if prices and lm.model in prices else facts_of(lm))

    def price(self, input_tokens: float, priority: bool = False) -> Price:
        """For text, in a request of this length."""
        highest = self.base._asdict()
        for match in self._rates:
            side, thousands, needs_priority = match.groups()
            if input_tokens > 1000 * int(thousands or 0) and (priority or not needs_priority):
                highest[side] = max(highest[side], self._listed(match.string))
        return Price(**highest)

    def surcharge(
        self, audio_in: float = 0, audio_out: float = 0, cache_writes: float = 0, long_cache: bool = False
    ) -> float:
        """Dollars for tokens of these kinds, on top of their price as text."""
        cache_rate = "cache_creation_input_token_cost" + ("_above_1hr" if long_cache else "")
        return (
            audio_in * max(self._listed("input_cost_per_audio_token") - self.base.input, 0)
            + audio_out * max(self._listed("output_cost_per_audio_token") - self.base.output, 0)
            + cache_writes * max(self._listed(cache_rate) - self.base.input, 0)
        ) / 1e6

    def _listed(self, name: str) -> float:
        return (rate(self._facts, name) or 0) * 1e6


def facts_of(lm: dspy.BaseLM) -> ModelFacts:
    """The model's entry in DSPy's table of prices and limits. It is empty for an unknown model."""
    return _facts(*provider_and_name(lm)) if isinstance(lm.engine, str) else {}


def provider_and_name(lm: dspy.BaseLM) -> tuple[str, str]:
    """The provider, and the name under which it is asked for the model."""
    if isinstance(lm.engine, str):
        try:
            route = resolve(lm)
            return route.provider, route.model
        except (UnknownModelError, UnsupportedFeatureError):
            pass
    provider, _, name = lm.model.partition("/")
    return provider, name


def request_text(request: Request | str, separator: str = "") -> str:
    if isinstance(request, str):
        return request
    system = request.system if isinstance(request.system, str) else ""
    return separator.join([system, *(parts_text(message) for message in request.messages)])


def parts_text(message: Any) -> str:
    return "".join(getattr(part, "text", None) or "" for part in message.parts)


def rough_tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


@cache
def _facts(provider: str, model: str) -> ModelFacts:
    return model_info(provider, model)
