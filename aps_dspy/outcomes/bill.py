"""What one run cost on each model, and what it would cost at other prices."""

from typing import NamedTuple

MILLION = 1e6


class Bill(NamedTuple):
    """One model's part of a run's dollars, in steady use.

    Attributes:
        dollars: None where the price is unknown.
        price: The one that the user gave for the model, if any.
        cache_reads, cache_writes: The input tokens that come from the provider's cache, and go into it.
        cache_saving: How many input tokens' worth that takes off the bill.
    """

    dollars: float | None = None
    price: tuple[float, float] | None = None
    cache_reads: int = 0
    cache_writes: int = 0
    cache_saving: float = 0

    def at(self, price: tuple[float, float] | None, input_tokens: int, output_tokens: int) -> "Bill":
        """At this price. One that the run already had leaves the provider's own figure standing."""
        if price is None or (price := (price[0], price[1])) == self.price:
            return self
        dollars = (price[0] * (input_tokens - self.cache_saving) + price[1] * output_tokens) / MILLION
        return self._replace(dollars=dollars, price=price)
