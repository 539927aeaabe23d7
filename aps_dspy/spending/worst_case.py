"""Bound what a call can cost, so that a dollar cap holds.

A request with no token limit, or with one that the cap can't pay for, is sent with a limit of ours. A reply
which that limit cuts short is never used: it is asked for again with a higher limit, or else the cap ends
the run. So a cap changes how many replies are bought, and never what they say.

That rests on the server keeping to the limit. Where it may not, one request tests it. From one that doesn't,
any reply may be the model's longest.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dspy.lm15 import Request, Response
from dspy.utils.exceptions import LMError

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import EFFORT_THINKING_BUDGETS
from aps_dspy.spending.billing import Charge, Endpoint, billed_usage
from aps_dspy.spending.prices import Price, Rates

# Our limit starts high. Once replies have been seen it follows their length, which lets more calls
# be in flight under the same cap.
FIRST_LIMIT = 32_768
USUAL_LIMIT = 4096
LOW_LIMIT = 512  # In place of the usual one, where every token of a limit counts against something.
HEADROOM = 4
UNKNOWN_CEILING = 131_072  # Stands for the longest reply of a model that DSPy's table lacks.
SHORTEST_LIMIT = 16  # OpenAI refuses less.
AMPLE_CALLS = 64  # A cap that pays for this many of the model's longest replies needs no limit of ours.

# What a server wraps around the user's text.
TEMPLATE_TOKENS = 50
TOKENS_PER_PART = 8
TOOL_PREAMBLE_TOKENS = 800  # Anthropic adds a system prompt of several hundred tokens when tools are given.

ATTACHMENTS = ("image", "audio", "video", "document", "binary")
# Providers scale an image down, so its tokens have a ceiling. OpenAI bills a base and up to 8 tiles.
IMAGE_TOKENS = (
    (re.compile(r"gpt-4o-mini"), 2833 + 8 * 5667),
    (re.compile(r"gpt-4o|gpt-4-turbo|gpt-4\.1(?!-mini|-nano)"), 85 + 8 * 170),
    (re.compile(r"claude|gpt-4\.1"), 5000),
)
OTHER_IMAGE_TOKENS = 16_384  # Qwen2-VL's default ceiling, which is the highest that we know of.
AUDIO_BYTES_PER_TOKEN = 20  # Gemini bills 32 tokens a second, and speech needs 6 kbit/s or more.

LIMIT_TOO_HIGH = re.compile(r"too large|too long|maximum|exceed|at most|less than or equal|<=", re.IGNORECASE)
OVER_QUOTA = re.compile(r"too large|fewer max_tokens", re.IGNORECASE)
STATED_QUOTA = re.compile(r"Limit:? (\d+), Requested:? (\d+)")


@dataclass
class Tries:
    """What the earlier attempts at one request have shown."""

    cut_at: int = 0  # The reply is longer than this.
    refused_limit: int | None = None  # The server can't write this many tokens, so it needs no limit.
    quota_room: int | None = None  # The account's quota admits no higher limit.

    def gets_round(self, error: LMError, limit: int) -> bool:
        """Take in a request's failure. True if our `limit` was the cause, and another try can avoid it."""
        # vLLM and others refuse a limit that doesn't fit into their context window beside the input.
        if error.status in (400, 422) and LIMIT_TOO_HIGH.search(error.message):
            self.refused_limit = limit
            return True
        # An account may ask for only so many tokens at once.
        if error.status == 413 or (error.status in (402, 429) and OVER_QUOTA.search(error.message)):
            stated = STATED_QUOTA.search(error.message)
            excess = int(stated[2]) - int(stated[1]) if stated else 0
            room = limit - excess if excess > 0 else limit // 2
            if room >= SHORTEST_LIMIT:
                self.quota_room = room
                return True
        return False


@dataclass(frozen=True)
class Quote:
    """The cost of one request, as a function of the length of its reply.

    Attributes:
        input_tokens: The most that its input can be billed for.
        fixed: Dollars for that input and for thinking.
        per_token: Dollars for each token of the reply.
        most, least: The reply tokens to hold dollars for, and the fewest that are worth a call.
        ceiling: The limit that the reply would have without us: the user's, or the model's.
        needs_limit: Whether only a limit of ours keeps the reply within `most`.
        unbounded: The dollars to wait for and the fewest to go with, if no limit can be relied on.
    """

    input_tokens: int
    fixed: float
    per_token: float
    most: int
    least: int
    ceiling: int
    needs_limit: bool
    unbounded: tuple[float, float] = (0, 0)

    @property
    def to_hold(self) -> tuple[float, float]:
        """The most and the fewest dollars."""
        most, least = self.unbounded
        return max(most, self.dollars(self.most)), max(least, self.dollars(self.least))

    def dollars(self, reply_tokens: int) -> float:
        return self.fixed + self.per_token * reply_tokens

    def limit_within(self, dollars: float) -> int | None:
        """The limit to send so that the call costs `dollars` at most. None if the request needs none."""
        if dollars >= self.dollars(self.most):
            return self.most if self.needs_limit else None
        return max(int((dollars - self.fixed) / self.per_token), self.least)

    def was_cut_by(self, limit: int | None, response: Response, charge: Charge) -> bool:
        """Whether our limit, and not the user's or the model's, ended this reply."""
        if limit is None or limit >= self.ceiling:
            return False
        return response.finish_reason == "length" and charge.output_tokens >= limit / 2


