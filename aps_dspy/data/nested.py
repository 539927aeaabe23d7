"""Values inside values: dotted paths into a row, and the rows inside a JSON document."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.data.asking import Question, Way
from aps_dspy.data.cells import structure_in
from aps_dspy.data.chat import is_chat
from aps_dspy.data.names import (
    AFTER_QUESTION,
    ANSWER_NAMES,
    BEFORE_QUESTION,
    OPTIONS,
    QUESTION_NAMES,
    plain_name,
)

Row = dict[str, Any]

SAMPLE_ROWS = 200  # Enough to see what shape a column has.
MOST_KEYS = 30  # An object with more is a mapping of data, not a record with named parts.
DEEPEST = 5
SHARED = BEFORE_QUESTION | AFTER_QUESTION  # What a document may give once for all its examples.


def value_at(value: Any, path: str) -> Any:
    """The value at a path such as question.stem. In a list, a number picks one item and a name reads all."""
    if not path:
        return value
    step, _, rest = path.partition(".")
    value = structure_in(value)  # A cell of a CSV file may spell an object.
    if isinstance(value, dict):
        return value[path] if path in value else value_at(value.get(step), rest)
    if isinstance(value, list) and step.isdecimal():
        return value_at(value[int(step)], rest) if int(step) < len(value) else None
    return [value_at(item, path) for item in value] if isinstance(value, list) else None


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


def rows_in(values: list[Any], has_inputs: Callable[[Iterable[str]], bool], path: str | None) -> list[Row]:
    """The examples in a JSON file, whose top-level `values` are one document or one for each line.

    `has_inputs` tells an example by its keys. `path` names the list of examples where the file has several.
    """
    rows = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    rows = _arrays(rows) or rows
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise APSError(f"row {number} is not a JSON object.")
    is_document = len(values) == 1 and isinstance(values[0], dict)
    if is_document and not path and (table := _from_columns(rows[0], has_inputs)):
        return table
    if not path and has_inputs(column_names(rows)) and not (is_document and _only_wraps(rows[0])):
        return rows
    if is_document and not path and (table := _from_ids(rows[0])):
        return table

    lists = dict(_inner_lists(rows, "", is_document))
    if path and path not in lists:
        raise Question(f"it has no list of examples at {path!r}.", [Way(rows=name) for name in lists])
    outermost = [name for name in lists if is_document and "." not in name]
    # Deep in a row, `text` is more often a part of something than a question.
    fitting = [
        name
        for name, inner in lists.items()
        if has_inputs(set(column_names(inner)) - (set() if name in outermost else {"text"}))
    ]
    fitting = [name for name in fitting if not any(name.startswith(f"{other}.") for other in fitting)]
    found = [path] if path else fitting or outermost
    if len(found) > 1:
        cause = f"it has several lists of examples: {', '.join(found):.200}."
        raise Question(cause, [Way(rows=name) for name in found])
    return lists[found[0]] if found else rows


def column_names(rows: Iterable[Row]) -> list[str]:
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
    for key in column_names(rows[:SAMPLE_ROWS])[:MOST_KEYS]:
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
        return [{name: document[name].get(index) for name in document} for index in column_names(columns)]
    are_lists = all(isinstance(column, list) and not is_chat(column) for column in columns)
    if are_lists and len(set(map(len, columns))) == 1 and has_inputs(document) and not _objects(columns[0]):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return []
