"""Bound what a call can cost, so that a dollar cap holds.

A request with no token limit, or with one that the cap can't pay for, is sent with a limit of ours. A reply
which that limit cuts short is never used: it is asked for again with a higher limit, or else the cap ends
the run. So a cap changes how many replies are bought, and never what they say.
"""

import re
from dataclasses import dataclass, replace

from dspy.lm15 import Request, Response
from dspy.utils.exceptions import LMError

from aps_dspy.base.errors import APSError
from aps_dspy.spending.endpoint import Endpoint, caches_for_long, is_priority
from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.token_bounds import (
    most_input_tokens,
    most_thinking_tokens,
    native_thinking_budget,
    parts_of,
)

# Our limit starts high. Once replies have been seen it follows their length, which lets more calls
# be in flight under the same cap.
FIRST_LIMIT = 32_768
USUAL_LIMIT = 4096
HEADROOM = 4
UNKNOWN_CEILING = 131_072  # Stands for the longest reply of a model that DSPy's table lacks.
SHORTEST_LIMIT = 16  # OpenAI refuses less.
AMPLE_CALLS = 64  # A cap that pays for this many of the model's longest replies needs no limit of ours.

LIMIT_TOO_HIGH = re.compile(r"too large|too long|maximum|exceed|at most|less than or equal|<=", re.IGNORECASE)


@dataclass
class Tries:
    """What the earlier attempts at one request have shown."""

    cut_at: int = 0  # The reply is longer than this.
    refused_limit: int | None = None  # The server can't write this many tokens, so it needs no limit.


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
    """

    input_tokens: int
    fixed: float
    per_token: float
    most: int
    least: int
    ceiling: int
    needs_limit: bool

    def dollars(self, reply_tokens: int) -> float:
        return self.fixed + self.per_token * reply_tokens

    def limit_within(self, dollars: float) -> int | None:
        """The limit to send so that the call costs `dollars` at most. None if the request needs none."""
        if dollars >= self.dollars(self.most):
            return self.most if self.needs_limit else None
        return max(int((dollars - self.fixed) / self.per_token), self.least)


class WorstCase:
    """Quotes requests to one endpoint, and learns from its bills."""

    def __init__(
        self, endpoint: Endpoint, first_limit: int = FIRST_LIMIT, usual_limit: int = USUAL_LIMIT
    ) -> None:
        self.endpoint, self.first_limit, self.usual_limit = endpoint, first_limit, usual_limit
        self._replies = self._reply_tokens = self._longest = 0
        self._server_ceiling: int | None = None  # Shown by a limit that the server refused.
        self._overrun = 0.0  # The largest bill that passed its quote, as when a server ignores limits.

    def quote(self, request: Request, dollars_left: float, tries: Tries) -> Quote:
        """Raises `APSError` if the cost has no bound."""
        endpoint, tariff = self.endpoint, self.endpoint.required_tariff()
        extensions = request.config.extensions or {}
        if "web_search_options" in extensions or any(tool.type == "builtin" for tool in request.tools):
            raise APSError(
                "max_dollars can't be kept: nothing bounds what a provider's own tools, such as web search, "
                "will cost. Cap the run with max_calls."
            )
        read, thinking = most_input_tokens(request, endpoint), most_thinking_tokens(request, endpoint)
        price = tariff.price(read, is_priority(request))
        fixed = price.of(read, thinking) + 2 * self._overrun
        fixed += tariff.surcharge(
            audio_in=read if any(part.type == "audio" for part in parts_of(request)) else 0,
            cache_writes=read if request.config.cache else 0,
            long_cache=caches_for_long(request),
        )
        per_token = price.of(0, 1) + tariff.surcharge(audio_out="audio" in extensions)

        listed = endpoint.facts.get("max_output_tokens")
        known = tries.refused_limit or request.config.max_tokens
        ceiling = known or self._server_ceiling or listed or UNKNOWN_CEILING
        worst = fixed + per_token * ceiling
        bounded_by_server = self._server_ceiling and worst <= dollars_left
        cap_is_ample = not per_token or (listed and AMPLE_CALLS * worst <= dollars_left)
        if known or bounded_by_server or cap_is_ample:
            most, needs_limit = ceiling, False
        else:
            ceiling = (
                ceiling - thinking if thinking < ceiling else ceiling
            )  # The two share the model's limit.
            wanted = self._usual_limit_now if self._replies else self.first_limit
            most, needs_limit = min(max(wanted, HEADROOM * tries.cut_at), ceiling), True
        least = most if tries.refused_limit else min(max(SHORTEST_LIMIT, self._mean, 2 * tries.cut_at), most)
        return Quote(read, fixed, per_token, most, least, ceiling, needs_limit)

    @property
    def _mean(self) -> int:
        return self._reply_tokens // max(self._replies, 1)

    @property
    def _usual_limit_now(self) -> int:
        """Well above the replies so far. The mean keeps one runaway reply from raising it for all."""
        return max(self.usual_limit, HEADROOM * min(self._longest, 2 * self._mean))

    def note_length(self, reply_tokens: int) -> None:
        self._replies += 1
        self._reply_tokens += reply_tokens
        self._longest = max(self._longest, reply_tokens)

    def learn(self, quote: Quote, held: float, charge: Charge, tries: Tries) -> None:
        """From the bill for a request that was quoted, and for which `held` dollars were held."""
        self.note_length(charge.output_tokens)
        if charge.dollars and charge.dollars > held * (1 + 1e-9):
            self._overrun = max(self._overrun, charge.dollars)
        if tries.refused_limit and not self.endpoint.facts:
            # Input and reply share a context window, so a shorter input may leave more for the reply.
            self._server_ceiling = tries.refused_limit + quote.input_tokens


def with_limit(request: Request, limit: int | None) -> Request:
    if limit is None:
        return request
    limit += native_thinking_budget(request)
    limit = min(limit, request.config.max_tokens or limit)
    return replace(request, config=replace(request.config, max_tokens=limit))


def cut_by(limit: int | None, quote: Quote, response: Response, charge: Charge) -> bool:
    """Whether our limit, and not the user's or the model's, ended this reply."""
    if limit is None or limit >= quote.ceiling:
        return False
    return response.finish_reason == "length" and charge.output_tokens >= limit / 2


def refuses_limit(error: LMError) -> bool:
    """vLLM and others refuse a limit that doesn't fit into their context window beside the input."""
    return error.status in (400, 422) and bool(LIMIT_TOO_HIGH.search(error.message))