class WorstCase:
    """Quotes requests to one endpoint, and learns from its bills.

    Attributes:
        keeps_limits: None until that is known. A provider's own address is trusted.
    """

    def __init__(
        self, endpoint: Endpoint, first_limit: int = FIRST_LIMIT, usual_limit: int = USUAL_LIMIT
    ) -> None:
        self.endpoint, self.first_limit, self.usual_limit = endpoint, first_limit, usual_limit
        self._replies = self._reply_tokens = self._longest = 0
        self._server_ceiling: int | None = None  # Shown by a limit that the server refused.
        self._overrun = 0  # The longest input that passed its bound, as when a server adds to the prompt.
        self._dearest: Rates | None = None  # The highest rates that a reply was served on.
        self._within_quota: int | None = None  # A limit that has passed, where a higher one did not.
        self.keeps_limits = True if endpoint.backend and not endpoint.address else None

    def quote(self, request: Request, dollars_left: float, tries: Tries) -> Quote:
        """Raises `APSError` if the cost has no bound."""
        endpoint, extensions = self.endpoint, request.config.extensions or {}
        if "web_search_options" in extensions or any(tool.type == "builtin" for tool in request.tools):
            raise APSError(
                "max_dollars can't be kept: nothing bounds what a provider's own tools, such as web search, "
                "will cost. Cap the run with max_calls."
            )
        read, thinking = _most_input_tokens(request, endpoint), _most_thinking_tokens(request, endpoint)
        price = self._highest_price(request, read + 2 * self._overrun)
        fixed, per_token = price.of(read + 2 * self._overrun, thinking), price.of(0, 1)

        listed = endpoint.facts.get("max_output_tokens")
        known = tries.refused_limit or request.config.max_tokens
        ceiling = known or self._server_ceiling or listed or UNKNOWN_CEILING
        worst = fixed + per_token * ceiling
        bounded_by_server = self._server_ceiling and worst <= dollars_left
        cap_is_ample = not per_token or (listed and AMPLE_CALLS * worst <= dollars_left)
        quota_is_in_the_way = tries.quota_room is not None and tries.quota_room <= tries.cut_at
        if known or bounded_by_server or cap_is_ample or quota_is_in_the_way:
            most, needs_limit = ceiling, False
        else:
            if thinking < ceiling:  # The two share the model's limit.
                ceiling -= thinking
            wanted = self._usual_limit_now if self._replies else self.first_limit
            most = min(max(wanted, HEADROOM * tries.cut_at), tries.quota_room or ceiling, ceiling)
            needs_limit = True
        least = min(max(SHORTEST_LIMIT, self._mean, 2 * tries.cut_at), most)
        if tries.refused_limit or quota_is_in_the_way:  # No limit can be sent.
            least = most
        quote = Quote(read, fixed, per_token, most, least, ceiling, needs_limit)
        if self.keeps_limits is False:
            longest = max(self._longest_possible, 2 * self._longest)
            return replace(quote, unbounded=(quote.dollars(longest), quote.dollars(2 * self._longest)))
        return quote

    def wants_test(self, request: Request, dollars_left: float) -> bool:
        """Whether the cap depends on limits that this server has not been seen to keep."""
        if self.keeps_limits is not None or not self._replies or self.endpoint.decides:
            return False
        quote = self.quote(request, dollars_left, Tries())
        return AMPLE_CALLS * quote.dollars(self._longest_possible) > dollars_left

    @property
    def test_limit(self) -> int:
        """The lowest that the server takes."""
        backend = self.endpoint.backend
        return SHORTEST_LIMIT if backend and backend.model_type == "responses" else 1

    def may_be_cut_by_test(self, response: Response) -> bool:
        """Not every engine says that it cut a reply. So one within the limit is whole only if all were."""
        return response.finish_reason == "length" or bool(
            self.keeps_limits and self._longest > self.test_limit
        )

    def _highest_price(self, request: Request, input_tokens: int) -> Price:
        """Any token may be of the dearest kind. A busy provider may serve a cheap tier as the usual one."""
        terms = self.endpoint.terms(request)
        if not (asked := self.endpoint.rates(terms, input_tokens)):
            raise self.endpoint.unpriced(request)
        rates = _highest(asked, self.endpoint.rates(terms._replace(tier=""), input_tokens), self._dearest)
        hears = any(part.type == "audio" for part in parts_of(request))
        speaks = "audio" in (request.config.extensions or {})
        return Price(
            max(rates.input, rates.cache_write, rates.audio_input if hears else 0),
            max(rates.output, rates.reasoning, rates.audio_output if speaks else 0),
        )

    @property
    def _longest_possible(self) -> int:
        return self._server_ceiling or self.endpoint.facts.get("max_output_tokens") or UNKNOWN_CEILING

    @property
    def _mean(self) -> int:
        return self._reply_tokens // max(self._replies, 1)

    @property
    def _usual_limit_now(self) -> int:
        """Well above the replies so far. The mean keeps one runaway reply from raising it for all."""
        ample = HEADROOM * min(self._longest, 2 * self._mean)
        if self._within_quota:  # A limit uses up the quota, whether or not the reply reaches it.
            return min(max(LOW_LIMIT, ample), self._within_quota)
        return max(self.usual_limit, ample)

    def note(self, request: Request | None, response: Response, charge: Charge) -> None:
        """Take in a reply, fresh or kept: its length, its rates, and whether it kept to its limit."""
        self._replies += 1
        self._reply_tokens += charge.output_tokens
        self._longest = max(self._longest, charge.output_tokens)
        if rates := charge.rates:
            if charge.stated and (by_rates := rates.of(billed_usage(request, response))):
                markup = (charge.dollars or 0) / by_rates
                rates = rates.scaled(markup, markup)
            self._dearest = _highest(rates, self._dearest)
        if self.passed_limit(request, response, charge):
            self.keeps_limits = False

    def passed_limit(self, request: Request | None, response: Response, charge: Charge) -> bool:
        """Whether this reply shows that a limit doesn't bound what the server bills."""
        usage = response.usage
        if usage.output_tokens is None and (usage.reasoning_tokens or usage.total_tokens):
            return True  # It counts thinking apart from the reply.
        if not (request and request.config.max_tokens):
            return False
        # A server that stops at the limit may count a few tokens that end the turn.
        slack = SHORTEST_LIMIT if response.finish_reason == "length" else 0
        allowed = request.config.max_tokens + _most_thinking_tokens(request, self.endpoint)
        return charge.output_tokens > allowed + slack

    def learn(self, quote: Quote, charge: Charge, tries: Tries) -> None:
        """From the bill for a request that was quoted."""
        if tries.quota_room:
            self._within_quota = max(self._within_quota or 0, quote.most)
        if charge.input_tokens > quote.input_tokens:
            self._overrun = max(self._overrun, charge.input_tokens)
        if tries.refused_limit and not self.endpoint.facts:
            # Input and reply share a context window, so a shorter input may leave more for the reply.
            self._server_ceiling = tries.refused_limit + quote.input_tokens


