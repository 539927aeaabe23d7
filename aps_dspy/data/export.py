"""CSV that a spreadsheet opens as text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
NUMBER = re.compile(r"-?\d+(\.\d+)?")


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_inert, line) for line in [list(rows[0]), *(row.values() for row in rows)])
    return "\ufeff" + text.getvalue()  # Without the mark, Excel reads UTF-8 as another encoding.


def _inert(value: Any) -> Any:
    live = isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if live else value
