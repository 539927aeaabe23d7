"""The provider's bill for one reply."""

import dspy
from dspy.lm15 import Request, Response

from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.prices import Prices, Tariff
from aps_dspy.spending.receipt import billed_usage, litellm_dollars, served_terms, stated_dollars


def bill(
    lm: dspy.BaseLM, request: Request | None, response: Response, prices: Prices | None = None
) -> Charge:
    """What the provider says that the reply cost, or else its tokens at the rates that it was served on."""
    return bill_under(Tariff(lm, prices), request, response)


def bill_under(tariff: Tariff, request: Request | None, response: Response) -> Charge:
    """The same, for a caller that keeps the LM's tariff."""
    usage = billed_usage(request, response)
    read, written = usage.input_tokens or 0, usage.output_tokens or 0
    rates = tariff.rates(served_terms(response, tariff.terms(request)), read, response.model)
    stated = stated_dollars(response)
    if stated is None and not rates:
        stated = litellm_dollars(response)
    return Charge(
        read,
        written,
        dollars=rates.of(usage) if rates and stated is None else stated,
        model=tariff.model,
        cache_reads=usage.cache_read_tokens or 0,
        cache_writes=usage.cache_write_tokens or 0,
        rates=rates,
        own_price=tariff.own_price,
        stated=stated is not None,
    )
