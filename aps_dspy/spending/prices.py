"""What an LM's tokens cost, and how many a request or reply holds."""

import math
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import dspy
from dspy.lm15 import Request, UnknownModelError, UnsupportedFeatureError

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import rate, resolve
from aps_dspy.spending.price_table import Listing, ModelFacts, Price, Rates

BATCH_DISCOUNT = 0.5
CHARACTERS_PER_TOKEN = 4
# Providers' names for the tier that has the list price. A batch's discount is taken off that.
USUAL_TIERS = ("auto", "batch", "default", "on_demand", "standard", "standard_only", "unspecified")
RENAMED_TIERS = {"fast": "priority"}
REGIONAL_HOST = re.compile(r"(\w+)\.api\.openai\.com")
SNAPSHOT_DATE = re.compile(r"-20\d\d-?\d\d-?\d\d$")
GATEWAY_VENDORS = ("openai", "anthropic", "gemini")  # Whose models a gateway names without a prefix.

Prices = Mapping[str, tuple[float, float]]


class Terms(NamedTuple):
    """What the rates depend on, besides the model and the length of the request. "" is the usual."""

    tier: str = ""
    region: str = ""
    speed: str = ""
    long_cache: bool = False


class Tariff:
    """The rates of one LM.

    A price that the user gave is that of plain text, on any terms. The table still says how much less or
    more a cached or spoken token costs.

    Attributes:
        own_price: The user's.
        listing: None for a custom engine, whose name says nothing about its price.
    """

    def __init__(self, lm: dspy.BaseLM, prices: Prices | None) -> None:
        self.model, self._settings, self._prices = lm.model, lm.kwargs, prices or {}
        self.own_price = Price(*self._prices[lm.model]) if lm.model in self._prices else None
        self.listing = _listing_of(lm)

    def terms(self, request: Request | None = None) -> Terms:
        """Those that the request asks for, or else the LM's settings."""
        settings = self._settings | dict(request.config.extensions or {} if request else {})
        tier = request.config.service_tier if request else settings.get("service_tier")
        cache = request and request.config.cache
        return Terms(
            tier_named(tier or ""),
            region_in(settings, self.listing.provider if self.listing else ""),
            str(settings.get("speed") or ""),
            long_cache=bool(cache and cache.retention == "long"),
        )

    def rates(self, terms: Terms, input_tokens: int = 0, served: str = "") -> Rates | None:
        """None is unknown. `served` is the model that a reply names."""
        listing, price = self._priced_as(served)
        if price:
            listed = listing and listing.rates(long_cache=terms.long_cache)
            return listed.at(price) if listed else Rates.flat(price)
        if not listing or not (rates := listing.rates(input_tokens, terms.tier, terms.long_cache)):
            return None
        factor = uplift(listing.facts, terms)
        return rates.scaled(factor, factor)

    def unknown(self, terms: Terms, needed_by: str = "max_dollars") -> APSError:
        """The refusal of something that needs a rate on these terms, where there is none."""
        tier = f" on the service tier {terms.tier!r}" if terms.tier else ""
        return APSError(
            f"{needed_by} needs a price for {self.model}{tier}. Give one with `prices` or --price."
        )

    def _priced_as(self, served: str) -> tuple[Listing | None, Price | None]:
        """The entry and the user's price for the model that answered, where it is known to be another."""
        asked = self.listing
        if not asked or served in ("", self.model, asked.name):
            return asked, self.own_price
        other = _listing_like(served, asked.provider) if asked.price or not self.own_price else None
        if other and other.price == asked.price:  # The same model under its full name.
            return asked, self.own_price
        named = self._prices.get(served) or self._prices.get(f"{self.model.partition('/')[0]}/{served}")
        price = Price(*named) if named else None
        if not (other or price):
            return asked, self.own_price
        if asked.price or self.own_price:
            warnings.warn(f"{self.model} was answered by {served}, whose price is used.", stacklevel=1)
        return other, price


def price_of(lm: dspy.BaseLM, prices: Prices | None = None) -> Price | None:
    """For plain text, on the terms that the LM asks for. None is unknown."""
    tariff = Tariff(lm, prices)
    rates = tariff.rates(tariff.terms())
    return rates and Price(rates.input, rates.output)


def facts_of(lm: dspy.BaseLM) -> ModelFacts:
    """The model's entry in DSPy's table of prices and limits. It is empty for an unknown model."""
    listing = _listing_of(lm)
    return listing.facts if listing else {}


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


def uplift(facts: ModelFacts, terms: Terms) -> float:
    """By how much a region or a speed multiplies all of a model's rates."""
    by_name = facts.get("provider_specific_entry") or {}
    factors = [rate(by_name, terms.speed)]
    if terms.region not in ("", "global"):
        factors += [
            rate(by_name, terms.region),
            rate(facts, f"regional_processing_uplift_multiplier_{terms.region}"),
            rate(facts, "regional_endpoint_uplift_multiplier"),
        ]
    return math.prod(filter(None, factors))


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


def _listing_of(lm: dspy.BaseLM) -> Listing | None:
    if not isinstance(lm.engine, str):
        return None
    return Listing.of(*provider_and_name(lm), lm.kwargs.get("aws_region_name"))


def _listing_like(served: str, provider: str) -> Listing | None:
    """The priced entry for a name that a reply gives. A gateway may answer with another vendor's model."""
    vendor, _, name = served.rpartition("/")
    places = [Listing(provider, served)]
    if provider.startswith("openai"):
        places += [Listing(each, name) for each in ([vendor] if vendor else GATEWAY_VENDORS)]
    places += [place._replace(name=SNAPSHOT_DATE.sub("", place.name)) for place in places]
    return next((place for place in places if place.price), None)
