"""One model as the command line names it: where it is, what it costs and how it is asked.

DSPy reads `openai/gpt-oss-20b` as the model `gpt-oss-20b` at the provider `openai`. But servers use names
with a slash too, and vLLM or OpenRouter must be sent all of it.
"""

import importlib.util
import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self, get_args
from urllib.parse import urlsplit

import dspy
from dspy.lm15 import ReasoningEffort, UnknownModelError

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import bundled_model_table, model_info, resolve
from aps_dspy.models.local import DEFAULT_MAX_TOKENS, local_lm
from aps_dspy.recipe import Temperature
from aps_dspy.spending.faults import ANY_SERVER, OPTIONAL_TEMPERATURE
from aps_dspy.spending.reuse import model_list

KEY_VARIABLE = "APS_API_KEY"
NO_KEY = "none"  # Given no key at all, DSPy would send a server the one that is meant for the provider.
OPTIONS = "api-base=URL, price=INPUT/OUTPUT, temperature=NUMBER, max-tokens=NUMBER and reasoning-effort=LEVEL"
EFFORTS = ("none", *(effort for effort in get_args(ReasoningEffort) if effort != "off"))
SERVER_PREFIXES = (ANY_SERVER, "ollama", "ollama_chat", "azure")  # They name a kind of server.
HOSTS = ("groq", "deepinfra", "together")  # They serve open models under their Hugging Face names.


@dataclass(frozen=True)
class ModelSpec:
    """A model and its address. The key in `key_variable` goes to `api_base`, and nowhere else.

    With no `api_base` the model is at its provider, whose usual variable holds the key, or is embedded.
    While it is None, and not empty, the model may still be given the server of --model.
    """

    model: str
    api_base: str | None = None
    key_variable: str | None = None
    price: tuple[float, float] | None = None
    temperature: Temperature | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None

    def __post_init__(self) -> None:
        if "://" in self.model:
            raise APSError("A model's name holds an address. Give addresses with --api-base.")
        if not self.model or self.model.endswith("/"):
            raise APSError(f"{self.model!r} is not a model's name.")
        if self.api_base:
            _check_address(self.api_base, self.key_variable or f"{KEY_VARIABLE}_NAME")
        if self.price and not all(0 <= dollars < math.inf for dollars in self.price):
            raise APSError(f"The price of {self.model} must be two numbers, neither below zero.")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise APSError(f"The token limit of {self.model} must be at least 1.")
        if not isinstance(self.temperature, str | None) and not 0 <= self.temperature < math.inf:
            raise APSError(f"The temperature of {self.model} must be a number from 0 up, or default.")
        if self.reasoning_effort not in (None, *EFFORTS):
            raise APSError(f"The reasoning effort of {self.model} must be one of: {', '.join(EFFORTS)}.")

    @classmethod
    def parse(cls, text: str, flag: str) -> Self:
        """From `MODEL,api-base=URL,price=1/4`. No message repeats the text, which may hold an address."""
        model, *options = (part.strip() for part in text.split(","))
        settings: dict[str, Any] = {}
        for option in options:
            name, equals, value = (part.strip() for part in option.partition("="))
            name = name.replace("-", "_")
            if not equals or name not in READERS or name in settings:
                raise APSError(
                    f"After the model, {flag} takes {OPTIONS}, once each. "
                    f"A key goes in the variable {KEY_VARIABLE}_NAME, never in a flag."
                )
            try:
                settings[name] = READERS[name](value)
            except ValueError:
                raise APSError(f"{flag} can't read its {name}. It takes {OPTIONS}.") from None
        return cls(model, **settings)

    @property
    def key(self) -> str | None:
        return os.environ.get(self.key_variable or "", "").strip() or None

    @property
    def is_asked_to_think(self) -> bool:
        return self.reasoning_effort not in (None, "none")

    def may_think(self, name: str) -> bool:
        """Thoughts count toward a token limit, so one that suits an answer would cut them off."""
        return self.is_asked_to_think or _is_reasoning_model(name)

    def served(self) -> list[str]:
        """The models that its server lists. Many have no list."""
        return list(model_list("vllm", self.api_base, self.key or NO_KEY)) if self.api_base else []

    def is_at(self, api_base: str | None) -> bool:
        return bool(api_base) and (self.api_base or "").rstrip("/") == (api_base or "").rstrip("/")

    def lm(self, threads: int, timeout: float) -> dspy.LM:
        """Temperature 0 and 1,000 tokens, as in the paper, unless the user or the model says otherwise."""
        name = self.model
        temperature = None if self.temperature == "default" else self.temperature or 0.0
        max_tokens = self.max_tokens or DEFAULT_MAX_TOKENS
        effort: dict[str, Any] = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        if not self.api_base and (Path(name).is_dir() or not _is_hosted(name)):
            name = name.removeprefix("local/")
            return local_lm(
                name, batch_size=threads, temperature=temperature, max_tokens=max_tokens, **effort
            )

        server: dict[str, Any] = {}
        if self.api_base:
            name = self._name_at_server()
            server = {"api_base": self.api_base, "api_key": self.key or NO_KEY, "model_type": "chat"}
        if _needs_litellm(name) and not importlib.util.find_spec("litellm"):
            raise APSError(
                f"DSPy reaches {name} through LiteLLM. Install dspy[litellm]. "
                f"For a Hugging Face model of that name, give local/{name}."
            )
        if self.temperature is None and (self.is_asked_to_think or not takes_temperature(name)):
            temperature = None
        lm = dspy.LM(
            name,
            temperature=temperature,
            max_tokens=self.max_tokens if self.may_think(name) else max_tokens,
            cache=False,  # DSPy's cache ignores the server's address, so the run folder takes its place.
            timeout=timeout,
            **server,
            **effort,
        )
        setattr(lm, OPTIONAL_TEMPERATURE, self.temperature in (None, "default"))
        return lm

    def _name_at_server(self) -> str:
        """The name under which DSPy sends the server the name that the server knows."""
        name = self.model
        prefix, _, rest = name.partition("/")
        if rest and prefix in SERVER_PREFIXES:
            return name
        if not provider_of(name) or _needs_litellm(name) or name in (served := self.served()):
            return f"{ANY_SERVER}/{name}"
        if "litellm_provider" in _facts(name):  # A provider's own model, behind a proxy. It keeps its price.
            return name
        # As LiteLLM spells it, `openai/llama3.2` means llama3.2 at an OpenAI-compatible server. It must not
        # take DSPy's route to OpenAI, which sends max_completion_tokens: Ollama ignores that.
        is_open_model = any("litellm_provider" in model_info(host, name) for host in HOSTS)
        names_protocol = prefix == "openai" and not is_open_model
        return f"{ANY_SERVER}/{rest if names_protocol or is_listed(rest, served) else name}"


