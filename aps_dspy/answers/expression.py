"""The mathematical expression that a reply gives as its final answer. math-verify says what it equals."""

import re

from aps_dspy.answers import cues, verifier
from aps_dspy.answers.markup import marked_answer, plain_text, unwrapped, without_bold
from aps_dspy.answers.number import stated_number
from aps_dspy.answers.numerals import Numeral, numerals, same_number
from aps_dspy.answers.thoughts import split_thoughts

_LONGEST = 1000  # characters in an expression
_MATHEMATICS = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$((?:\\.|[^$\\])+)\$|\\\((.+?)\\\)|\\\[(.+?)\\]", re.DOTALL)
_NOT_PROSE = re.compile(
    r"\\(?:text|mbox|begin|end)\w*\{[^{}]*\}|\\[a-zA-Z]+|\b(?:sqrt|sin|cos|tan|log|and)\b"
)
_PROSE = re.compile(r"[A-Za-z]{4}|\b(?:is|so|we|it|the|are|has|not|get)\b", re.IGNORECASE)
_CLOCK = re.compile(r"[0-9]:[0-5][0-9](?![0-9])")
_BASE = re.compile(r"[0-9]_\{?([0-9]+)")
_TWO_QUANTITIES = re.compile(r"[0-9][ \\,]{0,3}\\(?:text|mbox|mathrm)\{ ?[A-Za-z][^{}]*\}(?: |\\[ ,])?[0-9]")
_TYPED = [
    (r"(?<![\\a-z])sqrt\(([^()]*)\)|√\(([^()]*)\)|√([0-9]+|[a-z])", r"\\sqrt{\1\2\3}"),
    (r"(?<![\\a-z])pi\b|π", r"\\pi "),
    (r"(?<![\\a-z])(sin|cos|tan|log|ln)\b", r"\\\1"),
    (r"(?:\^|(?<=[\w)])\*\*)(?:\(([^()]*)\)|(-?[0-9]+))", r"^{\1\2}"),
    (r"\\text\{ ?thousand\}", r"\\times 10^{3}"),
    (r"\\text\{ ?million\}", r"\\times 10^{6}"),
    (r"\\text\{ ?billion\}", r"\\times 10^{9}"),
    (r"(?<=[0-9])(?: |\\,)(?=[0-9]{3}\b)", ""),
    (r"(?<=[0-9]) ?\\q?quad ?(?=[0-9])", ", "),
    (r"\A([0-9]+) (?=[0-9 ]+\Z)", r"\1, "),  # math-verify would add "1 2" up.
    (r"\A[^,;<>=]*=[^,;<>]*=", ""),  # Of a chain of equations, the end is the answer.
    (r"²", "^2"),
    (r"³", "^3"),
    (r"−", "-"),
    (r",? (?:and|or) ", ", "),
    (r"\s+", " "),
]


def extract_math(reply: str | None) -> str | None:
    r"""The reply's final expression in a standard form, so that equal answers agree; None if it has none.

    >>> extract_math(r"So the chance is $\boxed{\dfrac{2}{4}}$.")
    '1/2'
    """
    stated = _stated_expression(reply or "")
    if not stated:
        return None
    if (number := _plain_number(stated)) and number.exact is not None:
        return str(number.exact)
    return (None if _is_literal(stated) else verifier.standard_form(stated)) or _spelling(stated)


def same_math(gold: str, reply: str) -> bool:
    """Whether the reply's final expression equals `gold`, which is an expression or a worked solution."""
    expected, stated = _latex(marked_answer(gold) or gold), _stated_expression(reply)
    if reply.strip() == gold.strip():
        return bool(expected)
    if not expected or not stated:
        return False
    if _spelling(expected) == _spelling(stated):
        return True
    if (number := _plain_number(expected)) and (stated_as_number := _plain_number(stated)):
        return same_number(number, stated_as_number)
    return not (_is_literal(expected) or _is_literal(stated)) and verifier.are_equal(expected, stated)


def _is_literal(latex: str) -> bool:
    """Whether only its spelling can be compared.

    math-verify would divide 4:30, drop the base of 52_8, keep the 2 of "2 hours 3 minutes" and multiply the
    letters of a word.
    """
    return any(form.search(latex) for form in (_CLOCK, _BASE, _TWO_QUANTITIES)) or _is_words(latex)


