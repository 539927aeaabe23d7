"""Find the header among the lines of a CSV file or a sheet, or find that there is none."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aps_dspy.base.errors import APSError
from aps_dspy.data.names import plain_name
from aps_dspy.data.nested import SAMPLE_ROWS, Row

HEADER_SEARCH_ROWS = 20
MOST_WORDS_IN_A_NAME = 5
NUMBER = re.compile(r"[-+$€£]?[\d.,]*\d%?")


class Table(NamedTuple):
    """A file's rows. A column that has no name of its own is named by its number, from 1."""

    columns: list[str]
    rows: list[Row]
    has_header: bool | None = True  # None: the first line was taken for one, but it may be an example.
    separator: str | None = None


@dataclass(frozen=True)
class Wanted:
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


def below_header(lines: Iterable[tuple[int, list[str]]], wanted: Wanted, ragged: bool) -> Table:
    """The rows among numbered lines. Unless they may be `ragged`, each must be as wide as the header."""
    filled = [(number, line) for number, line in lines if any(cell.strip() for cell in line)]
    if not filled:
        return Table([], [])
    top, has_header = _find_header(
        [[cell.strip() for cell in line] for _, line in filled[:SAMPLE_ROWS]], wanted
    )
    if has_header is False:
        header = [""] * (max(len(line) for _, line in filled) if ragged else len(filled[top][1]))
        body, width = filled[top:], len(header)
    else:
        header = [cell.strip() for cell in filled[top][1]]
        body, width = filled[top + 1 :], max(place for place, name in enumerate(header, 1) if name)
    columns = _named(header, wanted)
    rows = []
    for number, line in body:
        if not ragged and (len(line) < width or any(cell.strip() for cell in line[len(header) :])):
            raise APSError(
                f"line {number} has {len(line)} fields and line {filled[top][0]} has {len(header)}. "
                "A field that holds the separator must be in quotes."
            )
        if [cell.strip() for cell in line] != header:  # Joined exports repeat their header.
            rows.append(dict(zip(columns, line, strict=False)))
    return Table(columns, rows, has_header)


def from_arrays(rows: list[Row], wanted: Wanted) -> Table:
    """JSON's arrays, as rows whose columns have numbers. They seldom have a header, so it must show."""
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise APSError(f"row {number} has {len(row)} values and row 1 has {len(rows[0])}.")
    lines = [[str(cell).strip() for cell in row.values()] for row in rows[:SAMPLE_ROWS]]
    is_named = wanted.found_in(lines[0]) > 0 and not _seems_data(lines)
    if not (is_named if wanted.header is None else wanted.header):
        return Table(list(rows[0]), rows, has_header=False)
    columns = _named(lines[0], wanted)
    return Table(columns, [dict(zip(columns, row.values(), strict=True)) for row in rows[1:]])


def _find_header(lines: list[list[str]], wanted: Wanted) -> tuple[int, bool | None]:
    """The place of the first line below any title, and whether that line is a header."""
    if wanted.header is False:
        return 0, False
    places = range(len(lines[:HEADER_SEARCH_ROWS]))
    top = max(places, key=lambda place: wanted.found_in(lines[place]))
    found = wanted.found_in(lines[top])
    is_named = wanted.has_inputs(lines[top]) and not _is_among_examples(lines, top)
    if found > 1 or is_named or (found and top == 0 and not _seems_data(lines)):
        return top, True
    top = next((place for place in places if sum(map(bool, lines[place])) > 1), 0)
    first, below = lines[top], lines[top + 1 :]
    if wanted.header or first == [str(place) for place in range(len(first))]:  # As pandas numbers columns.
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


def _named(header: list[str], wanted: Wanted) -> list[str]:
    columns: list[str] = []
    for number, name in enumerate(header, 1):
        if wanted.found_in([name]) and plain_name(name) in map(plain_name, columns):
            raise APSError(f"two columns are named {plain_name(name)!r}.")
        columns.append(name if name and name not in columns else str(number))
    return columns
