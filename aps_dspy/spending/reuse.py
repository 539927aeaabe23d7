"""Keep replies so that nothing is paid for twice, and never let them stand in for another model.

Replies go into the run folder's journal, and into DSPy's cache if the LM has it switched on. DSPy's own keys
leave out the server, so the keys here are ours. Each reply is kept with what the server said about its
model, and is reused only while the server says the same.
"""

import re
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import LM15Error, LMRouter, Response, RouterConfig, Timeouts

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest
from aps_dspy.dspy_internals import response_from_dict, response_to_dict
from aps_dspy.spending.billing import Charge, Endpoint, receipt_of
from aps_dspy.spending.journal import Journal, timestamp
from aps_dspy.spending.logprobs import without_alternatives
from aps_dspy.spending.prices import parts_text

# A swap changes what a server says once. What changes more often within one run varies by itself, as the
# fingerprint does on a provider with many machines, and tells nothing.
CHANGES_OF_A_SWAP = 1
DECISIONS = "typesafe"  # Where in the provider's body DSPy reads the answers of a decision model.
DESCRIBES_MODEL = "describes its model"  # A note on a server whose replies say more than the name asked for.

LIST_SECONDS = 10.0
# vLLM gives the checkpoint in `root`, and llama.cpp its sizes in `meta`. Prices and states are left out.
MODEL_FIELDS = ("id", "root", "parent", "owned_by", "meta", "digest", "revision", "version", "quantization")
JUST_NOW = 600  # Seconds.
DATED_NAME = re.compile(r"20\d\d-?[01]\d-?[0-3]\d")

Identity = dict[str, str]  # Digests of what a server says about its model. What it doesn't say is left out.


class Keys(NamedTuple):
    """Where one reply is kept. None means not there."""

    journal: str | None
    cache: str | None
    version_1: str | None = None  # Only read: where a journal of version 1 has it, if elsewhere.


class KeptReply(NamedTuple):
    """A reply with what was paid for it, when it arrived, and which model the server had then."""

    response: Response
    charge: Charge
    received: str
    identity: Identity


