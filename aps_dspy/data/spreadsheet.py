"""The cells of an xlsx workbook, as the spreadsheet shows them."""

import re
import warnings
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from aps_dspy.base.errors import APSError

PADDED = re.compile(r"(0+)(?:\.(0+))?%?")  # Formats such as 000, 0.00 and 0%.


def sheet_rows(path: Path, check_size: Callable[[int], None]) -> list[list[list[str]]]:
    """The rows of each visible sheet."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(path, read_only=True, data_only=True)) as values,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            pairs = zip(values.worksheets, formulas.worksheets, strict=True)
            return [_rows(sheet, written) for sheet, written in pairs if sheet.sheet_state == "visible"]
    except (BadZipFile, KeyError, SyntaxError):
        raise APSError("it is not an xlsx workbook, or it is damaged or protected by a password.") from None


def _rows(sheet: Any, written: Any) -> list[list[str]]:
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
    """Zeros that the format adds are kept. Digits that it hides are kept too."""
    percent = "%" * style.endswith("%")
    whole, _, fraction = f"{abs(value.scaleb(2) if percent else value):f}".partition(".")
    if padded := PADDED.fullmatch(style):
        whole, fraction = whole.zfill(len(padded[1])), fraction.ljust(len(padded[2] or ""), "0")
    return "-" * (value < 0) + whole + (f".{fraction}" if fraction else "") + percent
