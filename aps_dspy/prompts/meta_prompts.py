"""The requests that ask an LM for an instruction. They are plain text, so that a small model can answer."""

from collections.abc import Sequence
from typing import NamedTuple

import dspy

from aps_dspy.encoder import clip
from aps_dspy.student import as_text, inputs_of

MAX_FIELD_CHARACTERS = 600
MAX_TASK_CHARACTERS = 1500


class Style(NamedTuple):
    """`wish` steers the generator. `ending` is added to what it writes, since it may ignore the wish."""

    wish: str = ""
    ending: str = ""


PLAIN = Style()

# Prompts must differ in approach and in the length of reply, or there is nothing to select, vote on or save.
STYLES = (
    Style("It must say what form the output takes.", "Give only the answer, with no explanation."),
    Style("It must name the steps to follow.", "Work through it step by step, then state the answer."),
    Style("It must be as short as it can be.", "Keep any working to one or two short lines."),
    Style("It must warn of the likeliest mistake.", "Check your result another way before you answer."),
    Style("It must say which details matter.", "First list the facts that matter, then answer from them."),
    Style("It must describe a method that an expert would use.", "Break it into smaller questions first."),
)


def meta_prompt(demonstrations: Sequence[dspy.Example], task: str = "", style: Style = PLAIN) -> str:
    """`task` is the user's own instruction, which the prompt will follow."""
    parts = [
        "Here are some inputs, each with its correct output.",
        *map(demonstration, demonstrations),
        f"The assistant has already been told: {clip(task, MAX_TASK_CHARACTERS)}" if task else "",
        "Write one instruction that tells an assistant how to get the correct output for any input like "
        f"these. {style.wish} Do not mention these examples. Reply with the instruction alone, in one or "
        "two sentences.".replace("  ", " "),
    ]
    return "\n\n".join(filter(None, parts))


def demonstration(example: dspy.Example) -> str:
    labels = dict(example.labels().items())
    return f"Input: {_fields(inputs_of(example))}\nOutput: {_fields(labels)}"


def _fields(fields: dict[str, object]) -> str:
    texts = {
        name: clip(text, MAX_FIELD_CHARACTERS) for name, value in fields.items() if (text := as_text(value))
    }
    return "\n".join(text if len(texts) == 1 else f"{name}: {text}" for name, text in texts.items())
