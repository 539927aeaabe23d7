"""A prompt that is written for one input, as the program runs."""

from collections.abc import Mapping
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import build_request, response_text
from aps_dspy.inputs.text import input_text
from aps_dspy.proposers.cleaning import instruction_in
from aps_dspy.proposers.writer import longer_replies
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import Variant


def with_written_prompt(variant: Variant, bindings: Bindings, inputs: Mapping[str, Any]) -> Variant:
    """`variant`, with its LM's reply to its `prompt_request` as the prompt."""
    if (lm := bindings.lms_of(variant)[-1]) is None:
        raise APSError("No LM is set. Call dspy.configure(lm=...).")
    request = f"{variant.prompt_request}\n\nInput: {input_text(inputs)}"
    reply = response_text(lm(build_request(lm, request, longer_replies(lm)))) or ""
    return variant.model_copy(update={"prompt": instruction_in(reply), "prompt_request": None})