def _stated_expression(reply: str) -> str | None:
    """In order of evidence: a boxed answer, what is called the answer, the closing mathematics."""
    thought, spoken = split_thoughts(reply)
    marked = marked_answer(spoken if spoken.strip() else thought)
    if marked is not None:
        return _latex(marked)
    ending = without_bold(spoken[-2 * _LONGEST :]).strip()
    phrases = list(cues.ANSWER_IS.finditer(ending))
    claim = ending[phrases[-1].end() :].strip() if phrases else ending
    # A sentence ends at a full stop or a line break that is not inside mathematics.
    masked = _MATHEMATICS.sub(lambda span: "x" * len(span[0]), claim)
    ends = [0, *(end.end() for end in re.finditer(r"(?<=\.) |\n+", masked)), len(claim)]
    sentence = (claim[: ends[1]] if phrases else claim[ends[-2] :]).strip()
    if not sentence or (not phrases and cues.breaks_off(plain_text(sentence).strip())):
        return None
    is_taken_back = cues.DECLINES.search(sentence) or (phrases and cues.RETRACTS.search(claim))
    expression = _expression_in(sentence, is_whole_answer=bool(phrases) or len(ends) == 2)
    if expression and not is_taken_back:
        return _latex(expression)
    number = stated_number(reply)
    return str(number.exact) if number and number.exact is not None and not number.is_listed else None


def _expression_in(sentence: str, is_whole_answer: bool) -> str | None:
    """The sentence itself if it is all mathematics or a bare word, or else its last mathematics."""
    bare = _MATHEMATICS.sub(lambda span: span[span.lastindex or 0], unwrapped(sentence))
    is_word = is_whole_answer and bare.rstrip(".").isalpha() and not numerals(bare)
    if is_word or not _PROSE.search(_NOT_PROSE.sub("", bare)):
        return bare
    spans = list(_MATHEMATICS.finditer(sentence))
    if not spans or re.search(r"[0-9]", sentence[spans[-1].end() :]):
        return None
    parts = [spans.pop()]
    while spans and re.fullmatch(r",? (?:and |or )?", sentence[spans[-1].end() : parts[0].start()]):
        parts.insert(0, spans.pop())
    is_denied = re.search(r"(?:\bnot|n't)(?: be)? $", sentence[: parts[0].start()])
    return None if is_denied else ", ".join(part[part.lastindex or 0] for part in parts)


def _latex(written: str) -> str | None:
    """An expression as LaTeX without delimiters, though it was typed as sqrt(2) or 2^10."""
    if len(written) > _LONGEST:
        return None
    latex = _MATHEMATICS.sub(lambda span: span[span.lastindex or 0], written).strip()
    latex = re.sub(r"(?<![.\\])(?<!\\right)\.\Z", "", latex)
    for pattern, replacement in _TYPED:
        latex = re.sub(pattern, replacement, latex)
    return latex.strip() or None


def _plain_number(latex: str) -> Numeral | None:
    """Most answers are one number, and need no computer algebra."""
    if not re.fullmatch(r"-?(?:[0-9.,/]+|\\[dt]?frac\{[0-9]+\}\{[0-9]+\})", latex):
        return None
    text = plain_text(latex)
    found = numerals(text)
    is_whole = len(found) == 1 and (found[0].start, found[0].end) == (0, len(text))
    return found[0] if is_whole and found[0].exact is not None else None


def _is_words(latex: str) -> bool:
    return bool(re.fullmatch(r"\\text\w*\{[A-Za-z ]{3,}\}|[A-Za-z]{4,}", latex))


def _spelling(latex: str) -> str:
    """The expression without what only changes its look. Words lose their case, but variables keep it."""
    text = re.sub(r"\\(?:text\w*|mbox|mathrm)\{([^{}]*)\}", r"\1", latex)
    text = re.sub(r"_\{([0-9]+)\}", r"_\1", text)
    text = re.sub(r"\\(?:left|right)\b|\\[ ,;!]|(?<![0-9]) | (?![0-9])|(?<=[ap])\.|(?<=m)\.", "", text)
    return text.casefold() if _is_words(text) or _is_words(latex) or _CLOCK.search(text) else text
