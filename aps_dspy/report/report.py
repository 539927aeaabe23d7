"""The report that a compiled program carries, and its plain-text form."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field
from tabulate import tabulate

from aps_dspy.base.values import Frozen
from aps_dspy.report import wording
from aps_dspy.report.assessment import Assessment
from aps_dspy.spending.spend import Spend


class Report(Frozen):
    """What a compile found and what it cost. It is `program.report`, and is saved with the program.

    Print it for the verdict, the held-out scores and the cost. In code, ask `gain_claimed`.

    Attributes:
        spend: The calls, tokens and dollars of the compile.
        assessment: The held-out scores. None for a baseline that has no outcome table to be scored on.
        notes: Anything else that bears on the result, such as a cap that cut the work short.
        sample: Where nothing scored, one request with its reply and gold answer. It is never saved.
    """

    spend: Spend
    assessment: Assessment | None = None
    notes: tuple[str, ...] = ()
    sample: str = Field(default="", exclude=True)

    @classmethod
    def of(cls, spend: Spend, assessment: Assessment | None, notes: Iterable[str]) -> Self:
        """A note is one line. Any lines below it quote training text, and go into `sample`."""
        parts = [note.partition("\n") for note in notes]
        sample = "\n".join(quoted for _, _, quoted in parts if quoted)
        return cls(
            spend=spend, assessment=assessment, notes=tuple(line for line, _, _ in parts), sample=sample
        )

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
        parts = [self.verdict, *scores, str(self.spend)]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes), self.sample]))

    __repr__ = __str__


def _scores(found: Assessment, spend: Spend) -> list[str]:
    """The paragraphs and tables between the verdict and the cost."""
    return [
        "\n".join(wording.measured_on(found)),
        _text(wording.main_table(found)),
        "\n".join(wording.findings(found, spend)),
        wording.training_only(found),
        _text(wording.singles_table(found)),
        _text(wording.settings_table(found)),
    ]


def _text(table: wording.Table) -> str:
    if not table.rows:
        return ""
    alignment = ["left"] + ["right"] * (len(table.header) - 1)
    return tabulate(table.rows, table.header, tablefmt="plain", colalign=alignment, disable_numparse=True)
