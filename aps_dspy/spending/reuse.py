"""Keep replies so that nothing is paid for twice, and never let them stand in for another model.

Replies go into the run folder's journal, and into DSPy's cache if the LM has it switched on. DSPy's own keys
leave out the server, so the keys here are ours. Each reply is kept with what the server said about its
model, and is reused only while the server says the same.
"""

import threading
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import LM15Error, Response

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest
from aps_dspy.dspy_internals import response_from_dict, response_to_dict
from aps_dspy.spending.endpoint import Endpoint
from aps_dspy.spending.identity import Identity, identity_in, identity_of
from aps_dspy.spending.journal import Journal, timestamp
from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.prices import parts_text
from aps_dspy.spending.receipt import receipt_of

# A swap changes what a server says once. What changes more often within one run varies by itself, as the
# fingerprint does on a provider with many machines, and tells nothing.
CHANGES_OF_A_SWAP = 1
DECISIONS = "typesafe"  # Where in the provider's body DSPy reads the answers of a decision model.


class Keys(NamedTuple):
    """Where one reply is kept. None means not there."""

    journal: str | None
    cache: str | None
    version_1: str | None = None  # Only read: where a journal of version 1 has it, if elsewhere.


class KeptReply(NamedTuple):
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
            if entry and self.journal and keys.journal:
                self.journal.put(keys.journal, entry)
        kept = self._parsed(entry) if entry else None
        return kept if kept and self.is_current(kept) else None

    def keep(self, keys: Keys, response: Response, charge: Charge) -> None:
        """Keep a fresh reply."""
        identity = self._identity | identity_in(response)
        if response.finish_reason != "length":
            identity.pop("context", None)  # Another context size can only change a reply that was cut off.
        entry = {
            "response": response_to_dict(_trimmed(response), include_provider_data=True),
            "charge": [charge.input_tokens, charge.output_tokens, charge.dollars],
            "seconds": charge.seconds,
            "received": timestamp(datetime.now(UTC)),
            "identity": identity,
        }
        if self.journal and keys.journal:
            self.journal.put(keys.journal, entry)
        if keys.cache:
            dspy.cache.put(self._in_cache(keys.cache), entry)
        self.observe(response)

    def needs_check(self, kept: KeptReply) -> bool:
        """Whether a fresh reply might show a swap. It can't if the server only echoes the name."""
        if self.checked or hasattr(self.endpoint.lm.engine, "identity"):
            return False
        described = kept.identity.get("fingerprint") or "listed" in kept.identity | self._identity
        return bool(described) or self._names_model(kept.response) or "describes its model" in self._habits

    def is_current(self, kept: KeptReply) -> bool:
        for name, value in kept.identity.items():
            if self._identity.get(name, value) != value:
                return False
            if (
                self._said.get(name)
                and value not in self._said[name]
                and f"{name} varies" not in self._habits
            ):
                return False
        return True

    def note_reused(self, kept: KeptReply) -> None:
        if not self._said:
            self._trusted.append(kept)

    def observe(self, response: Response) -> None:
        """Take in what a fresh reply says. Raises if it shows that replies already reused were stale."""
        identity = identity_in(response)
        with self._lock:
            for name, value in identity.items():
                self._changes[name] += self._latest.get(name, value) != value
                self._said[name].add(value)
                if self._changes[name] > CHANGES_OF_A_SWAP:
                    self._note_habit(f"{name} varies")
            if self._names_model(response) or identity.get("fingerprint"):
                self._note_habit("describes its model")
            trusted, self._trusted = self._trusted, []
            self._latest, self.checked = identity, True
        if trusted and not any(map(self.is_current, trusted)):
            raise APSError(
                f"The server now answers {self.endpoint.lm.model} with another model than the one whose "
                "replies were reused. Run again to ask the new one for all of them."
            )

    @cached_property
    def _identity(self) -> Identity:
        return identity_of(self.endpoint)

    @cached_property
    def _habits(self) -> list[str]:
        """What this and earlier runs have learned about how the server describes itself."""
        key = self._habits_key
        habits = self.journal.get(key) if self.journal else dspy.cache.get(self._in_cache(key))
        return list(habits) if isinstance(habits, list) else []

    @property
    def _habits_key(self) -> str:
        return f"server {digest(self.endpoint.lm.model, self.engine, self.endpoint.address)}"

    def _note_habit(self, habit: str) -> None:
        if habit in self._habits:
            return
        self._habits.append(habit)
        if self.journal:
            self.journal.put(self._habits_key, list(self._habits))
        else:
            dspy.cache.put(self._in_cache(self._habits_key), list(self._habits))

    @cached_property
    def _decides(self) -> bool:
        return getattr(self.endpoint.lm, "supports_decision_requests", False) is True

    def _names_model(self, response: Response) -> bool:
        return response.model not in (self.endpoint.lm.model, self.endpoint.served_name)

    def _in_cache(self, key: str) -> dict[str, str]:
        return {"aps_reply": key, "scope": self._cache_scope}

    def _parsed(self, entry: Any) -> KeptReply | None:
        """None for a damaged entry, whose call is made again."""
        with suppress(AttributeError, LookupError, TypeError, ValueError, LM15Error):
            response = response_from_dict(entry["response"])
            if self._decides and DECISIONS not in (response.provider_data or {}):
                return None
            read, written, dollars = entry["charge"]
            model, seconds = self.endpoint.lm.model, entry.get("seconds")
            charge = Charge(
                int(read), int(written), dollars and float(dollars), model, seconds and float(seconds)
            )
            identity = identity_in(response) | dict(entry.get("identity", {}))
            return KeptReply(response, charge, str(entry["received"]), identity)
        return None


def _trimmed(response: Response) -> Response:
    """The provider's body repeats the reply and may echo the request, so only what is read again stays."""
    body, kept = response.provider_data or {}, receipt_of(response)
    if DECISIONS in body:
        kept[DECISIONS] = body[DECISIONS]
    if kept and "choices" in body and not (response.usage.output_tokens or parts_text(response.message)):
        kept["choices"] = body["choices"]  # They tell a model that said nothing from a server that failed.
    return replace(response, provider_data=kept or None)
