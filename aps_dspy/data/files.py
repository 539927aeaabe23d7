"""A user's file as DSPy examples."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import dspy

from aps_dspy.answers import without_thoughts
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.data import answer_lists, golds
from aps_dspy.data.asking import Question, answered, placed
from aps_dspy.data.cells import cell_text, structure_in
from aps_dspy.data.chat import chat_question, is_chat
from aps_dspy.data.choosing import Chosen, choose_columns, wanted_names
from aps_dspy.data.columns import Columns, Hints
from aps_dspy.data.doubts import refuse_checks
from aps_dspy.data.golds import Accepted, AnswerForm
from aps_dspy.data.header import Table, Wanted
from aps_dspy.data.names import CLASSES, SCORED_OPTIONS, name_words, role_name
from aps_dspy.data.nested import Row, value_at
from aps_dspy.data.options import (
    LETTER,
    MOST_OPTIONS,
    READINGS,
    Option,
    lettered,
    options_in_cell,
    options_in_columns,
    options_in_text,
)
from aps_dspy.data.tables import read_table

T = TypeVar("T")

RESERVED = {
    "answer",
    "options",
    "config",
    "demos",
    "lm",
    "signature",
    *dir(dspy.Example),
    *dir(dspy.Signature),
}
NEARLY_ALL = 0.9  # Public data sets have a few broken rows.
USUAL_COLUMNS, NO_HINTS = Columns(), Hints()


@dataclass(frozen=True)
class FileExamples:
    """The examples of a file, one for each of its rows, and how they were read."""

    examples: list[dspy.Example]
    rows: list[Row]
    columns: Chosen
    answer_is: AnswerForm | None = None  # What the user said, of this file or of the earlier one.
    reading: AnswerForm | None = None  # How the answers were found to name their options or classes.


def load_file(
    path: StrPath, columns: Columns = USUAL_COLUMNS, *, encoding: str = "utf-8", need_answers: bool = True
) -> list[dspy.Example]:
    """The examples in a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file.

    The main input is the field `question`, and any others are named after their columns. Options are the
    input `options`, as in ["A)oak", "B)fir"]. The label is `answer`: text, or a list of accepted answers.
    A file that could be read in more than one way is refused, and `columns` settles it.
    """

    def read(encoding: str = encoding, input: tuple[str, ...] = columns.inputs, **flags: Any) -> FileExamples:
        return read_file(Path(path), replace(columns, inputs=input, **flags), encoding, need_answers)

    return answered(read).examples


def read_file(
    path: Path, columns: Columns, encoding: str, need_answers: bool, hints: Hints = NO_HINTS
) -> FileExamples:
    table = _table(path, wanted_names(columns, hints), encoding, hints)
    return examples_in(table, str(path), columns, need_answers, hints)


def _table(path: Path, wanted: Wanted, encoding: str, hints: Hints) -> Table:
    """The earlier file's `rows` hold if this file has them, and its encoding and quoting if need be."""
    earlier = hints.columns
    if earlier.rows and not wanted.rows:
        with suppress(Question):
            return _table(path, replace(wanted, rows=earlier.rows), encoding, hints)
    try:
        table = read_table(path, wanted, encoding)
    except Question as question:
        asked = {flag for way in question.ways for flag in way.flags}
        if "encoding" in asked and encoding == "utf-8" and hints.encoding not in (None, encoding):
            return _table(path, wanted, str(hints.encoding), hints)
        if "quotes" in asked and earlier.quotes is not None:
            return _table(path, replace(wanted, quotes=earlier.quotes), encoding, hints)
        raise
    if table.has_header is None and "".join(hints.columns.inputs).isdecimal():
        return read_table(path, replace(wanted, header=False), encoding)  # The earlier file had none.
    return table


