"""What a compile cost."""

from collections.abc import Collection
from dataclasses import dataclass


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
    if dollars is None:
        return "unknown"
    return f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${max(dollars, 0.0001):.4f}"
