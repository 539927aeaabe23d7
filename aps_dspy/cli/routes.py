"""What a model's name means: a hosted model, or one that a server knows by that name.

DSPy reads `openai/gpt-oss-20b` as the model `gpt-oss-20b` at the provider `openai`. But servers use names
with a slash too, and vLLM or OpenRouter must be sent all of it.
"""

from collections.abc import Callable, Collection
from typing import Any

import dspy
from dspy.lm15 import UnknownModelError

from aps_dspy.dspy_internals import model_info, resolve
from aps_dspy.spending.concessions import ANY_SERVER
from aps_dspy.spending.identity import model_list

SERVER_PREFIXES = (ANY_SERVER, "ollama", "ollama_chat", "azure")  # They name a kind of server.
HOSTS = ("groq", "deepinfra", "together")  # They serve open models under their Hugging Face names.

Listed = Callable[[], Collection[str]]  # Asks a server for its models. Empty if it doesn't say.


def is_hosted(name: str) -> bool:
    """Whether DSPy knows where to send this model's requests."""
    try:
        resolve(dspy.LM(name))
    except UnknownModelError:
        return False
    return True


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
    if not provider_of(name) or name in (served := listed()):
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
    """OpenAI's reasoning models refuse a temperature, and a short limit."""
    return "max_completion_tokens" in dspy.LM(name).kwargs


def takes_temperature(name: str) -> bool:
    """As far as DSPy's table of models knows. Behind a gateway, only the end of the name tells."""
    spellings = (name, name.rpartition("/")[2])
    refused = any(_facts(spelling).get("supports_sampling_params") is False for spelling in spellings)
    return not refused and not is_reasoning_model(name)


def _facts(name: str) -> dict[str, Any]:
    if not is_hosted(name):
        return {}
    route = resolve(dspy.LM(name))
    return dict(model_info(route.provider, route.model))
