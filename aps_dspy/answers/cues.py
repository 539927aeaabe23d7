"""What each sentence of a reply is doing: declaring an answer, doubting it, planning or breaking off.

The phrases that tell are matched against plain text. They are English, but for "the answer is", which is
known in about ten languages.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from aps_dspy.answers.markup import plain_text


def _cue(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_VERBS = (
    "find|figure|calculate|compute|determine|solve|add|subtract|multiply|divide|substitute|simplify|convert"
    "|set up"
)
_LEAD_IN = r"\W{0,5}(?:(?:so|now|next|then|finally|first|and|but),? ){0,2}"

ANSWER_IS = _cue(
    r"\b(?:answer|(?:correct|closest|nearest|best|right|final|my) (?:option|choice)"
    r"|final result)(?: choice| option)?"
    r"(?: (?:to|for|in|of|among|from|based|that|here) [^:=]{0,60}?)?(?: \([^()]{1,30}\))?"
    r"(?:,? (?:therefore|then|thus),?)?"
    r"(?: (?:is|would be|should be|must be|will be|remains|(?:seems|appears"
    r"|has) to be)\b ?:?| ?(?:=>|->|[:=→])| -(?= )|(?<![.!])$)"
    r"|(?:答案|答え|正解|정답)(?: ?(?:应该|应)?[是为為は은:：]){1,2}|故选:?|^选(?=[A-Z])"
    r"|\b(?:antwort|réponse|respuesta|resposta|risposta|antwoord|ответ|उत्तर|الإجابة)"
    r"(?: (?:correcte|correcta|correta|corretta|finale?))?(?: (?:ist|lautet|est|es|é|è|is|هي)\b ?:?| ?:)"
)
IS_THE_ANSWER = _cue(
    r" (?:is|as) (?:the|my|our) (?!wrong|incorrect|worse|weaker|inferior|less\b)(?:\w{1,12} ){0,2}"
    r"(?:answer|option|choice)\b"
)
CONCLUDES = _cue(
    r"\W{0,5}(?:therefore|thus|hence|so|in (?:conclusion|total|summary|all)|altogether|overall"
    r"|(?:this|that) means)\b"
)
# What another is measured against is not what the sentence is about.
COMPARED_WITH = _cue(
    r"\b(?:than|compared (?:to|with)|in (?:comparison|contrast) (?:to|with)|as opposed to)\b"
)
LOSES = _cue(
    r"\b(?:(?:is|was) (?:\w{2,12}ly |much |the )?(?:worse|inferior|weaker|wrong)|fails|falls short)\b"
)
SOME_ANSWER = _cue(r"\b(?:an?|no) (?:[\w,]{1,15} ){0,3}$")  # "It gives a clear answer" announces none.
SUPPOSES = _cue(
    r"\b(?:if|whether|suppose|assume|thought?|said|(?:check|verify) \w{2,4}) (?:that )?(?:\w{1,8} ){0,2}$"
    r"|\b(?:each|every|per) (?:\w{1,10} )?$"  # "Each right answer is worth 2 points."
)

DOUBTS = _cue(r"\b(?:wait|actually|hold on|on second thought|recalculat|re-?evaluat|reconsider)")
RETRACTS = _cue(
    r"^no[,.!]|\b(?:oops|sorry|correction|my (?:mistake|bad)|I(?:'ve"
    r"| have)? made an? (?:\w{1,12} )?(?:mistake|error)"
    r"|I (?:was wrong|forgot|meant?|mis\w{1,12}|apologi[sz]e)|scratch that"
    r"|(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct)))\b"
)
CONFIRMS = _cue(r"^yes\b|\b(?:checks out|confirm|still|same|(?:'s|is|was|seems|looks) (?:correct|right))")
DECLINES = _cue(
    r"\b(?:cannot|can't|can not|unable to|impossible to|not possible to|no way to) (?:be |\w{1,15}ly ){0,2}"
    r"(?:determin|calculat|solv|answer|find|found|comput|know|provid|give an|say|tell|help|assist)"
    r"|(?:\bnot|n't|\binsufficient|\bneed|\bwithout|\bmissing"
    r"|\bprovide)(?: \w{1,12}){0,2} (?:information|details)\b"
    r"|\bI (?:don't|do not) know|\bI(?:'m| am) not sure|\bno (?:valid |unique )?(?:solution|answer)\b"
    r"|\b(?:problem|question) (?:does not|doesn't) (?:say|state|specify|provide|give)"
)

ASIDE = _cue(
    _LEAD_IN
    + r"(?:(?:let's|let us|let me|we can|you can|to|as a|quick|sanity|please|just) ){0,2}(?:double.)?"
    r"(?:check(?:ing)?|verify(?:ing)?|verification|confirm|note|remember|keep in mind"
    r"|for (?:example|instance)"
    r"|by the way|if (?:instead|you(?:'d| would)? (?:meant?|want|like|can|have any))|want me to|shall I"
    r"|(?:this|that) (?:includes|assumes|is because)|confidence(?: score)?(?=\"?:))\b"
)
COURTESY = _cue(
    r"\b(?:hope (?:this|that|it)|let me know|feel free|would you like|do you want|thank|good luck)"
)
EXPLAINS = _cue(r"\W{0,5}(?:explanation|reasoning|because|here(?:'s| is) (?:how|why|the))\b")

PLANS = _cue(
    rf"^{_LEAD_IN}(?:let's|let us|let me|to (?:get|{_VERBS})|{_VERBS})\b"
    rf"|\b(?:we|I|you)(?: now| just| still)?(?: can| need to| have to| must| will"
    rf"|'ll)?(?: now)? (?:use|do this|{_VERBS})\b"
)
GIVES_RESULT = _cue(
    r"=|\b(?:gives?|giving|gets?|getting|got|equals?|is|are|be|leaves|leaving|makes?"
    r"|yields?|obtain|results? in"
    r"|total of|find that|into)(?: us| you)?:? -?[0-9]"
)
_NEEDS_MORE = (
    "the|a|an|of|to|is|are|was|were|be|and|or|but|by|for|from|with|that|which|we|he|she|they|has|have|had"
    "|will|can|would|so|if|as|than|at|his|their|its|these|those|per|every|into|between|because|since|when|then"
    "|gives|equals|makes|gets|needs|costs"
)
DANGLES = re.compile(
    rf"(?:[-+*/=(\[{{,:;^\\?…<]|\\[a-z]{{1,20}}|\.\.\.|^(?:Now|Next|Then|So|The|If)|\b(?:{_NEEDS_MORE})"
    r"|(?<!s)[a-z] in|[a-z]'s)$"
)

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
    last_words = ANSWER_IS.split(sentence)[-1].strip()
    return bool(re.fullmatch(r"(?:-?[0-9][0-9.,/%]{0,40}(?: \w{1,20})?|\(?[A-Z]\)?)\?", last_words))


def declarations(said: list[str]) -> Iterator[Declaration]:
    """Whatever is boxed, tagged or called the answer, last first."""
    for i in reversed(range(len(said))):
        sentence = said[i]
        for boxed in reversed(_BOX.findall(sentence)):
            yield Declaration(boxed, i, True)
        if sentence.endswith("?"):
            continue
        if phrases := list(ANSWER_IS.finditer(sentence)):
            start, end = phrases[-1].span()
            before = sentence[max(0, start - 40) : start]
            if SUPPOSES.search(before):
                continue
            if re.search(r"\w", sentence[end:]):
                yield Declaration(sentence[end:].strip(), i, False)
            elif i + 1 < len(said) and (":" in sentence[start:] or not SOME_ANSWER.search(before)):
                yield Declaration(said[i + 1], i + 1, False)
        if phrase := IS_THE_ANSWER.search(sentence):
            yield Declaration(sentence[: phrase.start()].rpartition(", ")[2], i, False)


def second_thoughts(later: list[str]) -> list[str]:
    """What a reply says from the point where it doubts a declared answer, unless it then confirms it."""
    if not later or CONFIRMS.search(later[-1]):
        return []
    doubts = (i for i, s in enumerate(later) if DOUBTS.search(s) or RETRACTS.search(s))
    return later[next(doubts, len(later)) :]


def is_withdrawn(doubts: list[str]) -> bool:
    """Whether the reply says outright that its answer was wrong."""
    return any(RETRACTS.search(sentence) for sentence in doubts)


def without_afterthoughts(said: list[str]) -> list[str]:
    """Drop courtesies, and the checks or notes that follow the result and change nothing."""
    declined = next((i for i, s in enumerate(said) if DECLINES.search(s)), len(said))
    if said[declined + 1 :] and ASIDE.match(said[declined + 1]):
        said = said[: declined + 1]  # What follows only shows how it would be done.
    said = [s for s in said if not COURTESY.search(s) or GIVES_RESULT.search(s)]
    end = len(said)
    first_number = next((i for i, s in enumerate(said) if re.search("[0-9]", s)), end)
    for i in reversed(range(first_number + 1, len(said))):
        concludes = CONCLUDES.match(said[i]) and re.search("[0-9]", said[i]) and "=" not in said[i]
        if concludes or RETRACTS.search(said[i]):
            break
        # A note in the middle of the first working is no afterthought.
        if (
            "=" in said[i]
            and not any(map(_ends_working, said[max(0, i - 12) : i]))
            and not ASIDE.match(said[i])
        ):
            break
        if ASIDE.match(said[i]):
            end = i
    return said[:end]


def _ends_working(sentence: str) -> bool:
    return bool(re.search("(?i)=|check|verif|confirm", sentence) or CONCLUDES.match(sentence))


def breaks_off(sentence: str) -> bool:
    """Whether a sentence stops in the middle."""
    return (
        bool(DANGLES.search(sentence[-40:])) or sentence.count("{") > sentence.count("}") or _loops(sentence)
    )


def _loops(sentence: str) -> bool:
    return sentence[-1:] != "." and len(sentence) > 200 and sentence[-400:].count(sentence[-20:]) > 4


def only_plans(sentence: str) -> bool:
    """Whether a sentence announces a step and gives no result."""
    return bool(PLANS.search(sentence)) and not GIVES_RESULT.search(sentence)
