"""Questions for the user, where columns that were found by their names may not be what they seem."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from aps_dspy.data.asking import Question, Way
from aps_dspy.data.cells import is_empty, structure_in
from aps_dspy.data.finder import PROSE_WORDS, ColumnFinder, listed
from aps_dspy.data.golds import CLASS_NUMBER, Accepted
from aps_dspy.data.names import ANSWERS, FILING, may_be_input, name_words, role_name

MOST_WORDS_IN_A_HEADING = 6
# As promptfoo writes its assertions.
CHECK = re.compile(
    r"(?:not-)?(?:(?:i?contains|equals|regex|starts-with|ends-with|similar|levenshtein|rouge|bleu|llm-rubric"
    r"|model-graded|factuality|g-eval|javascript|python|fn)(?:-[a-z-]+)?(?:\([\d.]+\))?:"
    r"|(?:is|contains)-(?:json|sql|xml|html|refusal)\b)"
)


def refuse_json(file: ColumnFinder, column: str) -> None:
    """Asks before a column is sent whose every cell spells an object."""
    cells = [structure_in(value) for value in file.sample(column) if not is_empty(value)]
    if cells and all(isinstance(cell, dict) and cell for cell in cells):
        parts = [f"{column}.{key}" for key in cells[0]]
        raise Question(
            f"In {file.source}, {column!r} holds JSON. Its parts can be named (--input, --options): "
            f"{listed(parts)}.",
            [Way("to send it as it is", input=(column,))],
        )


def refuse_checks(accepted: Sequence[Accepted], column: str) -> None:
    """Asks where an answer is a rule for checking the reply, which no reply would repeat."""
    for number, answers in enumerate(accepted, 1):
        if check := next(filter(CHECK.match, answers), None):
            raise Question(
                f"In row {number}, {column!r} holds {check!r:.60}, which seems to be an assertion and no "
                "answer. Write the bare answers, or check them with a metric of your own (--metric).",
                [Way("if a reply must repeat all of it", answer_is="as-typed")],
            )


def refuse_codes(file: ColumnFinder, unused: list[str], answer: str) -> None:
    """Asks where the answers are numbers that repeat, and another column has a name for each."""
    codes = file.texts([answer], rows=None)
    if not (all(map(CLASS_NUMBER.fullmatch, codes)) and 1 < len(set(codes)) < len(codes)):
        return
    for column in unused:
        texts = file.texts([column], rows=None)
        are_names = not any(map(CLASS_NUMBER.fullmatch, texts))
        if are_names and len(set(texts)) == len(set(codes)) == len(set(zip(texts, codes, strict=True))):
            raise Question(
                f"In {file.source}, {answer!r} seems to hold the numbers of the classes in {column!r}.",
                [Way("to use their names", answer=column), Way(answer=answer)],
            )


def refuse_to_drop(
    file: ColumnFinder, unused: list[str], inputs: list[str], options: list[str], answer: str | None
) -> None:
    """Asks about unused prose, and about short values that the answers seem to depend on."""
    holds_answer = (answer or "").partition(".")[0]
    unused = [column for column in unused if column != holds_answer]
    unknown = list(filter(may_be_input, unused))
    prose = [column for column in unknown if file.mean_words(column) >= PROSE_WORDS]
    doubted = {
        column for column in prose if not _is_copy(file, column, inputs) and not _files_rows(file, column)
    }
    sign = ""
    pairs = _conflicts(file, [*inputs, *options], answer) if answer and unknown else []
    for column in unknown if pairs else []:
        texts = file.texts([column], rows=None)
        if pair := next(((one, other) for one, other in pairs if texts[one] != texts[other]), None):
            doubted.add(column)
            sign = f" Rows {pair[0] + 1} and {pair[1] + 1} have the same input and different answers."
    if answer and not options:
        doubted |= {column for column in unused if _is_judged(file, column, answer)}
    if doubted:
        together = tuple(column for column in file.paths if column in (*inputs, *doubted))
        shown = listed([column for column in unused if column in doubted])
        raise Question(
            f"In {file.source}, {shown} may be part of the question"
            f"{'' if options else ', or hold its options (--options)'}.{sign}",
            [Way(f"to send {shown}", input=together), Way(f"to leave out {shown}", input=tuple(inputs))],
        )


def _files_rows(file: ColumnFinder, column: str) -> bool:
    """Whether it sorts the rows under a few headings, such as the subject "Counting & Probability"."""
    texts = file.texts([column])
    are_headings = file.mean_words(column) <= MOST_WORDS_IN_A_HEADING and 2 * len(set(texts)) <= len(texts)
    return are_headings and not FILING.isdisjoint(name_words(column))


def _is_copy(file: ColumnFinder, column: str, inputs: Sequence[str]) -> bool:
    """Whether every value is a piece of the inputs, or holds them all, as a filled template does."""
    rows = zip(*(file.texts([name]) for name in inputs), strict=True)
    return all(
        any(text in part for part in parts) or all(part in text for part in parts)
        for text, parts in zip(file.texts([column]), rows, strict=True)
    )


def _is_judged(file: ColumnFinder, column: str, answer: str) -> bool:
    """Whether it is named like an answer, yet doesn't give the answer, as a label to accept or reject."""
    return any(role_name(column) in group for group in ANSWERS) and bool(_conflicts(file, [column], answer))


def _conflicts(file: ColumnFinder, columns: Sequence[str], answer: str) -> list[tuple[int, int]]:
    """Pairs of rows that are equal in `columns` and have different answers."""
    first_with: defaultdict[str, dict[str, int]] = defaultdict(dict)
    rows = zip(file.texts(columns, rows=None), file.texts([answer], rows=None), strict=True)
    for place, (text, gold) in enumerate(rows):
        if text.strip() and gold:
            first_with[text].setdefault(gold.casefold(), place)
    return [pair for places in first_with.values() for pair in pairwise(places.values())]
