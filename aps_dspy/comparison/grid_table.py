"""A grid's table of methods by data sets, for a terminal, Markdown, LaTeX and CSV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from tabulate import tabulate

from aps_dspy.base.statistics import score_text
from aps_dspy.comparison.grid_scores import Line, Score
from aps_dspy.comparison.markup import latex_table, latex_text, markdown_text
from aps_dspy.data.export import csv_text
from aps_dspy.spending.spend import money

COST_HEADER = "calls/input"
NO_SCORE = "-"
SPREAD_NOTE = (
    "Scores are the mean ± the standard deviation over seeds. Seeds share their test inputs, so that spread "
    "shows the luck of a compile and is no confidence interval."
)
ONE_SEED_NOTE = "Each score is from one compile. Give several seeds to see how much luck there is in it."
TEST_NOTE = (
    "{best} marks the highest score, and † one that is significantly below it (paired tests on distinct "
    "inputs, with Holm's correction over every pair of methods in the whole grid)."
)


class Style(NamedTuple):
    """How one format writes users' text, and the marks in a cell."""

    escape: Callable[[str], str]
    best: str  # Around the number, which stands for %s.
    plus_minus: str = "±"
    dagger: str = "†"

    def cell(self, score: Score | None) -> str:
        if score is None:
            return NO_SCORE
        text = score_text(score.mean, score.percent)
        if score.is_best:
            text = self.best % text
        if score.is_beaten:
            text += self.dagger
        if score.deviation is not None:
            text += f" {self.plus_minus} {score_text(score.deviation, score.percent)}"
        return text


TERMINAL = Style(lambda text: " ".join(text.split()), best="%s*")
MARKDOWN = Style(markdown_text, best="**%s**")
LATEX = Style(latex_text, best=r"\textbf{%s}", plus_minus=r"$\pm$", dagger=r"$^\dagger$")


@dataclass(frozen=True)
class Table:
    """Methods by data sets, in a block for each model. Print it, or ask for another format.

    Attributes:
        lines: The numbers, one `Line` for each method on each model.
        caveats: What a reader should know before trusting them.
    """

    lines: Sequence[Line]
    caveats: Sequence[str]

    def markdown(self) -> str:
        notes = map(markdown_text, self._notes("Bold"))
        return "\n\n".join([self._tabulated(MARKDOWN, "pipe"), *notes]) + "\n"

    def latex(self) -> str:
        """A `tabular` for the booktabs package. The notes follow as comments, for your caption."""
        by_model = groupby(self.lines, key=lambda line: line.model)
        blocks = [[self._cells(line, LATEX) for line in lines] for _, lines in by_model]
        comments = (f"% {latex_text(note)}" for note in self._notes("Bold"))
        return "\n".join([latex_table(self._header(LATEX), blocks, self._alignment), *comments]) + "\n"

    def csv(self) -> str:
        """Plain numbers, not rounded and not in percent."""
        return csv_text(list(map(_csv_row, self.lines)))

    def __str__(self) -> str:
        return "\n".join([self._tabulated(TERMINAL, "simple"), "", *self._notes("*")])

    __repr__ = __str__

    @property
    def _has_models(self) -> bool:
        return len({line.model for line in self.lines}) > 1

    @property
    def _has_average(self) -> bool:
        return len(self.lines[0].scores) > 1 and any(line.average for line in self.lines)

    @property
    def _has_dollars(self) -> bool:
        return any(line.dollars for line in self.lines)

    @property
    def _alignment(self) -> list[str]:
        names = ["left", "left"] if self._has_models else ["left"]
        return names + ["right"] * (len(self._header(TERMINAL)) - len(names))

    def _header(self, style: Style) -> list[str]:
        header = ["model", "method"] if self._has_models else ["method"]
        header += self.lines[0].scores
        if self._has_average:
            header.append("average")
        header.append(COST_HEADER)
        if self._has_dollars:
            header.append("cost/1,000 inputs")
        return list(map(style.escape, header))

    def _cells(self, line: Line, style: Style) -> list[str]:
        cells = list(map(style.escape, [line.model, line.method] if self._has_models else [line.method]))
        cells += map(style.cell, line.scores.values())
        if self._has_average:
            cells.append(style.cell(line.average))
        cells.append(f"{line.calls:.2f}")
        if self._has_dollars:
            cells.append(style.escape(money(line.dollars and 1000 * line.dollars)))
        return cells

    def _tabulated(self, style: Style, layout: str) -> str:
        rows = [self._cells(line, style) for line in self.lines]
        return tabulate(rows, self._header(style), layout, disable_numparse=True, colalign=self._alignment)

    def _notes(self, best: str) -> list[str]:
        scores = [score for line in self.lines for score in line.scores.values() if score]
        has_spread = any(score.deviation is not None for score in scores)
        return [SPREAD_NOTE if has_spread else ONE_SEED_NOTE, TEST_NOTE.format(best=best), *self.caveats]


def _csv_row(line: Line) -> dict[str, Any]:
    row: dict[str, Any] = {"model": line.model, "method": line.method}
    for name, score in line.scores.items():
        row[f"{name}: mean"] = score and score.mean
        row[f"{name}: sd"] = score and score.deviation
        row[f"{name}: significantly below the best"] = score and score.is_beaten
    return row | {
        "average": line.average and line.average.mean,
        "average sd": line.average and line.average.deviation,
        COST_HEADER: line.calls,
        "dollars/input": line.dollars,
    }
