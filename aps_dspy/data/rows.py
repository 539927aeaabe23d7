"""Where a file's rows are: below a header or without one, or inside a JSON document."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import SAMPLE_ROWS, Row, is_chat, value_at
from aps_dspy.data.columns import (
    AFTER_QUESTION,
    ANSWER_NAMES,
    BEFORE_QUESTION,
    OPTIONS,
    QUESTION_NAMES,
    Ambiguity,
    Way,
    plain_name,
)

HEADER_SEARCH_ROWS = 20
MOST_WORDS_IN_A_NAME = 5
NUMBER = re.compile(r"[-+$€£]?[\d.,]*\d%?")
MOST_KEYS = 30  # An object with more is a mapping of data, not a record with named parts.
DEEPEST = 5
SHARED = BEFORE_QUESTION | AFTER_QUESTION  # What a document may give once for all its examples.


class RawTable(NamedTuple):
    """A file's rows. A column that has no name of its own is named by its number, from 1."""

    columns: list[str]
    rows: list[Row]
    has_header: bool | None = True  # None: the first line was taken for one, but it may be an example.
    separator: str | None = None


@dataclass(frozen=True)
class Expected:
    """What to look for in a file: the plain names that each input may have, and those of the answer.

    `header`, `rows` and `quotes` are the user's own word on the file, as in `Columns`.
    """

    inputs: Sequence[Collection[str]]
    answer: Collection[str] = ()
    header: bool | None = None
    rows: str | None = None
    quotes: bool | None = None

    def found_in(self, line: Iterable[str]) -> int:
        names = set(map(plain_name, line))
        return sum(not names.isdisjoint(group) for group in (*self.inputs, self.answer))

    def has_inputs(self, line: Iterable[str]) -> bool:
        names = set(map(plain_name, line))
        return all(not names.isdisjoint(group) for group in self.inputs)


def below_header(lines: Iterable[tuple[int, list[str]]], expected: Expected, ragged: bool) -> RawTable:
    """The rows among numbered lines. Unless they may be `ragged`, each must be as wide as the header."""
    filled = [(number, line) for number, line in lines if any(cell.strip() for cell in line)]
    if not filled:
        return RawTable([], [])
    top, has_header = _find_header(
        [[cell.strip() for cell in line] for _, line in filled[:SAMPLE_ROWS]], expected
    )
    if has_header is False:
        header = [""] * (max(len(line) for _, line in filled) if ragged else len(filled[top][1]))
        body, width = filled[top:], len(header)
    else:
        header = [cell.strip() for cell in filled[top][1]]
        body, width = filled[top + 1 :], max(place for place, name in enumerate(header, 1) if name)
    columns = _named(header, expected)
    rows = []
    for number, line in body:
        if not ragged and (len(line) < width or any(cell.strip() for cell in line[len(header) :])):
            raise APSError(
                f"line {number} has {len(line)} fields and line {filled[top][0]} has {len(header)}. "
                "A field that holds the separator must be in quotes."
            )
        if [cell.strip() for cell in line] != header:  # Joined exports repeat their header.
            rows.append(dict(zip(columns, line, strict=False)))
    return RawTable(columns, rows, has_header)


def _find_header(lines: list[list[str]], expected: Expected) -> tuple[int, bool | None]:
    """The place of the first line below any title, and whether that line is a header."""
    if expected.header is False:
        return 0, False
    places = range(len(lines[:HEADER_SEARCH_ROWS]))
    top = max(places, key=lambda place: expected.found_in(lines[place]))
    found = expected.found_in(lines[top])
    is_named = expected.has_inputs(lines[top]) and not _is_among_examples(lines, top)
    if found > 1 or is_named or (found and top == 0 and not _seems_data(lines)):
        return top, True
    top = next((place for place in places if sum(map(bool, lines[place])) > 1), 0)
    first, below = lines[top], lines[top + 1 :]
    if expected.header or first == [str(place) for place in range(len(first))]:  # As pandas numbers columns.
        return top, True
    if _seems_data(lines[top:]):
        return 0, False
    heads_numbers = any(all(map(NUMBER.fullmatch, column)) for column in zip(*below, strict=False))
    return top, heads_numbers or None


