"""Users' text as it must be written in Markdown and in LaTeX, so that it stays text."""

import re
from collections.abc import Sequence

LATEX_CHARACTERS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX_CHARACTERS))


def latex_table(
    header: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]], alignment: Sequence[str]
) -> str:
    """A booktabs table with a rule above each block of rows. The cells are LaTeX already."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    columns = "".join(side[0] for side in alignment)
    body = [text for rows in blocks for text in (r"\midrule", *map(line, rows))]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            line(header),
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )
