"""The most tokens that a request can be billed for, apart from its visible reply."""

import re
from collections.abc import Iterator
from typing import Any

from dspy.lm15 import Request

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import EFFORT_THINKING_BUDGETS
from aps_dspy.spending.endpoint import Endpoint

ATTACHMENTS = ("image", "audio", "video", "document", "binary")

# What a server wraps around the user's text.
TEMPLATE_TOKENS = 50
TOKENS_PER_PART = 8
TOOL_PREAMBLE_TOKENS = 800  # Anthropic adds a system prompt of several hundred tokens when tools are given.

# Providers scale an image down, so its tokens have a ceiling. OpenAI bills a base and up to 8 tiles.
IMAGE_TOKENS = (
    (re.compile(r"gpt-4o-mini"), 2833 + 8 * 5667),
    (re.compile(r"gpt-4o|gpt-4-turbo|gpt-4\.1(?!-mini|-nano)"), 85 + 8 * 170),
    (re.compile(r"claude|gpt-4\.1"), 5000),
)
OTHER_IMAGE_TOKENS = 16_384  # Qwen2-VL's default ceiling, which is the highest that we know of.
AUDIO_BYTES_PER_TOKEN = 20  # Gemini bills 32 tokens a second, and speech needs 6 kbit/s or more.


def parts_of(request: Request) -> Iterator[Any]:
    """Every text, attachment and tool call in a request, those inside tool results included."""
    if isinstance(request.system, tuple):
        yield from request.system
    for message in request.messages:
        for part in message.parts:
            yield from part.content if part.type == "tool_result" else (part,)


def most_input_tokens(request: Request, endpoint: Endpoint) -> int:
    """No tokenizer makes more than one token of a byte, and no model reads more than its context window."""
    texts = [request.system if isinstance(request.system, str) else ""]
    tokens = TEMPLATE_TOKENS
    if request.tools or request.config.response_format:
        texts.append(repr((request.tools, request.config.response_format)))
        tokens += TOOL_PREAMBLE_TOKENS
    for part in parts_of(request):
        tokens += TOKENS_PER_PART
        if part.type in ATTACHMENTS:
            tokens += _most_attachment_tokens(part, endpoint)
        else:
            texts.append(part.text if part.type == "text" else repr(part))
    tokens += sum(len(text.encode()) for text in texts)
    return min(tokens, endpoint.facts.get("max_input_tokens") or tokens)


def most_thinking_tokens(request: Request, endpoint: Endpoint) -> int:
    """Thinking that may be billed on top of `max_tokens`."""
    if endpoint.provider == "xai" and endpoint.facts.get("supports_reasoning"):
        return endpoint.facts.get("max_output_tokens") or 0  # Its limit is for the visible reply alone.
    reasoning = request.config.reasoning
    if not reasoning or reasoning.is_off:
        return native_thinking_budget(request)
    # For Claude, DSPy sends the sum of the limit and the budget.
    adds_budget = "anthropic" in endpoint.provider or "claude" in endpoint.served_name.lower()
    return reasoning.thinking_budget or (EFFORT_THINKING_BUDGETS[reasoning.effort] if adds_budget else 0)


def native_thinking_budget(request: Request) -> int:
    """A budget in Anthropic's own spelling, `thinking={"budget_tokens": ...}`. The limit must exceed it."""
    thinking = (request.config.extensions or {}).get("thinking")
    return int(thinking.get("budget_tokens") or 0) if isinstance(thinking, dict) else 0


def _most_attachment_tokens(part: Any, endpoint: Endpoint) -> int:
    if part.type == "image":
        known = (tokens for family, tokens in IMAGE_TOKENS if family.search(endpoint.lm.model))
        return next(known, OTHER_IMAGE_TOKENS)
    size = len(part.data or "") * 3 // 4  # It is in base64.
    if size and part.type == "audio":
        return size // AUDIO_BYTES_PER_TOKEN + 1
    if size and part.media_type.startswith("text/"):
        return size
    # A small PDF can hold many pages, and a link can lead to anything.
    if window := endpoint.facts.get("max_input_tokens"):
        return int(window)
    raise APSError(
        f"max_dollars can't be kept: nothing bounds the tokens that {endpoint.lm.model} bills for an "
        f"attached {part.type}. Pass its text instead, or cap the run with max_calls."
    )
