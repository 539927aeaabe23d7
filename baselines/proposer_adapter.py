"""Lets DSPy's own optimizers write instructions on a model that needs the plain adapter."""

from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message

from aps_dspy.inputs.text import as_text
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.proposers.cleaning import without_chatter
from aps_dspy.proposers.meta_prompts import paragraphs


class ProposerAdapter(PlainAdapter):
    """The student's requests stay plain. An optimizer's own have many fields, which need their names."""

    def format(self, signature: Any, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        if not _is_optimizers(signature):
            return super().format(signature, demos, inputs)
        if len(signature.output_fields) > 1:
            return dspy.XMLAdapter().format(signature, demos, inputs)
        given = [
            f"{_words(name)}:\n{as_text(inputs.get(name)) or '(none)'}" for name in signature.input_fields
        ]
        (wanted,) = signature.output_fields
        request = f"Now write the {_words(wanted).lower()}, and nothing else."
        return Prompt(messages=(Message.user(paragraphs(signature.instructions, *given, request)),))

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        if not _is_optimizers(signature):
            return super().parse(signature, completion)
        if len(signature.output_fields) > 1:
            return dspy.XMLAdapter().parse(signature, completion)
        return super().parse(signature, without_chatter(completion))


def _is_optimizers(signature: Any) -> bool:
    return signature.__module__.startswith(("dspy.propose", "dspy.teleprompt"))


def _words(name: str) -> str:
    return name.replace("_", " ").capitalize()
