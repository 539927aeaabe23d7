"""What a compile cost."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class Spend:
    """Totals include reused calls, which came from the run folder or DSPy's cache; `paid_dollars` doesn't.

    Dollars are at list price, and None where a model's price is unknown.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None
    reused_calls: int = 0
    paid_dollars: float | None = None
    failed: int = 0
    bad_format: int = 0
    cut_off: int = 0

    def __str__(self) -> str:
        lines = [
            f"Spent {self.calls:,} LM call{'' if self.calls == 1 else 's'}, {self.input_tokens:,} input and "
            f"{self.output_tokens:,} output tokens; cost {money(self.dollars)}."
        ]
        if self.reused_calls:
            paid = "" if self.paid_dollars is None else f", so this run paid {money(self.paid_dollars)}"
            lines.append(f"{self.reused_calls:,} of the calls were reused{paid}.")
        if self.failed or self.bad_format or self.cut_off:
            lines.append(
                f"Outcomes: {self.failed:,} failed (left out), {self.bad_format:,} in the wrong format "
                f"(counted as wrong), {self.cut_off:,} cut off at the token limit."
            )
        return "\n".join(lines)


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    return f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${max(dollars, 0.0001):.4f}"
