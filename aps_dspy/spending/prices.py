"""What tokens cost: a model's entry in DSPy's table, and the rate for each kind of token."""

import math
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from dspy.lm15 import CacheConfig, Config, Message, Request, Response, Usage

from aps_dspy.dspy_internals import estimate_cost, model_info, rate

MILLION = 1_000_000
BATCH_DISCOUNT = 0.5
CHARACTERS_PER_TOKEN = 4
LENGTH_STEP = 1000  # The table's rates change only at whole thousands of input tokens.

# Providers' names for the tier that has the list price. A batch's discount is taken off that.
USUAL_TIERS = ("auto", "batch", "default", "on_demand", "standard", "standard_only", "unspecified")
RENAMED_TIERS = {"fast": "priority"}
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
REGIONAL_HOST = re.compile(r"(\w+)\.api\.openai\.com")
SNAPSHOT_DATE = re.compile(r"-20\d\d-?\d\d-?\d\d$")
GATEWAY_VENDORS = ("openai", "anthropic", "gemini")  # Whose models a gateway names without a prefix.

Prices = Mapping[str, tuple[float, float]]  # The user's, by the name of an LM.
ModelFacts = Mapping[str, Any]

_model_info = cache(model_info)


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


class Terms(NamedTuple):
    """What the rates depend on, besides the model and the length of the request. "" is the usual."""

    tier: str = ""
    region: str = ""
    speed: str = ""
    long_cache: bool = False


class Listing(NamedTuple):
    """Where the table lists a model, if it does."""

    provider: str
    name: str

    @classmethod
    def of(cls, provider: str, name: str, aws_region: str | None = None) -> "Listing":
        """For the model that a request asks for."""
        name = BEDROCK_ROUTE.sub("", name)
        regional = cls(provider, f"{aws_region}/{name}")
        return regional if aws_region and regional.price() else cls(provider, name)

    @classmethod
    def of_served(cls, provider: str, served: str) -> "Listing | None":
        """For the model that a reply names, if it has a price. A gateway may serve another vendor's."""
        vendor, _, name = served.rpartition("/")
        listings = [cls(provider, served)]
        if provider.startswith("openai"):
            listings += [cls(each, name) for each in ([vendor] if vendor else GATEWAY_VENDORS)]
        listings += [cls(each.provider, SNAPSHOT_DATE.sub("", each.name)) for each in listings]
        return next((listing for listing in listings if listing.price()), None)

    @property
    def facts(self) -> ModelFacts:
        """Empty for an unknown model."""
        return _model_info(self.provider, self.name, namespaces=NAMESPACES.get(self.provider))

    def price(self, tier: str = "") -> Price | None:
        """For plain text in a short request. The table lists self-hosted models at $0, which is no price."""
        suffix = tier and f"_{tier}"
        read, written = (rate(self.facts, f"{side}_cost_per_token{suffix}") for side in Price._fields)
        return Price(read * MILLION, written * MILLION) if read and written else None

    def rates(self, terms: Terms, input_tokens: int = 0) -> Rates | None:
        """In a request of this length. None if the table has no price for the model, or for the tier."""
        usual, of_tier = self.price(), self.price(terms.tier)
        length = LENGTH_STEP * max(math.ceil(input_tokens / LENGTH_STEP), 1)
        tier = terms.tier if terms.tier in TIERS_THAT_DSPY_PRICES else ""
        rates = _dspy_rates(self, length, tier, terms.long_cache) or _dspy_rates(self, length, tier, False)
        if not (usual and of_tier and rates):
            return None
        if terms.long_cache:  # DSPy has the rate for a cache of an hour, and not for one of a day.
            short = rate(self.facts, "cache_creation_input_token_cost")
            day = rate(self.facts, "cache_creation_input_token_cost_above_12hr")
            if short and day:
                rates = rates._replace(cache_write=rates.cache_write * day / short)
        if tier != terms.tier:
            rates = rates.scaled(of_tier.input / usual.input, of_tier.output / usual.output)
        uplift = self._uplift(terms)
        return rates.scaled(uplift, uplift)

    def _uplift(self, terms: Terms) -> float:
        """By how much a region or a speed multiplies all of the model's rates."""
        by_name = self.facts.get("provider_specific_entry") or {}
        factors = [rate(by_name, terms.speed)]
        if terms.region not in ("", "global"):
            factors += [
                rate(by_name, terms.region),
                rate(self.facts, f"regional_processing_uplift_multiplier_{terms.region}"),
                rate(self.facts, "regional_endpoint_uplift_multiplier"),
            ]
        return math.prod(filter(None, factors))


def tier_named(name: str) -> str:
    """As the table spells it."""
    name = name.lower()
    return "" if name in USUAL_TIERS else RENAMED_TIERS.get(name, name)


def region_in(settings: Mapping[str, Any], provider: str) -> str:
    """OpenAI has an address for each region. Vertex and Anthropic have a setting."""
    if provider.startswith("vertex"):
        return str(settings.get("vertex_location") or os.environ.get("VERTEXAI_LOCATION", ""))
    address = settings.get("api_base") or settings.get("base_url")
    if not address and provider.startswith("openai"):
        address = os.environ.get("OPENAI_API_BASE") or os.environ.get("OPENAI_BASE_URL")
    host = address and REGIONAL_HOST.fullmatch(urlsplit(address).netloc)
    return host[1] if host else str(settings.get("inference_geo") or "")


def request_text(request: Request | str, separator: str = "") -> str:
    """The system message and every turn, without attachments."""
    if isinstance(request, str):
        return request
    system = request.system if isinstance(request.system, str) else ""
    return separator.join([system, *(parts_text(message) for message in request.messages)])


def parts_text(message: Any) -> str:
    return "".join(getattr(part, "text", None) or "" for part in message.parts)


def rough_tokens(text: str) -> int:
    """For an estimate, or where a server gives no count."""
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


@cache
def _dspy_rates(listing: Listing, length: int, tier: str, long_cache: bool) -> Rates | None:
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