def _highest(rates: Rates, *others: Rates | None) -> Rates:
    return Rates(*map(max, zip(rates, *filter(None, others), strict=True)))


def with_limit(request: Request, limit: int | None) -> Request:
    """The request with a limit of ours on its reply. The user's own limit is never raised."""
    if limit is None:
        return request
    limit += _native_thinking_budget(request)
    limit = min(limit, request.config.max_tokens or limit)
    return replace(request, config=replace(request.config, max_tokens=limit))


def parts_of(request: Request) -> Iterator[Any]:
    """Every text, attachment and tool call in a request, those inside tool results included."""
    if isinstance(request.system, tuple):
        yield from request.system
    for message in request.messages:
        for part in message.parts:
            yield from part.content if part.type == "tool_result" else (part,)


def _most_input_tokens(request: Request, endpoint: Endpoint) -> int:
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


def _most_thinking_tokens(request: Request, endpoint: Endpoint) -> int:
    """Thinking that may be billed on top of `max_tokens`."""
    if endpoint.provider == "xai" and endpoint.facts.get("supports_reasoning"):
        return endpoint.facts.get("max_output_tokens") or 0  # Its limit is for the visible reply alone.
    reasoning = request.config.reasoning
    if not reasoning or reasoning.is_off:
        return _native_thinking_budget(request)
    # For Claude, DSPy sends the sum of the limit and the budget.
    adds_budget = "anthropic" in endpoint.provider or "claude" in endpoint.served_name.lower()
    return reasoning.thinking_budget or (EFFORT_THINKING_BUDGETS[reasoning.effort] if adds_budget else 0)


def _native_thinking_budget(request: Request) -> int:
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
