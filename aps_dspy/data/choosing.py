"""Which columns of a table are the inputs, the options and the answer."""

from typing import NamedTuple

from aps_dspy.base.errors import APSError
from aps_dspy.data import names
from aps_dspy.data.columns import Columns, Hints
from aps_dspy.data.doubts import refuse_codes, refuse_json, refuse_to_drop
from aps_dspy.data.finder import ColumnFinder
from aps_dspy.data.header import Table, Wanted
from aps_dspy.data.names import parent_of, plain_name, role_name


class Chosen(NamedTuple):
    """Columns by their names in the file. A chat is both an input and the answer."""

    inputs: tuple[str, ...] = ()
    question: str | None = None  # The main one of the inputs.
    options: tuple[str, ...] = ()
    answer: str | None = None
    ignored: tuple[str, ...] = ()
    are_in_order: bool = False  # The user or the hints listed the inputs, so their order means something.


def wanted_names(columns: Columns, hints: Hints) -> Wanted:
    """The names by which the header or the list of examples is recognised."""

    def spellings(column: str | None) -> set[str]:
        found = {plain_name(column), plain_name(column.partition(".")[0])} if column else set()
        return {name for name in found if not name.isdecimal()}

    usual, likely = names.QUESTION_NAMES, hints.columns
    inputs = [spellings(column) or usual for column in columns.inputs]
    inputs = inputs or [spellings(column) | usual for column in likely.inputs] or [usual]
    answer = spellings(columns.answer) or spellings(likely.answer) | names.ANSWER_NAMES
    return Wanted(inputs, answer, columns.header, columns.rows, columns.quotes)


def choose_columns(source: str, table: Table, columns: Columns, hints: Hints, need_answers: bool) -> Chosen:
    """The user's columns first, then the hinted ones, then those with usual names."""
    file = ColumnFinder(source, table)
    inputs = [file.named(name, "--input") for name in columns.inputs]
    options = [file.named(name, "--options") for name in columns.options]
    answer = file.named(columns.answer, "--answer") if columns.answer else None
    ignored = [part for name in columns.ignore for part in file.parts_of(name)]
    ignored += [part for name in hints.columns.ignore for part in file.matching(name)]
    taken = {*inputs, *options, *ignored, answer}
    free = [column for column in file.filled if column not in taken]

    is_settled = bool(inputs)
    if not inputs:
        inputs = file.all_of(hints.columns.inputs, among=set(file.paths) - {*options, *ignored})
        is_settled = bool(inputs) and hints.are_all_inputs
    if not inputs:
        chat = [answer] if answer and file.is_chat(answer) else []
        inputs = [file.question([*free, *chat], answer)]
    listing = [column for column in inputs[1:] if role_name(column) in names.OPTIONS]
    inputs = [column for column in inputs if column not in listing]
    question = next((column for column in inputs if role_name(column) == "question"), inputs[0])
    free = [column for column in free if column not in inputs]

    answer = answer or next(filter(file.is_marked, options), None)
    answer = answer or file.answer(free, inputs, hints.columns.answer, need_answers)
    if answer in inputs and not file.is_chat(answer):
        raise APSError(f"The column {answer!r} can't be both an input and the answer.")
    if not is_settled:
        inputs = _with_companions(inputs, question, [column for column in free if column != answer])
    options = options or listing or file.all_of(hints.columns.options, among=file.filled)
    options = options or file.options(free, answer)
    used = {*inputs, *options, answer}
    unused = [column for column in file.filled if column not in used]
    dropped = [column for column in unused if column not in ignored]
    if answer and not (options or columns.answer or columns.labels or hints.are_all_inputs):
        refuse_codes(file, dropped, answer)
    if not is_settled:
        for column in inputs:
            refuse_json(file, column)
        refuse_to_drop(file, dropped, inputs, options, answer)
    return Chosen(tuple(inputs), question, tuple(options), answer, tuple(unused), is_settled)


def _with_companions(inputs: list[str], question: str, free: list[str]) -> list[str]:
    """Adds the columns that usually go with a question, from the top of the row or from beside it."""
    near = [column for column in free if parent_of(column) in ("", parent_of(question))]
    before = [column for column in near if role_name(column) in names.BEFORE_QUESTION]
    return [*before, *inputs, *(column for column in near if role_name(column) in names.AFTER_QUESTION)]