class KeptReplies:
    """The kept replies of one endpoint."""

    def __init__(self, endpoint: Endpoint, journal: Journal | None) -> None:
        self.endpoint, self.journal = endpoint, journal
        self.checking = threading.Lock()
        self.checked = False  # Whether a fresh reply has come in this run, or has been tried for.
        # Between runs, a run folder takes the place of DSPy's cache, so that a new folder starts afresh.
        self._cache_scope = uuid.uuid4().hex if journal else ""
        self._latest: Identity = {}
        self._said: defaultdict[str, set[str]] = defaultdict(set)  # By this run's fresh replies.
        self._changes: Counter[str] = Counter()
        self._trusted: list[KeptReply] = []  # Those that were reused before a fresh one came.
        self._lock = threading.Lock()

    @cached_property
    def engine(self) -> str:
        """A custom engine may have an `identity` attribute that tells its weights apart."""
        engine = self.endpoint.lm.engine
        return engine if isinstance(engine, str) else getattr(engine, "identity", type(engine).__name__)

    def find(self, keys: Keys) -> KeptReply | None:
        """The kept reply, unless it is damaged, or the server is known to have another model now."""
        entry = None
        if self.journal and keys.journal:
            for key in filter(None, (keys.journal, keys.version_1)):
                entry = entry or self.journal.get(key, only_to_resume=self.journal.afresh)
        if not entry and keys.cache:
            entry = dspy.cache.get(self._in_cache(keys.cache))
            if entry:
                self._put(Keys(keys.journal, None), entry)
        kept = self._parsed(entry) if entry else None
        return kept if kept and self.is_current(kept) else None

    def keep(self, keys: Keys, response: Response, charge: Charge) -> None:
        """Keep a fresh reply."""
        identity = self._identity | _identity_in(response)
        if response.finish_reason != "length":
            identity.pop("context", None)  # Another context size can only change a reply that was cut off.
        entry = {
            "response": response_to_dict(_trimmed(response), include_provider_data=True),
            "charge": [charge.input_tokens, charge.output_tokens, charge.dollars],
            "seconds": charge.seconds,
            "received": timestamp(datetime.now(UTC)),
            "identity": identity,
        }
        self._put(keys, entry)
        self.observe(response)

    def needs_check(self, kept: KeptReply) -> bool:
        """Whether a fresh reply might show a swap. It can't if the server only echoes the name."""
        if self.checked or hasattr(self.endpoint.lm.engine, "identity"):
            return False
        described = kept.identity.get("fingerprint") or "listed" in kept.identity | self._identity
        return bool(described) or self._names_model(kept.response) or DESCRIBES_MODEL in self._notes

    def is_current(self, kept: KeptReply) -> bool:
        """Whether nothing that the server has said in this run tells against the reply."""
        for name, value in kept.identity.items():
            said = () if f"{name} varies" in self._notes else self._said.get(name)
            if self._identity.get(name, value) != value or (said and value not in said):
                return False
        return True

    def note_reused(self, kept: KeptReply) -> None:
        """The first fresh reply may yet show this one to be stale."""
        if not self._said:
            self._trusted.append(kept)

    def observe(self, response: Response) -> None:
        """Take in what a fresh reply says. Raises if it shows that replies already reused were stale."""
        identity = _identity_in(response)
        with self._lock:
            for name, value in identity.items():
                self._changes[name] += self._latest.get(name, value) != value
                self._said[name].add(value)
                if self._changes[name] > CHANGES_OF_A_SWAP:
                    self._note(f"{name} varies")
            if self._names_model(response) or identity.get("fingerprint"):
                self._note(DESCRIBES_MODEL)
            trusted, self._trusted = self._trusted, []
            self._latest, self.checked = identity, True
        if trusted and not any(map(self.is_current, trusted)):
            raise APSError(
                f"The server now answers {self.endpoint.lm.model} with another model than the one whose "
                "replies were reused. Run again to ask the new one for all of them."
            )

    @cached_property
    def _identity(self) -> Identity:
        return _identity_of(self.endpoint)

    @cached_property
    def _notes(self) -> list[str]:
        """What this and earlier runs have learned about how the server describes itself."""
        key = self._notes_key
        notes = self.journal.get(key) if self.journal else dspy.cache.get(self._in_cache(key))
        return list(notes) if isinstance(notes, list) else []

    @property
    def _notes_key(self) -> str:
        return f"server {digest(self.endpoint.lm.model, self.engine, self.endpoint.address)}"

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)
            key = self._notes_key
            self._put(Keys(key, None) if self.journal else Keys(None, key), list(self._notes))

    def _put(self, keys: Keys, entry: Any) -> None:
        if self.journal and keys.journal:
            self.journal.put(keys.journal, entry)
        if keys.cache:
            dspy.cache.put(self._in_cache(keys.cache), entry)

    def _names_model(self, response: Response) -> bool:
        return response.model not in (self.endpoint.lm.model, self.endpoint.served_name)

    def _in_cache(self, key: str) -> dict[str, str]:
        return {"aps_reply": key, "scope": self._cache_scope}

    def _parsed(self, entry: Any) -> KeptReply | None:
        """None for a damaged entry, whose call is made again."""
        with suppress(AttributeError, LookupError, TypeError, ValueError, LM15Error):
            response = response_from_dict(entry["response"])
            if self.endpoint.decides and DECISIONS not in (response.provider_data or {}):
                return None
            read, written, dollars = entry["charge"]
            model, seconds = self.endpoint.lm.model, entry.get("seconds")
            charge = Charge(
                int(read), int(written), dollars and float(dollars), model, seconds and float(seconds)
            )
            identity = _identity_in(response) | dict(entry.get("identity", {}))
            return KeptReply(response, charge, str(entry["received"]), identity)
        return None


def _identity_in(response: Response) -> Identity:
    """The model that a reply names, and its fingerprint."""
    identity = {"model": digest(response.model)}
    # A dated snapshot has fixed weights. Its fingerprint only follows the provider's machines.
    if response.provider_data is not None and not DATED_NAME.search(response.model):
        fingerprint = response.provider_data.get("system_fingerprint")
        identity["fingerprint"] = digest(fingerprint) if fingerprint else ""  # Gaining one is a change too.
    return identity


def _identity_of(endpoint: Endpoint) -> Identity:
    """What can be known without an LM call: the address, and the model's entry in the server's list."""
    identity = {"address": digest(endpoint.address)}
    if entry := _listed_entry(endpoint):
        described = {name: entry.get(name) for name in MODEL_FIELDS}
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


def _trimmed(response: Response) -> Response:
    """The provider's body repeats the reply and may echo the request, so only what is read again stays."""
    body, kept = response.provider_data or {}, receipt_of(response)
    if DECISIONS in body:
        kept[DECISIONS] = body[DECISIONS]
    if kept and "choices" in body and not (response.usage.output_tokens or parts_text(response.message)):
        kept["choices"] = body["choices"]  # They tell a model that said nothing from a server that failed.
    return replace(without_alternatives(response), provider_data=kept or None)
