"""A table, and its forms for a terminal, Markdown, LaTeX and CSV. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Self

from tabulate import tabulate

LATEX_CHARACTERS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    # At the start of a row, these two would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Bold(NamedTuple):
    """A cell whose `text` stands out from the `rest` of it. A terminal marks it with a star."""

    text: str
    rest: str = ""


TableCell = str | Bold | None


@dataclass(frozen=True)
class Table:
    """Print it, or ask for another form. A page shows it with the macro `table` of `frame.html`.

    Attributes:
        header: The heading of each column.
        rows: The cells, as people should read them. A column that holds only None is not shown.
        name_columns: How many columns hold names, and are set on the left. The rest hold figures.
        notes: What a reader should know, shown below the table.
        figures: The rows before rounding, for CSV. By default it has the cells.

    Example:
        print(Table.of([{"method": "APS", "score": Bold("91.0")}]).latex())
    """

    header: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    name_columns: int = 1
    notes: Sequence[str] = ()
    figures: Sequence[Mapping[str, Any]] = ()

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, TableCell]], **settings: Any) -> Self:
        """From rows that all have the same headings as their keys."""
        return cls(list(rows[0]) if rows else [], [list(row.values()) for row in rows], **settings)

    def lines(self, escape: Callable[[str], str] = str, bold: str = "%s*") -> list[list[str]]:
        """The header and then each row, as text. In `bold`, %s stands for what is to stand out."""

        def written(cell: TableCell) -> str:
            if isinstance(cell, Bold):
                return bold % escape(cell.text) + escape(cell.rest)
            return escape(cell or "")

        shown = [i for i in range(len(self.header)) if any(row[i] is not None for row in self.rows)]
        return [[written(row[i]) for i in shown] for row in [self.header, *self.rows]]

    def text(self, ruled: bool = True) -> str:
        """For a terminal, with a rule below the header or without. A table with no rows is empty."""
        body = self._tabulated(self.lines(_one_line), "simple" if ruled else "plain")
        return "\n\n".join(filter(None, [body, "\n".join(self.notes)]))

    def markdown(self) -> str:
        body = self._tabulated(self.lines(markdown_text, "**%s**"), "pipe")
        return "\n\n".join([body, *map(markdown_text, self.notes)]) + "\n"

    def latex(self) -> str:
        """A `tabular` for the booktabs package. The notes follow as comments, for your caption."""
        header, *rows = self.lines(_latex_text, r"\textbf{%s}")
        columns = "".join(side[0] for side in self._alignment(header))
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", " & ".join(header) + r" \\"]
        # A rule sets apart the rows that share all their names but the last, such as one model's.
        for _, block in groupby(rows, key=lambda row: row[: self.name_columns - 1]):
            lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in block)]
        lines += [r"\bottomrule", r"\end{tabular}", *(f"% {_latex_text(note)}" for note in self.notes)]
        return "\n".join(lines) + "\n"

    def csv(self) -> str:
        header, *rows = self.lines(bold="%s")
        return csv_text(self.figures or [dict(zip(header, row, strict=True)) for row in rows])

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _alignment(self, header: Sequence[str]) -> list[str]:
        return ["left" if column < self.name_columns else "right" for column in range(len(header))]

    def _tabulated(self, lines: list[list[str]], layout: str) -> str:
        header, *rows = lines
        if not rows:
            return ""
        return tabulate(rows, header, layout, disable_numparse=True, colalign=self._alignment(header))


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """CSV that a spreadsheet opens as text, and never runs as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_inert, line) for line in [list(rows[0]), *(row.values() for row in rows)])
    return "\ufeff" + text.getvalue()  # Without the mark, Excel reads UTF-8 as another encoding.


def _inert(value: Any) -> Any:
    live = isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if live else value


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))


def _latex_text(text: str) -> str:
    return _one_line(text).translate(str.maketrans(LATEX_CHARACTERS))


def _one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text)
