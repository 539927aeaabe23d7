"""The requests that ask an LM for an instruction. They are plain text, so that a small model can answer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dspy

from aps_dspy.inputs.encoder import clip
from aps_dspy.proposers.description import MAX_FIELD_CHARACTERS, TaskDescription, describe_fields
from aps_dspy.student.signatures import own_instructions

# Asked for "an instruction", a small model writes about instructions. Given the first words, it can't.
OPENING = 'that starts with "Your task is to"'
DESCRIBE = f"Describe the task that they all share in one sentence {OPENING}."


class Mistake(NamedTuple):
    """An input that the best candidate so far got wrong."""

    example: dspy.Example
    reply: str
    feedback: str | None


def meta_prompt(demonstrations: Sequence[dspy.Example], task: TaskDescription) -> str:
    """APE's request, as `APS.paper` uses it: infer the task from examples alone."""
    return paragraphs(*_examples(demonstrations, task), task.reminder, DESCRIBE)


def detailed_meta_prompt(
    demonstrations: Sequence[dspy.Example], task: TaskDescription, wish: str = ""
) -> str:
    """The same with what the signature says of its fields, and a wish for the instruction."""
    request = f"{DESCRIBE} {wish}".strip()
    return paragraphs(
        *_examples(demonstrations, task), describe_fields(task.declared), task.reminder, request
    )


def step_meta_prompt(demonstrations: Sequence[dspy.Example], task: TaskDescription, step: Any) -> str:
    """For a predictor, with the signature `step`, whose output only leads toward the answer."""
    told = own_instructions(step)
    return paragraphs(
        *_examples(demonstrations, task),
        f"A program answers these in steps. One step reads {', '.join(step.input_fields)} and writes "
        f"{', '.join(step.output_fields)}, which a later step uses. It does not give the final output.",
        describe_fields(step),
        f"That step has already been told: {clip(told, MAX_FIELD_CHARACTERS)}" if told else "",
        f"Tell that step how to do its own job well, in one sentence {OPENING}.",
    )


def revising_meta_prompt(mistakes: Sequence[Mistake], task: TaskDescription, prompt: str) -> str:
    """Asks for a better instruction than `prompt`, under which the mistakes were made."""
    shown = [
        f"{task.show(example)}\nWrong reply: {clip(reply, MAX_FIELD_CHARACTERS) or '(unreadable)'}"
        + (f"\nFeedback: {clip(str(feedback), MAX_FIELD_CHARACTERS)}" if feedback else "")
        for example, reply, feedback in mistakes
    ]
    return paragraphs(
        "An assistant got these inputs wrong.",
        *shown,
        describe_fields(task.declared),
        task.reminder,
        f"It was also told: {prompt}" if prompt else "",
        f"Write a better instruction of one or two sentences {OPENING}. It must prevent such mistakes on "
        "other inputs, so don't mention these.",
    )


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _examples(demonstrations: Sequence[dspy.Example], task: TaskDescription) -> list[str]:
    labelled = any(map(task.gold, demonstrations))
    heading = (
        "Here are inputs with their correct outputs." if labelled else "Here are inputs to an assistant."
    )
    return [heading, *map(task.show, demonstrations)]
