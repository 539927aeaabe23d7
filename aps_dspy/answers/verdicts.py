"""Which option a reply prefers, as a judge does in "Draft (a) is better. Draft (b) is too long."

A judge discusses the loser as much as the winner, and often last, so where a name stands tells nothing. Each
name is first marked as ⟪name⟫, which lets the same rules serve letters, options' words and labels.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from aps_dspy.answers import cues
from aps_dspy.answers.reply import declarations

_NEAR = 80  # characters before a preference that may hedge it
_NAME = r"⟪(?P<name>[^⟪⟫]++)⟫"
_NO_SECOND_NAME = r"(?!(?:,? (?:and|or)|,) ⟪[^⟪⟫]++⟫(?! [a-z]))"
_BETTER = (
    r"(?:better(?: suited)?|best|superior|stronger|strongest|preferred|preferable|winner|winning"
    r"|(?:more|most) (?:appropriate|suitable|fitting))"
)
_SURELY = r"(?:(?:\w{2,12}ly|much|far|by far|still|overall|therefore|thus|the|an?|my) ){0,3}"
# "Better at grammar" and "better organized" praise one side of it, and are no verdict.
_ENDS = (
    r"(?=\W{0,3}$|[,;:]| [-—(]|—| (?:than|over|overall|because|since|as|here|and|of the|in this)\b| to ⟪)"
    rf"{_NO_SECOND_NAME}"
)
_SUBJECT = rf"{_NAME}\W{{0,2}}(?: however,| therefore,)?"
_IS = r"(?:is|was|seems(?: to be)?|appears to be|would be|remains)"
_PREFERENCES = [
    re.compile(phrase, re.IGNORECASE)
    for phrase in (
        rf"{_SUBJECT} {_IS} {_SURELY}{_BETTER}{_ENDS}",
        rf"{_SUBJECT} {_IS} (?:\w{{2,12}}ly )?(?:the|an?|my) (?:\w{{2,12}} )?{_BETTER}(?: \w++)?{_ENDS}",
        rf"{_SUBJECT} (?:\w{{2,12}}ly )?(?:wins{_ENDS}|(?:beats|outperforms) ⟪)",
        rf"\b{_BETTER}(?: [\w ]{{2,25}}?)?\"?(?: is:?|:) \W{{0,2}}{_NAME}{_ENDS}",
        rf"\b(?:I|we)(?:'d|'ll| would| will)? (?:prefer|choose|pick|select|go with) \W{{0,2}}{_NAME}{_ENDS}",
    )
]
_MAY_PREFER = re.compile(
    rf"{_BETTER}|wins|beats|outperforms|prefer|choose|pick|select|go with|verdict|\[\[", re.IGNORECASE
)
_ANNOUNCED = re.compile(
    rf"(?:\b(?:verdict|decision)\"?(?: is:?|:) \W{{0,2}}|\[\[){_NAME}{_ENDS}", re.IGNORECASE
)
_ALONE = re.compile(rf"(?i:(?:so|thus|hence|therefore),? )?\W{{0,3}}?{_NAME}\.?")
# A claim opens with its name, or else ends on it as "90, which is option C" does.
_CLAIMED = re.compile(rf"(?:^\W{{0,3}}?|(?:\(|\bis )(?=⟪[^⟪⟫]++⟫\W{{0,2}}$)){_NAME}{_NO_SECOND_NAME}")
_DESCRIBED = re.compile(r"⟫ is the (?!answer|correct|right|final)")  # "Draft (b) is the longer answer."
_HEDGED = re.compile(
    r"(?:n't|\b(?:if|whether|unless|although|though|while|not|neither|nor|than|which|might|may|could|some))\b"
    r"[^,;:]*$|⟫ (?:and|or) $",
    re.IGNORECASE,
)
_QUALIFIED = re.compile(r"\b(?:but|if|only)\b", re.IGNORECASE)
_SUMS_UP = re.compile(r"\b(?:therefore|overall|on balance|all in all|ultimately)\b", re.IGNORECASE)


class Verdict(NamedTuple):
    """The winner, or None if the reply prefers now one and now another, and the sentence that says so."""

    winner: str | None
    position: int


def verdict(said: list[str], names: re.Pattern[str], named: Callable[[str], str | None]) -> Verdict | None:
    """None if no sentence prefers an option. `names` finds the options, and `named` says which each is."""
    if not any(map(_MAY_PREFER.search, said)):
        return None
    marked = [names.sub(lambda name: f"⟪{name[0]}⟫" if named(name[0]) else name[0], s) for s in said]
    # That one option beats another says nothing about a third.
    is_pair = len({named(name) for s in marked for name in re.findall(_NAME, s)}) <= 2
    preferred = [
        Verdict(named(name), position)
        for position, sentence in enumerate(marked)
        for name in _preferred(sentence, is_pair)
    ]
    announced = [
        Verdict(named(match["name"]), position)
        for position, sentence in enumerate(marked)
        for match in _ANNOUNCED.finditer(sentence)
    ]
    if not (preferred or announced):
        return None
    if outright := announced + [Verdict(named(name), position) for name, position in _answers(marked)]:
        preferred = [max(outright, key=lambda stated: stated.position)]
    last = preferred[-1]
    if cues.CONCLUDES.match(said[last.position]) or _SUMS_UP.search(said[last.position]):
        preferred = [stated for stated in preferred if stated.position == last.position]
    # From the first on, so that the caller sees any second thoughts.
    is_steady = len({stated.winner for stated in preferred}) == 1
    return Verdict(last.winner if is_steady else None, preferred[0].position)


def _preferred(sentence: str, is_pair: bool) -> list[str]:
    """The names that a sentence prefers without a condition or a reservation."""
    names = []
    for match in (match for phrase in _PREFERENCES for match in phrase.finditer(sentence)):
        before, after = (
            sentence[max(0, match.start() - _NEAR) : match.start()],
            sentence[match.end() : match.end() + _NEAR],
        )
        reservation = _QUALIFIED.search(re.split(r"\b(?:because|since|as)\b", after)[0])
        beats_one = re.match(r" (?:than|to|over) ⟪", after) or match[0].endswith("⟪")
        if not (sentence.endswith("?") or _HEDGED.search(before) or reservation) and (
            is_pair or not beats_one
        ):
            names.append(match["name"])
    return names


def _answers(marked: list[str]) -> list[tuple[str, int]]:
    """The names that are called the answer, or that stand alone at the reply's start or end."""
    described = {position for position, sentence in enumerate(marked) if _DESCRIBED.search(sentence)}
    answers = [
        (name["name"], position)
        for claim, position, _ in declarations(marked)
        if position not in described and (name := _CLAIMED.search(claim))
    ]
    alone = [(name["name"], i) for i, sentence in enumerate(marked) if (name := _ALONE.fullmatch(sentence))]
    is_answer = len(alone) == 1 and alone[0][1] in (0, len(marked) - 1)  # Several are headings.
    return answers + alone if is_answer else answers
