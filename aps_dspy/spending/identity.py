"""What a server says about the model behind a name. It may serve another under the same name tomorrow."""

import re
import time
from contextlib import closing
from typing import Any

from dspy.lm15 import LM15Error, LMRouter, Response, RouterConfig, Timeouts

from aps_dspy.base.storage import digest
from aps_dspy.spending.endpoint import Endpoint

Identity = dict[str, str]  # Digests of what is known, by name. What a server doesn't say is left out.

LIST_SECONDS = 10.0
# vLLM gives the checkpoint in `root`, and llama.cpp its sizes in `meta`. Prices and states are left out.
DESCRIBING_FIELDS = (
    "id",
    "root",
    "parent",
    "owned_by",
    "meta",
    "digest",
    "revision",
    "version",
    "quantization",
)
JUST_NOW = 600  # Seconds.
DATED_NAME = re.compile(r"20\d\d-?[01]\d-?[0-3]\d")


def identity_in(response: Response) -> Identity:
    """The model that a reply names, and its fingerprint."""
    identity = {"model": digest(response.model)}
    # A dated snapshot has fixed weights. Its fingerprint only follows the provider's machines.
    if response.provider_data is not None and not DATED_NAME.search(response.model):
        fingerprint = response.provider_data.get("system_fingerprint")
        identity["fingerprint"] = digest(fingerprint) if fingerprint else ""  # Gaining one is a change too.
    return identity


def identity_of(endpoint: Endpoint) -> Identity:
    """What can be known without an LM call: the address, and the model's entry in the server's list."""
    identity = {"address": digest(endpoint.address)}
    if entry := _listed_entry(endpoint):
        described = {name: entry.get(name) for name in DESCRIBING_FIELDS}
        if isinstance(meta := described["meta"], dict) and "n_ctx" in meta:
            # The context size that llama.cpp was started with is no fact about the model.
            described["meta"] = {name: value for name, value in meta.items() if name != "n_ctx"}
            identity["context"] = digest(meta["n_ctx"])
        identity["listed"] = digest(described)
        if _has_own_date(entry):
            identity["created"] = digest(entry["created"])
    return identity


def model_list(provider: str, address: str, key: str | None) -> dict[str, dict[str, Any]]:
    """What the server at `address` says of each model that it lists, by name."""
    try:
        config = RouterConfig(
            api_keys={provider: key} if key else None,
            base_urls={provider: address},
            timeouts=Timeouts(read=LIST_SECONDS),
        )
        with closing(LMRouter(config)) as router:
            models = router.lm(f"{provider}:any").list_models()
    except (LM15Error, OSError, TypeError, ValueError):
        return {}  # Many servers have no list.
    return {model.id: dict(model.origin.provider_data or {}) for model in models}


def _listed_entry(endpoint: Endpoint) -> dict[str, Any] | None:
    """It asks only a server whose address the user gave, with the LM's own key."""
    backend, name = endpoint.backend, endpoint.served_name
    if not (backend and backend.native and endpoint.address):
        return None
    entries = model_list(endpoint.provider, endpoint.address, backend.clients.get("api_key"))
    if entry := entries.get(name) or entries.get(f"{name}:latest"):
        return entry
    # A server with one model, such as llama.cpp's, answers to any name.
    described = [entry for entry in entries.values() if entry.get("object") == "model" or "owned_by" in entry]
    return described[0] if len(described) == 1 else None


def _has_own_date(entry: dict[str, Any]) -> bool:
    """Ollama tells its models apart only by `created`. vLLM and llama.cpp put the time of asking there."""
    created = entry.get("created")
    if not isinstance(created, int | float) or "root" in entry or "meta" in entry:
        return False
    return entry.get("owned_by") == "library" or abs(time.time() - created) > JUST_NOW
