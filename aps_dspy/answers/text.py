"""An answer that is compared whole: a few words, or a structure and the text that spells it."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from aps_dspy.answers import cues
from aps_dspy.answers.markup import marked_answer, without_bold, wrappings
from aps_dspy.answers.thoughts import without_thoughts

COLLECTIONS = (list, tuple, set, frozenset)

_WIDE = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # Full-width forms of ASCII.
_SAME_CHARACTERS = _WIDE | str.maketrans("’‘“”", "''\"\"", "\u200b\ufeff\u00ad")
_CLOSING_MARK = re.compile(r"(?<=[^.。]) ?[.。।۔]\Z|(?<=[^\W\d]{2}) ?!\Z")
_INTRODUCTION = re.compile(
    r"\W{0,5}(?:(?:so|thus|therefore|hence),? )?(?:the |my |die |la )?(?:final |correct |right )?",
    re.IGNORECASE,
)
# Normalized piece by piece, because a long run of combining marks would take quadratic time.
_PIECE = re.compile(r"[\0-\x7f]?[^\0-\x7f]{1,1000}")


def extract_text(reply: str | None) -> str | None:
    """The reply's answer as text to compare: in lower case, without thoughts, markup or a closing full stop.

    >>> extract_text("<think>Lyon?</think>The answer is **Paris**.")
    'paris'
    """
    return comparable(layers(reply or "")[-1]) or None


def layers(reply: str) -> list[str]:
    """Each way to take the reply, from all that it says down to the bare answer.

    An answer may itself look like markup, as `__init__` does, so a metric tries them all.
    """
    found = list(wrappings(without_thoughts(reply)))
    marked = marked_answer(found[-1])
    found += wrappings(without_bold(found[-1] if marked is None else marked))
    if declared := _declared(found[-1]):
        found += wrappings(declared)
    return found


def comparable(value: Any) -> str:
    """Folded text. A structure, or text that spells one, is JSON in which keys and sets are in order."""
    structure = spelled_structure(value.strip()) if isinstance(value, str) else value
    with suppress(RecursionError, ValueError):  # Too deep, or a number with too many digits.
        if isinstance(data := _as_data(structure), list | dict):
            return json.dumps(data, ensure_ascii=False)
    return folded(as_text(value) or "")


def folded(text: str) -> str:
    """The text in one case, spacing and Unicode form, without the mark that closes a sentence."""
    text = " ".join(text.translate(_SAME_CHARACTERS).casefold().split())
    text = _PIECE.sub(lambda piece: unicodedata.normalize("NFC", piece[0]), text)
    return _CLOSING_MARK.sub("", text)


def members(value: Any) -> list[Any]:
    """The items of a collection, or any other value as the only one."""
    return list(value) if isinstance(value, COLLECTIONS) else [value]


def spelled_structure(text: str) -> Any:
    """The list, set or object that `text` spells in JSON or in Python. Else None."""
    if not text.startswith(("[", "{")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def as_text(value: object) -> str | None:
    """A field's value as a model would write it."""
    if isinstance(value, Enum):
        return as_text(value.value)
    if isinstance(value, float | Decimal):
        return f"{Decimal(str(value)):f}"  # str() alone would write 1e-05.
    return None if value is None else str(value)


def _as_data(value: Any) -> Any:
    if isinstance(value, Enum):
        return _as_data(value.value)
    if isinstance(value, BaseModel):
        return _as_data(dict(value))
    if is_dataclass(value) and not isinstance(value, type):
        return _as_data(asdict(value))
    if isinstance(value, Mapping):
        pairs = [(folded(as_text(key) or ""), _as_data(item)) for key, item in value.items()]
        return dict(sorted(pairs, key=repr))
    if isinstance(value, COLLECTIONS):
        items = [_as_data(item) for item in value]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if isinstance(value, float | Decimal):
        return int(value) if float(value).is_integer() else float(value)
    return value if value is None or isinstance(value, int) else folded(str(value))


def _declared(text: str) -> str | None:
    """What follows a closing "The answer is" or "Answer:", if only an explanation comes after it."""
    phrases = list(cues.ANSWER_IS.finditer(text))
    if not phrases:
        return None
    before, answer = text[: phrases[-1].start()], text[phrases[-1].end() :].strip()
    first_line, _, rest = answer.partition("\n")
    if cues.EXPLAINS.match(rest) and not cues.RETRACTS.search(rest):
        answer = first_line
    lead = re.split(r"\n|[.!?] ", before)[-1]
    return answer if _INTRODUCTION.fullmatch(lead) and "\n" not in answer else None
