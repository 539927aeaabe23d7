"""What a reply cost: the provider's own figure, or else its tokens at the rates that it was served on.

DSPy's own estimate is not enough. It knows no price of the user's, no region and few tiers, and it gives up
on counts that don't add up. So it supplies the rates (`prices`), and the reply is read here.
"""

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import LM15Error, Request, Response, UnknownModelError, UnsupportedFeatureError, Usage

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import resolve, select_backend
from aps_dspy.spending.prices import (
    Listing,
    ModelFacts,
    Price,
    Prices,
    Rates,
    Terms,
    parts_text,
    region_in,
    request_text,
    rough_tokens,
    tier_named,
)

# All that is read from the provider's own account of usage, in each provider's spelling.
INPUT_COUNTS = ("prompt_tokens", "input_tokens", "promptTokenCount")
OUTPUT_COUNTS = ("completion_tokens", "output_tokens", "candidatesTokenCount")
TIERS = ("service_tier", "serviceTier")
OTHER_USAGE = ("inference_geo", "speed", "cost", "is_byok", "cost_details")


class Charge(NamedTuple):
    """The bill for one reply.

    Attributes:
        dollars: None where the price is unknown.
        model: The LM that was asked.
        seconds: How long the request took on the wire, or None where that is unknown.
        cache_reads, cache_writes: The input tokens that came from the provider's cache, and went into it.
        rates: Those that the reply was served on, where they are known.
        own_price: The price that the user gave for the LM.
        stated: Whether `dollars` is the provider's own figure.
        prefix: Equal for calls that the program builds in the same way, and that may so share a cached start.
    """

    input_tokens: int
    output_tokens: int
    dollars: float | None
    model: str = ""
    seconds: float | None = None
    cache_reads: int = 0
    cache_writes: int = 0
    rates: Rates | None = None
    own_price: Price | None = None
    stated: bool = False
    prefix: int = 0

    @property
    def cache_saving(self) -> float:
        """How many input tokens' worth the cache took off the bill. Writing to it may put some on."""
        if not (self.rates and self.rates.input):
            return 0
        read, write = self.rates.cache_read / self.rates.input, self.rates.cache_write / self.rates.input
        return self.cache_reads * (1 - read) + self.cache_writes * (1 - write)


class Endpoint:
    """One model at one address: its names, its rates, and the bill for each reply.

    Args:
        lm: Any of the LMs that reach it.
        prices: The user's. Each is for plain text, on any terms. The table still says how much less or more
            a cached or spoken token costs.
        options: Those of a call, which may name another address.

    Attributes:
        provider, served_name: Whom the LM asks, and for which model.
        facts: The model's entry in DSPy's table of prices and limits. It is empty for an unknown model.
        decides: Whether it is a decision model, which writes no text.
    """

    def __init__(
        self, lm: dspy.BaseLM, prices: Prices | None = None, options: dict[str, Any] | None = None
    ) -> None:
        self.lm, self._prices, self._options = lm, prices or {}, options or {}
        self._own_price = Price(*self._prices[lm.model]) if lm.model in self._prices else None
        self.provider, _, self.served_name = lm.model.partition("/")
        self._listing: Listing | None = None
        if isinstance(lm.engine, str):  # A custom engine's name says nothing about its price.
            with suppress(UnknownModelError, UnsupportedFeatureError):
                route = resolve(lm)
                self.provider, self.served_name = route.provider, route.model
            self._listing = Listing.of(self.provider, self.served_name, lm.kwargs.get("aws_region_name"))
        self.facts: ModelFacts = self._listing.facts if self._listing else {}
        self.decides = getattr(lm, "supports_decision_requests", False) is True

    @cached_property
    def backend(self) -> Any:
        """How DSPy routes the requests. None for a custom engine."""
        try:
            return select_backend(self.lm, self._options) if isinstance(self.lm.engine, str) else None
        except LM15Error:
            return None  # The first request will say what is wrong.

    @property
    def address(self) -> str | None:
        """From the LM, or from a variable such as OPENAI_API_BASE. None is the provider's own."""
        settings = self.backend.clients if self.backend else {}
        return settings.get("api_base") or settings.get("base_url")

    def terms(self, request: Request | None = None, response: Response | None = None) -> Terms:
        """By the reply's word, or else the request's, or else the LM's settings.

        The reply comes first because a tier may be set on the account, or be denied at a busy time.
        """
        settings = self.lm.kwargs | dict(request.config.extensions or {} if request else {})
        body = (response and response.provider_data) or {}
        stated = _stated_usage(response) if response else {}
        asked_tier = request.config.service_tier if request else settings.get("service_tier")
        tiers = [body.get("service_tier"), *map(stated.get, TIERS), asked_tier]
        return Terms(
            tier=next((tier_named(tier) for tier in tiers if tier and isinstance(tier, str)), ""),
            region=str(stated.get("inference_geo") or region_in(settings, self.provider)),
            speed=str(stated.get("speed") or settings.get("speed") or ""),
            long_cache=bool(request and request.config.cache and request.config.cache.retention == "long"),
        )

    def rates(self, terms: Terms, input_tokens: int = 0, served: str = "") -> Rates | None:
        """None is unknown. `served` is the model that a reply names."""
        listing, price = self._priced_as(served)
        if not price:
            return listing.rates(terms, input_tokens) if listing else None
        listed = listing.rates(Terms(long_cache=terms.long_cache)) if listing else None
        return listed.at(price) if listed else Rates.flat(price)

    def bill(self, request: Request | None, response: Response, seconds: float | None = None) -> Charge:
        """`request` is None for a reply to a batch that an earlier process sent."""
        usage = billed_usage(request, response)
        read, written = usage.input_tokens or 0, usage.output_tokens or 0
        rates = self.rates(self.terms(request, response), read, response.model)
        stated = _stated_dollars(response)
        if stated is None and not rates:
            stated = _litellm_dollars(response)
        return Charge(
            read,
            written,
            dollars=rates.of(usage) if rates and stated is None else stated,
            model=self.lm.model,
            seconds=seconds,
            cache_reads=usage.cache_read_tokens or 0,
            cache_writes=usage.cache_write_tokens or 0,
            rates=rates,
            own_price=self._own_price,
            stated=stated is not None,
        )

    def unpriced(
        self, request: Request | None, response: Response | None = None, needed_by: str = "max_dollars"
    ) -> APSError:
        """The refusal of a setting that needs a price for this request or reply, where there is none."""
        tier = self.terms(request, response).tier
        on_tier = f" on the service tier {tier!r}" if tier else ""
        return APSError(
            f"{needed_by} needs a price for {self.lm.model}{on_tier}. Give one with `prices` or --price."
        )

    def _priced_as(self, served: str) -> tuple[Listing | None, Price | None]:
        """The entry and the user's price for the model that answered, where it is known to be another."""
        asked, own, model = self._listing, self._own_price, self.lm.model
        if not asked or served in ("", model, asked.name):
            return asked, own
        other = Listing.of_served(asked.provider, served) if asked.price() or not own else None
        named = self._prices.get(served) or self._prices.get(f"{model.partition('/')[0]}/{served}")
        is_full_name = other and other.price() == asked.price()
        if is_full_name or not (other or named):
            return asked, own
        if asked.price() or own:
            warnings.warn(f"{model} was answered by {served}, whose price is used.", stacklevel=1)
        return other, Price(*named) if named else None


