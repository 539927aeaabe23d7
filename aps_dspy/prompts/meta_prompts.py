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


class Brief(NamedTuple):
    """What the generator is told about the program."""

    instructions: str  # The user's own, which the prompt will follow.
    outputs: frozenset[str]

    def show(self, example: dspy.Example) -> str:
        """Labels that the program doesn't produce, such as a rationale, are left out."""
        labels = dict(example.labels().items())
        produced = {name: value for name, value in labels.items() if name in self.outputs}
        return f"Input: {_fields(inputs_of(example))}\nOutput: {_fields(produced or labels)}"

    @property
    def reminder(self) -> str:
        told = clip(self.instructions, MAX_TASK_CHARACTERS)
        return f"The assistant has already been told: {told}" if told else ""


def meta_prompt(demonstrations: Sequence[dspy.Example], brief: Brief, style: Style = PLAIN) -> str:
    request = (
        "Write one instruction that tells an assistant how to get the correct output for any input like these.",
        style.wish,
        "Do not mention these examples. Reply with the instruction alone, in one or two sentences.",
    )
    return paragraphs(
        "Here are some inputs, each with its correct output.",
        *map(brief.show, demonstrations),
        brief.reminder,
        " ".join(filter(None, request)),
    )


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _fields(fields: dict[str, object]) -> str:
    texts = {
        name: clip(text, MAX_FIELD_CHARACTERS) for name, value in fields.items() if (text := as_text(value))
    }
    return "\n".join(text if len(texts) == 1 else f"{name}: {text}" for name, text in texts.items())
