"""Remove LaTeX, Markdown, JSON and tags. This is the one place that knows how a reply is marked up.

`plain_text` rewrites a whole reply for the extractors that read sentences. `unwrapped` only takes away what
surrounds an answer, for text that is compared whole. Each repeat in these patterns is bounded or cannot be
re-entered, which keeps the time linear.
"""

import re
import unicodedata
from collections.abc import Iterator

_ANSWER_FIELDS = [
    re.compile(field, re.IGNORECASE | re.MULTILINE)
    for field in (
        r"<(?:ans|answer|final_answer)>((?:[^<]|<(?![/a-z])){0,400}+)(?:</\w{1,20}>|\Z)",
        r"<\|begin_of_box\|>([^<]{0,400}+)<\|end_of_box\|>",
        r"""["'](?:final[_ ]?)?answer["'] ?: ?["']([^"\n]{0,400}?)["'](?=\s{0,20}(?:[,}]|\Z))""",
        r"""["'](?:final[_ ]?)?answer["'] ?: ?(-?[0-9][0-9.e+-]{0,100}+|\[[^\[\]]{0,100}+])""",
        r"#### ?(-?\$?[0-9][0-9,./]{0,100}+|[A-Z]) {0,5}$",
    )
]
_BOX_OR_BRACE = re.compile(r"\\(?:boxed|fbox) ?\{|\\.|[{}]")
_BETWEEN_LISTED_BOXES = re.compile(r"(?:[\s$,;]|\\[()\[\] ,;]|\\q?quad|(?:\\text\{ ?)?(?:and|or)(?: ?\})?)*")
_LONGEST_JOINT = 30  # characters between two boxes of one list

_SYMBOLS = {
    "times": "*", "cdot": "*", "div": "/", "approx": "=", "pi": "π", "sqrt": "√", "circ": "°", "newline": " ",
    "degree": "°", "pm": "±", "mp": "±", "leq": "≤", "le": "≤", "geq": "≥", "ge": "≥", "lt": "<", "gt": ">",
    "neq": "≠", "ne": "≠", "infty": "∞", "Omega": "Ω",
}  # fmt: skip
_CHARACTERS = str.maketrans("−–‒‐‑﹣×·÷⁄≈’“”\r٫٬、", '------**//=\'""\n.,,') | {ord("。"): ". "}
_REWRITES = [
    (r"(?:\\[\[(](?:[^\\]|\\[^\[\]()]){0,300}+| \$|\n\$ ?)\Z", r"\g<0> ..."),  # mathematics left open
    (r"<<[^<>\n]{0,200}+>>", ""),  # GSM8K's calculator notes
    (r"\\n(?!eq?\b|ewline)", "\n"),  # a line break inside a JSON string
    (r"<(\$?[0-9][0-9,.]{0,30}+|[A-Z])>", r"\1"),  # a request's <placeholder>, filled in
    (r"\b((?i:day|week|month|year|step) [0-9]{1,2}:)(?=[0-9])", r"\1 "),  # a heading, not a ratio
    (r"\\(?:textdollar|dollar|pounds|euro)(?![a-z])(?:\{\})?", ""),
    # A first line that is one quantity in bold is the answer, unless a calculation follows.
    (r"\A(?=\*\*-?\$?[0-9][0-9,.]{0,30}+(?<!\.)%?(?: [a-z]{1,20}){0,3}\.?\*\*\.?\n[^=]*+\Z)", "Answer: "),
    (r"<sup>([^<]{1,20})</sup>", r"^\1"),
    (r"(?<=[0-9])\*\*(?=[0-9])", "^"),
    (r"(?<=[0-9])!(?= ?(?:\$|\\[)\]]))", "(!)"),  # In mathematics this is a factorial, not an exclamation.
    (r"</?[a-z_]{1,20}>|<\|\w{1,20}\|>|```[a-z]{0,10}|`|\*\*|__|\[\[ ## completed ## ]]", ""),
    (r"(?<![\w)*])\*(?=\S)([^*\n]{1,80}+)(?<=\S)\*(?![\w(])", r"\1"),  # italics
    (r"\[\[ ## (\w{1,40}) ## ]]", r"\1:"),
    (r"(?<=[0-9])(?:\{,\}|,\\! ?|\\,|\\ |')(?=[0-9]{3}(?![0-9]))", ","),
    (r"(?<=[0-9])\{([,.])\}", r"\1"),
    (  # "35 000", but not "2 100-metre laps" or "3 100 dollar bills"
        r"(?<![\w.,/^:])[1-9][0-9]{0,2}(?: [0-9]{3}){1,6}(?![0-9/]|,[0-9]{3}|-[a-z]| dollar\b)",
        lambda number: number[0].replace(" ", ","),
    ),
    (r"([$€£][0-9.]{1,10})M\b", r"\1 million"),
    (r"([$€£][0-9.]{1,10})(?:B|bn)\b", r"\1 billion"),
    (r"\\[dt]?frac ?([0-9])([0-9])", r"\\frac{\1}{\2}"),
    (r"\\(?:left|right|displaystyle|(?i:large|huge)|bf|bm|rm|it)\b|\\(?:text)?color\{\w{1,12}\}", ""),
    (r"\\[!()\[\]]|\\(?=[$%])", ""),
    (r"\\(?:begin|end)\{[a-z*]{1,20}\}|\\[ ,;:\\]|\\q?quad|[~\t]|(?<![A-Z] )&", " "),
    (rf"\\({'|'.join(_SYMBOLS)})(?![a-z])", lambda command: _SYMBOLS[command[1]]),
    (r"\+/-", "±"),
    (r"\\mu ?(?=[mgsFC]\b|\\text|\\mathrm)", "μ"),  # the prefix of a unit
]
_GROUP = r"\{([^{}]{0,400}+)\}"
_INNERMOST_GROUPS = [
    (r"(?<=[0-9])(?=\\[dt]?frac)", " "),  # a mixed number
    (rf"\\[dt]?frac ?{_GROUP} ?{_GROUP}", r"\1/\2"),
    (rf"\\(?:boxed|fbox) ?{_GROUP}", r"⟦\1⟧"),
    (rf"(?:\\(?:text|math|mbox|bold|underline)[a-z]{{0,6}} ?|(?<=[_^√])){_GROUP}", r"\1"),
]
_DEEPEST_NESTING = 4
_LAST_REWRITES = [
    (r"\\boxed ?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\}){0,400}+)\}", r"⟦\1⟧"),  # with unknown commands
    (r"⟦[^⟦⟧]*+⟧", lambda box: " ".join(box[0].split())),
    (r"\^(?=°|(?:st|nd|rd|th)\b)", ""),
    (r"\$\$", "\n"),
    (r"[$€£₹¥]", ""),
    (r" {2,}", " "),
    (r"(?<=[0-9])!(?= ?⟧)", "(!)"),
    (r"⟧ ?(?:,|,? ?and|,? ?or) ?⟦", ", "),  # Two boxes side by side are one answer in two parts.
]

