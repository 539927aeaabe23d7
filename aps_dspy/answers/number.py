"""The number that a reply gives as its final answer."""

import re

from aps_dspy.answers import cues
from aps_dspy.answers.main_number import QuestionHints, main_number, results, standalone
from aps_dspy.answers.markup import plain_text
from aps_dspy.answers.numerals import Numeral, numerals, values
from aps_dspy.answers.thoughts import split_thoughts

_CLOSING = 4  # sentences from the end in which a conclusion may stand
_WORKING = 12  # sentences before a conclusion whose results support it

_ORDINAL_ENDING = re.compile(r"(?<=[0-9])(?:st|nd|rd|th)\b")
_SYMBOLIC = re.compile(
    r"[0-9][xyni]\b|[0-9] ?[+*=^π√≤≥<]|[+*=^√±≤≥<>] ?\(?[0-9]|π ?/|\b[a-z]/[0-9]"
    r"|√\[|∞|\\(?:log|ln|sin|cos|tan|binom|overline)"
)
_ONLY_A_PREMISE = re.compile(r"(?:Since|Because|If|When|After) [^,=]*")
_WORD = r"[^\W\d_π]"
# A lone letter after a number is a variable, unless it is a common unit.
_UNIT = re.compile(
    rf"(?:[ %°¢.,()'\"/-]|(?:{_WORD}{{2,}}+|[mgshlLCFKNJWVpcΩ]|(?<= )A)(?:\^?[23])?"
    r"|a(?= )|[A-Za-z][-.](?=[A-Za-z])|M\.|[\u2e80-\ud7ff])*+"
)
_CURRENCY = re.compile(rf"[ +({{\[]*+(?:(?!(?:sqrt|log|ln|sin|cos|tan|not)\b){_WORD}{{2,}}+[.: ]*+){{0,3}}")


def extract_number(reply: str | None, question: str | None = None) -> str | None:
    """The reply's final answer as a plain decimal, such as "1260", "-3" or "0.5"; None if it states none.

    An answer that is not one number, such as a list, a ratio or 2π, gives None and never a part of itself.
    `question` helps to tell the answer from the numbers that the reply only repeats.

    >>> extract_number("The answer is 18 dollars for 2 days.")
    '18'
    """
    found = stated_number(reply, question)
    return found.value if found and found.exact is not None and not found.is_listed else None


def gold_number(answer: str) -> str | None:
    """The value of a gold answer that is one number and at most a unit, such as "$1,200" or "11 (pears)".

    Of a worked solution in GSM8K's form, only what follows "####" is read.
    """
    found = _sole_number(plain_text(answer.rpartition("####")[2]).strip())
    is_plain = (
        found and found.exact is not None and not found.in_words and not re.search(":[0-9]", answer[-8:])
    )
    return found.value if found and is_plain and found.start == 0 else None


def stated_number(reply: str | None, question: str | None = None) -> Numeral | None:
    """The final answer as it is written. A finished thought counts only if nothing after it answers."""
    thought, spoken = split_thoughts(reply or "")
    asked = QuestionHints.read(str(question or ""))
    said = [_with_asked_ordinals(sentence, asked) for sentence in cues.sentences(spoken)]
    found = final_number(said, asked)
    if found or any(cues.DECLINES.search(s) or re.search("[0-9⟦]", s) for s in said):
        return found
    thoughts = cues.sentences(thought)
    declared = _declaration(thoughts, asked)
    return _settle(thoughts, asked, *declared) if declared else None


def _with_asked_ordinals(sentence: str, question: QuestionHints) -> str:
    """An ordinal counts only as a rank that is asked for or declared, or with the asked unit."""

    def rewritten(ending: re.Match[str]) -> str:
        noun = re.match(r" (\w+)", sentence[ending.end() : ending.end() + 20])
        is_asked = question.asks_for_ordinal or (noun and f"{noun[1]}s" in question.units)
        is_declared = (
            sentence[max(0, ending.start() - 30) : ending.start()]
            .lower()
            .rstrip("0123456789")
            .endswith("answer is ")
        )
        return "" if is_asked or (is_declared and not noun) else ending[0]

    return _ORDINAL_ENDING.sub(rewritten, sentence)


def final_number(said: list[str], question: QuestionHints) -> Numeral | None:
    """In order of evidence: a declared answer, the closing statement, an answer given before the working."""
    if declared := _declaration(said, question):
        return _settle(said, question, *declared)
    return _conclusion(said, question) or _opening(said, question)


def _declaration(said: list[str], question: QuestionHints) -> tuple[Numeral | None, int] | None:
    """The last declared answer and its sentence. The answer is None if what is declared is not one number."""
    for claim, position, boxed in cues.declarations(said):
        if boxed and _is_formula(claim):
            return _boxed_number(claim), position
        found = standalone(claim)
        if not found and _SYMBOLIC.search(claim):
            return _conclusion(said, question, start=position), len(said)
        if not found or cues.DECLINES.search(claim):
            continue
        lead = claim[: found[0].start]
        is_direct = len(lead.split()) <= 1 and not re.match(r"[^,.(]{0,60}=", claim)
        if is_direct and re.match(r" to -?[0-9]", claim[found[0].end :]):
            return None, position
        if is_direct and (not lead.strip() or not lead[0].isupper()) and len(found) == 1:
            return found[0], position
        # "Answer:" may only head the last part of the working.
        if not (boxed or is_direct) and (later := _conclusion(said, question, start=position)):
            return later, len(said)
        if is_direct or not (cues.breaks_off(claim) or cues.only_plans(claim)):
            main = main_number(claim, question, results(said[max(0, position - _WORKING) : position]))
            return (main, position) if main else None
        return None
    is_bare = said[1:] and re.fullmatch(r"-?[0-9][0-9,.]*%?", said[0]) and said[0] != "1."
    return (bare[0], 0) if is_bare and (bare := numerals(said[0])) else None


