"""Questions for the user, where columns that were found by their names may not be what the model needs."""

from collections.abc import Sequence

from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import is_empty, structure_in
from aps_dspy.data.finder import PROSE_WORDS, ColumnFinder, flags, listed
from aps_dspy.data.names import FILING, may_be_input, role_name

MOST_WORDS_IN_A_HEADING = 6


def refuse_json(file: ColumnFinder, column: str) -> None:
    """Asks before a column is sent whose every cell spells an object."""
    cells = [structure_in(value) for value in file.sample(column) if not is_empty(value)]
    if cells and all(isinstance(cell, dict) and cell for cell in cells):
        parts = [f"{column}.{key}" for key in cells[0]]
        raise APSError(
            f"In {file.source}, {column!r} holds JSON. Give {flags('--input', [column])} to send it as it "
            f"is, or name its parts with --input and --options: {listed(parts)}."
        )


def refuse_to_drop(
    file: ColumnFinder, unused: list[str], inputs: list[str], options: list[str], answer: str | None
) -> None:
    """Asks about unused prose, and about any unused column if equal inputs have different answers."""
    holds_answer = (answer or "").partition(".")[0]
    unknown = [column for column in unused if may_be_input(column) and column != holds_answer]
    prose = [column for column in unknown if file.mean_words(column) >= PROSE_WORDS]
    doubted = [
        column for column in prose if not _is_copy(file, column, inputs) and not _files_rows(file, column)
    ]
    if not doubted and answer and _decide_little(file, [*inputs, *options], answer):
        doubted = [column for column in unknown if len(set(file.texts([column]))) > 1]
    if doubted:
        together = [column for column in file.paths if column in (*inputs, *doubted)]
        raise APSError(
            f"In {file.source}, {listed(doubted)} may be part of the question. Give "
            f"{flags('--input', together)} to send it, or {flags('--input', inputs)} to leave it out."
            + ("" if options else " Options are named with --options.")
        )


def _files_rows(file: ColumnFinder, column: str) -> bool:
    """Whether it sorts the rows under a few headings, such as the subject "Counting & Probability"."""
    texts = file.texts([column])
    are_headings = file.mean_words(column) <= MOST_WORDS_IN_A_HEADING and 2 * len(set(texts)) <= len(texts)
    return are_headings and not FILING.isdisjoint(role_name(column).split("_"))


def _is_copy(file: ColumnFinder, column: str, inputs: Sequence[str]) -> bool:
    """Whether every value is a piece of the inputs, or holds them all, as a filled template does."""
    rows = zip(*(file.texts([name]) for name in inputs), strict=True)
    return all(
        any(text in part for part in parts) or all(part in text for part in parts)
        for text, parts in zip(file.texts([column]), rows, strict=True)
    )


def _decide_little(file: ColumnFinder, sent: Sequence[str], answer: str) -> bool:
    """Whether what is sent has, on average, two or more different answers."""
    return 2 * len(set(file.texts(sent))) <= len(set(file.texts([*sent, answer])))
