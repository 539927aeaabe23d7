"""The paper's request: the prompt, then the question, and no format to follow."""

from collections.abc import Mapping
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message, TextPart
from dspy.utils.exceptions import AdapterParseError

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import parse_value, user_message
from aps_dspy.inputs.text import as_text
from aps_dspy.student.signatures import own_instructions


class PlainAdapter(dspy.Adapter):
    """Sends the instructions and the inputs as one message. The whole reply is the one output field."""

    def format(self, signature: Any, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        output, messages = _output_field(signature), []
        for demo in demos:
            if output in demo:
                messages += [_request(signature, demo), Message.assistant(as_text(demo[output]) or " ")]
        return Prompt(messages=(*messages, _request(signature, inputs)))

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        name = _output_field(signature)
        try:
            return {name: parse_value(completion.strip(), signature.output_fields[name].annotation)}
        except ValueError as error:
            raise AdapterParseError("PlainAdapter", signature, completion, str(error)) from None


def _output_field(signature: Any) -> str:
    if len(signature.output_fields) != 1:
        raise APSError(f"PlainAdapter needs one output field, and {signature.signature!r} has more.")
    return next(iter(signature.output_fields))


def plain_request(instructions: str, inputs: Mapping[str, Any]) -> str:
    """The instructions, the first input, and any other input under its name."""
    texts = {name: text for name, value in inputs.items() if (text := as_text(value))}
    named = [
        f"{name.capitalize()}:\n{text}" if place else text for place, (name, text) in enumerate(texts.items())
    ]
    return "\n\n".join(filter(None, [instructions, *named]))


def _request(signature: Any, inputs: Any) -> Message:
    values = {name: inputs[name] for name in signature.input_fields if name in inputs}
    text = plain_request(own_instructions(signature), values)
    # Only real attachments are expanded: text that imitates DSPy's markers stays text.
    items = [item for value in values.values() for item in (value if isinstance(value, list) else [value])]
    media = [item for item in items if isinstance(item, dspy.Type) and not as_text(item)]
    attached = [part for item in media for part in user_message(item.serialize_model()).parts]
    return Message.user((TextPart(text or " "), *attached))
