"""A user's file as DSPy examples."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.data.answer_column import class_names, read_answers, with_decimal_points, with_minus_signs
from aps_dspy.data.cells import Row, cell_text, chat_question, is_chat, structure_in, value_at
from aps_dspy.data.choosing import ChosenColumns, choose_columns, expected_names
from aps_dspy.data.columns import (
    NAMING_FORMS,
    SCORED_OPTIONS,
    Ambiguity,
    AnswerForm,
    Columns,
    Layout,
    advising,
    located,
    role_name,
)
from aps_dspy.data.formats import read_table
from aps_dspy.data.multiple_choice import (
    LETTER,
    MOST_OPTIONS,
    Accepted,
    Option,
    lettered,
    option_scores,
    options_in_cell,
    options_in_columns,
    options_in_text,
    right_options,
)
from aps_dspy.data.rows import Expected, RawTable

T = TypeVar("T")

# No input field may have one of these names.
RESERVED = {"answer", "options", "config", "demos", "lm", "signature"}
RESERVED |= {*dir(dspy.Example), *dir(dspy.Signature)}
NEARLY_ALL = 0.9  # Public data sets have a few broken rows.
USUAL_COLUMNS, NO_LAYOUT = Columns(), Layout()


@dataclass(frozen=True)
class FileExamples:
    """The examples of a file, one for each of its rows, and how they were read."""

    examples: list[dspy.Example]
    rows: list[Row]
    columns: ChosenColumns
    answer_is: AnswerForm | None = None  # What the user said, of this file or of the earlier one.
    reading: AnswerForm | None = None  # How the answers were found to name their options or classes.


@advising
def load_file(
    path: StrPath,
    columns: Columns = USUAL_COLUMNS,
    *,
    encoding: str = "utf-8",
    need_answers: bool | None = True,
) -> list[dspy.Example]:
    """The examples in a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file.

    The main input is the field `question`, and any others are named after their columns. Options are the
    input `options`, as in ["A)oak", "B)fir"]. The label is `answer`: text, or a list of accepted answers.
    A file that could be read in more than one way is refused, and `columns` settles it.
    """
    return read_file(Path(path), columns, encoding, need_answers).examples


def read_file(
    path: Path, columns: Columns, encoding: str, need_answers: bool | None, earlier: Layout = NO_LAYOUT
) -> FileExamples:
    table = _table(path, expected_names(columns, earlier), encoding, earlier)
    return examples_in(table, str(path), columns, need_answers, earlier)


def _table(path: Path, expected: Expected, encoding: str, earlier: Layout) -> RawTable:
    """The earlier file's `rows` hold if this file has them, and its encoding and quoting if need be."""
    if earlier.rows and not expected.rows:
        with suppress(Ambiguity):
            return _table(path, replace(expected, rows=earlier.rows), encoding, earlier)
    try:
        table = read_table(path, expected, encoding)
    except Ambiguity as ambiguity:
        asked = {flag for way in ambiguity.ways for flag in way.flags}
        if "encoding" in asked and encoding == "utf-8" and earlier.encoding not in (None, encoding):
            return _table(path, expected, str(earlier.encoding), earlier)
        if "quotes" in asked and earlier.quotes is not None:
            return _table(path, replace(expected, quotes=earlier.quotes), encoding, earlier)
        raise
    if table.has_header is None and "".join(earlier.likely_inputs).isdecimal():
        return read_table(path, replace(expected, header=False), encoding)  # The earlier file had none.
    return table


