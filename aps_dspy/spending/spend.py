"""What a compile costs: the estimate before it, the account after it, and its calls in steady use."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from aps_dspy.spending.billing import Charge
from aps_dspy.spending.prices import MILLION, Price

ASSUMED_REPLY_TOKENS = 300


@dataclass(kw_only=True)
class Spend:
    """The account of one compile or evaluation. Print it for a summary.

    Attributes:
        calls, input_tokens, output_tokens: Totals, with retries and with reused replies.
        dollars: Their cost at list price, or None where a model's price is unknown.
        reused_calls: Replies that came from the run folder or DSPy's cache.
        reused_since: When the oldest of those arrived, as in "2026-03-01 14:05:09 UTC".
        paid_dollars: `dollars` without the reused replies.
        unconfirmed_dollars: What a dollar cap kept back for requests whose replies were lost.
        failed: Outcomes whose request failed. They are missing, unless it was refused.
        refused: Those of `failed` that would fail again, as too long or flagged. They count as wrong.
        bad_format: Outcomes whose reply could not be read. They count as wrong.
        cut_off: Outcomes with a reply that hit the token limit.
        token_limit: The lowest limit that such a reply hit.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None
    reused_calls: int = 0
    reused_since: str | None = None
    paid_dollars: float | None = None
    unconfirmed_dollars: float = 0
    failed: int = 0
    refused: int = 0
    bad_format: int = 0
    cut_off: int = 0
    token_limit: int | None = None

    @property
    def so_far(self) -> str:
        """For a progress bar: the dollars, or the tokens where a price is unknown."""
        tokens = self.input_tokens + self.output_tokens
        return f"{tokens:,} tokens" if self.dollars is None else money(self.dollars)

    def __str__(self) -> str:
        lines = [
            f"Spent {self.calls:,} LM call{'' if self.calls == 1 else 's'}, {self.input_tokens:,} input and "
            f"{self.output_tokens:,} output tokens; cost {money(self.dollars)}."
        ]
        if self.reused_calls:
            paid = "" if self.paid_dollars is None else f", so this run paid {money(self.paid_dollars)}"
            lines.append(f"{self.reused_calls:,} of the calls were reused{paid}.")
        if self.reused_since:
            lines[-1] += f" The result rests on those replies, the oldest from {self.reused_since}."
        if self.unconfirmed_dollars:
            lines.append(
                f"The cap kept back {money(self.unconfirmed_dollars)} more for requests that timed out or "
                "broke off, since they may be billed."
            )
        if self.failed or self.bad_format or self.cut_off:
            limit = f" of {self.token_limit} (max_tokens)" if self.cut_off and self.token_limit else ""
            refused = f"{self.refused:,} refused and " if self.refused else ""
            lines.append(
                f"Outcomes: {self.failed - self.refused:,} failed (left out), {refused}{self.bad_format:,} "
                f"in the wrong format (counted as wrong), {self.cut_off:,} cut off at the token limit{limit}."
            )
        return "\n".join(lines)


def total_dollars(costs: Collection[float | None]) -> float | None:
    """One unknown cost makes the total unknown."""
    return None if None in costs else sum(filter(None, costs), 0.0)


def money(dollars: float | None) -> str:
    """Such as "$12.30" or "$0.0004". What costs anything never shows as zero."""
    if dollars is None:
        return "unknown"
    return f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${max(dollars, 0.0001):.4f}"


@dataclass(frozen=True)
class Stage:
    """Calls that are planned, such as those that write prompts. `dollars` is None where unknown."""

    name: str
    calls: int
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = 0

    @classmethod
    def of(
        cls, name: str, calls: int, input_tokens: float, output_tokens: float, price: Price | None
    ) -> "Stage":
        """From the tokens of one call."""
        read, written = round(calls * input_tokens), round(calls * output_tokens)
        return cls(name, calls, read, written, price.of(read, written) if price else None)

    @classmethod
    def total(cls, name: str, stages: Iterable["Stage"]) -> "Stage":
        used = [stage for stage in stages if stage.calls]
        return cls(
            name,
            sum(stage.calls for stage in used),
            sum(stage.input_tokens for stage in used),
            sum(stage.output_tokens for stage in used),
            total_dollars([stage.dollars for stage in used]),
        )


