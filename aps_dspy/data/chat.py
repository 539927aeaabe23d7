"""Chat messages in OpenAI's form (role, content), ShareGPT's (from, value) or Gemini's (role, parts)."""

from typing import Any, NamedTuple

from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import cell_text, structure_in

FORMS = (("role", "content"), ("from", "value"), ("role", "parts"))
ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "bot", "ai", "model"), "assistant"
)


class Turn(NamedTuple):
    role: str
    text: str


def is_chat(value: Any) -> bool:
    messages = structure_in(value)
    return isinstance(messages, list) and bool(messages) and all(map(_form, messages))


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


def _form(message: Any) -> tuple[str, str] | None:
    """The keys of the speaker and of the text."""
    if not isinstance(message, dict):
        return None
    for speaker, content in FORMS:
        if speaker in message and (content in message or "tool_calls" in message):
            return speaker, content
    return None


def _turns(value: Any) -> list[Turn]:
    turns = []
    for message in structure_in(value):
        speaker, content = _form(message) or FORMS[0]
        role = cell_text(message[speaker]).casefold()
        turns.append(Turn(ROLES.get(role, role), _text(message.get(content))))
    return turns


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict):
        if content.get("text") is None:
            raise APSError(f"a message has a part of type {content.get('type')!r}. Only text can be read.")
        return cell_text(content["text"])
    return cell_text(content)
