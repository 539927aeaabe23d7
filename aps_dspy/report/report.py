"""The report that a compiled program carries, and its plain-text form."""

from collections.abc import Mapping

from aps_dspy.base.values import Frozen
from aps_dspy.report.assessment import Assessment, Result
from aps_dspy.spending.spend import Spend


class Report(Frozen):
    spend: Spend
    assessment: Assessment | None = None  # None for a baseline that has no outcome table to be scored on.
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        return self.assessment.verdict if self.assessment else "This method is not scored as it compiles."

    @property
    def gain_claimed(self) -> bool:
        return bool(self.assessment and self.assessment.gain_claimed)

    @property
    def calls(self) -> int:
        return self.spend.calls

    def __str__(self) -> str:
        parts = [self.verdict, *(_scores(self.assessment) if self.assessment else ()), str(self.spend)]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes)]))

    __repr__ = __str__


def _scores(found: Assessment) -> list[str]:
    counts = (
        f"{found.informative_inputs:,} of {found.inputs:,} inputs told the {found.prompts} prompts apart."
    )
    if not found.selector:
        return [counts]
    results = {"original": found.original, "best fixed prompt": found.best_fixed, "selector": found.selector}
    others = {
        f"k={other.k}" + (f", output_budget={other.output_budget:g}" if other.output_budget else ""): other
        for other in found.alternatives
    }
    return [
        f"{counts} {found.scored_inputs:,} inputs were scored, {found.held_out}.",
        _table("", results, found),
        _table("with other settings", others, found) if others else "",
    ]


def _table(title: str, results: Mapping[str, Result | None], found: Assessment) -> str:
    number, row = found.number, "{:<26}{:>8}{:>18}{:>7}{:>15}".format
    lines = [row(title, "score", "95% interval", "calls", "output tokens")]
    for name, result in results.items():
        if result:
            score, tokens = result.score, f"{result.output_tokens:,.0f}"
            interval = f"{number(score.low)} to {number(score.high)}"
            lines.append(row(name, number(score.mean), interval, f"{result.calls:.2f}", tokens))
    return "\n".join(lines)
