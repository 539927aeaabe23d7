"""The report that a compiled program carries, and its plain-text form."""

from collections.abc import Mapping

from pydantic import BaseModel

from aps_dspy.evaluators import Frozen
from aps_dspy.report.assessment import Assessment, Result


class Spend(BaseModel):
    """What a compile cost. `dollars` is None where the model's price is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    reused_calls: int = 0
    failed: int = 0
    bad_format: int = 0
    cut_off: int = 0
    dollars: float | None = None

    def __str__(self) -> str:
        price = (
            "cost unknown" if self.dollars is None else f"${self.dollars:,.{2 if self.dollars >= 1 else 4}f}"
        )
        line = (
            f"Spent {self.calls:,} LM calls, {self.input_tokens:,} input and "
            f"{self.output_tokens:,} output tokens ({price})."
        )
        counts = {
            "calls reused": self.reused_calls,
            "failed requests": self.failed,
            "replies in the wrong format": self.bad_format,
            "replies cut off": self.cut_off,
        }
        details = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
        return f"{line} {details.capitalize()}." if details else line


class Report(Frozen):
    spend: Spend
    assessment: Assessment
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        return self.assessment.verdict

    @property
    def gain_claimed(self) -> bool:
        return self.assessment.gain_claimed

    @property
    def calls(self) -> int:
        return self.spend.calls

    @property
    def informative_inputs(self) -> int:
        return self.assessment.informative_inputs

    @property
    def original(self) -> Result | None:
        return self.assessment.original

    @property
    def best_fixed(self) -> Result | None:
        return self.assessment.best_fixed

    @property
    def selector(self) -> Result | None:
        return self.assessment.selector

    def __str__(self) -> str:
        found = self.assessment
        lines = [
            found.verdict,
            "",
            str(self.spend),
            f"{found.informative_inputs:,} of {found.inputs:,} inputs told the {found.prompts} prompts apart.",
        ]
        if found.selector:
            results = {"original": found.original, "best fixed prompt": found.best_fixed}
            lines.append(f"Scored on {found.scored_inputs:,} inputs, {found.held_out}.")
            lines += self._table("", {**results, "selector": found.selector})
        if found.alternatives:
            others = {
                f"k={other.k}"
                + (f", output_budget={other.output_budget:g}" if other.output_budget else ""): other
                for other in found.alternatives
            }
            lines += self._table("with other settings", others)
        if self.notes:
            lines += ["", *self.notes]
        return "\n".join(lines)

    __repr__ = __str__

    def _table(self, title: str, results: Mapping[str, Result | None]) -> list[str]:
        number, row = self.assessment.number, "{:<26}{:>8}{:>18}{:>7}{:>15}".format
        lines = ["", row(title, "score", "95% interval", "calls", "output tokens")]
        for name, result in results.items():
            if result:
                score, tokens = result.score, f"{result.output_tokens:,.0f}"
                interval = f"{number(score.low)} to {number(score.high)}"
                lines.append(row(name, number(score.mean), interval, f"{result.calls:.2f}", tokens))
        return lines
