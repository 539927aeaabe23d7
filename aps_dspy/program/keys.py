"""Keep keys out of a pickle, and stop a call by an LM that has lost its own.

Given no key, DSPy sends the provider's from the environment to whatever address the LM has. So a `LostKey`
takes the place of `api_key`. It follows every copy of the settings, and goes when the user gives a key.
"""

import os
import re
from collections.abc import Mapping
from typing import Any, NoReturn, TypeAlias
from urllib.parse import urlsplit, urlunsplit

import dspy
from dspy.lm15 import LM15Error

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import PreparedCall, execution, lookup_provider, resolve
from aps_dspy.spending.faults import SECRET_NAME

ADDRESSES = ("api_base", "base_url", "azure_endpoint")

HEADERS = ("headers", "extra_headers", "default_headers")
# A gateway may take its key in a header of any name, so only these are known to hold none.
PLAIN_HEADERS = {"anthropic-beta", "anthropic-version", "content-type", "openai-beta", "user-agent"}
GROUPS = ("extra_body", "extra_query", "default_query")  # Settings that hold further settings.
CREDENTIALS = re.compile(r"credential|token_provider|cookie|^(auth|client|model_list)$", re.IGNORECASE)
CACHE_LABEL = "prompt_cache_key"  # No secret, despite its name.
# Narrower than SECRET_NAME, since a user's attribute may well be called `keywords`.
KEY_ATTRIBUTE = re.compile(r"api_?key|secret|password|(access|api|auth)_?token$", re.IGNORECASE)
SHORTEST_KEY = 16  # Shorter ones are placeholders such as "not-needed", which any text may hold.
# What servers that check no key are commonly given, since clients insist on one.
NO_KEY = re.compile(
    r"(sk-)?(none|empty|dummy|local|ollama|lm-?studio|not[-_ ]needed|no-key(-required)?)", re.IGNORECASE
)


Keyed: TypeAlias = dspy.BaseLM | dspy.Predict | dspy.Embedder

_connect, _prepare_embedding = execution._engine, dspy.Embedder._preprocess


class LostKey:
    """DSPy and OpenAI's client call a key that is a function, so they can't send this one either."""

    def __init__(self, holder: str, remedy: str) -> None:
        self.holder, self.remedy = holder, remedy
        execution._engine, dspy.Embedder._preprocess = _connect_with_key, _prepare_embedding_with_key

    def __call__(self) -> NoReturn:
        raise APSError(f"{self.holder} was saved without its key, so it makes no call. {self.remedy}")

    def __reduce__(self) -> tuple[Any, ...]:
        return LostKey, (self.holder, self.remedy)  # So that loading one installs the checks.


def settings_name(part: Keyed) -> str:
    """The attribute that holds its address and key."""
    if isinstance(part, dspy.BaseLM):
        return "kwargs"
    return "config" if isinstance(part, dspy.Predict) else "default_kwargs"


def lost_key_of(part: Keyed) -> LostKey:
    if isinstance(part, dspy.Predict):
        return LostKey("A predictor's config", "Give it again with predictor.update_config(api_key=...).")
    if isinstance(part, dspy.Embedder):
        return LostKey("An embedder", "Give it again by setting embedder.default_kwargs, with the key.")
    return LostKey(
        f"The LM {part.model}",
        "Give it again, as lm.copy(api_key=...) or a new dspy.LM: with program.set_lm(lm) for the student, "
        "program.bind(models=..., programs=...) for the others, or dspy.configure(lm=lm).",
    )


def address_of(part: Keyed) -> str | None:
    settings = getattr(part, settings_name(part))
    return next((str(settings[name]) for name in ADDRESSES if settings.get(name)), None)


def environment_keys(part: Keyed) -> list[str]:
    """Those that it may be sent with if it has no key of its own."""
    # A predictor's config goes with whichever LM it is given, wherever that is.
    provider = None if isinstance(part, dspy.Predict) else provider_of(part)
    return [os.environ[name] for name in (provider.env_keys if provider else ()) if name in os.environ]


def is_at_its_provider(part: Keyed) -> bool:
    """Whether its requests go where the provider's key in the environment belongs."""
    if not (address := address_of(part)):
        return True
    if not (provider := provider_of(part)):
        return False
    # A provider with an adapter of its own keeps its address there.
    default = provider.access.base_url or provider.adapter.__dataclass_fields__["base_url"].default
    return not provider.hosted and urlsplit(address)[:2] == urlsplit(default)[:2]


def provider_of(part: Keyed) -> Any:
    """Its entry in DSPy's list of providers. None where that can't be told."""
    lm = part.lm if isinstance(part, dspy.Predict) else part
    if isinstance(lm, dspy.Embedder) and isinstance(lm.model, str):
        return lookup_provider("azure" if lm.model.startswith("azure/") else "openai")
    if not (isinstance(lm, dspy.BaseLM) and isinstance(lm.engine, str)):
        return None
    try:
        return lookup_provider(resolve(lm).provider)
    except LM15Error:
        return None


