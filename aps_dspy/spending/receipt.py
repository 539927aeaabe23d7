"""What a reply says about its own bill, in the several ways that providers have of saying it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dspy.lm15 import Request, Response, Usage

from aps_dspy.spending.prices import Terms, parts_text, request_text, rough_tokens, tier_named

INPUT_COUNTS = ("prompt_tokens", "input_tokens", "promptTokenCount")
OUTPUT_COUNTS = ("completion_tokens", "output_tokens", "candidatesTokenCount")
TIERS = ("service_tier", "serviceTier")
# All that this file reads from the provider's own account of usage.
USAGE_FIELDS = (
    *INPUT_COUNTS,
    *OUTPUT_COUNTS,
    *TIERS,
    "inference_geo",
    "speed",
    "cost",
    "is_byok",
    "cost_details",
)


def billed_usage(request: Request | None, response: Response) -> Usage:
    """Every token that is billed. Where the server gives no count, the length of the text stands in.

    DSPy withholds counts that don't add up, as when thinking is reported on top of the reply's tokens.
    """
    usage = response.usage
    if usage.input_tokens and usage.output_tokens:
        return usage
    stated = _stated_usage(response)
    read = usage.input_tokens or _whole(
        _count(stated, INPUT_COUNTS) or rough_tokens(request_text(request or "")),
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.input_audio_tokens,
    )
    written = usage.output_tokens or _whole(
        _count(stated, OUTPUT_COUNTS) or rough_tokens(parts_text(response.message)),
        usage.reasoning_tokens,
        usage.output_audio_tokens,
    )
    if unplaced := max((usage.total_tokens or 0) - read - written, 0):
        read, written = (read + unplaced, written) if usage.output_tokens else (read, written + unplaced)
    return replace(usage, input_tokens=read, output_tokens=written, total_tokens=None)


def thinks_on_top(response: Response) -> bool:
    """Whether the server counts tokens apart from the reply's, which a limit on the reply may not bound."""
    usage = response.usage
    return usage.output_tokens is None and bool(usage.reasoning_tokens or usage.total_tokens)


def served_terms(response: Response, asked: Terms) -> Terms:
    """The reply's word comes first: a tier may be set on the account, or be denied at a busy time."""
    stated = _stated_usage(response)
    tiers = [(response.provider_data or {}).get("service_tier"), *map(stated.get, TIERS)]
    tier = next((tier_named(tier) for tier in tiers if tier and isinstance(tier, str)), asked.tier)
    region, speed = stated.get("inference_geo") or asked.region, stated.get("speed") or asked.speed
    return Terms(tier, str(region), str(speed), asked.long_cache)


def stated_dollars(response: Response) -> float | None:
    """The provider's own figure. With the user's key, OpenRouter's leaves out what the vendor bills."""
    stated = _stated_usage(response)
    cost = stated.get("cost")
    dollars = _amount(_field(cost, "total_cost") if isinstance(cost, Mapping) else cost)
    if dollars is not None and stated.get("is_byok"):
        return dollars + (_amount(_field(stated.get("cost_details"), "upstream_inference_cost")) or 0)
    return dollars


def litellm_dollars(response: Response) -> float | None:
    """LiteLLM's estimate, where it carried the request. It gives 0 for a model that it can't price."""
    return _amount(_field(_field(response.provider_data, "_hidden_params"), "response_cost")) or None


def receipt_of(response: Response) -> dict[str, Any]:
    """The part of the provider's body from which this file gives the same answers as from all of it."""
    body, stated = response.provider_data or {}, _stated_usage(response)
    receipt = {
        "service_tier": body.get("service_tier"),
        "usage": {name: stated[name] for name in USAGE_FIELDS if stated.get(name) is not None},
        "_hidden_params": (dollars := litellm_dollars(response)) and {"response_cost": dollars},
    }
    return {name: value for name, value in receipt.items() if value}


def _stated_usage(response: Response) -> Mapping[str, Any]:
    body = response.provider_data or {}
    body = body.get("response") or body  # The end of a stream from the Responses API.
    stated = _field(body, "usage") or _field(body, "usageMetadata")
    return stated if isinstance(stated, Mapping) else {}


def _whole(count: int, *parts: int | None) -> int:
    """A count that is smaller than its parts can't include them."""
    of_parts = sum(part or 0 for part in parts)
    return count + of_parts if of_parts > count else count


def _count(stated: Mapping[str, Any], names: tuple[str, ...]) -> int:
    return int(max(_amount(stated.get(name)) or 0 for name in names))


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else None


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < math.inf else None
