"""Read a file of rows. Values stay as they were typed: 007, NA and 1.50 are text."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from aps_dspy.base.errors import APSError
from aps_dspy.data.spreadsheet import sheet_rows

MAX_FILE_BYTES = 500_000_000  # After decompression, for xlsx and Parquet.
MAX_FIELD_CHARACTERS = 1_000_000
HEADER_SEARCH_ROWS = 20

Names = Sequence[Collection[str]]  # The names that each wanted column may have.


class Table(NamedTuple):
    columns: list[str]
    rows: list[dict[str, Any]]


def read_table(path: Path, wanted: Names, encoding: str = "utf-8") -> Table:
    """`wanted` finds the header in a file that has a title above it."""
    readers = {".csv": _csv, ".tsv": _csv, ".json": _json, ".jsonl": _json, ".ndjson": _json}
    readers |= {".parquet": _parquet, ".xlsx": _xlsx}
    if path.suffix.lower() not in readers:
        raise APSError(f"{path} has an unknown file type. These can be read: {', '.join(readers)}.")
    if not path.is_file():
        raise APSError(f"There is no file {path}.")
    try:
        _check_size(path.stat().st_size)
        table = readers[path.suffix.lower()](path, wanted, encoding)
        if not table.rows:
            raise APSError("it has no rows.")
        for number, row in enumerate(table.rows, 1):
            if any(len(str(value)) > MAX_FIELD_CHARACTERS for value in row.values()):
                raise APSError(
                    f"row {number} has a field over the limit of {MAX_FIELD_CHARACTERS:,} characters."
                )
    except (ValueError, RecursionError) as error:
        raise APSError(f"{path} can't be read: {error}") from None
    return table


def plain_name(column: str) -> str:
    """Column names match whatever their case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "_", column.casefold()).strip("_")


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise APSError(f"it holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Use a sample of it.")


def read_text(path: Path, encoding: str = "utf-8") -> str:
    try:
        text = webencodings.decode(path.read_bytes(), encoding, errors="strict")[0]
    except UnicodeDecodeError as error:
        raise APSError(
            f"byte {error.start} is not valid {error.encoding}. "
            "Save the file as UTF-8, or name its encoding, as in --encoding windows-1252."
        ) from None
    except LookupError:
        raise APSError(f"{encoding!r} is not a known encoding.") from None
    if "\0" in text:
        raise APSError(
            "it holds NUL bytes. Save it as UTF-8, or name its encoding, as in --encoding utf-16le."
        )
    lines = text.strip().split("\n")
    fenced = len(lines) > 2 and lines[0].startswith("```") and lines[-1] == "```"  # Pasted from a chat.
    return "\n".join(["", *lines[1:-1]]) if fenced else text


def _csv(path: Path, wanted: Names, encoding: str) -> Table:
    text = read_text(path, encoding)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS + 1))

    def fit(delimiter: str) -> tuple[int, int]:
        lines = csv.reader(
            text[:20_000].splitlines()[:HEADER_SEARCH_ROWS], delimiter=delimiter, skipinitialspace=True
        )
        return max(
            ((_matches(line, wanted), -number, len(line)) for number, line in enumerate(lines)),
            default=(0, 0, 0),
        )[::2]

    delimiter = max("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", key=fit)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        return _below_header(((reader.line_num, line) for line in reader), wanted, ragged=False)
    except csv.Error as error:
        advice = (
            "" if "limit" in str(error) else ' Put a field that holds quotes in quotes, and double them: ""'
        )
        raise APSError(f"line {reader.line_num}: {error}.{advice}") from None


def _xlsx(path: Path, wanted: Names, encoding: str) -> Table:
    """The first sheet that has the wanted columns."""
    sheets = sheet_rows(path, _check_size)
    best = max(
        sheets, key=lambda rows: max((_matches(row, wanted) for row in rows[:HEADER_SEARCH_ROWS]), default=0)
    )
    return _below_header(enumerate(best, 1), wanted, ragged=True)


def _below_header(lines: Iterable[tuple[int, list[str]]], wanted: Names, ragged: bool) -> Table:
    filled = [(number, line) for number, line in lines if any(cell.strip() for cell in line)]
    if not filled:
        return Table([], [])
    top = max(range(len(filled[:HEADER_SEARCH_ROWS])), key=lambda place: _matches(filled[place][1], wanted))
    header = [cell.strip() for cell in filled[top][1]]
    names = [plain_name(column) for column in header]
    if twice := [name for name in names if names.count(name) > 1 and any(name in group for group in wanted)]:
        raise APSError(f"two columns are named {twice[0]!r}.")
    width = max(place for place, column in enumerate(header, 1) if column)
    rows = []
    for number, line in filled[top + 1 :]:
        if not ragged and (len(line) < width or any(cell.strip() for cell in line[len(header) :])):
            raise APSError(
                f"line {number} has {len(line)} fields and the header has {len(header)}. "
                "A field that holds the separator must be in quotes."
            )
        if [cell.strip() for cell in line] != header:  # Joined exports repeat their header.
            rows.append(dict(zip(header, line, strict=False)))
    return Table([column for column in header if column], rows)


def _matches(line: Sequence[str], wanted: Names) -> int:
    names = set(map(plain_name, line))
    return sum(not names.isdisjoint(group) for group in wanted)


def _json(path: Path, wanted: Names, encoding: str) -> Table:
    values = list(_json_values(read_text(path, encoding)))
    if len(values) == 1 and isinstance(values[0], dict) and not _matches(list(values[0]), wanted):
        lists = [value for value in values[0].values() if isinstance(value, list)]
        values = lists if len(lists) == 1 else values  # As in {"data": [...]}.
    rows = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise APSError(f"row {number} is not a JSON object.")
    return Table(list(dict.fromkeys(name for row in rows for name in row)), rows)


def _json_values(text: str) -> Iterator[Any]:
    """One JSON document, or one after another as in JSON Lines."""
    decoder, start, place = (
        json.JSONDecoder(parse_float=str, parse_int=str, strict=False),
        re.compile(r"\S"),
        0,
    )
    while found := start.search(text, place):
        try:
            value, place = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 20, 0) : error.pos + 20]
            raise APSError(
                f"line {error.lineno} is not valid JSON near {near!r} ({error.msg}). "
                "JSON allows no comments and no trailing commas."
            ) from None
        yield value


def _parquet(path: Path, wanted: Names, encoding: str) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _check_size(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        return Table(file.schema_arrow.names, file.read().to_pylist())
