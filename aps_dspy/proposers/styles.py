"""Approaches that prompts take. They must differ, or there is nothing to select, vote on or save."""

from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median
from typing import NamedTuple

import dspy

from aps_dspy.answers import extract_choice, extract_math, extract_number
from aps_dspy.answers.reader import Extractor
from aps_dspy.proposers.description import TaskDescription

LABEL_WORDS = 12  # An answer of more words than this is free text.
READS_PROSE = (extract_number, extract_choice, extract_math)
HOLDS_WORKING = (str, str | None, list[str], dspy.Reasoning)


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


class Styles(NamedTuple):
    """The styles that suit a task."""

    choices: tuple[Style, ...]
    openers: tuple[Style, ...]  # A cluster may get one prompt only, so its first takes one of these.

    def in_turn(self, count: int, clusters: int) -> list[Style]:
        """The style of each of `count` prompts, which the clusters write in turn.

        A cluster repeats no style until it has had them all, since the same request gives the same prompt.
        """
        styles = list(islice(cycle(self.openers), min(clusters, count)))
        for place in range(len(styles), count):
            own = styles[place % clusters :: clusters]
            uses = {style: (own.count(style), styles.count(style)) for style in self.choices}
            styles.append(min(uses, key=uses.__getitem__))
        return styles


def styles_for(
    description: TaskDescription,
    examples: Sequence[dspy.Example],
    extractor: Extractor | None,
    has_budget: bool,
) -> Styles:
    """Working is asked for unless the answer is a bare label, and brevity where its low cost can count."""
    if not description.answer_takes_prompt:
        return Styles((PLAIN,), (PLAIN,))  # Every ending speaks of the answer.
    outputs = description.final.output_fields
    is_text = all(field.annotation is str for field in outputs.values())
    unlabelled = [field.annotation for name, field in outputs.items() if name not in examples[0]]
    has_field_for_working = len(outputs) > 1 and any(kind in HOLDS_WORKING for kind in unlabelled)
    has_room_for_working = has_field_for_working or (is_text and extractor in READS_PROSE)
    if not has_room_for_working and (not is_text or _has_short_answers(description, examples)):
        return Styles((ANSWER_ONLY, *WITHOUT_WORKING), (ANSWER_ONLY,))
    cheap = (ANSWER_ONLY, SHORT_WORKING) if has_budget else ()  # Short replies are poor voters.
    # Where working can't spoil the answer, even first prompts differ, so that they err differently in a vote.
    openers = (PLAIN, *WITH_WORKING) if has_room_for_working else (PLAIN,)
    return Styles((PLAIN, *cheap, *WITH_WORKING), openers)


def _has_short_answers(description: TaskDescription, examples: Sequence[dspy.Example]) -> bool:
    return 0 < median(len(description.gold(example).split()) for example in examples[:100]) <= LABEL_WORDS
