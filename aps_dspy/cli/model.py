"""From the model flags to a `dspy.LM` and an adapter."""

import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import dspy
from cyclopts import Parameter
from dspy.lm15 import UnknownModelError

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import resolve
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.models.local import DEFAULT_MAX_TOKENS, DEFAULT_MODEL, local_lm
from aps_dspy.spending.prices import Prices

AdapterName = Literal["plain", "xml", "chat", "json"]
ADAPTERS = {"plain": PlainAdapter, "xml": dspy.XMLAdapter, "chat": dspy.ChatAdapter, "json": dspy.JSONAdapter}


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    model: str | None = None
    """A hosted model (openai/gpt-4o-mini), one that --api-base serves, or a local Hugging Face one."""
    api_base: str | None = None
    """The address of an OpenAI-compatible server. Its key, if it needs one, goes in APS_API_KEY."""
    temperature: float | None = None
    """0 unless the model refuses it."""
    max_tokens: int | None = None
    """The longest reply. 1,000 unless the model refuses it."""
    adapter: AdapterName | None = None
    """How requests are laid out. The default is plain, or DSPy's own with --program."""
    threads: int = 16
    """Calls in flight at once."""
    timeout: float = 600
    """Seconds to wait for a server's reply."""
    price: tuple[float, float] | None = None
    """Dollars for a million input tokens and a million output tokens, where the list price is unknown."""

    def lm(self, name: str | None = None) -> dspy.LM:
        name = name or self.model or DEFAULT_MODEL
        if "://" in name:
            raise APSError(f"The model's name holds an address: {name!r}. Give addresses with --api-base.")
        options: dict[str, Any] = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        paper: dict[str, Any] = {
            "temperature": self.temperature or 0.0,
            "max_tokens": self.max_tokens or DEFAULT_MAX_TOKENS,
        }
        if not self.api_base and (name.startswith("local/") or Path(name).is_dir() or not _is_hosted(name)):
            return local_lm(name.removeprefix("local/"), batch_size=self.threads, **paper)
        if (
            "max_completion_tokens" not in dspy.LM(name).kwargs
        ):  # Reasoning models refuse the paper's settings.
            options = paper
        if key := os.environ.get("APS_API_KEY"):
            options["api_key"] = key
        if self.api_base:
            if not re.match(r"https?://", self.api_base):
                raise APSError(
                    "--api-base must start with http:// or https://, as in http://localhost:8000/v1."
                )
            if not self.model:
                raise APSError("--api-base needs --model, with the name that the server gives the model.")
            name = name if "/" in name and _is_hosted(name) else f"hosted_vllm/{name}"
            options |= {"api_base": self.api_base, "model_type": "chat"}
            if name.startswith("openai/") and not os.environ.get("OPENAI_API_KEY"):
                options.setdefault("api_key", "none")  # This route insists on a key, even for localhost.
        # DSPy's cache ignores the server's address, so the run folder takes its place.
        return dspy.LM(name, cache=False, timeout=self.timeout, **options)

    def context(self, own_program: bool = False) -> AbstractContextManager[None]:
        """A user's own program keeps the LM and adapter that it configures, unless flags name others."""
        settings: dict[str, Any] = {"num_threads": self.threads}
        if self.threads < 1:
            raise APSError("--threads must be at least 1.")
        if self.model or not (own_program and dspy.settings.lm):
            settings["lm"] = self.lm()
        if self.adapter or not own_program:
            settings["adapter"] = ADAPTERS[self.adapter or "plain"]()
        return dspy.context(**settings)

    @property
    def prices(self) -> Prices | None:
        return {self.lm().model: self.price} if self.price else None


def _is_hosted(name: str) -> bool:
    try:
        resolve(dspy.LM(name))
    except UnknownModelError:
        return False
    return True
