"""The value in one cell of a table, as text or as the structure that it spells."""

import json
import math
import re
from typing import Any, Self

from aps_dspy.answers.text import spelled_structure
from aps_dspy.base.errors import APSError

QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
NUMPY_ARRAY = re.compile(rf"\[{QUOTED}(?:\s+{QUOTED})+\]")
NUMPY_CALL = re.compile(rf"array\((\[(?:{QUOTED}|[^]'\"])*+\])(?:,\s*dtype=\w+)?\)")  # Inside an object.


class Numeral(str):
    """A number from JSON, as it was typed: 1.50 keeps its zero, and is still a number when written back."""


class Rounded(str):
    """A number as a spreadsheet shows it, with the digits that the cell really holds in `exact`."""

    exact: str

    @classmethod
    def of(cls, shown: str, exact: str) -> Self:
        number = cls(shown)
        number.exact = exact
        return number


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list | dict):
        return all(map(is_empty, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, float) and math.isnan(value))


def cell_text(value: Any) -> str:
    """A plain value as it was typed, or a list of them one a line. An object is refused."""
    if is_empty(value):
        return ""
    if isinstance(value, list):
        return "\n".join(map(cell_text, value))
    if isinstance(value, dict):
        raise APSError(f"it is an object. Name a value in it by a dotted path: {', '.join(value):.200}.")
    if isinstance(value, bytes):
        raise APSError("it holds bytes, not text.")
    if isinstance(value, bool):
        return json.dumps(value)
    # Lone surrogates can't be sent to a model. Line ends differ only by the system that saved the file.
    return re.sub(r"\r\n?", "\n", str(value)).strip().encode(errors="replace").decode()


def json_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(json_text, value))}]"
    if isinstance(value, dict):
        members = (f"{json_text(str(key))}: {json_text(item)}" for key, item in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, bytes):
        return '"bytes"'
    return str(value) if isinstance(value, Numeral) else json.dumps(value, ensure_ascii=False, default=str)


def structure_in(value: Any) -> Any:
    """The list or object that a cell spells in JSON, or in Python as pandas saves it. Else the cell."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value, parse_float=Numeral, parse_int=Numeral)
    except (ValueError, RecursionError):
        pass
    spelled = value.strip()
    if NUMPY_ARRAY.fullmatch(spelled):  # It has no commas, so Python would join its strings into one.
        spelled = f"[{', '.join(re.findall(QUOTED, spelled))}]"
    found = spelled_structure(NUMPY_CALL.sub(r"\1", spelled))
    return found if isinstance(found, list | dict) else value
