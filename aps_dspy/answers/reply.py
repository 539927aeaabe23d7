"""The shape of a reply: its sentences, the answers it declares and how it ends."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from aps_dspy.answers import cues
from aps_dspy.answers.markup import plain_text

_BOX = re.compile("⟦([^⟦⟧]*+)⟧")
_SENTENCE_END = re.compile(
    r"\n|(?<=[.!?])(?<!\b[RM]s\.)(?<!\b[MD]r\.)(?<!\bMrs\.)(?<!approx\.)(?<!i\.e\.) (?![a-z])"
    r"|(?<=⟧) (?=[A-Z][a-z])"
    r"|(?:[,.]| ?[-—]) ?(?=(?:no, )?(?:wait|actually|sorry|oops|I mean)\b)"
)
_LINE_LABEL = re.compile(r"^ ?(?:(?:[-*•>]|#{1,6}|[0-9]{1,2}[.)]) |Step [0-9]{1,2}[:.] ){1,3}(?=\S)", re.M)
_EMPTY_STEP = re.compile(r"\n ?(?:(?:#{1,6} )?Step(?: [0-9]{1,2}[:.]?)?|[-*•\\]|#{2,3})\Z")
_NEW_QUESTION = re.compile(r"(?:Q|Question|Problem|User|Human) ?[0-9]{0,2}:")


class Declaration(NamedTuple):
    """Text that a reply calls its answer."""

    claim: str
    position: int  # of the sentence that holds the claim
    boxed: bool


def sentences(reply: str) -> list[str]:
    """The reply's sentences as plain text, without a run-on into a new question or a loop."""
    text = _EMPTY_STEP.sub("\nNext", plain_text(reply.rstrip()).rstrip())
    step = re.search(r"\n ?([0-9]{1,2})\.\Z", text[-6:])
    if step and re.search(rf"^ ?{int(step[1]) - 1}\. ", text, re.M):
        text += " Next"  # a list's next label, not a number
    pieces = (piece.strip() for piece in _SENTENCE_END.split(_LINE_LABEL.sub("", text)))
    said = [piece for piece in pieces if re.search(r"\w|^\.\.\.", piece)]
    turn = next((i for i, sentence in enumerate(said) if _NEW_QUESTION.match(sentence)), 0)
    if any(declarations(said[:turn][-2:])):
        said = said[:turn]
    if _ends_in_loop(said):
        said.pop()
    if said and _is_unsure_answer(said[-1]):
        said[-1] = said[-1].removesuffix("?") + "."
    return said


def _ends_in_loop(said: list[str]) -> bool:
    """A model that loops until the token limit ends on the start of something that it has already said."""
    repeats = len(said) > 2 and said.count(said[-2]) > 1
    return repeats and any(sentence.startswith(said[-1]) and sentence != said[-1] for sentence in said)


def _is_unsure_answer(sentence: str) -> bool:
    """Whether a closing question mark only shows doubt, as in "The answer is 57?", and asks nothing."""
    last_words = cues.ANSWER_IS.split(sentence)[-1].strip()
    return bool(re.fullmatch(r"(?:-?[0-9][0-9.,/%]{0,40}(?: \w{1,20})?|\(?[A-Z]\)?)\?", last_words))


def declarations(said: list[str]) -> Iterator[Declaration]:
    """Whatever is boxed, tagged or called the answer, last first."""
    for i in reversed(range(len(said))):
        sentence = said[i]
        for boxed in reversed(_BOX.findall(sentence)):
            yield Declaration(boxed, i, True)
        if sentence.endswith("?"):
            continue
        if phrases := list(cues.ANSWER_IS.finditer(sentence)):
            start, end = phrases[-1].span()
            before = sentence[max(0, start - 40) : start]
            if cues.SUPPOSES.search(before):
                continue
            if re.search(r"\w", sentence[end:]):
                yield Declaration(sentence[end:].strip(), i, False)
            elif i + 1 < len(said) and (":" in sentence[start:] or not cues.SOME_ANSWER.search(before)):
                yield Declaration(said[i + 1], i + 1, False)
        if phrase := cues.IS_THE_ANSWER.search(sentence):
            yield Declaration(sentence[: phrase.start()].rpartition(", ")[2], i, False)


def second_thoughts(later: list[str]) -> list[str]:
    """What a reply says from the point where it doubts a declared answer, unless it then confirms it."""
    if not later or cues.CONFIRMS.search(later[-1]):
        return []
    doubts = (i for i, s in enumerate(later) if cues.DOUBTS.search(s) or cues.RETRACTS.search(s))
    return later[next(doubts, len(later)) :]


def is_withdrawn(doubts: list[str]) -> bool:
    """Whether the reply says outright that its answer was wrong."""
    return any(cues.RETRACTS.search(sentence) for sentence in doubts)


def without_afterthoughts(said: list[str]) -> list[str]:
    """Drop courtesies, and the checks or notes that follow the result and change nothing."""
    declined = next((i for i, s in enumerate(said) if cues.DECLINES.search(s)), len(said))
    if said[declined + 1 :] and cues.ASIDE.match(said[declined + 1]):
        said = said[: declined + 1]  # What follows only shows how it would be done.
    said = [s for s in said if not cues.COURTESY.search(s) or cues.GIVES_RESULT.search(s)]
    end = len(said)
    first_number = next((i for i, s in enumerate(said) if re.search("[0-9]", s)), end)
    for i in reversed(range(first_number + 1, len(said))):
        concludes = cues.CONCLUDES.match(said[i]) and re.search("[0-9]", said[i]) and "=" not in said[i]
        if concludes or cues.RETRACTS.search(said[i]):
            break
        # A note in the middle of the first working is no afterthought.
        if (
            "=" in said[i]
            and not any(map(_ends_working, said[max(0, i - 12) : i]))
            and not cues.ASIDE.match(said[i])
        ):
            break
        if cues.ASIDE.match(said[i]):
            end = i
    return said[:end]


def _ends_working(sentence: str) -> bool:
    return bool(re.search("(?i)=|check|verif|confirm", sentence) or cues.CONCLUDES.match(sentence))


def breaks_off(sentence: str) -> bool:
    """Whether a sentence stops in the middle."""
    return (
        bool(cues.DANGLES.search(sentence[-40:]))
        or sentence.count("{") > sentence.count("}")
        or _loops(sentence)
    )


def _loops(sentence: str) -> bool:
    return sentence[-1:] != "." and len(sentence) > 200 and sentence[-400:].count(sentence[-20:]) > 4


def only_plans(sentence: str) -> bool:
    """Whether a sentence announces a step and gives no result."""
    return bool(cues.PLANS.search(sentence)) and not cues.GIVES_RESULT.search(sentence)
