"""What happened when one input was run under one variant, and what it cost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from aps_dspy.answers.certainty import UNKNOWN, Certainty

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


# Who is passed over after a failure: that variant, those on its model, or those of its program.
PassedOver = Literal["variant", "model", "program"]

Prices = Mapping[str, tuple[float, float]]


class Status(StrEnum):
    """How a run ended. Only the first four have a score."""

    OK = "ok"
    CUT_OFF = "cut_off"  # A reply hit the token limit; it is scored as it stands.
    BAD_FORMAT = "bad_format"  # The adapter could not read the reply: a wrong answer.
    REFUSED = "refused"  # The model refuses this request, as too long or flagged, and would again.
    FAILED = "failed"  # A fault that may pass, or a judge's: missing data, never a label.
    NOT_RUN = "not_run"  # Nothing is known, not even that it would fail.


class Usage(NamedTuple):
    """The tokens that one run spent on one model."""

    model: str
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True)
class Outcome:
    """One run of the program. `Outcome(score=None)` is a cell that was not run.

    Attributes:
        score: The metric's value.
        answer: What the run votes for. None abstains.
        output_tokens, input_tokens, calls: Totals over the run's LM calls, without the metric's own.
        dollars: What the provider would charge for them in steady use, or None where a price is unknown.
        usage: The tokens by model, from which the run can be priced again.
        seconds: How long the requests that were answered took, without waits and retries. None is unknown.
        bills: For each entry of `usage`, its dollars and its use of the provider's cache.
        answered: Whether the run gave a prediction. One that gave none has the lowest score.
        passed_over: The variants that a selector gives up on after this run, to ask a stand-in.
        certainty: How sure the variant itself was of its answer. A plain number will do.
        run: The example and the prediction, while a compile needs them. They are never stored.
    """

    score: float | None
    answer: str | None = None
    output_tokens: int = 0
    input_tokens: int = 0
    calls: int = 1
    status: Status = Status.OK
    dollars: float | None = None
    usage: tuple[Usage, ...] = ()
    seconds: float | None = field(default=None, compare=False)  # Equal runs never take equally long.
    bills: tuple[Bill, ...] = ()
    answered: bool = True
    passed_over: PassedOver | None = None
    certainty: Certainty = UNKNOWN
    run: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.certainty, Certainty):
            object.__setattr__(self, "certainty", Certainty(self.certainty))
        if self.status == Status.BAD_FORMAT:
            object.__setattr__(self, "answered", False)
        if self.score is None and self.status != Status.FAILED:
            object.__setattr__(self, "status", Status.NOT_RUN)

    @property
    def was_run(self) -> bool:
        return self.status != Status.NOT_RUN

    def priced(self, prices: Prices, usual: Prices) -> "Outcome":
        """At other prices for some of its models. `usual` prices the rest, if their part isn't recorded."""
        if not any(used.model in prices for used in self.usage):
            return self
        before = self.bills or [Bill().at(usual.get(model), read, out) for model, read, out in self.usage]
        bills = tuple(
            bill.at(prices.get(used.model), used.input_tokens, used.output_tokens)
            for bill, used in zip(before, self.usage, strict=True)
        )
        parts = [bill.dollars for bill in bills]
        return replace(self, bills=bills, dollars=None if None in parts else sum(filter(None, parts), 0.0))

    def floored(self, worst: float) -> "Outcome":
        """No prediction must not outscore a poor one where the metric goes below zero."""
        return self if self.answered or self.score in (None, worst) else replace(self, score=worst)


NOT_RUN = Outcome(score=None, calls=0)


def worst_score(outcomes: Iterable[Outcome]) -> float:
    """What a run with no prediction is worth: 0, or the lowest score where the metric goes below that."""
    return min([0.0, *(outcome.score or 0 for outcome in outcomes)])


def nothing_scores(scores: Iterable[float]) -> bool:
    """Whether all are equal and none is above zero. Penalties alone still tell runs apart."""
    distinct = set(scores)
    return len(distinct) <= 1 and not any(score > 0 for score in distinct)
