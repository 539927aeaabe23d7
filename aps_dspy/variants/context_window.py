"""How many demos fit in a request.

A server is often started with far less context than its model has. vLLM and llama.cpp then refuse a longer
request, and Ollama drops its oldest messages and says nothing. So the server is asked.
"""

import json
import math
import re
import threading
from collections.abc import Sequence
from functools import cache
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import dspy
from cachetools import TTLCache
from dspy.lm15 import LM15Error, UnknownModelError

from aps_dspy.dspy_internals import lookup_provider, model_info, resolve, select_backend

MAX_DEMO_CHARACTERS = 24_000  # Whatever the model, so that long examples can't make every call dear.
BYTES_PER_TOKEN = 3  # On the safe side, in any script. A request that is refused as too long is tried again.
ASSUMED_REPLY_TOKENS = 500

WAIT_SECONDS = 1.0
ASK_AGAIN_SECONDS = 10.0  # While a server is not up, or Ollama has not loaded the model.
OLLAMA_DEFAULT = 4096  # Its smallest. It takes more on a large GPU.
PLAIN_ADDRESS = re.compile(r"https?://[^@?]+")  # With no login or query.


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


class ServedContext(NamedTuple):
    tokens: int | None
    is_final: bool = True


class ServedModel(NamedTuple):
    """A model at an OpenAI-compatible server. `key` is the LM's own, never one from the environment."""

    address: str
    name: str
    key: str | None

    def report(self) -> ServedContext:
        try:
            return self._from_list() or self._from_ollama() or ServedContext(None)
        except OSError as error:
            return ServedContext(None, not isinstance(getattr(error, "reason", None), ConnectionRefusedError))
        except (AttributeError, HTTPException, TypeError, ValueError):
            return ServedContext(None)  # Some other server has its own use for these paths.

    def _from_list(self) -> ServedContext | None:
        entries = self._ask(f"{self.address}/models").get("data") or []
        # A server with one model, such as llama.cpp's, answers to any name.
        entry = self._own(entries, "id") or (entries[0] if len(entries) == 1 else {})
        meta = entry.get("meta") or {}
        tokens = entry.get("max_model_len") or meta.get("n_ctx") or entry.get("context_length")
        return ServedContext(int(tokens)) if tokens else None

    def _from_ollama(self) -> ServedContext | None:
        """It tells the context only of a model that is loaded, or that sets one in its Modelfile."""
        api = f"{self.address.removesuffix('/v1')}/api"
        loaded = self._ask(f"{api}/ps").get("models")
        if loaded is None or self.name.endswith("cloud"):  # Its cloud models get all of their context.
            return None
        entry = self._own(loaded, "name") or self._own(loaded, "model")
        if tokens := entry.get("context_length"):
            return ServedContext(int(tokens))
        parameters = self._ask(f"{api}/show", {"model": self.name}).get("parameters") or ""
        if setting := re.search(r"^num_ctx\s+(\d+)", parameters, re.MULTILINE):
            return ServedContext(int(setting[1]))
        return ServedContext(OLLAMA_DEFAULT, is_final=bool(entry))

    def _own(self, entries: list[dict[str, Any]], field: str) -> dict[str, Any]:
        return next((e for e in entries if e.get(field) in (self.name, f"{self.name}:latest")), {})

    def _ask(self, url: str, body: dict[str, str] | None = None) -> Any:
        """Empty if the server has no such path."""
        request = Request(url, json.dumps(body).encode() if body else None)
        if self.key:
            request.add_unredirected_header("Authorization", f"Bearer {self.key}")
        try:
            with urlopen(request, timeout=WAIT_SECONDS) as reply:
                return json.load(reply)
        except (HTTPError, ValueError):
            return {}


_final: dict[ServedModel, ServedContext] = {}
_for_now: TTLCache[ServedModel, ServedContext] = TTLCache(maxsize=1000, ttl=ASK_AGAIN_SECONDS)
_asking = threading.Lock()


def served_context(lm: dspy.BaseLM) -> int | None:
    """In tokens. None if the LM is at its provider's own address, or the server doesn't say."""
    if not (model := _served_model(lm)):
        return None
    if not (report := _final.get(model)):
        with _asking:
            if not (report := _final.get(model) or _for_now.get(model)):
                report = model.report()
                (_final if report.is_final else _for_now)[model] = report
    return report.tokens


def _served_model(lm: dspy.BaseLM) -> ServedModel | None:
    try:
        backend = select_backend(lm)
    except LM15Error:
        return None
    provider = backend.resolution and lookup_provider(backend.resolution.provider)
    if not provider or provider.hosted or not provider.dialect.startswith("openai"):
        return None
    address = backend.clients.get("api_base") or backend.clients.get("base_url")
    if backend.native and provider.placeholder_key:  # A route to a local server has an address of its own.
        address = address or provider.access.base_url
    key = backend.clients.get("api_key")
    if not PLAIN_ADDRESS.fullmatch(str(address)) or not isinstance(key, str | None):
        return None
    return ServedModel(str(address).rstrip("/"), backend.resolution.model, key)
