"""The report that a compiled program carries, and its plain-text form."""

from collections.abc import Mapping

from aps_dspy.base.values import Frozen
from aps_dspy.report.assessment import VALIDATION, Assessment, Result
from aps_dspy.spending.spend import Spend


class Report(Frozen):
    """What a compile found and what it cost. It is `program.report`, and is saved with the program.

    Print it for the verdict, the held-out scores and the cost. In code, ask `gain_claimed`.

    Attributes:
        spend: The calls, tokens and dollars of the compile.
        assessment: The held-out scores. None for a baseline that has no outcome table to be scored on.
        notes: Anything else that bears on the result, such as a cap that cut the work short.
    """

    spend: Spend
    assessment: Assessment | None = None
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        """One sentence on whether selection helped."""
        return self.assessment.verdict if self.assessment else "This method is not scored as it compiles."

    @property
    def gain_claimed(self) -> bool:
        """Whether the selector is significantly better than the original or the best single variant."""
        return bool(self.assessment and self.assessment.gain_claimed)

    @property
    def calls(self) -> int:
        """The LM calls of the compile, reused ones included."""
        return self.spend.calls

    def __str__(self) -> str:
        parts = [self.verdict, *(_scores(self.assessment) if self.assessment else ()), str(self.spend)]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes)]))

    __repr__ = __str__


def _scores(found: Assessment) -> list[str]:
    """The paragraphs and tables between the verdict and the cost."""
    if not found.selector:
        return [_training(found)]
    results = {
        "original": found.original,
        found.best_fixed_title: found.best_fixed,
        "selector": found.selector,
    }
    parts = [f"{_training(found)}\n{_scored(found)}", _table("", results, found)]
    others = {
        f"k={other.k}" + (f", output_budget={other.output_budget:g}" if other.output_budget else ""): other
        for other in found.alternatives
    }
    if others:
        table = _table("with other settings", others, found)
        if found.held_out == VALIDATION:
            source = f"These were scored on the training inputs, {found.alternatives_held_out}:"
            table = f"{source}\n{table}"
        parts.append(table)
    return parts


def _training(found: Assessment) -> str:
    text = (
        f"{found.informative_inputs:,} of {found.inputs:,} training inputs told the {found.prompts} "
        f"{found.candidates} apart."
    )
    if found.repeats:
        text += f" Repeats and near duplicates ({found.repeats:,} more) count once."
    if found.informative_inputs and found.best_fixed_name:
        text += f"\nThe {found.best_fixed_title} on them is {found.best_fixed_name}."
    return text


def _scored(found: Assessment) -> str:
    text = f"{found.scored_inputs:,} inputs were scored, {found.held_out}."
    if found.left_out_inputs:
        text += f" {found.left_out_inputs:,} more lack an outcome that the selector might need."
    return text


def _table(title: str, results: Mapping[str, Result | None], found: Assessment) -> str:
    number, row = found.number, "{:<26}{:>8}{:>18}{:>7}{:>15}".format
    lines = [row(title, "score", "95% interval", "calls", "output tokens")]
    for name, result in results.items():
        if result:
            score, tokens = result.score, f"{result.output_tokens:,.0f}"
            interval = f"{number(score.low)} to {number(score.high)}"
            line = row(name, number(score.mean), interval, f"{result.calls:.2f}", tokens)
            on_others = result.inputs not in (None, found.scored_inputs)
            lines.append(f"{line}   on {result.inputs:,} inputs" if on_others else line)
    return "\n".join(lines)
