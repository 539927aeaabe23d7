"""The LM that writes prompts, and the settings under which it writes varied, whole ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.labelling.runner import Runner
from aps_dspy.spending.faults import OPTIONAL_TEMPERATURE

WRITER_TOKENS = 200  # A limit on the LM below this would cut instructions short.
WRITER_TEMPERATURE = 0.8

Ask = Callable[[Sequence[str], int], list[str]]  # Requests and the number of the draw, to replies.


@dataclass(frozen=True)
class Writer:
    """`chosen` means that the user gave `lm` as `prompt_model`, so that its own settings are meant."""

    lm: dspy.BaseLM | None
    chosen: bool = False

    def asking(self, runner: Runner, temperature: float = WRITER_TEMPERATURE) -> Ask:
        """Sends plain requests, each as a fresh sample."""
        lm, options = self._lm, self._options(temperature, WRITER_TOKENS)

        def ask(texts: Sequence[str], draw: int = 0) -> list[str]:
            with dspy.context(**{OPTIONAL_TEMPERATURE: "temperature" in options}):
                return runner.ask(lm, texts, draw, **options)

        return ask

    def copy(self, temperature: float, tokens: int) -> dspy.BaseLM:
        """For another optimizer, which makes its own requests."""
        options = self._options(temperature, tokens)
        lm = self._lm.copy(**options)
        if "temperature" in options or lm.kwargs.get("temperature") is None:
            setattr(lm, OPTIONAL_TEMPERATURE, True)
        return lm

    @property
    def _lm(self) -> dspy.BaseLM:
        if self.lm is None:
            raise APSError("No LM is set. Call dspy.configure(lm=...) or pass prompt_model.")
        return self.lm

    def _options(self, temperature: float, tokens: int) -> dict[str, Any]:
        options: dict[str, Any] = {} if self.chosen else longer_replies(self._lm, tokens)
        own = self._lm.kwargs.get("temperature")
        reasons = "max_completion_tokens" in self._lm.kwargs  # Such a model accepts no temperature but 1.
        if own is None and not reasons:
            options["temperature"] = 1.0
        elif own is not None and own < temperature and not (own and self.chosen):
            options["temperature"] = 1.0 if reasons else temperature
        return options


def longer_replies(lm: dspy.BaseLM, tokens: int = WRITER_TOKENS) -> dict[str, Any]:
    """The option that lets `lm` write this many tokens, if its own limit was set for shorter answers."""
    return {"max_tokens": tokens} if 0 < (lm.kwargs.get("max_tokens") or 0) < tokens else {}
