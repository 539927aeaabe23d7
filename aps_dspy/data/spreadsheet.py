"""The cells of an xlsx workbook, as the spreadsheet shows them."""

import re
import warnings
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import Rounded

DECORATION = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')  # A format's own text, colours and spacing.
DIGITS = re.compile(
    r"[^#0]*[#,]*?(0*)(?:\.(0*)(#*))?(?:[^#0?/,E][^#0?/]*)?"
)  # As in 000, 0.0% and $#,##0.00.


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