def _connect_with_key(lm: dspy.BaseLM, call: PreparedCall, asynchronous: bool) -> Any:
    """DSPy picks an engine just before it sends, so kept and cached replies need no key."""
    _require_key(lm.kwargs | call.options)
    return _connect(lm, call, asynchronous)


def _prepare_embedding_with_key(embedder: dspy.Embedder, *args: Any, **options: Any) -> Any:
    _require_key(embedder.default_kwargs | options)
    return _prepare_embedding(embedder, *args, **options)


def _require_key(settings: Mapping[str, Any]) -> None:
    if isinstance(key := settings.get("api_key"), LostKey):
        key()


class KeyRemover:
    """Takes keys out of what is being saved, and remembers them, to check that no copy is left elsewhere."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}  # Each key, with the name of the setting that held it.
        self._note(os.environ, SECRET_NAME)
        if isinstance(dspy.settings.lm, dspy.BaseLM):
            self._note(dspy.settings.lm.kwargs, SECRET_NAME)

    def saved_settings(self, part: Keyed) -> dict[str, Any]:
        """Its settings without keys, and with a `LostKey` if it had one of its own.

        A placeholder such as "EMPTY" is kept. Away from its provider, any header may have been a key.
        """
        settings = getattr(part, settings_name(part))
        kept, key = self.without_keys(settings), settings.get("api_key")
        if isinstance(part, dspy.BaseLM) and not isinstance(part.engine, str):
            return kept  # A custom engine makes its own connection.
        if _has_own_key(part, settings):
            return kept | {"api_key": lost_key_of(part)}
        return kept | {"api_key": key} if _is_no_key(key) else kept

    def without_keys(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Keyword arguments, with nothing in the place of those that are taken out."""
        self._note(settings, SECRET_NAME)
        kept: dict[str, Any] = {}
        for name, value in settings.items():
            if name in ADDRESSES and value:
                kept[name] = _bare_address(str(value))
            elif name in GROUPS and value:
                kept[name] = self.without_keys(value)
            elif name in HEADERS and value:
                self._note(value, SECRET_NAME)
                if plain := {header: value[header] for header in value if header.lower() in PLAIN_HEADERS}:
                    kept[name] = plain
            elif not _is_credential(name):
                kept[name] = value
        return kept

    def note_attributes(self, holder: Any) -> None:
        """The user's own objects are saved whole, so a key in one can only be refused."""
        self._note(getattr(holder, "__dict__", {}), KEY_ATTRIBUTE)

    def check(self, data: bytes) -> None:
        """Raise `APSError` if `data` holds a key that has been seen."""
        for key, name in self._keys.items():
            if key.encode(errors="replace") in data:
                raise APSError(
                    f"The program's own code or attributes hold the key {name}, so it is not saved. "
                    "Read the key from the environment where it is used"
                )

    def _note(self, settings: Mapping[str, Any], secret_name: re.Pattern[str]) -> None:
        for name, value in settings.items():
            key = value.removeprefix("Bearer ") if isinstance(value, str) else ""
            if (
                secret_name.search(name)
                and len(key) >= SHORTEST_KEY
                and name != CACHE_LABEL
                and not _is_no_key(key)
            ):
                self._keys[key] = name


def _has_own_key(part: Keyed, settings: Mapping[str, Any]) -> bool:
    """Whether it is sent with a credential that the environment wouldn't give it again."""
    key, address, at_provider = settings.get("api_key"), address_of(part), is_at_its_provider(part)
    if _is_no_key(key) or (at_provider and key in environment_keys(part)):
        settings = {**settings, "api_key": None}
    if _names_credential(settings) or (address and address != _bare_address(address)):
        return True
    headers = {header.lower() for name in HEADERS for header in settings.get(name) or ()}
    return not at_provider and bool(headers - PLAIN_HEADERS)


def _names_credential(settings: Mapping[str, Any]) -> bool:
    names = [name for name, value in settings.items() if value is not None]
    inner = [settings[name] for name in names if name in (*GROUPS, *HEADERS)]
    return any(map(_is_credential, names)) or any(map(_names_credential, inner))


def _is_credential(name: str) -> bool:
    return name != CACHE_LABEL and bool(SECRET_NAME.search(name) or CREDENTIALS.search(name))


def _is_no_key(key: Any) -> bool:
    return isinstance(key, str) and bool(NO_KEY.fullmatch(key))


def _bare_address(address: str) -> str:
    """Without a user, password or query. With no address at all, requests would go to the public host."""
    parts = urlsplit(address)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