def _is_among_examples(lines: list[list[str]], place: int) -> bool:
    """Whether a line with a usual name is an example, as one of the class "question" would be."""
    follows_a_row = place > 0 and sum(map(bool, lines[place - 1])) >= sum(map(bool, lines[place])) > 1
    return follows_a_row or _recurs(lines[place:])


def _seems_data(lines: list[list[str]]) -> bool:
    """Whether the first line holds what no header does: a number, a sentence, or a value from below it."""
    return _recurs(lines) or any(
        NUMBER.fullmatch(cell) or cell.endswith(("?", "？")) or len(cell.split()) > MOST_WORDS_IN_A_NAME
        for cell in lines[0]
    )


def _recurs(lines: list[list[str]]) -> bool:
    first = lines[0]
    below = (line for line in lines[1:] if line != first)
    return any(cell and cell == other for line in below for cell, other in zip(first, line, strict=False))


def _named(header: list[str], expected: Expected) -> list[str]:
    columns: list[str] = []
    for number, name in enumerate(header, 1):
        if expected.found_in([name]) and plain_name(name) in map(plain_name, columns):
            raise APSError(f"two columns are named {plain_name(name)!r}.")
        columns.append(name if name and name not in columns else str(number))
    return columns


def in_json(values: list[Any], expected: Expected) -> RawTable:
    """The examples in a JSON file, whose top-level `values` are one document or one for each line."""
    rows = _rows_in(values, expected.has_inputs, expected.rows)
    columns = _column_names(rows)
    are_arrays = bool(columns) and columns == [str(number) for number in range(1, len(columns) + 1)]
    return _from_arrays(rows, expected) if are_arrays else RawTable(columns, rows)


def value_paths(columns: Iterable[str], rows: Sequence[Row]) -> list[str]:
    """The columns, with each that holds objects replaced by the paths of its parts.

    Options, answers and chat messages stay whole, since their own readers know their forms.
    """
    paths = []
    for column in columns:
        values = [value_at(row, column) for row in rows[:SAMPLE_ROWS]]
        keys = list(dict.fromkeys(key for value in values for item in _objects(value) for key in item))
        is_whole = _is_read_whole(column.rpartition(".")[2]) or any(map(is_chat, values))
        if is_whole or not 0 < len(keys) <= MOST_KEYS or column.count(".") >= DEEPEST:
            paths.append(column)
        else:
            paths += value_paths([f"{column}.{key}" for key in keys if key], rows)
    return paths


def _rows_in(values: list[Any], has_inputs: Callable[[Iterable[str]], bool], path: str | None) -> list[Row]:
    """`has_inputs` tells an example by its keys. `path` names the list of examples, if there are several."""
    rows = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    rows = _arrays(rows) or rows
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise APSError(f"row {number} is not a JSON object.")
    is_document = len(values) == 1 and isinstance(values[0], dict)
    if is_document and not path and (table := _from_columns(rows[0], has_inputs)):
        return table
    if not path and has_inputs(_column_names(rows)) and not (is_document and _only_wraps(rows[0])):
        return rows
    if is_document and not path and (table := _from_ids(rows[0])):
        return table

    lists = dict(_inner_lists(rows, "", is_document))
    if path and path not in lists:
        raise Ambiguity(f"it has no list of examples at {path!r}.", [Way(rows=name) for name in lists])
    outermost = [name for name in lists if is_document and "." not in name]
    # Deep in a row, `text` is more often a part of something than a question.
    fitting = [
        name
        for name, inner in lists.items()
        if has_inputs(set(_column_names(inner)) - (set() if name in outermost else {"text"}))
    ]
    fitting = [name for name in fitting if not any(name.startswith(f"{other}.") for other in fitting)]
    found = [path] if path else fitting or outermost
    if len(found) > 1:
        cause = f"it has several lists of examples: {', '.join(found):.200}."
        raise Ambiguity(cause, [Way(rows=name) for name in found])
    return lists[found[0]] if found else rows


