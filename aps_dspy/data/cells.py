"""The value in one cell of a table: as text, as the structure that it spells, or as a chat.

A chat is in OpenAI's form (role, content), ShareGPT's (from, value) or Gemini's (role, parts).
"""

import json
import math
import re
from typing import Any, NamedTuple, Self

from aps_dspy.answers.text import spelled_structure
from aps_dspy.base.errors import APSError

Row = dict[str, Any]

SAMPLE_ROWS = 200  # Enough to see what shape a column has.
QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
NUMPY_ARRAY = re.compile(rf"\[{QUOTED}(?:\s+{QUOTED})+\]")
NUMPY_CALL = re.compile(rf"array\((\[(?:{QUOTED}|[^]'\"])*+\])(?:,\s*dtype=\w+)?\)")  # Inside an object.
CHAT_FORMS = (("role", "content"), ("from", "value"), ("role", "parts"))
ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "bot", "ai", "model"), "assistant"
)


class JsonNumber(str):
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
    return str(value) if isinstance(value, JsonNumber) else json.dumps(value, ensure_ascii=False, default=str)


def structure_in(value: Any) -> Any:
    """The list or object that a cell spells in JSON, or in Python as pandas saves it. Else the cell."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value, parse_float=JsonNumber, parse_int=JsonNumber)
    except (ValueError, RecursionError):
        pass
    spelled = value.strip()
    if NUMPY_ARRAY.fullmatch(spelled):  # It has no commas, so Python would join its strings into one.
        spelled = f"[{', '.join(re.findall(QUOTED, spelled))}]"
    found = spelled_structure(NUMPY_CALL.sub(r"\1", spelled))
    return found if isinstance(found, list | dict) else value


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


class Turn(NamedTuple):
    role: str
    text: str


def is_chat(value: Any) -> bool:
    messages = structure_in(value)
    return isinstance(messages, list) and bool(messages) and all(map(_message_form, messages))


def chat_question(value: Any) -> str:
    """All that comes before the assistant's closing turn. Speakers are named if there was a dialogue."""
    turns = _turns(value)
    while turns and turns[-1].role == "assistant":
        turns.pop()
    if all(turn.role in ("system", "user") for turn in turns):
        return "\n\n".join(turn.text for turn in turns if turn.text)
    return "\n\n".join(f"{turn.role.capitalize()}: {turn.text}" for turn in turns)


def chat_answer(value: Any) -> str:
    """The assistant's closing turn, or nothing if somebody else spoke last."""
    last = _turns(value)[-1]
    return last.text if last.role == "assistant" else ""


def _message_form(message: Any) -> tuple[str, str] | None:
    """The keys of the speaker and of the text."""
    if not isinstance(message, dict):
        return None
    for speaker, content in CHAT_FORMS:
        if speaker in message and (content in message or "tool_calls" in message):
            return speaker, content
    return None


def _turns(value: Any) -> list[Turn]:
    turns = []
    for message in structure_in(value):
        speaker, content = _message_form(message) or CHAT_FORMS[0]
        role = cell_text(message[speaker]).casefold()
        turns.append(Turn(ROLES.get(role, role), _message_text(message.get(content))))
    return turns


def _message_text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_message_text, content))
    if isinstance(content, dict):
        if content.get("text") is None:
            raise APSError(f"a message has a part of type {content.get('type')!r}. Only text can be read.")
        return cell_text(content["text"])
    return cell_text(content)
