"""The report that a compiled program carries, in sentences and tables for both print and the page."""

from collections.abc import Iterable, Mapping
from math import ceil, isclose
from typing import Self

from pydantic import Field

from aps_dspy.base.note import Note
from aps_dspy.base.tables import Table
from aps_dspy.base.values import Frozen
from aps_dspy.report.assessment import (
    EQUAL_WITHIN,
    SAME_COST,
    VALIDATION,
    Assessment,
    CostBenefit,
    Result,
    Saving,
)
from aps_dspy.report.guarantee import Guarantee
from aps_dspy.selection.fitter import TOLERANCE
from aps_dspy.spending.spend import Spend, money

PER_INPUTS = 1000


class Report(Frozen):
    """What a compile found and what it cost. It is `program.report`, and is saved with the program.

    Print it for the verdict, the held-out scores and the cost. In code, ask `gain_claimed`.

    Attributes:
        spend: The calls, tokens and dollars of the compile.
        assessment: The held-out scores. None for a baseline that has no outcome table to be scored on.
        guarantee: What was shown under `max_loss`, and on how many inputs. None without it.
        notes: Anything else that bears on the result, such as a cap that cut the work short.
        sample: Where nothing scored, one request with its reply and gold answer. It is never saved.
    """

    spend: Spend
    assessment: Assessment | None = None
    guarantee: Guarantee | None = None
    notes: tuple[Note, ...] = ()
    sample: str = Field(default="", exclude=True)

    @classmethod
    def of(
        cls,
        spend: Spend,
        assessment: Assessment | None,
        notes: Iterable[str],
        guarantee: Guarantee | None = None,
    ) -> Self:
        """A note is one line. Any lines below it quote training text, and go into `sample`."""
        lines, quotes = [], list[str]()
        for note in map(Note.of, notes):
            line, _, quoted = note.partition("\n")
            lines.append(Note(line, note.kind))
            quotes += filter(None, [quoted])
        sample = "\n".join(quotes)
        return cls(spend=spend, assessment=assessment, guarantee=guarantee, notes=tuple(lines), sample=sample)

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
        scores = _scores(self.assessment, self.spend) if self.assessment else []
        parts = [self.verdict, str(self.guarantee or ""), *scores, str(self.spend)]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes), self.sample]))

    __repr__ = __str__


def _scores(found: Assessment, spend: Spend) -> list[str]:
    """The paragraphs and tables between the verdict and the cost."""
    return [
        "\n".join(measured_on(found)),
        main_table(found).text(ruled=False),
        "\n".join(findings(found, spend)),
        training_only(found),
        singles_table(found).text(ruled=False),
        settings_table(found).text(ruled=False),
    ]


def measured_on(found: Assessment) -> list[str]:
    """Which inputs the selector learned from, and which it was scored on."""
    lines = [
        f"{found.informative_inputs:,} of {found.inputs:,} training inputs told the {found.prompts} "
        f"{found.noun} apart."
    ]
    if found.unpaired:
        lines = [
            f"The {found.prompts} {found.noun} were run on different inputs, {found.inputs:,} in all. "
            "So the intervals are unpaired, and hold if each input got its variant at random."
        ]
    if found.repeats:
        lines[-1] += f" Repeats and near duplicates ({found.repeats:,} more) count once."
    if (found.informative_inputs or found.unpaired) and found.best_fixed_name and not found.agreement:
        lines.append(f"The {found.best_fixed_title} on them is {found.best_fixed_name}.")
    if found.selector:
        lines.append(f"{found.scored_inputs:,} inputs were scored, {found.held_out}.")
        if found.left_out_inputs:
            lines[-1] += f" {found.left_out_inputs:,} more lack an outcome that the selector might need."
    return lines


def main_table(found: Assessment) -> Table:
    """The selector beside its two rivals."""
    results = {
        "original": found.original,
        found.best_fixed_title: found.best_fixed,
        "selector": found.selector,
    }
    return _table("", results, found)


def singles_table(found: Assessment) -> Table:
    """Each variant alone, and how often the selector asks it. A number tells apart those of one name."""
    singles = found.trade.singles if found.trade else ()
    named = {f"{number}: {single.name}": single.alone for number, single in enumerate(singles)}
    table = _table("each alone", named, found, keep_empty=True)
    rows = [[*row, f"{single.asked:.0%}"] for row, single in zip(table.rows, singles, strict=True)]
    return Table([*table.header, "asked"], rows)


def settings_table(found: Assessment) -> Table:
    """The selector at other settings."""
    return _table("with other settings", {other.setting: other for other in found.alternatives}, found)


def differences_table(guarantee: Guarantee) -> Table:
    """Held-out inputs on which the selector and the original answer differently."""
    rows = [[text or "" for text in difference] for difference in guarantee.differences]
    return Table(["input", "original", "selector"], rows)


def training_only(found: Assessment) -> str:
    """Says where the later tables come from, if the first does not."""
    if found.held_out != VALIDATION or not found.alternatives:
        return ""
    return f"These were scored on the training inputs, {found.alternatives_held_out}:"


def findings(found: Assessment, spend: Spend) -> list[str]:
    """What the selector costs, when that has paid for the compile, and how far its confidence helps."""
    if not (trade := found.trade):
        return []
    costs = _cost(found, trade), _budget(trade), _failures(trade), _payback(found, trade, spend)
    return [line for line in (_fallen(found), *costs, _unproven(found) or _surest(found, trade)) if line]


