"""What a compile will cost, worked out from the same plan that drives it."""

from collections.abc import Iterable
from dataclasses import dataclass

from aps_dspy.spending.price_table import Price
from aps_dspy.spending.spend import money, total_dollars

ASSUMED_REPLY_TOKENS = 300


@dataclass(frozen=True)
class Stage:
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
        return "\n".join(
            [
                row("stage", "calls", "input tokens", "output tokens", "cost"),
                *(
                    row(
                        s.name,
                        f"{s.calls:,}",
                        f"{s.input_tokens:,}",
                        f"{s.output_tokens:,}",
                        money(s.dollars),
                    )
                    for s in stages
                ),
                "This assumes one call for each predictor, so it is a lower bound for a program that loops.",
                f"Tokens are rough: a reply is taken as {ASSUMED_REPLY_TOKENS}, or the LM's limit if less.",
            ]
        )

    __repr__ = __str__
