"""A request as the tokens that a model's chat template makes of it."""

from collections.abc import Iterable
from typing import Any

from dspy.lm15 import InvalidRequestError, Request
from jinja2 import TemplateError

Chat = list[dict[str, str]]


class ChatTemplate:
    """Writes requests as the model expects them. Where it has no system role, the user says that text."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.has_system_role = bool(tokenizer.chat_template) and _shows_system_text(tokenizer)

    def tokens(self, request: Request) -> list[int]:
        chat = self._chat(request)
        if not self.tokenizer.chat_template:
            return self.tokenizer("\n\n".join(turn["content"] for turn in chat))["input_ids"]
        try:
            return self.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        except TemplateError as error:
            raise InvalidRequestError(f"The model's chat template refuses this request: {error}") from error

    def _chat(self, request: Request) -> Chat:
        chat = [{"role": message.role, "content": _text(message.parts)} for message in request.messages]
        if not request.system:
            return chat
        system = request.system if isinstance(request.system, str) else _text(request.system)
        if self.has_system_role:
            return [{"role": "system", "content": system}, *chat]
        first, *later = chat
        if first["role"] == "user":
            return [{"role": "user", "content": f"{system}\n\n{first['content']}"}, *later]
        return [{"role": "user", "content": system}, *chat]


def _shows_system_text(tokenizer: Any) -> bool:
    """Some templates refuse a system message, and others drop it without a word."""
    probe = "Answer like a lighthouse keeper."
    chat = [{"role": "system", "content": probe}, {"role": "user", "content": "Hello."}]
    try:
        return probe in tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    except TemplateError:
        return False


def _text(parts: Iterable[Any]) -> str:
    if any(part.type != "text" for part in parts):
        raise InvalidRequestError("The local model reads text only.")
    return "".join(part.text for part in parts)