def _from_arrays(rows: list[Row], expected: Expected) -> RawTable:
    """JSON's arrays, as rows whose columns have numbers. They seldom have a header, so it must show."""
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise APSError(f"row {number} has {len(row)} values and row 1 has {len(rows[0])}.")
    lines = [[str(cell).strip() for cell in row.values()] for row in rows[:SAMPLE_ROWS]]
    is_named = expected.found_in(lines[0]) > 0 and not _seems_data(lines)
    if not (is_named if expected.header is None else expected.header):
        return RawTable(list(rows[0]), rows, has_header=False)
    columns = _named(lines[0], expected)
    return RawTable(columns, [dict(zip(columns, row.values(), strict=True)) for row in rows[1:]])


def _column_names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _is_read_whole(key: str) -> bool:
    return plain_name(key) in OPTIONS | ANSWER_NAMES


def _objects(value: Any) -> list[Row]:
    """The value if it is an object, or those in a list. A path through several lists gives lists of lists."""
    if isinstance(value, list):
        return [found for item in value for found in _objects(item)]
    return [value] if isinstance(value, dict) else []


def _arrays(value: Any) -> list[Row]:
    """A list of lists as rows, whose columns are named by their numbers. Else no rows."""
    if not (isinstance(value, list) and all(isinstance(item, list) for item in value)):
        return []
    return [{str(number): cell for number, cell in enumerate(item, 1)} for item in value]


def _only_wraps(document: Row) -> bool:
    """Whether a document is such as {"questions": [{...}, {...}]}, whose key is no column."""
    lists = [value for value in document.values() if isinstance(value, list) and not is_chat(value)]
    return any(
        plain_name(key) in QUESTION_NAMES
        for value in lists
        for item in _objects(value)
        for key in item
        if key != "text"
    )


def _inner_lists(rows: list[Row], prefix: str, is_document: bool) -> Iterator[tuple[str, list[Row]]]:
    """Each list of objects below `rows`, by its path. An inner row inherits the plain values around it.

    So a question of SQuAD gets its paragraph. Of a document's own values only an instruction or a
    context is inherited, since the others describe the file.
    """
    for key in _column_names(rows[:SAMPLE_ROWS])[:MOST_KEYS]:
        if _is_read_whole(key) or is_chat(rows[0].get(key)) or prefix.count(".") >= DEEPEST:
            continue
        inner = []
        for row in rows:
            plain = {name: value for name, value in row.items() if not isinstance(value, list | dict)}
            if is_document:
                plain = {name: value for name, value in plain.items() if plain_name(name) in SHARED}
            arrays = _arrays(row.get(key)) if is_document else []
            inner += arrays or [plain | item for item in _objects(row.get(key))]
        is_list = any(isinstance(row.get(key), list) for row in rows)
        if inner and is_list:
            yield prefix + key, inner
        yield from _inner_lists(inner, f"{prefix}{key}.", is_document and not is_list)


def _from_ids(document: Row) -> list[Row]:
    """The rows of a document that holds each under its id. Else no rows."""
    rows = list(document.values())
    if len(rows) < 2 or not all(isinstance(row, dict) and row.keys() & rows[0].keys() for row in rows):
        return []
    return rows if any(isinstance(value, str) for value in rows[0].values()) else []


def _from_columns(document: Row, has_inputs: Callable[[Iterable[str]], bool]) -> list[Row]:
    """The rows of a table saved column by column, as pandas and Hugging Face save one. Else no rows."""
    columns = list(document.values())
    if all(isinstance(column, dict) and all(map(str.isdecimal, column)) for column in columns):
        return [{name: document[name].get(index) for name in document} for index in _column_names(columns)]
    are_lists = all(isinstance(column, list) and not is_chat(column) for column in columns)
    if are_lists and len(set(map(len, columns))) == 1 and has_inputs(document) and not _objects(columns[0]):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return []
