"""The option that a reply gives as its final answer."""

import re
from collections.abc import Sequence

from aps_dspy.answers import cues
from aps_dspy.answers.number import final_number
from aps_dspy.answers.options import by_letter, option_valued, option_worded
from aps_dspy.answers.reply import (
    breaks_off,
    declarations,
    is_withdrawn,
    only_plans,
    second_thoughts,
    sentences,
    without_afterthoughts,
)
from aps_dspy.answers.sentence import Question
from aps_dspy.answers.thoughts import split_thoughts

_OPTION = r"(?i:option|choice|letter|answer)"
_LEADING_LETTER = re.compile(
    rf"""(?:(?i:therefore|thus|so|hence|then|clearly|indeed|actually|probably|most|likely|the|{_OPTION})\W{{1,3}}){{0,4}}
    \W{{0,4}}(?:([A-Za-z])(?=\ ?[)\]⟧]|["']?(?:[.,:;!](?!\w)|$))
      |(A)(?=\ (?:[-(0-9]|because|since|as\b|which|with|is\b))
      |([B-HJ-Z])(?=\ (?![+*/=])))""",
    re.VERBOSE,
)
_MARKED_LETTER = re.compile(
    rf"\b{_OPTION}:? [(\[\"']?([A-Z]|[b-z]|a(?! [a-z]))(?![\w'])|(?<![\w)])[(\[]([A-Za-z])[)\]]"
    r"|(?:^|(?<=[a-z,:.] ))([A-Z]|^[a-z])\)"
    r"|\b(?i:choose|pick|select|go with|it's|it is|it must be|it should be|say) ([A-Z])(?=[.,!]|$)"
    r"|\b([A-Z])(?= is (?:correct|right)\b)"
)
_EITHER = re.compile(r"\W{0,2}[A-Z]\)?(?:,| or| and) \(?[A-Z]\b")
_ROLL_CALL = re.compile(r"\b[A-Z](?:, ?[A-Z]){2,25}\b(?:,? (?:and|or) [A-Z]\b)?")
_PICKS = re.compile(
    r"\b(?:closest|nearest|match(?:es|ing)|correspond\w{0,3}|choose|pick|select|go with|is (?:correct|right)"
    r"|(?:which|that|this|it)(?:'s| is) (?:answer )?(?:option|choice))\b",
    re.I,
)
_REJECTS = re.compile(
    r"n't\b|\b(?:not|cannot|incorrect|wrong|eliminat\w{1,3}|rule[sd]? out|too \w{1,6}|if)\b", re.I
)
_NO_OPTION_FITS = re.compile(
    r"\b(?:none|not|no)\b[^.]{0,50}\b(?:options?|choices?|listed)\b|\b(?:options|choices)\b[^.]{0,30}(?:\bnot|n't)\b",
    re.I,
)


def extract_choice(reply: str | None, options: Sequence[str] | None = None) -> str | None:
    """The letter of the option that the reply picks, such as "B"; None if it picks none.

    With `options`, such as ["A)27", "B)81"], a reply may also pick one by its value or its words.
    """
    thought, spoken = split_thoughts(reply or "")
    offered = by_letter(options)
    said = sentences(spoken)
    letter = _final_choice(said, offered)
    if not letter and not any(cues.DECLINES.search(s) or _NO_OPTION_FITS.search(s) for s in said):
        declared = _declared_letter(sentences(thought), offered)
        return declared[0] if declared else None
    return letter


def _final_choice(said: list[str], offered: dict[str, str]) -> str | None:
    """In order of evidence: a declared or opening letter, a letter in the conclusion, an option's value."""
    declared = _declared_letter(said, offered) or _opening_letter(said, offered)
    if not declared:
        return _mentioned_letter(said, offered) or _described_option(said, offered)
    letter, position = declared
    doubts = second_thoughts(said[position + 1 :])
    if is_withdrawn(doubts):
        return _mentioned_letter(doubts, offered) or _described_option(doubts, offered)
    return _mentioned_letter(doubts, offered) or letter


def _declared_letter(said: list[str], offered: dict[str, str]) -> tuple[str, int] | None:
    for claim, position, _ in declarations(said):
        if not _EITHER.match(claim) and (letter := _leading(claim, offered) or _marked(claim, offered)):
            return letter, position
    return None


def _opening_letter(said: list[str], offered: dict[str, str]) -> tuple[str, int] | None:
    """A reply that starts with its choice, and is not going through the options in turn."""
    if not said or not re.match(r"(?:Option )?\W?[A-Za-z](?:[).:\]]|,? (?:because|since|-)|$)", said[0]):
        return None
    letter = _leading(said[0], offered)
    if not letter or _REJECTS.search(said[0][:30]) or _is_listed(said, 0, offered):
        return None
    return letter, 0


def _mentioned_letter(said: list[str], offered: dict[str, str]) -> str | None:
    """The last letter that a sentence picks out, or one that the closing sentence names."""
    said = without_afterthoughts(said)
    for i in reversed(range(len(said))):
        letter = _marked(said[i], offered) or (len(said[i]) < 4 and _leading(said[i], offered))
        if not letter or only_plans(said[i]):
            continue
        is_closing = i == len(said) - 1 or (i >= len(said) - 3 and cues.CONCLUDES.match(said[i]))
        if _PICKS.search(said[i]) or (
            is_closing and not breaks_off(said[i]) and not _is_listed(said, i, offered)
        ):
            return letter
    return None


def _described_option(said: list[str], offered: dict[str, str]) -> str | None:
    """The one option whose words or value the reply ends on."""
    closing = without_afterthoughts(said)[-1:]
    claims = [declared.claim for declared in declarations(said)][:1]
    for claim in claims + closing:
        if _NO_OPTION_FITS.search(claim) and not re.match("(?i)none of (?:these|the above)\\W*$", claim):
            return None
        if not breaks_off(claim) and (letter := option_worded(claim, offered)):
            return letter
    if said and _is_listed(said, len(said) - 1, offered):
        return None
    found = final_number(said, Question())
    return option_valued(found.value, offered) if found else None


def _leading(text: str, offered: dict[str, str]) -> str | None:
    match = _LEADING_LETTER.match(text)
    letter = _letter(match) if match else None
    return letter if letter in offered else None


def _marked(sentence: str, offered: dict[str, str]) -> str | None:
    """The one letter that the sentence writes as an option and does not reject."""
    sentence = _ROLL_CALL.sub("", sentence)
    clauses = re.split(r",? \b(?:but|so|because|since|while)\b|[,;] ", sentence)
    kept = (clause.strip() for clause in clauses)
    letters = {
        _letter(match)
        for clause in kept
        if not _REJECTS.search(clause) or re.search(r"\b(?:is|are) \(?[A-Za-z]\)", clause)
        for match in _MARKED_LETTER.finditer(clause)
    } & offered.keys()
    return letters.pop() if len(letters) == 1 else None


def _is_listed(said: list[str], i: int, offered: dict[str, str]) -> bool:
    """Whether the sentence is one line of a walk through the options."""
    nearby = [s for s in said[max(0, i - 4) : i + 5] if re.match(r"(?i:option |\(?[a-z][).:] ?\S)", s)]
    letters = sorted({letter for s in nearby if (letter := _leading(s, offered))})
    heads = [_leading(s, offered) for s in nearby]
    return (
        said[i] in nearby
        and len(letters) > 1
        and heads == sorted(heads, key=str)
        and len(set(heads)) == len(heads)
    )


def _letter(match: re.Match[str]) -> str:
    return match[match.lastindex or 0].upper()
