"""From each released version of the selector's file to the next."""

from typing import Any


def from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its candidates were prompts, and selection read an input's fields joined whole."""
    stored["policy"]["variants"] = _variants_of(stored["policy"])
    return stored | {"view": {"characters": None}}


def _variants_of(policy: dict[str, Any]) -> list[dict[str, Any]]:
    """Sampling and a prompt written for each input were settings of the whole policy."""
    prompts, request = policy.pop("prompts"), policy.pop("prompt_request", None)
    temperature, first_draw = policy.pop("temperature", None), policy.pop("seed", 0) * len(prompts)
    return [
        {
            "prompt": prompt,
            "prompt_request": request,
            "sampling": {"temperature": temperature, "draw": draw} if temperature else None,
        }
        for draw, prompt in enumerate(prompts, first_draw)
    ]