@dataclass(frozen=True)
class Estimate:
    """What a compile will cost, from the same plan that drives it. Print it for a table."""

    stages: tuple[Stage, ...]

    @property
    def calls(self) -> int:
        return self._total.calls

    @property
    def input_tokens(self) -> int:
        return self._total.input_tokens

    @property
    def output_tokens(self) -> int:
        return self._total.output_tokens

    @property
    def dollars(self) -> float | None:
        """None where a model's price is unknown."""
        return self._total.dollars

    @property
    def _total(self) -> Stage:
        return Stage.total("total", self.stages)

    def __str__(self) -> str:
        stages = [*(stage for stage in self.stages if stage.calls), self._total]
        row = f"{{:<{max(len(stage.name) for stage in stages)}}}{{:>9}}{{:>15}}{{:>15}}{{:>10}}".format
        lines = [row("stage", "calls", "input tokens", "output tokens", "cost")]
        for stage in stages:
            counts = (f"{count:,}" for count in (stage.calls, stage.input_tokens, stage.output_tokens))
            lines.append(row(stage.name, *counts, money(stage.dollars)))
        lines += [
            "This assumes one call for each predictor, so it is a lower bound for a program that loops.",
            f"Tokens are rough: a reply is taken as {ASSUMED_REPLY_TOKENS}, or the LM's limit if less.",
        ]
        return "\n".join(lines)

    __repr__ = __str__


def in_steady_use(runs: Sequence[tuple[Hashable, Sequence[Charge]]]) -> list[list[Charge]]:
    """What each run's calls would cost once the provider's prompt cache is warm.

    The first calls that share a prefix find nothing in the cache, and may pay to write to it. Spread over a
    few dozen inputs, that would hide what the prefix saves on thousands. So, as in any simulation, the first
    half of a series is its warm-up, and is priced by how the second half fared. Whatever never caches, or
    only now and then, thus gets just the discount that the provider was seen to give. A series
    whose calls were nearly all in flight at once shows no warm cache, and is priced as it was billed.

    Args:
        runs: Each run's variant and charges, in the order in which the runs started.
    """
    steady = [list(charges) for _, charges in runs]
    series: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)
    for run, (variant, charges) in enumerate(runs):
        for call, charge in enumerate(charges):
            series[variant, charge.model, charge.prefix].append((run, call))

    def length(place: tuple[int, int]) -> int:
        return steady[place[0]][place[1]].input_tokens

    for places in series.values():
        half = len(places) // 2
        # How much of a request is cached may depend on its length, so like is paired with like.
        early, late = sorted(places[:half], key=length), sorted(places[half:], key=length)
        for (run, call), (later_run, later_call) in zip(early, late, strict=False):
            steady[run][call] = _cached_like(steady[run][call], steady[later_run][later_call])
    return steady


def _cached_like(cold: Charge, warm: Charge) -> Charge:
    """`cold`, had it read as much from the cache as `warm`, and written the same share of the rest."""
    reads = min(warm.cache_reads, cold.input_tokens)
    written_share = warm.cache_writes / max(warm.input_tokens - warm.cache_reads, 1)
    writes = round(written_share * (cold.input_tokens - reads))
    if (reads, writes) == (cold.cache_reads, cold.cache_writes):
        return cold
    steady = cold._replace(cache_reads=reads, cache_writes=writes)
    if cold.stated and warm.dollars is not None:  # No rates lie behind the provider's own figure.
        size = (cold.input_tokens + cold.output_tokens) / max(warm.input_tokens + warm.output_tokens, 1)
        return steady._replace(dollars=size * warm.dollars)
    if cold.dollars is None or not cold.rates:
        return steady
    saved = cold.rates.input * (steady.cache_saving - cold.cache_saving) / MILLION
    return steady._replace(dollars=cold.dollars - saved)
