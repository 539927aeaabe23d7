"""The requests that ask an LM for an instruction, and the approaches that they ask it to take.

The requests are plain text, so that a small model can answer. The approaches must differ, or there is nothing
to select, vote on or save.
"""

from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median
from typing import Any, NamedTuple

import dspy

from aps_dspy.answers import extract_choice, extract_math, extract_number
from aps_dspy.answers.reader import Extractor
from aps_dspy.inputs.encoder import clip
from aps_dspy.proposers.task import MAX_FIELD_CHARACTERS, TaskDescription, describe_fields
from aps_dspy.variants.student import own_instructions

# Asked for "an instruction", a small model writes about instructions. Given the first words, it can't.
OPENING = 'that starts with "Your task is to"'
DESCRIBE = f"Describe the task that they all share in one sentence {OPENING}."

LABEL_WORDS = 12  # An answer of more words than this is free text.
READS_PROSE = (extract_number, extract_choice, extract_math)
HOLDS_WORKING = (str, str | None, list[str], dspy.Reasoning)


class Mistake(NamedTuple):
    """An input that the best variant so far got wrong."""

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


class Approach(NamedTuple):
    """`wish` steers the writer. `ending` is added to what it writes, since it may ignore the wish."""

    wish: str = ""
    ending: str = ""


PLAIN = Approach()
ANSWER_ONLY = Approach("", "Give only the answer, with no explanation.")
SHORT_WORKING = Approach("Use as few words as you can.", "Keep any working to one or two short lines.")
WITH_WORKING = (
    Approach(
        "Then say in one more sentence how to go about it.", "Work step by step, then state the answer."
    ),
    Approach(
        "Then warn of the likeliest mistake in one more sentence.", "Check your result before you answer."
    ),
    Approach(
        "Then say in one more sentence which details matter.", "First list the facts, then answer from them."
    ),
    Approach("Then name an expert's method in one more sentence.", "Break it into smaller questions first."),
)
WITHOUT_WORKING = (
    Approach(
        "Then say in one more sentence exactly what form the output has.", "Reply with the output alone."
    ),
    Approach(
        "Then warn of the likeliest mistake in one more sentence.", "Write the answer and nothing else."
    ),
    Approach(
        "Then say in one more sentence which details matter.", "Do not explain, and do not repeat the input."
    ),
)


class Approaches(NamedTuple):
    """The approaches that suit a task."""

    choices: tuple[Approach, ...]
    openers: tuple[Approach, ...]  # A cluster may get one prompt only, so its first takes one of these.

    def in_turn(self, count: int, clusters: int) -> list[Approach]:
        """The approach of each of `count` prompts, which the clusters write in turn.

        A cluster repeats no approach until it has had them all, since the same request gives the same prompt.
        """
        approaches = list(islice(cycle(self.openers), min(clusters, count)))
        for place in range(len(approaches), count):
            own = approaches[place % clusters :: clusters]
            uses = {approach: (own.count(approach), approaches.count(approach)) for approach in self.choices}
            approaches.append(min(uses, key=uses.__getitem__))
        return approaches


def approaches_for(
    description: TaskDescription,
    examples: Sequence[dspy.Example],
    extractor: Extractor | None,
    has_budget: bool,
) -> Approaches:
    """Working is asked for unless the answer is a bare label, and brevity where its low cost can count."""
    if not description.answer_takes_prompt:
        return Approaches((PLAIN,), (PLAIN,))  # Every ending speaks of the answer.
    outputs = description.final.output_fields
    unlabelled = [field.annotation for name, field in outputs.items() if name not in examples[0]]
    has_field_for_working = len(outputs) > 1 and any(kind in HOLDS_WORKING for kind in unlabelled)
    has_room_for_working = has_field_for_working or answer_holds_working(description, extractor)
    if not has_room_for_working and (not _is_text(description) or _has_short_answers(description, examples)):
        return Approaches((ANSWER_ONLY, *WITHOUT_WORKING), (ANSWER_ONLY,))
    cheap = (ANSWER_ONLY, SHORT_WORKING) if has_budget else ()  # Short replies are poor voters.
    # Where working can't spoil the answer, even first prompts differ, so that they err differently in a vote.
    openers = (PLAIN, *WITH_WORKING) if has_room_for_working else (PLAIN,)
    return Approaches((PLAIN, *cheap, *WITH_WORKING), openers)


def answer_holds_working(description: TaskDescription, extractor: Extractor | None) -> bool:
    """Whether a reply may work its way to the answer, which is then read out of its text."""
    return _is_text(description) and extractor in READS_PROSE


def _is_text(description: TaskDescription) -> bool:
    return all(field.annotation is str for field in description.final.output_fields.values())


def _has_short_answers(description: TaskDescription, examples: Sequence[dspy.Example]) -> bool:
    return 0 < median(len(description.gold(example).split()) for example in examples[:100]) <= LABEL_WORDS
