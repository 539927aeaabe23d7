"""What the commands share in talking to the user, and what they show of a source before spending on it."""

import re
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import dspy
from cyclopts import Parameter
from dspy.adapters import Prompt

from aps_dspy.data.grading import RULES, accepted
from aps_dspy.data.sources import Source
from aps_dspy.inputs.view import inputs_of
from aps_dspy.models.adapter import plain_request

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Repeated = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]
Output = Annotated[Path, Parameter(alias="-o")]

SHOWN_CHARACTERS = 800  # At each end of a long request.
SHOWN_NAMES = 30
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def say(message: object) -> None:
    """Progress goes to standard error, so that results can be piped."""
    print(message, file=sys.stderr, flush=True)


def harmless(text: str) -> str:
    """With control characters spelled out, so that a file's text can't act on the terminal."""
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def preview(source: Source) -> None:
    """Show the columns, the metric and one request. Call it where the adapter is set."""
    columns, count, built_in = source.columns, len(source.examples), source.layout.metric
    scored = "with no answers to score"
    if source.metric:
        scored = f"scored by the {built_in or getattr(source.metric, '__name__', 'given')} metric"
    facts = {
        "inputs": columns.inputs or list(inputs_of(source.examples[0])),
        "options": columns.options,
        "answer": [columns.answer] if columns.answer else [],
        "ignored": columns.ignored,
        "labels": source.layout.labels,
        "metric": [RULES[built_in]] if built_in in RULES else [],
        "note": source.notes,
    }
    lines = [f"{source.name}: {count:,} example{'s' * (count != 1)}, {scored}."]
    for name, values in facts.items():
        more = f", and {len(values) - SHOWN_NAMES} more" if len(values) > SHOWN_NAMES else ""
        if values:
            lines.append(f"  {name + ':':<10}{', '.join(values[:SHOWN_NAMES])}{more}")
    say(harmless("\n".join([*lines, _first_request(source.student, source.examples[0]), ""])))


def _first_request(student: dspy.Module, example: dspy.Example) -> str:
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
    return "\n".join(line.rstrip() for line in "\n".join(lines).split("\n"))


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