def key_variable_of(name: str) -> str:
    """APS_API_KEY_BIG for the model that is named `big`."""
    return f"{KEY_VARIABLE}_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"


def _check_address(api_base: str, key_variable: str) -> None:
    if not re.match(r"https?://[^/]", api_base):
        raise APSError("--api-base must start with http:// or https://, as in http://localhost:8000/v1.")
    try:
        address = urlsplit(api_base)
    except ValueError:
        raise APSError("--api-base is not an address such as http://localhost:8000/v1.") from None
    if "@" in address.netloc or address.query:
        raise APSError(f"An address takes no password and no query. A key goes in {key_variable}.")


def _read_price(text: str) -> tuple[float, float]:
    for_input, for_output = text.split("/")
    return float(for_input), float(for_output)


READERS: dict[str, Any] = {
    "api_base": str,
    "price": _read_price,
    "temperature": lambda text: text if text == "default" else float(text),
    "max_tokens": int,
    "reasoning_effort": str,
}


def provider_of(name: str) -> str | None:
    """The `openai` of `openai/gpt-4o`, or None if the name doesn't start with a hosted provider."""
    prefix, slash, _ = name.partition("/")
    return prefix if slash and prefix not in SERVER_PREFIXES and _is_hosted(name) else None


def is_listed(name: str, served: Collection[str]) -> bool:
    return name in served or f"{name}:latest" in served  # Ollama lists a model with its tag.


def takes_temperature(name: str) -> bool:
    """As far as DSPy's table of models knows. It doesn't note that OpenAI's reasoning models refuse one."""
    return not _has_reasoning_name(name) and not any(
        facts.get("supports_sampling_params") is False
        or (facts.get("supports_reasoning") and facts.get("litellm_provider") in ("openai", "azure"))
        for facts in _entries(name)
    )


def _is_reasoning_model(name: str) -> bool:
    """Whether it may think before it answers. Its thoughts count toward a token limit."""
    return _has_reasoning_name(name) or any(facts.get("supports_reasoning") for facts in _entries(name))


def _is_native(name: str) -> bool:
    """Whether DSPy has a route of its own to this model."""
    try:
        resolve(dspy.LM(name))
    except UnknownModelError:
        return False
    return True


def _needs_litellm(name: str) -> bool:
    """Whether it starts with a provider that DSPy reaches through LiteLLM, as `bedrock/...` does."""
    prefix, slash, _ = name.partition("/")
    return bool(slash) and not _is_native(name) and prefix in _listed_providers()


def _is_hosted(name: str) -> bool:
    """Whether DSPy knows where to send this model's requests."""
    return _is_native(name) or _needs_litellm(name)


def _has_reasoning_name(name: str) -> bool:
    """DSPy knows some of OpenAI's reasoning models by their names alone."""
    return "max_completion_tokens" in dspy.LM(name).kwargs


def _entries(name: str) -> list[dict[str, Any]]:
    """What the table says of this model. Behind a gateway, only the end of the name tells."""
    if "litellm_provider" in (own := _facts(name)):
        return [own]
    end = name.rpartition("/")[2]
    return [own, _facts(end), _bundled_table().get(end, {})]


def _facts(name: str) -> dict[str, Any]:
    if _is_native(name):
        route = resolve(dspy.LM(name))
        return dict(model_info(route.provider, route.model))
    if _needs_litellm(name):
        # The table divides some providers, as in `bedrock_converse` and `vertex_ai-language-models`.
        prefix, _, rest = name.partition("/")
        parts = sorted(provider for provider in _listed_providers() if provider.startswith(prefix))
        return dict(model_info(prefix, rest, namespaces=parts))
    return {}


def _listed_providers() -> set[str]:
    return {facts.get("litellm_provider", "") for facts in _bundled_table().values()} - {""}


@cache
def _bundled_table() -> dict[str, dict[str, Any]]:
    """The copy that DSPy ships, so that telling an embedded model's name needs no download."""
    return dict(bundled_model_table())
