"""What a model's name means: a hosted model, or one that a server knows by that name.

DSPy reads `openai/gpt-oss-20b` as the model `gpt-oss-20b` at the provider `openai`. But servers use names
with a slash too, and vLLM or OpenRouter must be sent all of it.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import dspy
from dspy.lm15 import UnknownModelError

from aps_dspy.dspy_internals import bundled_model_table, model_info, resolve
from aps_dspy.spending.faults import ANY_SERVER
from aps_dspy.spending.reuse import model_list

SERVER_PREFIXES = (ANY_SERVER, "ollama", "ollama_chat", "azure")  # They name a kind of server.
HOSTS = ("groq", "deepinfra", "together")  # They serve open models under their Hugging Face names.

Listed = Callable[[], Collection[str]]  # Asks a server for its models. Empty if it doesn't say.


def is_native(name: str) -> bool:
    """Whether DSPy has a route of its own to this model."""
    try:
        resolve(dspy.LM(name))
    except UnknownModelError:
        return False
    return True


def needs_litellm(name: str) -> bool:
    """Whether it starts with a provider that DSPy reaches through LiteLLM, as `bedrock/...` does."""
    prefix, slash, _ = name.partition("/")
    return bool(slash) and not is_native(name) and prefix in _listed_providers()


def is_hosted(name: str) -> bool:
    """Whether DSPy knows where to send this model's requests."""
    return is_native(name) or needs_litellm(name)


def provider_of(name: str) -> str | None:
    """The `openai` of `openai/gpt-4o`, or None if the name doesn't start with a hosted provider."""
    prefix, slash, _ = name.partition("/")
    return prefix if slash and prefix not in SERVER_PREFIXES and is_hosted(name) else None


def served_models(api_base: str, key: str) -> list[str]:
    """The names that an OpenAI-compatible server lists. Many have no list."""
    return list(model_list("vllm", api_base, key))


def name_at_server(name: str, listed: Listed) -> str:
    """The name under which DSPy sends a server the name that the server knows."""
    prefix, _, rest = name.partition("/")
    if rest and prefix in SERVER_PREFIXES:
        return name
    if not provider_of(name) or needs_litellm(name) or name in (served := listed()):
        return f"{ANY_SERVER}/{name}"
    if "litellm_provider" in _facts(name):  # A provider's own model, behind a proxy. It keeps its price.
        return name
    # By a habit from LiteLLM, `openai/llama3.2` means llama3.2 at an OpenAI-compatible server. It must not
    # take DSPy's route to OpenAI, which sends max_completion_tokens: Ollama ignores that.
    is_habit = prefix == "openai" and not any("litellm_provider" in model_info(host, name) for host in HOSTS)
    return f"{ANY_SERVER}/{rest if is_habit or is_listed(rest, served) else name}"


def is_listed(name: str, served: Collection[str]) -> bool:
    return name in served or f"{name}:latest" in served  # Ollama lists a model with its tag.


def is_reasoning_model(name: str) -> bool:
    """Whether it may think before it answers. Its thoughts count toward a token limit."""
    return _has_reasoning_name(name) or any(facts.get("supports_reasoning") for facts in _entries(name))


def takes_temperature(name: str) -> bool:
    """As far as DSPy's table of models knows. It doesn't note that OpenAI's reasoning models refuse one."""
    return not _has_reasoning_name(name) and not any(
        facts.get("supports_sampling_params") is False
        or (facts.get("supports_reasoning") and facts.get("litellm_provider") in ("openai", "azure"))
        for facts in _entries(name)
    )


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
    if is_native(name):
        route = resolve(dspy.LM(name))
        return dict(model_info(route.provider, route.model))
    if needs_litellm(name):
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
