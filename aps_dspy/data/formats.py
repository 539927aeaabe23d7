"""Read a file of rows. Values stay as typed, or as a spreadsheet shows them: 007, NA and 1.50 are text."""

import codecs
import csv
import io
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import JsonNumber, Rounded
from aps_dspy.data.columns import Ambiguity, Way, located
from aps_dspy.data.rows import HEADER_SEARCH_ROWS, Expected, RawTable, below_header, in_json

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
DECORATION = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')  # A number format's own text, colours and spacing.
# Its digits, as in 000, 0.0% and $#,##0.00.
DIGITS = re.compile(r"[^#0]*[#,]*?(0*)(?:\.(0*)(#*))?(?:[^#0?/,E][^#0?/]*)?")


def read_table(path: Path, expected: Expected, encoding: str = "utf-8") -> RawTable:
    """The rows of a file. `expected` finds them below a title, on a later sheet or deep in a document."""
    readers = {".csv": _csv, ".tsv": _csv, ".json": _json, ".jsonl": _json, ".ndjson": _json}
    readers |= {".parquet": _parquet, ".xlsx": _xlsx}
    if path.suffix.lower() not in readers:
        raise APSError(f"{path} has an unknown file type. These can be read: {', '.join(readers)}.")
    if not path.is_file():
        raise APSError(f"There is no file {path}.")
    try:
        _check_size(path.stat().st_size)
        table = readers[path.suffix.lower()](path, expected, encoding)
        if not table.rows:
            raise APSError("it has no rows.")
        for number, row in enumerate(table.rows, 1):
            if any(len(str(value)) > MAX_FIELD_CHARACTERS for value in row.values()):
                raise APSError(
                    f"row {number} has a field over the limit of {MAX_FIELD_CHARACTERS:,} characters."
                )
    except (ValueError, RecursionError) as error:
        raise located(f"{path} can't be read", error) from None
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
        raise Ambiguity(f"byte {error.start} is not valid {encoding}. {advice}", ways) from None
    except LookupError:
        raise APSError(f"{encoding!r} is not a known encoding.") from None
    if "\0" in text:
        raise Ambiguity(f"it holds NUL bytes. {advice}", wide)
    lines = text.strip().split("\n")
    fenced = len(lines) > 2 and lines[0].startswith("```") and lines[-1] == "```"  # Pasted from a chat.
    return "\n".join(["", *lines[1:-1]]) if fenced else text


def _csv(path: Path, expected: Expected, encoding: str) -> RawTable:
    """Many programs write a TSV file without quoting, so there it is enough that every line is a row."""
    text = read_text(path, encoding)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS + 1))
    if expected.quotes is not None or '"' not in text:
        return _delimited(text, expected)
    is_tsv = path.suffix.lower() == ".tsv"
    try:
        quoted = _delimited(text, expected)
    except APSError as error:
        if is_tsv and (literal := _without_quoting(text, expected)):
            return literal
        raise Ambiguity(str(error), [QUOTES_ARE_TEXT]) from None
    cells = (cell.strip() for row in quoted.rows for cell in row.values())
    longest = max(cells, key=lambda cell: len(cell.splitlines()), default="")
    lines = len(longest.splitlines())
    literal = _without_quoting(text, expected) if lines > 1 else None
    if not literal or len(literal.rows) <= len(quoted.rows):
        return quoted
    if is_tsv:
        return literal
    if lines > 2:  # One of them is a whole row.
        cause = f"the lines of the field {longest!r:.60} may be rows, joined by stray quotation marks."
        raise Ambiguity(cause, [QUOTES_ARE_TEXT, QUOTES_ENCLOSE])
    return quoted


def _without_quoting(text: str, expected: Expected) -> RawTable | None:
    """The table in which quotation marks are text, if each line is then a row of several fields.

    If most rows have a field in quotation marks, the file's writer did quote.
    """
    try:
        table = _delimited(text, replace(expected, quotes=False))
    except APSError:
        return None
    enclosed = sum(any(map(ENCLOSED.fullmatch, row.values())) for row in table.rows)
    return table if len(table.columns) > 1 and 2 * enclosed <= len(table.rows) else None


