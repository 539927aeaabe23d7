"""Which columns are the inputs, the options and the answer. Where their names may mislead, it asks."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from aps_dspy.base.errors import APSError
from aps_dspy.data.answer_column import CLASS_NUMBER
from aps_dspy.data.cells import is_empty, structure_in
from aps_dspy.data.columns import (
    AFTER_QUESTION,
    ANSWER_NAMES,
    ANSWERS,
    BEFORE_QUESTION,
    FILING,
    OPTIONS,
    QUESTION_NAMES,
    Ambiguity,
    Columns,
    Layout,
    Way,
    may_be_input,
    name_words,
    parent_of,
    plain_name,
    role_name,
)
from aps_dspy.data.finder import PROSE_WORDS, ColumnFinder, listed
from aps_dspy.data.rows import Expected, RawTable

MOST_WORDS_IN_A_HEADING = 6


class ChosenColumns(NamedTuple):
    """Columns by their names in the file. A chat is both an input and the answer."""

    inputs: tuple[str, ...] = ()
    question: str | None = None  # The main one of the inputs.
    options: tuple[str, ...] = ()
    answer: str | None = None
    ignored: tuple[str, ...] = ()
    are_in_order: bool = False  # The user or a layout listed the inputs, so their order means something.


def expected_names(columns: Columns, earlier: Layout) -> Expected:
    """The names by which the header or the list of examples is recognised."""

    def spellings(column: str | None) -> set[str]:
        found = {plain_name(column), plain_name(column.partition(".")[0])} if column else set()
        return {name for name in found if not name.isdecimal()}

    usual = QUESTION_NAMES
    inputs = [spellings(column) or usual for column in columns.inputs]
    inputs = inputs or [spellings(column) | usual for column in earlier.likely_inputs] or [usual]
    answer = spellings(columns.answer) or spellings(earlier.answer_column) | ANSWER_NAMES
    return Expected(inputs, answer, columns.header, columns.rows, columns.quotes)


def choose_columns(
    source: str, table: RawTable, columns: Columns, earlier: Layout, need_answers: bool | None
) -> ChosenColumns:
    """The user's columns first, then the earlier file's, then those with usual names."""
    file = ColumnFinder(source, table)
    inputs = [file.named(name, "--input") for name in columns.inputs]
    options = [file.named(name, "--options") for name in columns.options]
    answer = file.named(columns.answer, "--answer") if columns.answer else None
    ignored = [part for name in columns.ignore for part in file.parts_of(name)]
    ignored += [part for name in earlier.ignored_columns for part in file.matching(name)]
    taken = {*inputs, *options, *ignored, answer}
    free = [column for column in file.filled if column not in taken]

    is_settled = bool(inputs)
    if not inputs:
        inputs = file.all_of(earlier.likely_inputs, among=set(file.paths) - {*options, *ignored})
        is_settled = bool(inputs) and earlier.has_all_inputs
    if not inputs:
        chat = [answer] if answer and file.is_chat(answer) else []
        inputs = [file.question([*free, *chat], answer)]
    listing = [column for column in inputs[1:] if role_name(column) in OPTIONS]
    inputs = [column for column in inputs if column not in listing]
    question = next((column for column in inputs if role_name(column) == "question"), inputs[0])
    free = [column for column in free if column not in inputs]

    answer = answer or next(filter(file.is_marked, options), None)
    answer = answer or file.answer(free, inputs, earlier.answer_column, need_answers)
    if answer in inputs and not file.is_chat(answer):
        raise APSError(f"The column {answer!r} can't be both an input and the answer.")
    if not is_settled:
        inputs = _with_companions(inputs, question, [column for column in free if column != answer])
    options = options or listing or file.all_of(earlier.option_columns, among=file.filled)
    options = options or file.options(free, answer)
    used = {*inputs, *options, answer}
    unused = [column for column in file.filled if column not in used]
    dropped = [column for column in unused if column not in ignored]
    if answer and not (options or columns.answer or columns.labels or earlier.has_all_inputs):
        _refuse_codes(file, dropped, answer)
    if not is_settled:
        for column in inputs:
            _refuse_json(file, column)
        _refuse_to_drop(file, dropped, inputs, options, answer)
    return ChosenColumns(tuple(inputs), question, tuple(options), answer, tuple(unused), is_settled)


def _with_companions(inputs: list[str], question: str, free: list[str]) -> list[str]:
    """Adds the columns that usually go with a question, from the top of the row or from beside it."""
    near = [column for column in free if parent_of(column) in ("", parent_of(question))]
    before = [column for column in near if role_name(column) in BEFORE_QUESTION]
    return [*before, *inputs, *(column for column in near if role_name(column) in AFTER_QUESTION)]


def _refuse_json(file: ColumnFinder, column: str) -> None:
    """Asks before a column is sent whose every cell spells an object."""
    cells = [structure_in(value) for value in file.sample(column) if not is_empty(value)]
    if cells and all(isinstance(cell, dict) and cell for cell in cells):
        parts = [f"{column}.{key}" for key in cells[0]]
        raise Ambiguity(
            f"In {file.source}, {column!r} holds JSON. Its parts can be named (--input, --options): "
            f"{listed(parts)}.",
            [Way("to send it as it is", inputs=(column,))],
        )


def _refuse_codes(file: ColumnFinder, unused: list[str], answer: str) -> None:
    """Asks where the answers are numbers that repeat, and another column has a name for each."""
    codes = file.texts([answer], rows=None)
    if not (all(map(CLASS_NUMBER.fullmatch, codes)) and 1 < len(set(codes)) < len(codes)):
        return
    for column in unused:
        texts = file.texts([column], rows=None)
        are_names = not any(map(CLASS_NUMBER.fullmatch, texts))
        if are_names and len(set(texts)) == len(set(codes)) == len(set(zip(texts, codes, strict=True))):
            raise Ambiguity(
                f"In {file.source}, {answer!r} seems to hold the numbers of the classes in {column!r}.",
                [Way("to use their names", answer=column), Way(answer=answer)],
            )


def _refuse_to_drop(
    file: ColumnFinder, unused: list[str], inputs: list[str], options: list[str], answer: str | None
) -> None:
    """Asks about unused prose, and about short values that the answers seem to depend on."""
    holds_answer = (answer or "").partition(".")[0]
    unused = [column for column in unused if column != holds_answer]
    unknown = list(filter(may_be_input, unused))
    prose = [column for column in unknown if file.mean_words(column) >= PROSE_WORDS]
    suspects = {
        column for column in prose if not _is_copy(file, column, inputs) and not _files_rows(file, column)
    }
    sign = ""
    pairs = _conflicts(file, [*inputs, *options], answer) if answer and unknown else []
    for column in unknown if pairs else []:
        texts = file.texts([column], rows=None)
        if pair := next(((one, other) for one, other in pairs if texts[one] != texts[other]), None):
            suspects.add(column)
            sign = f" Rows {pair[0] + 1} and {pair[1] + 1} have the same input and different answers."
    if answer and not options:
        suspects |= {column for column in unused if _is_judged(file, column, answer)}
    if suspects:
        together = tuple(column for column in file.paths if column in (*inputs, *suspects))
        shown = listed([column for column in unused if column in suspects])
        raise Ambiguity(
            f"In {file.source}, {shown} may be part of the question"
            f"{'' if options else ', or hold its options (--options)'}.{sign}",
            [Way(f"to send {shown}", inputs=together), Way(f"to leave out {shown}", inputs=tuple(inputs))],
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
