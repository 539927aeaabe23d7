"""How many demos fit in a request."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import dspy
from dspy.lm15 import UnknownModelError

from aps_dspy.dspy_internals import model_info, resolve
from aps_dspy.variants.served_context import served_context

MAX_DEMO_CHARACTERS = 24_000  # Whatever the model, so that long examples can't make every call dear.
BYTES_PER_TOKEN = 3  # On the safe side, in any script. A request that is refused as too long is tried again.
ASSUMED_REPLY_TOKENS = 500


def fitting_demos(demos: Sequence[Any], lm: Any, rest_of_request: Sequence[Any]) -> list[Any]:
    """The demos that fit. They come with the most fitting last, so they are taken from that end."""
    characters, room = MAX_DEMO_CHARACTERS, math.inf
    if isinstance(lm, dspy.BaseLM) and (window := _context_window(lm)):
        tokens = window - (lm.kwargs.get("max_tokens") or ASSUMED_REPLY_TOKENS)
        room = tokens * BYTES_PER_TOKEN - sum(map(_bytes, rest_of_request))
    kept = []
    for demo in reversed(demos):
        if (length := len(str(demo))) <= characters and (size := _bytes(demo)) <= room:
            kept.append(demo)
            characters, room = characters - length, room - size
    return kept[::-1]


def _bytes(part: Any) -> int:
    return len(str(part).encode(errors="replace"))


def _context_window(lm: dspy.BaseLM) -> int | None:
    """In tokens, where the engine, the server or else DSPy's table of models gives it."""
    if not isinstance(lm.engine, str):
        return getattr(lm.engine, "context", None)
    if window := lm.kwargs.get("num_ctx") or served_context(lm):  # Ollama's own API takes num_ctx.
        return int(window)
    try:
        route = resolve(lm)
    except UnknownModelError:
        return None
    return _listed_window(route.provider, route.model)


@cache
def _listed_window(provider: str, model: str) -> int | None:
    return model_info(provider, model).get("max_input_tokens")