_WRAPPERS = [
    re.compile(wrapper, re.DOTALL)
    for wrapper in (
        r"```(?:\w{0,10}\n)?(?P<inside>.+)```",
        r"(?P<mark>\*\*|\$\$|__|[*_`$\"'])(?P<inside>(?:(?!(?P=mark)).)+)(?P=mark)[.。]?",
        r"(?P<mark>\*\*)(?P<inside>\*[^*]+\*)(?P=mark)[.。]?",
        r"<(?P<tag>\w{1,20})>(?P<inside>[^<]+)</(?P=tag)>\.?",
        r"\\[(\[](?P<inside>.+)\\[)\]]\.?",
        r"\\(?:boxed|text|textbf|mathrm|mathbf)\{(?P<inside>(?:[^{}]|\{[^{}]*+\})++)\}\.?",
        r"#{1,6} (?P<inside>[^\n]+)",
    )
]
_SIDE_OF_MARK = re.compile(r"\b(?:LEFT|RIGHT|LOW|HIGH|REVERSED|FULLWIDTH)\S* ")
_APOSTROPHE = re.compile(r"(?<=\w)’(?=\w)")
_DEEPEST_WRAPPING = 6
_BOLD = re.compile(r"(?<!\w)\*\*(?=\S)([^*\n]{1,400}+)\*\*")


def plain_text(reply: str) -> str:
    r"""The reply as plain prose, with each boxed or tagged answer as ⟦answer⟧ and a factorial as 5(!).

    >>> plain_text(r"**So** she pays $\boxed{\$1{,}200}$.")
    'So she pays ⟦1,200⟧.'
    """
    text = _plain_characters(reply)
    if re.search(r"\$[^$\n]*\\[a-z]+[^$\n]*\$[^$]*= \$[0-9.,]+\Z", text[-200:]):
        text += " ..."  # After $...$ mathematics, this dollar sign opens more of it and is never closed.
    for field in _ANSWER_FIELDS:
        text = field.sub(r"\n⟦\1⟧\n", text)
    for pattern, replacement in [*_REWRITES, *_INNERMOST_GROUPS * _DEEPEST_NESTING, *_LAST_REWRITES]:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text


