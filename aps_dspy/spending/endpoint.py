"""One model at one address: its names, its price, and the bill for a reply."""

from typing import Any

import dspy
from dspy.lm15 import LM15Error, Request, Response

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import select_backend
from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.prices import (
    Prices,
    Tariff,
    facts_of,
    parts_text,
    provider_and_name,
    request_text,
    rough_tokens,
)


class Endpoint:
    """What all the LMs that reach the same model in the same way have in common.

    Attributes:
        lm: The first of those LMs.
        provider, served_name: Whom it asks, and for which model.
        facts: The model's entry in DSPy's table of prices and limits.
        tariff: None if the price is unknown.
        backend: How DSPy routes the LM's requests. None for a custom engine.
    """

    def __init__(self, lm: dspy.BaseLM, options: dict[str, Any], prices: Prices | None) -> None:
        self.lm = lm
        self.provider, self.served_name = provider_and_name(lm)
        self.facts = facts_of(lm)
        self.tariff = Tariff.of(lm, prices)
        try:
            self.backend = select_backend(lm, options) if isinstance(lm.engine, str) else None
        except LM15Error:
            self.backend = None  # The first request will say what is wrong.

    @staticmethod
    def key(lm: dspy.BaseLM, options: dict[str, Any]) -> tuple[Any, ...]:
        """Equal for calls that go to the same endpoint."""
        engine = lm.engine if isinstance(lm.engine, str) else id(lm.engine or lm.async_engine)
        settings = lm.kwargs | options
        return lm.model, engine, lm.model_type, settings.get("api_base"), settings.get("base_url")

    @property
    def address(self) -> str | None:
        """From the LM, or from a variable such as OPENAI_API_BASE. None is the provider's own."""
        settings = self.backend.clients if self.backend else {}
        return settings.get("api_base") or settings.get("base_url")

    def required_tariff(self) -> Tariff:
        if not self.tariff:
            raise APSError(
                f"max_dollars needs a price for {self.lm.model}. Give one with `prices` or --price."
            )
        return self.tariff

    def bill(self, request: Request | None, response: Response) -> Charge:
        return bill(self.lm.model, self.tariff, request, response)


def bill(model: str, tariff: Tariff | None, request: Request | None, response: Response) -> Charge:
    """By the server's token counts, or by the length of the text where it gives none."""
    usage = response.usage
    read = usage.input_tokens or rough_tokens(request_text(request or ""))
    written = usage.output_tokens or rough_tokens(parts_text(response.message))
    if not tariff:
        return Charge(read, written, None, model)
    dollars = tariff.price(read, is_priority(request)).of(read, written)
    if usage.input_audio_tokens or usage.output_audio_tokens or usage.cache_write_tokens:
        dollars += tariff.surcharge(
            audio_in=usage.input_audio_tokens or 0,
            audio_out=usage.output_audio_tokens or 0,
            cache_writes=usage.cache_write_tokens or 0,
            long_cache=caches_for_long(request),
        )
    return Charge(read, written, dollars, model)


def is_priority(request: Request | None) -> bool:
    return request is not None and request.config.service_tier == "priority"


def caches_for_long(request: Request | None) -> bool:
    return bool(request and request.config.cache and request.config.cache.retention == "long")
