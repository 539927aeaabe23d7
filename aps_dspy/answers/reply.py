"""The shape of a reply: its thoughts, its sentences, and whether it reaches a conclusion."""

import re

from aps_dspy.answers.markup import plain_text

ANSWER_IS = re.compile(
    r"\banswer(?: (?:to|for|in|of) [^.:=\n]{1,60}?)?(?: \([^()\n]{1,30}\))?"
    r"(?: (?:is|would be|should be|must be|will be|remains)\b ?:?| ?[:=]|$)",
    re.I,
)
BOX = re.compile("⟦([^⟦⟧]*+)⟧")
CONCLUDES = re.compile(r"\W{0,5}(?:therefore|thus|hence|so|in (?:conclusion|total|summary)|altogether)\b", re.I)
CORRECTS = re.compile(
    r"\b(?:wait|actually|oops|sorry|correction|corrected|mistake|miscalculated|misread|apologi[sz]e|an error"
    r"|on second thought|scratch that|(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct)))\b",
    re.I,
)
DECLINES = re.compile(
    r"(?:\bcannot|\bcan't|\bcan not|\bunable to|\bimpossible to|\bnot possible to|\bno way to)"
    r" (?:be |\w{1,15}ly ){0,2}(?:determin|calculat|solv|answer|find|found|comput|know|provid|giv|say|tell|help)"
    r"|\b(?:not|n't|insufficient|need|without|missing|provide)(?: \w{1,12}){0,2}"
    r" (?:information|details|data)\b"
    r"|\bI (?:don't|do not) know|\bI(?:'m| am) not sure|\bno (?:valid |unique )?(?:solution|answer)\b",
    re.I,
)
_ASIDE = re.compile(
    r"\W{0,5}(?:(?:now|so|and|but|finally),? )?"
    r"(?:(?:let's|let us|let me|we can|you can|to|as a|quick|sanity) )?(?:double.)?"
    r"(?:check|verify|verification|confirm|note|alternatively|p\.s\.)\b",
    re.I,
)
_PLEASANTRY = re.compile(r"\b(?:hope (?:this|that|it)|let me know|feel free|would you like|thank)", re.I)
_PLANS = re.compile(
    r"\W{0,5}(?:(?:so|now|next|then|finally|first),? ){0,2}"
    r"(?:step [0-9]|let's|let us|let me|to (?:find|get|calculate|determine|solve)"
    r"|(?:we|I)(?: now)?(?: can| need to| have to| must| will|'ll)?(?: now)? "
    r"(?:find|calculate|determine|solve|add|subtract|multiply|divide|use|set up)"
    r"|(?:find|calculate|determine|solve|add|subtract|multiply|divide)\b)",
    re.I,
)
_DANGLES = re.compile(
    r"(?:[-+*/=(\[{,:^\\]|\\[a-z]{1,20}|\.\.\.|[-+*/] [0-9.,]{1,20}|\b(?:the|a|an|of|to|is|are|was|were|be|and|or|but"
    r"|by|for|from|with|that|which|we|he|she|they|it|has|have|had|will|can|so|then|if|as|than|at|his|her|their|x))$"
)
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])(?<!\b[RM]s\.)(?<!\b[MD]r\.)(?<!\bMrs\.)(?<!\bvs\.) (?![a-z])")
_LIST_MARK = re.compile(r"^ ?(?:[-*•>]|#{1,6}|[0-9]{1,2}[.)]) (?=\S)", re.M)
_NEW_QUESTION = re.compile(r"(?:Q|Question|Problem|User|Human) ?[0-9]{0,2}:")


def split_thoughts(reply: str) -> tuple[str, str]:
    """What the model thought and what it then said. A thought that is never closed counts as neither."""
    thought, _, said = re.sub("<(/?)think(?:ing)?>", r"<\1think>", reply).rpartition("</think>")
    said, _, unclosed = said.partition("<think>")
    tagged = re.search("<ans(?:wer)?>", unclosed)
    return thought, said + (unclosed[tagged.start() :] if tagged else "")


def sentences(reply: str) -> list[str]:
    """The reply's sentences as plain text, up to any question that it invents after answering."""
    pieces = (piece.strip() for piece in _SENTENCE_END.split(_LIST_MARK.sub("", plain_text(reply))))
    found = [piece for piece in pieces if re.search(r"\w", piece)]
    turn = next((i for i, sentence in enumerate(found) if _NEW_QUESTION.match(sentence)), 0)
    if any(ANSWER_IS.search(sentence) or BOX.search(sentence) for sentence in found[:turn][-2:]):
        found = found[:turn]
    # A model that loops until the token limit ends on the start of something that it has already said.
    if len(set(found)) < len(found) and any(s.startswith(found[-1]) and s != found[-1] for s in found):
        found.pop()
    return found


def without_afterthoughts(said: list[str]) -> list[str]:
    """Drop closing courtesies, and checks or notes that follow the result and change nothing."""
    said = [s for s in said if not _PLEASANTRY.search(s) or re.search("[0-9]", s)]
    end = len(said)
    for i in reversed(range(1, len(said))):
        if CORRECTS.search(said[i]) or (CONCLUDES.match(said[i]) and "=" not in said[i]):
            break
        if _ASIDE.match(said[i]):
            end = i
    return said[:end]


def is_unfinished(last: str) -> bool:
    """Whether a last sentence breaks off, or only announces the next step."""
    if _DANGLES.search(last[-40:]) or last.count("(") > last.count(")") or last.count("{") > last.count("}"):
        return True
    if _PLANS.match(last) and not re.search(r"=|\b(?:gives?|gets?|equals?|is|leaves|leaving)(?: us)? -?[0-9]", last):
        return True
    return last[-1].isalpha() and len(last.split()) > 6 and not re.search("[0-9]", last)
