"""How many demos fit in a request."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import dspy
from dspy.lm15 import UnknownModelError

from aps_dspy.dspy_internals import model_info, resolve

MAX_DEMO_CHARACTERS = 24_000  # Whatever the model, so that long examples can't make every call dear.
CHARACTERS_PER_TOKEN = 3  # On the safe side for English. A request that is still too long is tried again.
ASSUMED_REPLY_TOKENS = 500


def fitting_demos(demos: Sequence[Any], lm: Any, rest_of_request: Sequence[Any]) -> list[Any]:
    """The demos that fit. They come with the most fitting last, so they are taken from that end."""
    room = MAX_DEMO_CHARACTERS
    if isinstance(lm, dspy.BaseLM) and (window := _context_window(lm)):
        tokens = window - (lm.kwargs.get("max_tokens") or ASSUMED_REPLY_TOKENS)
        room = min(room, tokens * CHARACTERS_PER_TOKEN - sum(len(str(part)) for part in rest_of_request))
    kept = []
    for demo in reversed(demos):
        if (size := len(str(demo))) <= room:
            kept.append(demo)
            room -= size
    return kept[::-1]


def _context_window(lm: dspy.BaseLM) -> int | None:
    """In tokens, where the engine or DSPy's table of models gives it."""
    if not isinstance(lm.engine, str):
        return getattr(lm.engine, "context", None)
    try:
        route = resolve(lm)
    except UnknownModelError:
        return None
    return _listed_window(route.provider, route.model)


@cache
def _listed_window(provider: str, model: str) -> int | None:
    return model_info(provider, model).get("max_input_tokens")