def examples_in(
    table: RawTable, source: str, columns: Columns, need_answers: bool | None, earlier: Layout = NO_LAYOUT
) -> FileExamples:
    """The examples in a table, which refusals call `source`."""
    chosen = choose_columns(source, table, columns, earlier, need_answers)

    def each_row(names: Sequence[str], read: Callable[..., T]) -> list[T]:
        """Reads the values of some columns in every row. A refusal is told where it happened."""
        found = []
        for number, row in enumerate(table.rows, 1):
            try:
                found.append(read(*(value_at(row, name) for name in names)))
            except ValueError as error:
                raise located(f"{', '.join(map(repr, names))} in row {number} of {source}", error) from None
        return found

    values: dict[str, list[Any]] = {
        field: each_row([column], _input_text) for field, column in _field_names(chosen).items()
    }
    questions = ["\n".join(parts).strip() for parts in zip(*values.values(), strict=True)]
    options = each_row(chosen.options, lambda *cells: _options(cells, chosen))
    for number, (question, offered) in enumerate(zip(questions, options, strict=True), 1):
        if not question and not offered:
            raise APSError(f"Row {number} of {source} has nothing in {chosen.question!r}.")
    if chosen.options:
        values["options"] = list(map(lettered, options))
    inputs, reading = list(values), None
    # How answers name their options is only likely to hold for another file. What a list means does hold.
    answer_is = columns.answer_is or (None if earlier.answer_is in NAMING_FORMS else earlier.answer_is)

    if chosen.answer:
        cells = [value_at(row, chosen.answer) for row in table.rows]
        labels = columns.labels or earlier.labels
        each_cell = partial(each_row, [chosen.answer])
        accepted = read_answers(cells, chosen.answer, chosen.options, answer_is, labels, each_cell)
        if not chosen.options and (inline := _inline_options(questions, accepted)):
            values["options"] = inline  # For the grader only, since the question already shows them.
        elif answer_is != "as-typed":
            accepted, reading = _interpreted(accepted, options, table, chosen, columns, earlier)
        if answer_is == "set":
            values["answer"] = list(map(_as_set, accepted, cells))
        else:
            values["answer"] = [answers if len(answers) > 1 else "".join(answers) for answers in accepted]
    examples = [
        dspy.Example(dict(zip(values, row, strict=True))).with_inputs(*inputs)
        for row in zip(*values.values(), strict=True)
    ]
    return FileExamples(examples, table.rows, chosen, answer_is, reading)


def _input_text(value: Any) -> str:
    return chat_question(value) if is_chat(value) else cell_text(value)


def _field_names(chosen: ChosenColumns) -> dict[str, str]:
    """Each input's column, under the name of its field."""
    fields = {}
    for number, column in enumerate(chosen.inputs, 1):
        name = "context" if role_name(column) == "passage" else role_name(column)
        if column == chosen.question:
            name = "question"
        elif not name.isidentifier() or name in RESERVED or name in fields or name == "question":
            name = f"input_{number}"
        fields[name] = column
    return fields


def _options(cells: Sequence[Any], chosen: ChosenColumns) -> list[Option]:
    if len(cells) != 1:
        by_column = dict(zip(chosen.options, cells, strict=True))
        options = options_in_columns(by_column, shuffle=chosen.answer in by_column)
    elif role_name(chosen.options[0]) in SCORED_OPTIONS:
        options = [Option(cell_text(text)) for text in option_scores(cells[0])]
    else:
        options = options_in_cell(cells[0])
    if len(options) > MOST_OPTIONS:
        raise APSError(f"it has {len(options)} options, and there are letters for {MOST_OPTIONS}.")
    return options


def _as_set(items: Accepted, cell: Any) -> list[str] | str:
    """An empty list is an answer, and an empty cell is none."""
    return items if items or structure_in(cell) == [] else ""


def _inline_options(questions: list[str], accepted: list[Accepted]) -> list[list[str]]:
    """The options that each question lists in its own text, if the answers are letters. Else none."""
    answers = [answer for answers in accepted for answer in answers]
    if sum(bool(LETTER.fullmatch(answer)) for answer in answers) <= NEARLY_ALL * len(answers):
        return []
    options = [lettered(options_in_text(question)) for question in questions]
    return options if 2 * sum(map(bool, options)) > len(options) else []


def _interpreted(
    accepted: list[Accepted],
    options: list[list[Option]],
    table: RawTable,
    chosen: ChosenColumns,
    columns: Columns,
    earlier: Layout,
) -> tuple[list[Accepted], AnswerForm | None]:
    """The answers as options, as classes or as numbers, and the form that they were found to have."""
    form = columns.answer_is if columns.answer_is in NAMING_FORMS else None
    if chosen.options:
        form = "text" if chosen.answer in chosen.options else form
        return right_options(accepted, options, form, earlier.likely_reading)
    if columns.labels or (earlier.labels and (earlier.likely_reading or earlier.answer_is == "any-of")):
        return class_names(accepted, columns.labels or earlier.labels, form or earlier.likely_reading)
    accepted = with_decimal_points(accepted, columns.decimal, earlier.decimal, table.separator)
    return with_minus_signs(accepted), None
