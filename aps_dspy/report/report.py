"""The report that a compiled program carries, and its plain-text form."""

from collections.abc import Mapping

from aps_dspy.evaluators import Frozen
from aps_dspy.report.assessment import Assessment, Result
from aps_dspy.report.spend import Spend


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
