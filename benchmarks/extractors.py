"""Score the extractors beside lm-eval's filters and math-verify, on model-labelled replies."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cyclopts
import math_verify
from lm_eval.filters.extraction import MultiChoiceRegexFilter, RegexFilter
from tabulate import tabulate

from aps_dspy import extract_choice, extract_number
from benchmarks import DATA, RESULTS, publish, read_lines

Row = dict[str, Any]
Reader = Callable[[Row], str | None]


def by_value(text: object) -> str | None:
    """Peers get the benefit of comparing by value, so 18.00 is 18."""
    try:
        return f"{float(re.sub(r'[$,]', '', str(text)).rstrip('.')):z.6f}".rstrip("0").rstrip(".")
    except ValueError:
        return None


def filtered(lm_eval_filter: Any, row: Row) -> str | None:
    choices = [option.partition(")")[2] for option in row["options"] or ()]
    found = next(iter(lm_eval_filter.apply([[row["reply"]]], [{"choices": choices}])))[0]
    return None if found == "[invalid]" else found.strip("()")


def verified_number(row: Row) -> str | None:
    parsed = math_verify.parse(row["reply"])
    return by_value(parsed[0].evalf(15)) if parsed and getattr(parsed[0], "is_number", False) else None


def verified_letter(row: Row) -> str | None:
    parsed = math_verify.parse(row["reply"], [math_verify.StringExtractionConfig(strings=tuple("ABCDE"))])
    return str(parsed[0]).upper() if parsed else None


FLEXIBLE = RegexFilter(r"(-?[$0-9.,]{2,})|(-?[0-9]+)", group_select=-1)
STRICT = RegexFilter(r"The answer is (\-?[0-9\.\,]+).")
MMLU_PRO = RegexFilter(r"answer is \(?([ABCDEFGHIJ])\)?")
MULTI_CHOICE = MultiChoiceRegexFilter(
    r"(\([A-Z]\))", group_select=-1, ignore_case=True, ignore_punctuation=True
)

READERS: dict[str, dict[str, Reader]] = {
    "numeric": {
        "extract_number": lambda row: extract_number(row["reply"], row["question"]),
        "extract_number without the question": lambda row: extract_number(row["reply"]),
        "math-verify": verified_number,
        "lm-eval flexible-extract": lambda row: by_value(filtered(FLEXIBLE, row)),
        "lm-eval zero-shot strict-match": lambda row: by_value(filtered(STRICT, row)),
    },
    "choice": {
        "extract_choice": lambda row: extract_choice(row["reply"], row["options"]),
        "lm-eval multi_choice_regex": lambda row: filtered(MULTI_CHOICE, row),
        "lm-eval mmlu_pro custom-extract": lambda row: filtered(MMLU_PRO, row),
        "math-verify": verified_letter,
    },
}


def score(rows: list[Row], read: Reader) -> dict[str, Any]:
    found = [read(row) for row in rows]
    right = [(answer, row) for answer, row in zip(found, rows, strict=True) if answer == row["stated"]]
    hard = [row for row in rows if row["labelled"] == "model-read"]
    flips = sum(
        (answer == row["gold"]) != (row["stated"] == row["gold"])
        for answer, row in zip(found, rows, strict=True)
    )
    return {
        "rows": len(rows),
        "read right %": round(100 * len(right) / len(rows), 1),
        "of the model-read rows %": round(
            100 * sum(row["labelled"] == "model-read" for _, row in right) / len(hard), 1
        ),
        "grade changed %": round(100 * flips / len(rows), 1),
    }


def main(replies: Path = DATA / "replies", output: Path = RESULTS) -> None:
    logging.disable(logging.WARNING)
    figures = [
        {"file": kind, "reader": name, **score(read_lines(replies / f"{kind}.jsonl"), read)}
        for kind, readers in READERS.items()
        for name, read in readers.items()
    ]
    print(tabulate(figures, headers="keys", tablefmt="github"))
    publish("extractors", figures, "lm-eval", "math-verify", folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
