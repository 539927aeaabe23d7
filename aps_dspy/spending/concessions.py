"""Settings that a model turns out to refuse, and that its requests can do without."""

import warnings
from dataclasses import dataclass, replace

import dspy
from dspy.utils.exceptions import LMError, LMInvalidRequestError

from aps_dspy.dspy_internals import PreparedCall
from aps_dspy.variants.predictor import current_call

ANY_SERVER = "hosted_vllm"  # DSPy's route to any OpenAI-compatible server. It sends the rest as it is.
# True on an LM, or in `dspy.context`, where the user didn't choose the temperature.
OPTIONAL_TEMPERATURE = "aps_optional_temperature"


@dataclass(frozen=True)
class Concessions:
    """No table knows that a deployment called `prod` takes no temperature, so its 400 must tell us."""

    temperatures: frozenset[float] = frozenset()  # Ours, which are left out. The user's are still sent.
    other_limit_name: bool = False  # OpenAI's reasoning models take max_completion_tokens, not max_tokens.

    def after(self, lm: dspy.BaseLM, call: PreparedCall, error: LMError) -> "Concessions":
        """These, and any that `error` asks for."""
        text = error.message.lower() if isinstance(error, LMInvalidRequestError) else ""
        temperature = call.request.config.temperature
        if "temperature" in text and temperature is not None and _is_optional(lm):
            if not self.temperatures:
                warnings.warn(f"{lm.model} refuses a temperature, so none is sent.", stacklevel=1)
            return replace(self, temperatures=self.temperatures | {temperature})
        if "max_completion_tokens" in text and "not supported" in text and lm.model.startswith(ANY_SERVER):
            return replace(self, other_limit_name=True)
        return self

    def applied(self, lm: dspy.BaseLM, call: PreparedCall) -> tuple[dspy.BaseLM, PreparedCall]:
        """The LM and the call in the form that the model accepts."""
        request = call.request
        if request.config.temperature in self.temperatures:
            request = replace(request, config=replace(request.config, temperature=None))
        if self.other_limit_name:  # DSPy's route to OpenAI uses that name.
            lm = lm.copy(
                model=lm.model.replace(ANY_SERVER, "openai", 1), api_key=lm.kwargs.get("api_key", "none")
            )
            request = replace(request, model=lm.model)
        return lm, call if request is call.request else replace(call, request=request)


def _is_optional(lm: dspy.BaseLM) -> bool:
    """Whether the temperature of the call in progress is ours."""
    sampled = (call := current_call()) and call.variant.sampling
    return bool(
        sampled or getattr(lm, OPTIONAL_TEMPERATURE, False) or dspy.settings.get(OPTIONAL_TEMPERATURE)
    )
