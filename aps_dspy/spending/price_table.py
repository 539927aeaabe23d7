"""A model's entry in DSPy's table of prices and limits, and the rate for each kind of token."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from dspy.lm15 import CacheConfig, Config, Message, Request, Response, Usage

from aps_dspy.dspy_internals import estimate_cost, model_info, rate

MILLION = 1_000_000
LENGTH_STEP = 1000  # The table's rates change only at whole thousands of input tokens.
TIERS_THAT_DSPY_PRICES = ("", "priority", "flex")
# The table files some of a provider's models under a second name.
NAMESPACES = {
    "bedrock": ("bedrock", "bedrock_converse"),
    "bedrock-chat": ("bedrock", "bedrock_converse"),
    "bedrock-anthropic": ("bedrock", "bedrock_converse"),
    "cohere": ("cohere", "cohere_chat"),
    "vertex_ai": ("vertex_ai", "vertex_ai-language-models"),
}
BEDROCK_ROUTE = re.compile(r"^(converse|invoke)/")

ModelFacts = Mapping[str, Any]


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / MILLION


class Rates(NamedTuple):
    """Dollars for a million tokens of each kind."""

    input: float
    cache_read: float
    cache_write: float
    audio_input: float
    output: float
    reasoning: float
    audio_output: float

    @classmethod
    def flat(cls, price: Price) -> "Rates":
        return cls(*[price.input] * 4, *[price.output] * 3)

    def scaled(self, inputs: float, outputs: float) -> "Rates":
        return Rates(*(inputs * each for each in self[:4]), *(outputs * each for each in self[4:]))

    def at(self, price: Price) -> "Rates":
        """With this price for plain text, and the other kinds in the same proportion to it."""
        return self.scaled(price.input / self.input, price.output / self.output)

    def of(self, usage: Usage) -> float:
        """Dollars for these tokens."""
        plain = Price(self.input, self.output).of(usage.input_tokens or 0, usage.output_tokens or 0)
        differences = (
            (usage.cache_read_tokens or 0) * (self.cache_read - self.input)
            + (usage.cache_write_tokens or 0) * (self.cache_write - self.input)
            + (usage.input_audio_tokens or 0) * (self.audio_input - self.input)
            + (usage.reasoning_tokens or 0) * (self.reasoning - self.output)
            + (usage.output_audio_tokens or 0) * (self.audio_output - self.output)
        )
        return plain + differences / MILLION


class Listing(NamedTuple):
    """Where the table lists a model, if it does."""

    provider: str
    name: str

    @classmethod
    def of(cls, provider: str, name: str, aws_region: str | None = None) -> "Listing":
        name = BEDROCK_ROUTE.sub("", name)
        regional = cls(provider, f"{aws_region}/{name}")
        return regional if aws_region and regional.price else cls(provider, name)

    @property
    def facts(self) -> ModelFacts:
        """Empty for an unknown model."""
        return _facts(self)

    @property
    def price(self) -> Price | None:
        """For plain text in a short request. The table lists self-hosted models at $0, which is no price."""
        return _tier_price(self, "")

    def rates(self, input_tokens: int = 0, tier: str = "", long_cache: bool = False) -> Rates | None:
        """In a request of this length. None if the table has no price for the model, or for the tier."""
        return _rates(self, LENGTH_STEP * max(-(-input_tokens // LENGTH_STEP), 1), tier, long_cache)


@cache
def _facts(listing: Listing) -> ModelFacts:
    return model_info(*listing, namespaces=NAMESPACES.get(listing.provider))


@cache
def _tier_price(listing: Listing, tier: str) -> Price | None:
    suffix = tier and f"_{tier}"
    read, written = (rate(listing.facts, f"{side}_cost_per_token{suffix}") for side in Price._fields)
    return Price(read * MILLION, written * MILLION) if read and written else None


@cache
def _rates(listing: Listing, length: int, tier: str, long_cache: bool) -> Rates | None:
    usual, of_tier = listing.price, _tier_price(listing, tier)
    if not (usual and of_tier):
        return None
    if tier not in TIERS_THAT_DSPY_PRICES:
        rates = _rates(listing, length, "", long_cache)
        return rates and rates.scaled(of_tier.input / usual.input, of_tier.output / usual.output)
    rates = _rates_by_dspy(listing, length, tier, long_cache)
    if not long_cache:
        return rates
    # DSPy has the rate for a cache that lasts an hour, and not for one that lasts a day.
    short, day = (rate(listing.facts, f"cache_creation_input_token_cost{s}") for s in ("", "_above_12hr"))
    rates = rates or _rates(listing, length, tier, False)
    return rates._replace(cache_write=rates.cache_write * day / short) if rates and short and day else rates


def _rates_by_dspy(listing: Listing, length: int, tier: str, long_cache: bool) -> Rates | None:
    """DSPy prices whole replies. So each rate is the price of one whose tokens are all of that kind."""
    config = Config(service_tier=tier or None, cache=CacheConfig(retention="long") if long_cache else None)
    request = Request(model=listing.name, messages=(Message.user("."),), config=config)

    def dollars(output_tokens: int = 0, **kind: int) -> float | None:
        usage = Usage(input_tokens=length, output_tokens=output_tokens, **kind)
        cost: float | None = estimate_cost(
            Response(None, listing.name, Message.assistant(""), "stop", usage),
            provider=listing.provider,
            requested_model=listing.name,
            request=request,
            namespaces=NAMESPACES.get(listing.provider),
        )[0]
        return cost

    plain = dollars()
    reads = [dollars(**{f"{kind}_tokens": length}) for kind in ("cache_read", "cache_write", "input_audio")]
    writes = [dollars(length, **{f"{kind}_tokens": length}) for kind in ("reasoning", "output_audio")]
    inputs, outputs = [plain, *reads], [dollars(length), *writes]
    if plain is None or None in inputs or None in outputs:
        return None
    costs = [*(cost or 0 for cost in inputs), *((cost or 0) - plain for cost in outputs)]
    return Rates(*(round(cost * MILLION / length, 9) for cost in costs))
