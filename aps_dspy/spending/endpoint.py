"""One model at one address: its names, its price, and the bill for a reply."""

from typing import Any

import dspy
from dspy.lm15 import LM15Error, Request, Response

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import select_backend
from aps_dspy.spending.billing import bill_under
from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.prices import Prices, Tariff, facts_of, provider_and_name
from aps_dspy.spending.receipt import served_terms


class Endpoint:
    """What all the LMs that reach the same model in the same way have in common.

    Attributes:
        lm: The first of those LMs.
        provider, served_name: Whom it asks, and for which model.
        facts: The model's entry in DSPy's table of prices and limits.
        backend: How DSPy routes the LM's requests. None for a custom engine.
    """

    def __init__(self, lm: dspy.BaseLM, options: dict[str, Any], prices: Prices | None) -> None:
        self.lm = lm
        self.provider, self.served_name = provider_and_name(lm)
        self.facts = facts_of(lm)
        self.tariff = Tariff(lm, prices)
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

    def bill(self, request: Request | None, response: Response) -> Charge:
        return bill_under(self.tariff, request, response)

    def unpriced(self, request: Request | None, response: Response) -> APSError:
        """The end of a run whose dollar cap can't count this reply."""
        return self.tariff.unknown(served_terms(response, self.tariff.terms(request)))
