"""The paper's request: the prompt, then the question, and no format to follow."""

from collections.abc import Mapping
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message, TextPart
from dspy.utils.exceptions import AdapterParseError
from pydantic import BaseModel
from pydantic_core import to_json

from aps_dspy.answers.thoughts import THINKING_ADVICE, after_thinking
from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import parse_value, user_message
from aps_dspy.inputs.view import as_text, is_label_set
from aps_dspy.variants.student import own_instructions


class PlainAdapter(dspy.Adapter):
    """Sends the instructions and the inputs as one message. The reply is the one output field.

    Thoughts that open a reply are left out, as a server would leave them out.

    It suits small models, which can't follow DSPy's field markers. With demos the instructions go once, in
    the system message, and each demo is a turn of the conversation.
    """

    def format(self, signature: Any, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        output, instructions = _output_field(signature), own_instructions(signature)
        if not (answered := [demo for demo in demos if output in demo]):
            return Prompt(messages=(_request(instructions, _inputs(signature, inputs)),))
        fields, turns = _inputs(signature, inputs), []
        labels = {name: value for name, value in fields.items() if is_label_set(name, value)}

        def request(values: Any) -> Message:
            return _request("", {n: v for n, v in _inputs(signature, values).items() if n not in labels})

        for demo in answered:
            turns += [request(demo), Message.assistant(_reply(demo[output]))]
        return Prompt(messages=(*turns, request(inputs)), system=plain_request(instructions, labels) or None)

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        name, said = _output_field(signature), after_thinking(completion)
        if completion.strip() and not said:
            cause = f"The model only thought. {THINKING_ADVICE}"
            raise AdapterParseError("PlainAdapter", signature, completion, cause)
        try:
            return {name: parse_value(said, signature.output_fields[name].annotation)}
        except ValueError as error:
            raise AdapterParseError("PlainAdapter", signature, completion, str(error)) from None


def _output_field(signature: Any) -> str:
    if len(signature.output_fields) != 1:
        raise APSError(f"PlainAdapter needs one output field, and {signature.signature!r} has more.")
    return next(iter(signature.output_fields))


def plain_request(instructions: str, inputs: Mapping[str, Any]) -> str:
    """The instructions, the first input, and any other input under its name."""
    labels = [value for name, value in inputs.items() if is_label_set(name, value)]
    texts = {
        n: text for n, value in inputs.items() if not is_label_set(n, value) and (text := as_text(value))
    }
    named = [
        f"{name.capitalize()}:\n{text}" if place else text for place, (name, text) in enumerate(texts.items())
    ]
    choices = [f"Answer with one of: {', '.join(map(as_text, choice))}" for choice in labels]
    return "\n\n".join(filter(None, [instructions, *named, *choices]))


def _inputs(signature: Any, given: Any) -> dict[str, Any]:
    return {name: given[name] for name in signature.input_fields if name in given}


def _reply(value: Any) -> str:
    """A demo's output, in the form that `parse` reads."""
    if value is None or isinstance(value, list | dict | BaseModel):
        return to_json(value).decode()
    return as_text(value) or " "


def _request(instructions: str, values: Mapping[str, Any]) -> Message:
    text = plain_request(instructions, values)
    # Only real attachments are expanded: text that imitates DSPy's markers stays text.
    items = [item for value in values.values() for item in (value if isinstance(value, list) else [value])]
    media = [item for item in items if isinstance(item, dspy.Type) and not as_text(item)]
    attached = [part for item in media for part in user_message(item.serialize_model()).parts]
    return Message.user((TextPart(text or " "), *attached))
