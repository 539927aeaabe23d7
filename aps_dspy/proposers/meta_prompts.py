"""The requests that ask an LM for an instruction. They are plain text, so that a small model can answer."""

from collections.abc import Sequence
from typing import NamedTuple

import dspy

from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.text import as_text, inputs_of
from aps_dspy.student.signatures import own_instructions, signatures
from aps_dspy.variants.preparing import prompted

MAX_FIELD_CHARACTERS = 600
MAX_TASK_CHARACTERS = 1500


class Style(NamedTuple):
    """`wish` steers the generator. `ending` is added to what it writes, since it may ignore the wish."""

    wish: str = ""
    ending: str = ""


PLAIN = Style()

# Prompts must differ in approach and in the length of reply, or there is nothing to select, vote on or save.
STYLES = (
    Style("", "Give only the answer, with no explanation."),
    Style("Then say in one more sentence how to go about it.", "Work step by step, then state the answer."),
    Style("Use as few words as you can.", "Keep any working to one or two short lines."),
    Style("Then warn of the likeliest mistake in one more sentence.", "Check your result before you answer."),
    Style(
        "Then say in one more sentence which details matter.", "First list the facts, then answer from them."
    ),
    Style("Then name an expert's method in one more sentence.", "Break it into smaller questions first."),
)


class TaskDescription(NamedTuple):
    """What the generator is told about the program."""

    instructions: str  # The user's own, which the prompt will follow.
    outputs: frozenset[str]

    @classmethod
    def of(cls, student: dspy.Module) -> "TaskDescription":
        predictors = dict(student.named_predictors())
        texts = (own_instructions(predictors[name].signature) for name in prompted(student))
        outputs = {name for signature in signatures(student) for name in signature.output_fields}
        return cls("\n".join(dict.fromkeys(filter(None, texts))), frozenset(outputs))

    def show(self, example: dspy.Example) -> str:
        """Labels that the program doesn't produce, such as a rationale, are left out."""
        labels = dict(example.labels().items())
        produced = {name: value for name, value in labels.items() if name in self.outputs}
        return f"Input: {_fields(inputs_of(example))}\nOutput: {_fields(produced or labels)}"

    @property
    def reminder(self) -> str:
        told = clip(self.instructions, MAX_TASK_CHARACTERS)
        return f"The assistant has already been told: {told}" if told else ""


def meta_prompt(
    demonstrations: Sequence[dspy.Example], description: TaskDescription, style: Style = PLAIN
) -> str:
    # Asked for "an instruction", a small model writes about instructions. Given the first words, it can't.
    request = 'Describe the task that they all share in one sentence that starts with "Your task is to".'
    return paragraphs(
        "Here are inputs with their correct outputs.",
        *map(description.show, demonstrations),
        description.reminder,
        f"{request} {style.wish}".strip(),
    )


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _fields(fields: dict[str, object]) -> str:
    texts = {
        name: clip(text, MAX_FIELD_CHARACTERS) for name, value in fields.items() if (text := as_text(value))
    }
    return "\n".join(text if len(texts) == 1 else f"{name}: {text}" for name, text in texts.items())
