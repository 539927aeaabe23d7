"""The number that a reply gives as its final answer."""

import re

from aps_dspy.answers.numerals import Numeral, numerals, values
from aps_dspy.answers.reply import (
    ANSWER_IS,
    BOX,
    CONCLUDES,
    CORRECTS,
    DECLINES,
    is_unfinished,
    sentences,
    split_thoughts,
    without_afterthoughts,
)


def extract_number(reply: str | None, question: str | None = None) -> str | None:
    """The final number as a plain decimal string, such as "1260", "-3" or "0.5", or None if there is none."""
    thought, spoken = split_thoughts(reply or "")
    given = values(question or "")
    return final_number(sentences(spoken), given)


def final_number(said, given):
    for i in reversed(range(len(said))):
        claim = None
        if boxes := BOX.findall(said[i]):
            claim = boxes[-1]
        elif len(parts := ANSWER_IS.split(said[i])) > 1:
            claim = parts[-1] or "".join(said[i + 1 : i + 2])
        if claim and not is_unfinished(claim) and (value := _pick(claim, [], given)):
            return value
    said = without_afterthoughts(said)
    if not said or is_unfinished(said[-1]) or DECLINES.search(said[-1]):
        return None
    for i in list(reversed(range(len(said))))[:3]:
        if value := _pick(said[i], said[max(0, i - 10) : i], given):
            return value
    return None


def _pick(sentence, before, given):
    found = numerals(sentence)
    found = [n for n in found if not n.in_words] or found
    worked = values(" ".join(s.rpartition("=")[2] for s in before if "=" in s))
    if "=" in sentence:
        after = [n for n in found if n.start > sentence.rindex("=")]
        if after:
            return after[0].value
    if not found:
        return None
    return max(found, key=lambda n: (n.value not in given) + (n.value in worked)).value
