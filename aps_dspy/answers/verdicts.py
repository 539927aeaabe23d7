"""Which of the options on offer a text names, and which one a judge's reply prefers."""

import re
from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from aps_dspy.answers import cues
from aps_dspy.answers.markup import plain_text
from aps_dspy.answers.numerals import numerals

Options = Sequence[str] | Mapping[str, str]

_DENIAL = r"(?<!not )(?<!n't )(?<!not the )(?<!n't the )(?<!not a )(?<!n't a )(?<!not an )"
_LABEL = re.compile(r"\s*\(?([A-Za-z])(?:\)|[.:](?![A-Za-z]))\s*")
_LETTER_NAME = (  # "B", "(b)" or "Response B", but not the "A" of "A train"
    r"(?i:(?:option|choice|answer|response|output|assistant|candidate|model|draft|version|solution) )?"
    r"(?:\([A-Za-z]\)|(?!^A (?!is|wins)[a-z])[A-HJ-Z]\)?)"
)
_SYMBOLIC = re.compile(r"[π√^!+*/:]|(?<=[0-9]) ?pi\b|\b[0-9]*[xyn]\b")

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


def by_letter(options: Options | None) -> dict[str, str]:
    """Each option's plain text under its letter. Without options every letter is one, with no text."""
    if not options:
        return dict.fromkeys(ascii_uppercase, "")
    if isinstance(options, Mapping):
        options = [f"{letter}) {text}" for letter, text in options.items()]
    texts = [str(option) for option in options]
    labels = [label for label in map(_LABEL.match, texts) if label]
    letters = [label[1].upper() for label in labels]
    if len(set(letters)) == len(texts) and "A" in letters:  # Or else "E. coli" is no option E.
        texts = [text[label.end() :] for text, label in zip(texts, labels, strict=True)]
    else:
        letters = list(ascii_uppercase)
    return {letter: plain_text(text).strip(" .") for letter, text in zip(letters, texts, strict=False)}


def option_quoted(text: str, options: dict[str, str]) -> str | None:
    """The option whose text is the whole of `text`. A lone letter is a letter, whatever the options say."""
    text = text.strip(" .")
    if not text or text.strip("()").upper() in options:
        return None
    same = [letter for letter, option in options.items() if option.casefold() == text.casefold()]
    return _only(same) or _only([letter for letter in same if options[letter] == text])


def option_names(options: dict[str, str]) -> re.Pattern[str]:
    """Finds what a sentence calls an option: its words, as in "Draft 2", or its letter."""
    words = sorted(
        (text for text in options.values() if text[:1].isalpha() and text[1:]), key=len, reverse=True
    )
    worded = "|".join(map(re.escape, words)) or "(?!)"
    return re.compile(rf"(?<![\w)])(?:(?i:{worded})|{_LETTER_NAME})(?!\w|\.[0-9])")


def option_named(name: str, options: dict[str, str]) -> str | None:
    """The option that a match of `option_names` stands for."""
    letter = name.rpartition(" ")[2].strip("()").upper()
    return option_quoted(name, options) or (letter if letter in options else None)


def option_worded(text: str, options: dict[str, str]) -> str | None:
    """The option that `text` spells out: words, a ratio or an expression, but not a single quantity."""
    squashed, stated = _squash(text), _numbers(text)
    named = {}
    for letter, option in options.items():
        if _quantity(option) is not None or not option:
            continue
        wanted = _numbers(option)
        is_list = len(wanted) > 1 and not _SYMBOLIC.search(option)
        whole = rf"{_DENIAL}(?<![\w/^+*.-]){re.escape(_squash(option))}(?![\w/^+*!-]|\.[0-9])"
        if re.search(whole, squashed) or (is_list and stated[-len(wanted) :] == wanted):
            named[letter] = option
    return _only([k for k, a in named.items() if not any(a != b and a in b for b in named.values())])


def option_valued(value: str, options: dict[str, str]) -> str | None:
    """The option that is this number, with at most a unit."""
    return _only([letter for letter, option in options.items() if _quantity(option) == value])


def _numbers(text: str) -> list[str]:
    """Each number in turn, with the parts of "27,36" or "2 min 54 sec" apart."""
    return [part for numeral in numerals(text) for part in re.findall(r"-?[0-9.]+", numeral.value)]


def _quantity(option: str) -> str | None:
    """The option's value, if it is one number with at most a unit."""
    option = re.sub(r"(?<=[a-z])(?:/(?=[a-z])|\^?[23]$)|(?<=Rs)\.", " ", option)
    found = numerals(option)
    if len(found) != 1 or found[0].exact is None or "^" in option:
        return None
    if _SYMBOLIC.search(option[: found[0].start] + "0" + option[found[0].end :]):
        return None
    return found[0].value


def _squash(text: str) -> str:
    """One spelling for an expression, however it was spaced or typed."""
    text = re.sub(
        r"(?<![a-z])pi\b", "π", text.lower().replace("(!)", "!").replace("sqrt", "√").replace("^", "")
    )
    text = re.sub(r"none of (?:these|the above|them)|^none$", "none of these", text)
    return re.sub(r" ?([-+*/:,]) ?|(?<=[0-9]) (?=[π√])|(?<=√) ", r"\1", text)


def _only(letters: list[str]) -> str | None:
    return letters[0] if len(letters) == 1 else None


class Verdict(NamedTuple):
    """The winner, or None if the reply prefers now one and now another, and the sentence that says so."""

    winner: str | None
    position: int


def verdict(said: list[str], names: re.Pattern[str], named: Callable[[str], str | None]) -> Verdict | None:
    """The option that is preferred, as in "Draft (a) is better. Draft (b) is too long." None if none is.

    A judge discusses the loser as much as the winner, and often last, so where a name stands tells nothing.
    Each name is first marked as ⟪name⟫, which lets the same rules serve letters, options' words and labels.
    `names` finds them, and `named` says which option each is.
    """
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
        for claim, position, _ in cues.declarations(marked)
        if position not in described and (name := _CLAIMED.search(claim))
    ]
    alone = [(name["name"], i) for i, sentence in enumerate(marked) if (name := _ALONE.fullmatch(sentence))]
    is_answer = len(alone) == 1 and alone[0][1] in (0, len(marked) - 1)  # Several are headings.
    return answers + alone if is_answer else answers