def examples_in(
    table: Table, source: str, columns: Columns, need_answers: bool, hints: Hints = NO_HINTS
) -> FileExamples:
    """The examples in a table, which refusals call `source`."""
    chosen = choose_columns(source, table, columns, hints, need_answers)

    def each_row(names: Sequence[str], read: Callable[..., T]) -> list[T]:
        """Reads the values of some columns in every row. A refusal is told where it happened."""
        found = []
        for number, row in enumerate(table.rows, 1):
            try:
                found.append(read(*(value_at(row, name) for name in names)))
            except ValueError as error:
                raise placed(f"{', '.join(map(repr, names))} in row {number} of {source}", error) from None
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
    inputs, reading, earlier = list(values), None, hints.columns
    # How answers name their options is only likely to hold for another file. What a list means does hold.
    answer_is = columns.answer_is or (None if earlier.answer_is in READINGS else earlier.answer_is)

    if chosen.answer:
        cells = [value_at(row, chosen.answer) for row in table.rows]
        labels = columns.labels or earlier.labels
        accepted = _accepted(cells, chosen, answer_is, labels, partial(each_row, [chosen.answer]))
        if not chosen.options and (inline := _inline_options(questions, accepted)):
            values["options"] = inline  # For the grader only, since the question already shows them.
        elif answer_is != "as-typed":
            accepted, reading = _interpreted(accepted, options, table, chosen, columns, hints)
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


def _field_names(chosen: Chosen) -> dict[str, str]:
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


def _options(cells: Sequence[Any], chosen: Chosen) -> list[Option]:
    if len(cells) != 1:
        by_column = dict(zip(chosen.options, cells, strict=True))
        options = options_in_columns(by_column, shuffle=chosen.answer in by_column)
    elif role_name(chosen.options[0]) in SCORED_OPTIONS:
        options = [Option(cell_text(text)) for text in golds.option_scores(cells[0])]
    else:
        options = options_in_cell(cells[0])
    if len(options) > MOST_OPTIONS:
        raise APSError(f"it has {len(options)} options, and there are letters for {MOST_OPTIONS}.")
    return options


def _accepted(
    cells: list[Any],
    chosen: Chosen,
    form: AnswerForm | None,
    labels: Sequence[str],
    each_cell: Callable[[Callable[[Any], Accepted]], list[Accepted]],
) -> list[Accepted]:
    """The items of each row's answer. Unless `form` says what several of them mean, the user may be asked."""
    column = str(chosen.answer)
    is_marked = column in chosen.options and any(map(golds.are_marked_options, cells))
    if is_marked or role_name(column) in SCORED_OPTIONS:
        return each_cell(golds.best_scored)
    if form == "as-typed":
        return each_cell(golds.typed_answer)
    are_classes = bool(labels) or not CLASSES.isdisjoint(name_words(column))
    are_spelled = are_classes or golds.are_saved_structures(cells)
    are_joined = form == "set" or (form == "any-of" and are_classes)

    def decoded(cell: Any) -> Any:
        if are_joined:
            return answer_lists.items_in(cell, labels)
        return structure_in(cell) if are_spelled else cell

    def items(cell: Any) -> Accepted:
        return list(filter(None, map(without_thoughts, golds.accepted_answers(decoded(cell), column))))

    accepted = each_cell(items)
    if form == "set":
        answer_lists.refuse_sequences(list(map(decoded, cells)))
    if not form:
        answer_lists.refuse_lists(list(map(decoded, cells)), accepted, column, bool(chosen.options))
    if not form and not chosen.options:
        if are_classes:
            answer_lists.refuse_joined_classes(accepted, column, labels)
        refuse_checks(accepted, column)
    return accepted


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
    table: Table,
    chosen: Chosen,
    columns: Columns,
    hints: Hints,
) -> tuple[list[Accepted], AnswerForm | None]:
    """The answers as options, as classes or as numbers, and the form that they were found to have."""
    form, likely = columns.answer_is if columns.answer_is in READINGS else None, hints.columns
    if chosen.options:
        form = "text" if chosen.answer in chosen.options else form
        return golds.right_options(accepted, options, form, hints.reading)
    if columns.labels or (likely.labels and (hints.reading or likely.answer_is == "any-of")):
        return golds.class_names(accepted, columns.labels or likely.labels, form or hints.reading)
    accepted = golds.with_decimal_points(accepted, columns.decimal, likely.decimal, table.separator)
    return golds.with_minus_signs(accepted), None