def _delimited(text: str, expected: Expected) -> RawTable:
    delimiter = max("\t;,|", key=lambda mark: _fit(text, mark, expected))
    reader = _reader(text, delimiter, expected, strict=True)
    try:
        table = below_header(((reader.line_num, line) for line in reader), expected, ragged=False)
    except csv.Error as error:
        advice = (
            "" if "limit" in str(error) else ' Put a field that holds quotes in quotes, and double them: "".'
        )
        raise APSError(f"line {reader.line_num}: {error}.{advice}") from None
    return table._replace(separator=delimiter)


def _reader(text: str, delimiter: str, expected: Expected, strict: bool) -> Any:
    return csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if expected.quotes is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _fit(text: str, delimiter: str, expected: Expected) -> tuple[int, bool, int]:
    """How well a separator fits: by the names that it reveals, by rows of one width, and by that width."""
    lines = [line for line in _reader(text[:SAMPLE_CHARACTERS], delimiter, expected, strict=False) if line]
    if len(text) > SAMPLE_CHARACTERS and len(lines) > 1:
        lines.pop()  # It was cut.
    lines = lines[:HEADER_SEARCH_ROWS] or [[]]
    header = max(lines, key=expected.found_in)
    is_even = all(len(line) == len(header) > 1 for line in lines[lines.index(header) :])
    return expected.found_in(header), is_even, 0 if is_even else len(header)


def _json(path: Path, expected: Expected, encoding: str) -> RawTable:
    return in_json(list(_json_values(read_text(path, encoding))), expected)


def _json_values(text: str) -> Iterator[Any]:
    """One JSON document, or one after another as in JSON Lines."""
    decoder = json.JSONDecoder(parse_float=JsonNumber, parse_int=JsonNumber, strict=False)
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


def _parquet(path: Path, expected: Expected, encoding: str) -> RawTable:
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
    return RawTable(schema.names, rows)


def _xlsx(path: Path, expected: Expected, encoding: str) -> RawTable:
    """The first sheet that has the expected columns."""
    sheets = _sheets(path)
    best = max(sheets, key=lambda rows: max(map(expected.found_in, rows[:HEADER_SEARCH_ROWS]), default=0))
    return below_header(enumerate(best, 1), expected, ragged=True)


def _sheets(path: Path) -> list[list[list[str]]]:
    """The rows of each visible sheet."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            _check_size(sum(entry.file_size for entry in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(path, read_only=True, data_only=True)) as values,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            pairs = zip(values.worksheets, formulas.worksheets, strict=True)
            return [_sheet_rows(sheet, written) for sheet, written in pairs if sheet.sheet_state == "visible"]
    except (BadZipFile, KeyError, SyntaxError):
        raise APSError("it is not an xlsx workbook, or it is damaged or protected by a password.") from None


def _sheet_rows(sheet: Any, written: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    written.reset_dimensions()
    return [
        list(map(_shown, cells, sources)) for cells, sources in zip(sheet.rows, written.rows, strict=True)
    ]


def _shown(cell: Any, source: Any) -> str:
    value = cell.value
    if value is None and source.data_type == "f" and cell.data_type == "n":
        raise APSError(
            f"the formula in {source.coordinate} has no saved value. Open the workbook and save it."
        )
    if cell.data_type == "e":
        raise APSError(f"cell {cell.coordinate} holds the error {value}.")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(Decimal(f"{value:.15g}"), cell.number_format)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def _number(value: Decimal, style: str) -> str:
    """The number with the zeros that its format adds. If the format rounds it, both forms are kept."""
    style = DECORATION.sub("", style).partition(";")[0]
    percent = "%" * ("%" in style)
    value = value.scaleb(2) if percent else value
    digits = DIGITS.fullmatch(style) if re.search("[0#]", style) else None
    if not digits:
        return f"{value:f}{percent}"
    width, places, optional_places = (len(group or "") for group in digits.groups())

    def written(number: Decimal) -> str:
        whole, _, fraction = f"{abs(number):f}".partition(".")
        fraction = fraction.rstrip("0").ljust(places, "0")
        return "-" * (number < 0) + whole.zfill(width) + (f".{fraction}" if fraction else "") + percent

    with localcontext(rounding=ROUND_HALF_UP):  # As spreadsheets round.
        shown = Decimal(f"{value:.{places + optional_places}f}")
    return written(value) if shown == value else Rounded.of(written(shown), written(value))
