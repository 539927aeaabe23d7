"""Approaches that prompts take. They must differ, or there is nothing to select, vote on or save."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import dspy

from aps_dspy.answers import extract_choice, extract_math, extract_number
from aps_dspy.answers.reader import Extractor
from aps_dspy.proposers.description import TaskDescription

LABEL_WORDS = 12  # An answer of more words than this is free text.
READS_PROSE = (extract_number, extract_choice, extract_math)


class Style(NamedTuple):
    """`wish` steers the writer. `ending` is added to what it writes, since it may ignore the wish."""

    wish: str = ""
    ending: str = ""


PLAIN = Style()
ANSWER_ONLY = Style("", "Give only the answer, with no explanation.")
SHORT_WORKING = Style("Use as few words as you can.", "Keep any working to one or two short lines.")
WITH_WORKING = (
    Style("Then say in one more sentence how to go about it.", "Work step by step, then state the answer."),
    Style("Then warn of the likeliest mistake in one more sentence.", "Check your result before you answer."),
    Style(
        "Then say in one more sentence which details matter.", "First list the facts, then answer from them."
    ),
    Style("Then name an expert's method in one more sentence.", "Break it into smaller questions first."),
)
WITHOUT_WORKING = (
    Style("Then say in one more sentence exactly what form the output has.", "Reply with the output alone."),
    Style("Then warn of the likeliest mistake in one more sentence.", "Write the answer and nothing else."),
    Style(
        "Then say in one more sentence which details matter.", "Do not explain, and do not repeat the input."
    ),
)


def styles_for(
    description: TaskDescription,
    examples: Sequence[dspy.Example],
    extractor: Extractor | None,
    has_budget: bool,
) -> Sequence[Style]:
    """The styles that suit the task. The first is for each cluster's first prompt."""
    if not description.answer_takes_prompt:
        return (PLAIN,)  # Every ending speaks of the answer.
    if _wants_bare_answer(description, examples, extractor):
        return ANSWER_ONLY, *WITHOUT_WORKING
    # Short replies are poor voters, so they are tried only where their low cost can count.
    return (PLAIN, ANSWER_ONLY, SHORT_WORKING, *WITH_WORKING) if has_budget else (PLAIN, *WITH_WORKING)


def _wants_bare_answer(
    description: TaskDescription, examples: Sequence[dspy.Example], extractor: Extractor | None
) -> bool:
    """Whether working would spoil the answer, since it has no field of its own and no reader skips it."""
    outputs = description.final.output_fields
    if len(outputs) > 1 and any(name not in examples[0] for name in outputs):
        return False
    if any(field.annotation is not str for field in outputs.values()):
        return True
    words = median(len(description.gold(example).split()) for example in examples[:100])
    return extractor not in READS_PROSE and 0 < words <= LABEL_WORDS