def _is_formula(boxed: str) -> bool:
    """Whether a box holds mathematics, and not a sentence, an option's letter or nothing."""
    has_mathematics = re.search(r"[0-9π∞\\]", boxed)
    return bool(has_mathematics) and not re.search(
        r"(?<![\\\w])[A-Za-z]{2,20} (?!and |or )[A-Za-z]{2}", boxed
    )


def _boxed_number(boxed: str) -> Numeral | None:
    """The number that a box holds, perhaps after a name or a sum, before a unit, or twice in two forms."""
    *working, result = _ORDINAL_ENDING.sub("", boxed).split("=")
    if any(re.search(r"[,;] |\b(?:and|or)\b", part) for part in working[1:]):
        return None  # x = 2, y = 3
    result = re.sub(r"^\(?[A-J]\) ?|(?<=[\w%]) \([^()]*\)$", "", result.strip())  # (B) 90 (for 2 days)
    found = standalone(result)
    if len(found) == 2 and re.fullmatch(r"(?:,|(?: \w+)?,? or) ", result[found[0].end : found[1].start]):
        return found[0]
    return _sole_number(result)


def _sole_number(text: str) -> Numeral | None:
    """The number in a text that holds nothing else but a currency or a unit."""
    found = numerals(text)
    if not found or not _CURRENCY.fullmatch(text[: found[0].start]):
        return None
    is_sole = _UNIT.fullmatch(text[found[0].end :].rstrip("}]")) and found[0] in standalone(text)
    return found[0] if is_sole else None


def _settle(
    said: list[str], question: QuestionHints, declared: Numeral | None, position: int
) -> Numeral | None:
    """A declared answer stands unless the reply goes on to replace or withdraw it."""
    doubts = cues.second_thoughts(said[position + 1 :])
    return _conclusion(doubts, question) or (None if cues.is_withdrawn(doubts) else declared)


def _conclusion(said: list[str], question: QuestionHints, start: int = 0) -> Numeral | None:
    """The main number of the last sentence that has one, if the reply got to the end.

    A sentence that only repeats the question's numbers counts if no earlier one gives a result.
    """
    said = said[:start] + cues.without_afterthoughts(said[start:])
    repeated = None
    trails_off = False  # The reply was cut off in words that follow its last number.
    for i in reversed(range(start, len(said))[-_CLOSING:]):
        sentence = said[i]
        concludes = bool(cues.CONCLUDES.match(sentence))
        worked = results(said[max(0, i - _WORKING) : i])
        main = main_number(sentence, question, worked)
        is_supported = main is not None and (concludes or main.value in worked)
        if main and main.in_words and worked and not is_supported:
            main = None  # "That is the cost for one child."
        if (
            cues.DECLINES.search(sentence)
            or cues.only_plans(sentence)
            or (not main and _SYMBOLIC.search(sentence))
        ):
            break
        if i == len(said) - 1 and _is_cut(said, is_supported):
            if concludes or re.search("[0-9=]", sentence):
                break
            trails_off = True
        elif main:
            if trails_off and not re.match(r"\W{0,5}(?:Therefore|Thus|Hence|In conclusion)", sentence):
                break
            is_repetition = values(sentence) <= question.givens and main.value not in worked
            if concludes or "=" in sentence or not is_repetition:
                return main
            repeated = repeated or main
    return repeated


def _is_cut(said: list[str], has_result: bool) -> bool:
    """Whether the last sentence dangles, or lacks a result and the full stop that the others have."""
    last = said[-1]
    if cues.breaks_off(last):
        return True
    if last.endswith((".", "!")):
        return False
    is_equation = bool(re.search(r"=|\bequals ", last))
    is_unworked_sum = not is_equation and re.search(
        r"[0-9](?: [a-z/]{1,20})? [-+*/] [0-9][\w./ ]{0,30}$", last[-60:]
    )
    if is_unworked_sum or last.count("(") > last.count(")") or _ONLY_A_PREMISE.fullmatch(last):
        return True
    if has_result or is_equation or re.match(r"\W{0,3}[0-9]", last):
        return False
    is_after_working = len(said) >= _CLOSING
    is_stub = is_after_working and last[-1].isalpha() and not re.search("[0-9]", last) and not numerals(last)
    is_prose = last[-1].isalpha() or (is_after_working and len(last.split()) > 8 and last[-1].isdigit())
    return is_stub or (is_prose and len(said) > 1 and said[-2].endswith("."))


def _opening(said: list[str], question: QuestionHints) -> Numeral | None:
    """An answer that comes first, when nothing after it concludes."""
    if not said or cues.is_withdrawn(said):
        return None
    first = said[0]
    found = standalone(first)
    leads = (
        len(found) == 1 and found[0].start == 0 and re.match(r" ?\w{0,12}(?:[,.]|$)", first[found[0].end :])
    )
    if leads and found[0].value not in question.givens or any(cues.EXPLAINS.match(s) for s in said[1:2]):
        return _conclusion([first.partition(", ")[0] if leads else first], question)
    return None