def price_of(lm: dspy.BaseLM, prices: Prices | None = None) -> Price | None:
    """For plain text, on the terms that the LM asks for. None is unknown."""
    endpoint = Endpoint(lm, prices)
    rates = endpoint.rates(endpoint.terms())
    return rates and Price(rates.input, rates.output)


def require_prices(lms: Iterable[dspy.BaseLM], prices: Prices | None, needed_by: str) -> None:
    """Refuse the setting `needed_by` unless each of these LMs has a price."""
    for lm in lms:
        if not price_of(lm, prices):
            raise Endpoint(lm, prices).unpriced(None, needed_by=needed_by)


def billed_usage(request: Request | None, response: Response) -> Usage:
    """Every token that is billed. Where the server gives no count, the length of the text stands in.

    DSPy withholds counts that don't add up, as when thinking is reported on top of the reply's tokens.
    """
    usage = response.usage
    if usage.input_tokens and usage.output_tokens:
        return usage
    stated = _stated_usage(response)
    read = usage.input_tokens or _whole(
        _count(stated, INPUT_COUNTS) or rough_tokens(request_text(request or "")),
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.input_audio_tokens,
    )
    written = usage.output_tokens or _whole(
        _count(stated, OUTPUT_COUNTS) or rough_tokens(parts_text(response.message)),
        usage.reasoning_tokens,
        usage.output_audio_tokens,
    )
    if unplaced := max((usage.total_tokens or 0) - read - written, 0):
        read, written = (read + unplaced, written) if usage.output_tokens else (read, written + unplaced)
    return replace(usage, input_tokens=read, output_tokens=written, total_tokens=None)


def receipt_of(response: Response) -> dict[str, Any]:
    """The part of the provider's body that gives the same bill as all of it."""
    body, stated = response.provider_data or {}, _stated_usage(response)
    names = (*INPUT_COUNTS, *OUTPUT_COUNTS, *TIERS, *OTHER_USAGE)
    receipt = {
        "service_tier": body.get("service_tier"),
        "usage": {name: stated[name] for name in names if stated.get(name) is not None},
        "_hidden_params": (dollars := _litellm_dollars(response)) and {"response_cost": dollars},
    }
    return {name: value for name, value in receipt.items() if value}


def _stated_dollars(response: Response) -> float | None:
    """The provider's own figure. With the user's key, OpenRouter's leaves out what the vendor bills."""
    stated = _stated_usage(response)
    cost = stated.get("cost")
    dollars = _amount(_field(cost, "total_cost") if isinstance(cost, Mapping) else cost)
    if dollars is not None and stated.get("is_byok"):
        return dollars + (_amount(_field(stated.get("cost_details"), "upstream_inference_cost")) or 0)
    return dollars


def _litellm_dollars(response: Response) -> float | None:
    """LiteLLM's estimate, where it carried the request. It gives 0 for a model that it can't price."""
    return _amount(_field(_field(response.provider_data, "_hidden_params"), "response_cost")) or None


def _stated_usage(response: Response) -> Mapping[str, Any]:
    body = response.provider_data or {}
    body = body.get("response") or body  # The end of a stream from the Responses API.
    stated = _field(body, "usage") or _field(body, "usageMetadata")
    return stated if isinstance(stated, Mapping) else {}


def _whole(count: int, *parts: int | None) -> int:
    """A count that is smaller than its parts can't include them."""
    of_parts = sum(part or 0 for part in parts)
    return count + of_parts if of_parts > count else count


def _count(stated: Mapping[str, Any], names: tuple[str, ...]) -> int:
    return int(max(_amount(stated.get(name)) or 0 for name in names))


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else None


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < math.inf else None
