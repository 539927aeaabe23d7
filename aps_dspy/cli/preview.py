"""What is shown of a file before anything is spent on it."""

import re
import textwrap
from collections.abc import Mapping, Sequence

import dspy
from dspy.adapters import Prompt

from aps_dspy.cli.grading import accepted
from aps_dspy.inputs.view import inputs_of
from aps_dspy.models.adapter import plain_request

SHOWN_CHARACTERS = 800  # At each end of a long request.
SHOWN_NAMES = 30
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def listing(facts: Mapping[str, Sequence[str]]) -> str:
    """One line for each fact that has values, such as the columns that are ignored."""
    lines = []
    for name, values in facts.items():
        more = [f"and {len(values) - SHOWN_NAMES} more"] * (len(values) > SHOWN_NAMES)
        if values:
            lines.append(f"  {name + ':':<10}{', '.join([*values[:SHOWN_NAMES], *more])}")
    return harmless("\n".join(lines))


def first_request(student: dspy.Module, example: dspy.Example) -> str:
    """The example as the current adapter lays it out, and its gold answer."""
    inputs, predictors = inputs_of(example), student.predictors()
    if predictors and predictors[0].signature.input_fields.keys() == inputs.keys():
        adapter = dspy.settings.adapter or dspy.XMLAdapter()
        prompt = adapter.format(predictors[0].signature, predictors[0].demos, inputs)
        title = "The first request, to which a prompt and examples may be added:"
        text = _messages(prompt)
    else:
        title, text = "The program's first input:", plain_request("", inputs)
    lines = [title, textwrap.indent(_clipped(text.strip()), "  | ", lambda line: True)]
    if answers := accepted(example):
        lines.append(f"Its gold answer: {_clipped(' or '.join(map(str, answers)))}")
    return harmless("\n".join(line.rstrip() for line in "\n".join(lines).split("\n")))


def harmless(text: str) -> str:
    """With control characters spelled out, so that a file's text can't act on the terminal."""
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _messages(prompt: Prompt) -> str:
    """A lone message as it is, and several under their roles."""
    turns = [("system", str(prompt.system))] if prompt.system else []
    for message in prompt.messages:
        turns.append((message.role, "".join(getattr(part, "text", "") for part in message.parts)))
    if len(turns) == 1:
        return turns[0][1]
    return "\n\n".join(f"[{role}]\n{text.strip()}" for role, text in turns)


def _clipped(text: str) -> str:
    hidden = len(text) - 2 * SHOWN_CHARACTERS
    if hidden <= 0:
        return text
    return f"{text[:SHOWN_CHARACTERS]}\n[{hidden:,} more characters]\n{text[-SHOWN_CHARACTERS:]}"
