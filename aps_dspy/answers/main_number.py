"""Which of a sentence's numbers is the one that it is about."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from aps_dspy.answers.markup import plain_text
from aps_dspy.answers.numerals import Numeral, numerals, values

_NEAR = 30  # characters of context on each side of a number
_FUNCTION = r"\\log|\blog(?=\()|\b(?:ln|sqrt|sin|cos|tan)"
_OPERATOR_BEFORE = re.compile(
    r"(?:[\w)%] ?[+*] |[\w)%][+*]|[0-9)%] [+*]|[0-9)] ?/|[\w}]/|[0-9)] [-x]|(?:\b|[0-9])[a-z] -|[0-9](?=\()"
    r"|\w (?:plus|times)|[0-9] minus|power of"
    rf"|[±√^≤≥≠<]|(?<![-=])>|√\[(?:[0-9]])?|{_FUNCTION}"
    r"|\\(?:binom|overline|bar|lfloor|lceil)(?:\{\w{1,9}\})?) ?[({]?$"
)
_OPERATOR_AFTER = re.compile(
    r"[abeijnqruvxyz]\b(?!\.m)|/[nxz]\b| e\^|\)?\^|_[0-9]|\((?:!|[0-9]{1,9})\)|\.?\\(?:overline|bar|dot)"
    rf"| ?(?:[π√±≤≥<]|pi\b|\\?(?:{_FUNCTION})\b)| (?:plus|squared|cubed|factorial|to the power)\b"
    r"|%?\)? ?(?:[+*]|/(?= ?[0-9(])|(?:[-x]|plus|minus|times) (?=[0-9]|[b-z]\b|a\b(?! [a-z])))"
)
_DENIED = re.compile(r"(?:\bnot|n't(?: be)?|\binstead of|\brather than|\bstep|#) ?$", re.I)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|for|after|over|at|on|per|from|with|within|during|(?<!total )(?<!profit )(?<!average )of"
    r"|the|all|each|every|these|those|his|her|their|first|last|next|than) (?:an? )?$|\($",
    re.I,
)
_NOT_A_COUNT = re.compile(r"\b(?:the|these|those|all|each|every|no|this|that|which|any|per|in) $", re.I)
_FOLLOWS_FROM = re.compile(
    r"\b(?:so|therefore|thus|hence|which (?:gives|means|equals|leaves|makes)|leaving|giving|meaning"
    r"|which is(?! the (?:[A-Za-z]+ ){5})"
    r"|for a total of|round\w{0,3} (?:\w{1,7} ){0,2}to(?! [0-9] decimal))\b"
)
_GIVES_REASON = re.compile(r"\b(?:because|since|as there|assuming|given that|compared (?:to|with))\b")
_RESULT = re.compile(r"=|\b(?:equals|to get|we get|gives(?: us)?)(?= -?[0-9])")
_LIST_JOINT = re.compile(r"[,;]? | ?[,;]? (?:or|and) (?:maybe |perhaps |possibly )?|-")
_LIST_END = re.compile(
    r" ?(?:[.)\]}⟧]|\\}|$|,? (?:or|and) -?[0-9]|[,;] -?[0-9]|(?<= )[0-9]|are\b|,? ?respectively)"
)
_SECOND_SOLUTION = re.compile(
    r"(\b[a-z] = -?[0-9./]{1,20})(?:,|,? or|,? and) [a-z] = (?=-?[0-9./]{1,20}\W*$)"
)
_SOLVED_BACKWARDS = re.compile(r"(?:^|(?<=[,:] )|(?<=or )|(?<=so ))(-?[0-9][0-9.,]{0,20}) = [a-zA-Z]\.?$")
_LAST_SENTENCE = 150  # characters
_QUESTION_ENDS = 1500  # characters that are read at each end of a long question


@dataclass(frozen=True)
class QuestionHints:
    """What the question tells about its answer."""

    givens: frozenset[str] = frozenset()  # The numbers in it, which a reply may only be repeating.
    units: frozenset[str] = frozenset()  # What it asks for: the word after "how many", or a percentage.
    asks_for_ordinal: bool = False

    @classmethod
    def read(cls, text: str) -> "QuestionHints":
        """A long question takes no longer than a short one, and all its replies share one reading."""
        if len(text) > 2 * _QUESTION_ENDS:
            text = f"{text[:_QUESTION_ENDS]}\n{text[-_QUESTION_ENDS:]}"
        return _read_question(text)


@lru_cache(maxsize=1024)
def _read_question(text: str) -> QuestionHints:
    text = plain_text(text).lower()
    units = re.findall(r"how many (?:more |fewer |total )?(\w+)", text)[-1:]
    ranks = re.findall(r"\b(?:what|which) (place|position|rank|floor|grade)\b", text)[-1:]
    if re.search(r"\b(?:what|which|the)(?: \w+){0,2} percent", text[-_LAST_SENTENCE:]):
        units += ["%", "percent"]
    return QuestionHints(frozenset(values(text)), frozenset(units + ranks), bool(ranks))


def results(working: Sequence[str]) -> list[str]:
    """The value that each equation arrives at, in order."""
    ends = (_RESULT.split(sentence) for sentence in working)
    return [found[0].value for parts in ends if len(parts) > 1 and (found := standalone(parts[-1]))]


def standalone(text: str) -> list[Numeral]:
    """The numbers that are asserted by themselves: no operands, no "not 5", no "the two trains"."""

    def counts(numeral: Numeral) -> bool:
        before, after = _context(text, numeral)
        if numeral.in_words and (_NOT_A_COUNT.search(before) or numeral.value == "1" and after[:3] == " of"):
            return False
        return not (_OPERATOR_BEFORE.search(before) or _OPERATOR_AFTER.match(after) or _DENIED.search(before))

    found = [numeral for numeral in numerals(text) if counts(numeral)]
    listed = {numeral for pair in pairwise(found) if _are_listed(text, *pair) for numeral in pair}
    return [numeral._replace(is_listed=numeral in listed) for numeral in found]


def _are_listed(text: str, first: Numeral, second: Numeral) -> bool:
    """Whether two numbers are items of a list or ends of a range, and not one number said in two ways."""
    joint = text[first.end : second.start]
    unit = re.match(r"%| [a-z]+", text[second.end : second.end + _NEAR])
    if unit and joint == f"{unit[0]} or ":  # "5 days or 6 days"
        return first.value != second.value
    if not _LIST_JOINT.fullmatch(joint) or (joint in (", ", " ") and not _LIST_END.match(text, second.end)):
        return False  # "In 2010, 500 people came" is no list.
    if first.exact is None or second.exact is None:
        return True
    restated = second.exact / 100 if text[second.end : second.end + 1] == "%" else second.exact
    one_is_fraction = (first.places is None) != (second.places is None)
    return abs(first.exact - restated) > (0.01 if one_is_fraction else 0)


def main_number(sentence: str, question: QuestionHints, worked: Sequence[str] = ()) -> Numeral | None:
    """The result of the sentence's last step, or else its best-supported number; the first wins a tie."""
    clause = _main_clause(_SECOND_SOLUTION.sub(r"\1 or ", sentence), question)
    clause = _SOLVED_BACKWARDS.sub(r"= \1", clause)
    *working, clause = _RESULT.split(clause)
    found = standalone(clause)
    if working:
        return found[0] if found else None

    return max(found, key=lambda numeral: _support(numeral, clause, question, worked), default=None)


