"""Match a stated value to the one option that has it."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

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