def _fallen(found: Assessment) -> str:
    named = [
        f"{one.name!r} from {found.number(one.original)} to {found.number(one.selector)} "
        f"on {one.inputs:,} input{'s' * (one.inputs > 1)}"
        for one in found.fallen
    ]
    return f"Classes that fell against the original: {'; '.join(named)}." if named else ""


def _unproven(found: Assessment) -> str:
    if not found.unproven:
        return ""
    return (
        f"If {', '.join(found.unproven)} learned from the training inputs, its scores on them are too high. "
        "No valset has borne them out, so the selector gives no confidence."
    )


def _cost(found: Assessment, trade: CostBenefit) -> str:
    if found.agreement or not ((saving := trade.over_best) and (unit := trade.unit)):
        return ""
    text = f"The selector spends {_share(saving, f'the {found.best_fixed_title}', unit)}."
    if found.best_fixed and not isclose(found.best_fixed.cost(unit), saving.rival_cost, rel_tol=SAME_COST):
        text += f" That is against {found.best_fixed_name}, and some folds in the first table chose another."
    if found.as_good_for_less:
        margin = "1 point" if found.percent else found.number(EQUAL_WITHIN * found.span)
        text += f" It is as good, to within {margin}, for less."
    return text


def _budget(trade: CostBenefit) -> str:
    """Budgets are shares of the best of the user's own variants, which need not be the best of all."""
    saving = trade.over_reference if trade.reference else trade.over_best
    if not (saving and trade.unit):
        return ""
    sentences = []
    if trade.reference:
        sentences.append(
            f"A budget is a share of {trade.reference}, the best of your own variants that costs anything. "
            f"The selector spends {_share(saving, 'that one', trade.unit)}."
        )
    if (budget := trade.own.budget or trade.own.output_budget) and saving.share > TOLERANCE * budget:
        sentences.append(f"So the budget of {100 * budget:g}% can't be met reliably.")
    return " ".join(sentences)


def _failures(trade: CostBenefit) -> str:
    """Nothing tells an outage from a fault that some inputs always bring on, so both costs are given."""
    usual, worst = trade.over_original, trade.if_failures_recur
    if not (usual and worst and trade.unit) or worst.share < TOLERANCE * usual.share:
        return ""
    return (
        "Inputs whose requests failed are left out. If such inputs always fail, stand-ins answer them, "
        f"and the selector spends {_share(worst, 'the original', trade.unit)}."
    )


def _share(saving: Saving, rival: str, unit: str) -> str:
    low, high = (max(1 - end / saving.rival_cost, 0) for end in (saving.amount.high, saving.amount.low))
    return f"{saving.share:.0%} of {rival}'s {unit} (interval {low:.0%} to {high:.0%})"


def _payback(found: Assessment, trade: CostBenefit, spend: Spend) -> str:
    """Only for a saving whose whole interval is above zero, and where the score held."""
    if _failures(trade):
        return ""
    spent = {
        "dollars": spend.dollars,
        "tokens": spend.input_tokens + spend.output_tokens,
        "output tokens": spend.output_tokens,
    }
    cost = max(spent.get(trade.unit or "") or 0, trade.labelling_cost)  # `fit` spends nothing itself.
    rivals = [
        ("original", trade.over_original, found.gain_over_original),
        (found.best_fixed_title, trade.over_best, found.gain_over_best_fixed),
    ]
    cheaper = [(rival, saving, gain) for rival, saving, gain in rivals if saving and saving.amount.low > 0]
    for rival, saving, gain in cheaper:
        if found.score_held(gain) or trade.own.max_loss:  # That much loss is what the user asked for.
            inputs = ceil(cost / saving.amount.mean)
            return f"Against the {rival}, the compile has paid for itself after about {inputs:,} inputs."
    if cheaper and not found.agreement:
        return f"It costs less than the {cheaper[0][0]}, but has not been shown to score as well."
    has_no_saving = trade.over_best and not cheaper
    return "It shows no clear saving, so the compile doesn't pay for itself in cost." if has_no_saving else ""


def _surest(found: Assessment, trade: CostBenefit) -> str:
    number, it_scores = found.number, "its agreement is" if found.agreement else "it scores"
    return "\n".join(
        f"On its surest {part.share:.0%} of inputs (confidence from {part.confidence:.3g}) {it_scores} "
        f"{number(part.score.mean)} (interval {number(part.score.low)} to {number(part.score.high)})."
        for part in trade.surest
    )


def _table(
    title: str, results: Mapping[str, Result | None], found: Assessment, keep_empty: bool = False
) -> Table:
    """A column that no row has a figure for is dropped."""
    cells = {
        name: _cells(result, found) if result else {}
        for name, result in results.items()
        if result or keep_empty
    }
    titles = ["score", "95% interval", "calls", "input tokens", "output tokens", "$ per 1,000", "inputs"]
    shown = [column for column in titles if any(column in row for row in cells.values())]
    header = [title, *(found.measure if column == "score" else column for column in shown)]
    return Table(header, [[name, *(row.get(c, "") for c in shown)] for name, row in cells.items()])


def _cells(result: Result, found: Assessment) -> dict[str, str]:
    number, score = found.number, result.score
    cells = {
        "score": number(score.mean),
        "95% interval": f"{number(score.low)} to {number(score.high)}",
        "calls": f"{result.calls:.2f}",
        "output tokens": f"{result.output_tokens:,.0f}",
    }
    if result.input_tokens is not None:
        cells["input tokens"] = f"{result.input_tokens:,.0f}"
    if result.dollars is not None:
        cells["$ per 1,000"] = money(PER_INPUTS * result.dollars)
    if result.inputs not in (None, found.scored_inputs):
        cells["inputs"] = f"on {result.inputs:,} inputs"
    return cells