def _support(numeral: Numeral, clause: str, question: QuestionHints, worked: Sequence[str]) -> int:
    """Points for each sign that a number is the answer, less points for each sign that it is not."""
    before, after = _context(clause, numeral)
    is_new = numeral.value not in question.givens
    is_a_result = numeral.value in worked
    is_last_result = numeral.value in worked[-1:]
    has_asked_unit = not question.units.isdisjoint(re.findall(r"\w+|%", after.lower())[:2])
    is_circumstance = bool(
        _CIRCUMSTANCE.search(before) or re.match("-[a-z]|: [0-9]", after)
    )  # "in 3 days", "a 5-day"
    signs_for = 2 * is_new + is_a_result + 2 * is_last_result + has_asked_unit
    return signs_for - (2 * is_circumstance + 2 * numeral.in_words + numeral.is_listed)


def _main_clause(sentence: str, question: QuestionHints) -> str:
    """Leave out a reason or a bracketed sum, and the steps before the last consequence."""
    if re.match(r"(?i)since|because", sentence) and "=" in sentence:
        consequence = sentence.rpartition("=")[2].partition(", ")[2]
        sentence = consequence if any(not n.in_words for n in standalone(consequence)) else sentence
    without_sums = re.sub(r"(?<=[\w%]) \([^()=]{0,80}+=[^()]{0,80}+\)", "", sentence)
    claim = _GIVES_REASON.split(without_sums)[0]
    reasoned = results([without_sums[len(claim) :]])
    # A reason that works out the claimed number confirms it, though the question has that number too.
    if any(n.value not in question.givens or n.value in reasoned for n in standalone(claim)):
        sentence = claim
    for clause in reversed(_FOLLOWS_FROM.split(sentence)[1:]):
        found = [numeral for numeral in standalone(clause) if not numeral.in_words]
        if found and ("=" in clause or any(numeral.value not in question.givens for numeral in found)):
            return clause
    return sentence


def _context(text: str, numeral: Numeral) -> tuple[str, str]:
    return text[max(0, numeral.start - _NEAR) : numeral.start], text[numeral.end : numeral.end + _NEAR]
