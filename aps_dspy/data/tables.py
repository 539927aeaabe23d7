"""Read a file of rows. Values stay as they were typed: 007, NA and 1.50 are text."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.data.asking import Question, Way, placed
from aps_dspy.data.cells import Numeral
from aps_dspy.data.header import HEADER_SEARCH_ROWS, Table, Wanted, below_header, from_arrays
from aps_dspy.data.nested import column_names, rows_in
from aps_dspy.data.spreadsheet import sheet_rows

MAX_FILE_BYTES = 500_000_000  # After decompression, for xlsx and Parquet.
MAX_FIELD_CHARACTERS = 1_000_000
SAMPLE_CHARACTERS = 20_000  # Of a CSV file, to tell its separator.
BYTE_ORDER_MARKS = {  # The first of these starts with the third.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
ENCLOSED = re.compile(r'".*"')
QUOTES_ENCLOSE = Way("if quotation marks enclose fields", quotes=True)
QUOTES_ARE_TEXT = Way("if quotation marks are part of the text", quotes=False)


def read_table(path: Path, wanted: Wanted, encoding: str = "utf-8") -> Table:
    """The rows of a file. `wanted` finds them below a title, on a later sheet or deep in a document."""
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
        raise placed(f"{path} can't be read", error) from None
    return table


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise APSError(f"it holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Use a sample of it.")


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """`encoding` is any of Python's names. A byte order mark overrules it."""
    data = path.read_bytes()
    encoding = next((name for mark, name in BYTE_ORDER_MARKS.items() if data.startswith(mark)), encoding)
    advice = "Save the file as UTF-8, or name its encoding (--encoding)."
    wide = [Way(encoding="utf-16le"), Way(encoding="utf-16be")]
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        ways = [Way("if it is from Windows in a Western language", encoding="windows-1252"), *wide]
        raise Question(f"byte {error.start} is not valid {encoding}. {advice}", ways) from None
    except LookupError:
        raise APSError(f"{encoding!r} is not a known encoding.") from None
    if "\0" in text:
        raise Question(f"it holds NUL bytes. {advice}", wide)
    lines = text.strip().split("\n")
    fenced = len(lines) > 2 and lines[0].startswith("```") and lines[-1] == "```"  # Pasted from a chat.
    return "\n".join(["", *lines[1:-1]]) if fenced else text


def _csv(path: Path, wanted: Wanted, encoding: str) -> Table:
    """Many programs write a TSV file without quoting, so there it is enough that every line is a row."""
    text = read_text(path, encoding)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS + 1))
    if wanted.quotes is not None or '"' not in text:
        return _delimited(text, wanted)
    is_tsv = path.suffix.lower() == ".tsv"
    try:
        quoted = _delimited(text, wanted)
    except APSError as error:
        if is_tsv and (literal := _without_quoting(text, wanted)):
            return literal
        raise Question(str(error), [QUOTES_ARE_TEXT]) from None
    cells = (cell.strip() for row in quoted.rows for cell in row.values())
    longest = max(cells, key=lambda cell: len(cell.splitlines()), default="")
    lines = len(longest.splitlines())
    literal = _without_quoting(text, wanted) if lines > 1 else None
    if not literal or len(literal.rows) <= len(quoted.rows):
        return quoted
    if is_tsv:
        return literal
    if lines > 2:  # One of them is a whole row.
        cause = f"the lines of the field {longest!r:.60} may be rows, joined by stray quotation marks."
        raise Question(cause, [QUOTES_ARE_TEXT, QUOTES_ENCLOSE])
    return quoted


def _without_quoting(text: str, wanted: Wanted) -> Table | None:
    """The table in which quotation marks are text, if each line is then a row of several fields.

    If most rows have a field in quotation marks, the file's writer did quote.
    """
    try:
        table = _delimited(text, replace(wanted, quotes=False))
    except APSError:
        return None
    enclosed = sum(any(map(ENCLOSED.fullmatch, row.values())) for row in table.rows)
    return table if len(table.columns) > 1 and 2 * enclosed <= len(table.rows) else None


def _delimited(text: str, wanted: Wanted) -> Table:
    delimiter = max("\t;,|", key=lambda candidate: _fit(text, candidate, wanted))
    reader = _reader(text, delimiter, wanted, strict=True)
    try:
        table = below_header(((reader.line_num, line) for line in reader), wanted, ragged=False)
    except csv.Error as error:
        advice = (
            "" if "limit" in str(error) else ' Put a field that holds quotes in quotes, and double them: "".'
        )
        raise APSError(f"line {reader.line_num}: {error}.{advice}") from None
    return table._replace(separator=delimiter)


def _reader(text: str, delimiter: str, wanted: Wanted, strict: bool) -> Any:
    return csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if wanted.quotes is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _fit(text: str, delimiter: str, wanted: Wanted) -> tuple[int, bool, int]:
    """How well a separator fits: by the names that it reveals, by rows of one width, and by that width."""
    lines = [line for line in _reader(text[:SAMPLE_CHARACTERS], delimiter, wanted, strict=False) if line]
    if len(text) > SAMPLE_CHARACTERS and len(lines) > 1:
        lines.pop()  # It was cut.
    lines = lines[:HEADER_SEARCH_ROWS] or [[]]
    header = max(lines, key=wanted.found_in)
    is_even = all(len(line) == len(header) > 1 for line in lines[lines.index(header) :])
    return wanted.found_in(header), is_even, 0 if is_even else len(header)


def _xlsx(path: Path, wanted: Wanted, encoding: str) -> Table:
    """The first sheet that has the wanted columns."""
    sheets = sheet_rows(path, _check_size)
    best = max(sheets, key=lambda rows: max(map(wanted.found_in, rows[:HEADER_SEARCH_ROWS]), default=0))
    return below_header(enumerate(best, 1), wanted, ragged=True)


def _json(path: Path, wanted: Wanted, encoding: str) -> Table:
    rows = rows_in(list(_json_values(read_text(path, encoding))), wanted.has_inputs, wanted.rows)
    columns = column_names(rows)
    are_arrays = bool(columns) and columns == [str(number) for number in range(1, len(columns) + 1)]
    return from_arrays(rows, wanted) if are_arrays else Table(columns, rows)


def _json_values(text: str) -> Iterator[Any]:
    """One JSON document, or one after another as in JSON Lines."""
    decoder = json.JSONDecoder(parse_float=Numeral, parse_int=Numeral, strict=False)
    start, place = re.compile(r"\S"), 0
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


def _parquet(path: Path, wanted: Wanted, encoding: str) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _check_size(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        schema, rows = file.schema_arrow, file.read().to_pylist()
    # Hugging Face saves a class as its number, and the names of the classes beside the table.
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in notes.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and column in schema.names:
            names = dict(enumerate(feature["names"]))
            for row in rows:
                row[column] = names.get(row[column])
    return Table(schema.names, rows)
