"""The number that a reply gives as its final answer."""

import re
from typing import NamedTuple

from aps_dspy.answers import cues
from aps_dspy.answers.markup import plain_text
from aps_dspy.answers.numerals import numerals, values
from aps_dspy.answers.reply import (
    breaks_off,
    declarations,
    is_withdrawn,
    only_plans,
    second_thoughts,
    sentences,
    without_afterthoughts,
)
from aps_dspy.answers.sentence import Question, main_number, results, standalone
from aps_dspy.answers.thoughts import split_thoughts

_CLOSING = 4  # sentences from the end in which a conclusion may stand
_WORKING = 12  # sentences before a conclusion whose results support it


class Finding(NamedTuple):
    value: str
    sentence: str


def extract_number(reply: str | None, question: str | None = None) -> str | None:
    """The reply's final answer as a plain decimal, such as "1260", "-3" or "0.5"; None if it states none.

    `question` helps to tell the answer from the numbers that the reply only repeats.
    """
    thought, spoken = split_thoughts(reply or "")
    asked = Question.read(plain_text(question or ""))
    if re.search(r"(?i)\b(?:what|which) (?:place|position|rank|floor|grade)\b", question or ""):
        spoken = re.sub(r"(?<=[0-9])(?:st|nd|rd|th)\b", "", spoken)  # Elsewhere an ordinal is no answer.
    said = sentences(spoken)
    found = final_number(said, asked)
    if not found and not any(cues.DECLINES.search(sentence) for sentence in said):
        found = _declared(sentences(thought), asked)
    return found.value if found else None


def final_number(said: list[str], question: Question) -> Finding | None:
    """In order of evidence: a declared answer, the closing statement, an answer given before the working."""
    if declared := _declaration(said, question):
        return _settle(said, question, *declared)
    return _conclusion(said, question) or _opening(said, question)


def _declared(said: list[str], question: Question) -> Finding | None:
    declared = _declaration(said, question)
    return _settle(said, question, *declared) if declared else None


def _declaration(said: list[str], question: Question) -> tuple[Finding, int] | None:
    for claim, position, boxed in declarations(said):
        found = standalone(claim)
        if not found or cues.DECLINES.search(claim):
            continue
        lead = claim[: found[0].start]
        is_direct = len(lead.split()) <= 1 and not re.match(r"[^,.(]{0,60}=", claim)
        if is_direct and (not lead.strip() or not lead[0].isupper()) and len(found) == 1:
            return Finding(found[0].value, claim), position
        # "Answer:" may only head the last part of the working.
        if not (boxed or is_direct) and (later := _conclusion(said, question, start=position)):
            return later, len(said)
        if not breaks_off(claim) and not only_plans(claim) or is_direct:
            main = main_number(claim, question, results(said[max(0, position - _WORKING) : position]))
            return (Finding(main.value, claim), position) if main else None
        return None
    if (
        said[1:]
        and re.fullmatch(r"-?[0-9][0-9,.]*%?", said[0])
        and said[0] != "1."
        and (bare := numerals(said[0]))
    ):
        return Finding(bare[0].value, said[0]), 0
    return None


def _settle(said: list[str], question: Question, declared: Finding, position: int) -> Finding | None:
    """A declared answer stands unless the reply goes on to replace or withdraw it."""
    doubts = second_thoughts(said[position + 1 :])
    return _conclusion(doubts, question) or (None if is_withdrawn(doubts) else declared)


def _conclusion(said: list[str], question: Question, start: int = 0) -> Finding | None:
    """The main number of the last sentence that has one, if the reply got to the end."""
    said = said[:start] + without_afterthoughts(said[start:])
    repeated = None
    trails_off = False
    for i in reversed(range(start, len(said))[-_CLOSING:]):
        sentence = said[i]
        concludes = bool(cues.CONCLUDES.match(sentence))
        worked = results(said[max(0, i - _WORKING) : i])
        main = main_number(sentence, question, worked)
        if main and main.in_words and worked and main.value not in worked and not concludes:
            main = None
        if cues.DECLINES.search(sentence) or only_plans(sentence) or _is_algebra(sentence, main):
            break
        if i == len(said) - 1 and _is_cut(said, main is not None and (concludes or main.value in worked)):
            if re.search("[0-9=]", sentence) or cues.CONCLUDES.match(sentence):
                break
            trails_off = True
        elif main:
            if trails_off and not re.match(r"\W{0,5}(?:Therefore|Thus|Hence|In conclusion)", sentence):
                break
            is_repetition = values(sentence) <= question.givens and main.value not in worked
            if concludes or "=" in sentence or not is_repetition:
                return Finding(main.value, sentence)
            repeated = repeated or Finding(main.value, sentence)
    return repeated


def _is_algebra(sentence: str, main: object) -> bool:
    return not main and bool(re.search(r"[0-9][xyn]\b|[0-9] ?[+*=]|[+*=] ?[0-9]", sentence))


def _is_cut(said: list[str], has_result: bool) -> bool:
    """Whether the last sentence dangles, or lacks a result and the full stop that the others have."""
    last, stopped_before = said[-1], said[-2:][0].endswith(".")
    if breaks_off(last) or ("=" not in last and re.search(r"[0-9] [-+*/] [0-9.]{0,20}[0-9]$", last[-40:])):
        return True
    is_stub = len(said) > 3 and last.istitle() and last.isalpha()
    is_prose = "=" not in last and (
        last[-1].isalpha() or (len(said) > 3 and len(last.split()) > 8 and last[-1].isdigit())
    )
    unstopped = is_stub or (is_prose and stopped_before)
    return unstopped and not has_result and not re.match(r"\W{0,3}[0-9]", last)


def _opening(said: list[str], question: Question) -> Finding | None:
    """An answer that comes first, when nothing after it concludes."""
    if not said or is_withdrawn(said):
        return None
    first = said[0]
    found = standalone(first)
    leads = (
        len(found) == 1 and found[0].start == 0 and re.match(r" ?\w{0,12}(?:[,.]|$)", first[found[0].end :])
    )
    if leads and found[0].value not in question.givens or any(cues.EXPLAINS.match(s) for s in said[1:2]):
        return _conclusion([first.partition(", ")[0] if leads else first], question)
    return None
