"""Failures as providers send them. Statuses, codes and shapes follow their references and users' reports."""

from typing import Any, NamedTuple


class Sent(NamedTuple):
    """A whole HTTP reply. A body of bytes is sent as it is."""

    status: int
    body: Any
    headers: dict[str, str] = {}


def openai(status, code, message, headers=None):
    return Sent(status, {"error": {"message": message, "type": code, "code": code}}, headers or {})


def anthropic(status, kind, message):
    return Sent(status, {"type": "error", "error": {"type": kind, "message": message}})


def gemini(status, kind, message, *details):
    return Sent(status, {"error": {"code": status, "status": kind, "message": message, "details": details}})


def openrouter(status, message, http_status=None):
    return Sent(http_status or status, {"error": {"code": status, "message": message}})


def chat(content, finish_reason, **choice):
    """A 200 that was billed for no output."""
    choice |= {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return Sent(200, {"model": "any", "choices": [choice], "usage": {"completion_tokens": 0}})


def openai_too_large(limit, asked):
    message = f"Request too large for gpt-4o on tokens per min (TPM): Limit {limit}, Requested {asked}."
    return openai(429, "rate_limit_exceeded", message)


def groq_too_large(limit, asked):
    message = (
        f"Request too large on tokens per minute (TPM): Limit {limit}, Requested {asked}, please reduce it."
    )
    return openai(413, "rate_limit_exceeded", message)


def too_dear(limit, asked):
    return openrouter(402, "This request requires more credits, or fewer max_tokens.")


ANTHROPIC_RATE = anthropic(
    429, "rate_limit_error", "This request would exceed the rate limit of 20,000 input tokens per minute."
)
ANTHROPIC_OVERLOADED = anthropic(529, "overloaded_error", "Overloaded")
ANTHROPIC_NO_CREDIT = anthropic(
    400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."
)
ANTHROPIC_TOO_LONG = anthropic(
    400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum"
)
GEMINI_QUOTA = gemini(
    429,
    "RESOURCE_EXHAUSTED",
    "You exceeded your current quota. Quota exceeded for metric: input_token_count, limit: 250000",
    {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "47s"},
)
GEMINI_QUOTA_WITH_WAIT = gemini(429, "RESOURCE_EXHAUSTED", "Token limit exceeded. Please retry in 47.2s.")
GEMINI_BROKEN = Sent(200, {"candidates": [{"content": {"parts": [{"text": "<a"}]}, "finishReason": "OTHER"}]})
OPENAI_NO_CREDIT = openai(429, "insufficient_quota", "You exceeded your current quota.")
OPENAI_NO_MODEL = openai(404, "model_not_found", "The model `gone` does not exist.")
OPENAI_DAILY_LIMIT = openai(429, "rate_limit_exceeded", "Limit on requests per day. Try again in 7h12m3s.")
OPENROUTER_FLAGGED = openrouter(403, "The model requires moderation, and your input was flagged.")
OPENROUTER_NO_CREDIT = openrouter(402, "Insufficient credits.", http_status=200)
UNAVAILABLE = openai(503, "unavailable", "The model is loading.", {"Retry-After": "30"})
PROXY_PAGE = Sent(200, b"<html><body>Please wait</body></html>")
