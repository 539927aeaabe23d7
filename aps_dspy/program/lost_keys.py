"""What stands in a pickle for a key that was left out, and the check that stops a call without it.

Given no key, DSPy sends the provider's from the environment to whatever address the LM has. So a `LostKey`
takes the place of `api_key`. It follows every copy of the settings, and goes when the user gives a key.
"""

import os
from collections.abc import Mapping
from typing import Any, NoReturn, TypeAlias
from urllib.parse import urlsplit

import dspy
from dspy.lm15 import LM15Error

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import PreparedCall, execution, lookup_provider, resolve

ADDRESSES = ("api_base", "base_url", "azure_endpoint")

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
    provider = None if isinstance(part, dspy.Predict) else _provider_of(part)
    return [os.environ[name] for name in (provider.env_keys if provider else ()) if name in os.environ]


def is_at_its_provider(part: Keyed) -> bool:
    """Whether its requests go where the provider's key in the environment belongs."""
    if not (address := address_of(part)):
        return True
    if not (provider := _provider_of(part)):
        return False
    # A provider with an adapter of its own keeps its address there.
    default = provider.access.base_url or provider.adapter.__dataclass_fields__["base_url"].default
    return not provider.hosted and urlsplit(address)[:2] == urlsplit(default)[:2]


def may_have_lost_key(part: Keyed) -> bool:
    """For a pickle of release 0.2.0, which doesn't say: would a provider's key go to another address?"""
    if "api_key" in getattr(part, settings_name(part)) or is_at_its_provider(part):
        return False
    provider = _provider_of(part)
    return not (provider and provider.placeholder_key)  # The routes to local servers read no variable.


def _provider_of(part: Keyed) -> Any:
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