def _plain_characters(text: str) -> str:
    """One spelling for each digit, operator and space, whatever its script or width."""
    text = re.sub("(?<=[0-9])[\u2009\u202f\u00a0](?=[0-9]{3}(?![0-9]))", ",", text)
    text = re.sub("(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text)
    text = re.sub("[₀-₉]+", r"_\g<0>", text)
    # One character at a time: normalizing a long run of combining marks takes quadratic time.
    return re.sub("[^\0-\x7f]", lambda match: _plain_character(match[0]), text).translate(_CHARACTERS)


def _plain_character(character: str) -> str:
    return str(int(character)) if character.isdecimal() else unicodedata.normalize("NFKC", character)


def unwrapped(text: str) -> str:
    """The text without the emphasis, quotes, tags or box around the whole of it."""
    return list(wrappings(text))[-1]


def wrappings(text: str) -> Iterator[str]:
    """The text as it is, and then again as each layer around it is taken away."""
    text = text.strip()
    yield text
    for _ in range(_DEEPEST_WRAPPING):
        if text[:1].isalnum():  # The usual case, and no wrapper starts so.
            return
        wrapped = next(filter(None, (wrapper.fullmatch(text) for wrapper in _WRAPPERS)), None)
        inside = wrapped["inside"] if wrapped else _quoted(text)
        if not inside:
            return
        text = inside.strip()
        yield text


def _quoted(text: str) -> str | None:
    """What stands between two quotation marks of one kind, in any language, if that is all of the text."""
    text = text[:-1] if text.endswith((".", "。")) else text
    kind = _kind_of_quote(text[0]) if len(text) > 2 else None
    if not kind or _kind_of_quote(text[-1]) != kind:
        return None
    marks = set(_APOSTROPHE.sub("", text[1:-1]))
    return None if kind in map(_kind_of_quote, marks) else text[1:-1]


def _kind_of_quote(character: str) -> str | None:
    """A name that an opening and a closing mark share, such as „ and “. None for any other character.

    Unicode files the marks of Chinese and Japanese, such as 《, with the brackets, among which they are the
    wide ones. Other brackets are part of an answer: (1, 2) is not [1, 2].
    """
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    is_wide_bracket = category in ("Ps", "Pe") and unicodedata.east_asian_width(character) in ("W", "H")
    if category in ("Pi", "Pf") or "QUOTATION MARK" in name or is_wide_bracket:
        return _SIDE_OF_MARK.sub("", name).replace("DOUBLE QUOTATION", "QUOTATION")
    return None


def without_bold(text: str) -> str:
    return _BOLD.sub(r"\1", text)


def emphasized(text: str) -> list[str]:
    """The phrases in bold, but for those that head a line of a list, as "**Price**: low" does."""
    return [bold[1] for bold in _BOLD.finditer(text) if ":" not in text[bold.end() - 3 : bold.end() + 1]]


def marked_answer(text: str) -> str | None:
    r"""What the last \boxed{} holds, as written, or else the last answer tag or JSON field.

    Boxes side by side are joined with commas. A last box that is never closed holds "".
    """
    boxes = _boxes(text)
    if not boxes:
        fields = [match for field in _ANSWER_FIELDS for match in field.finditer(text)]
        return max(fields, key=re.Match.start)[1].strip() if fields else None
    parts = [boxes.pop()]
    while boxes and _is_joint(text[boxes[-1][1] + 1 : text.rfind("\\", 0, parts[-1][0])]):
        parts.append(boxes.pop())
    return ", ".join(dict.fromkeys(text[start:end].strip() for start, end in reversed(parts)))


def _boxes(text: str) -> list[tuple[int, int]]:
    """Where the content of each box starts and ends."""
    boxes, start, depth = [], 0, 0
    for token in _BOX_OR_BRACE.finditer(text):
        if token[0].startswith(("\\boxed", "\\fbox")):
            start, depth = token.end(), 1  # Of nested boxes, the innermost counts.
        elif depth:
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if not depth:
                boxes.append((start, token.start()))
    return [(start, start)] if depth else boxes


def _is_joint(text: str) -> bool:
    is_short = len(text) <= _LONGEST_JOINT
    return is_short and bool(_BETWEEN_LISTED_BOXES.fullmatch(text) and re.search("[,;]|and|or", text))
