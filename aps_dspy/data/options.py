"""The options of a multiple-choice question in their usual forms, and which of them a gold answer means."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from aps_dspy.answers import extract_choice
from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import cell_text, is_empty, structure_in
from aps_dspy.data.names import ONE_OPTION, plain_name

MOST_OPTIONS = len(ascii_uppercase)
TEXT_KEYS = ("text", "content", "value", "option", "choice", "answer")
LABEL_KEYS = ("label", "key", "letter", "id")
LETTER = re.compile(r"(?:(?:option|choice)[ _]?)?[(\[]?([a-z])[)\].]?", re.IGNORECASE)


class Option(NamedTuple):
    text: str
    label: str | None = None  # What the file calls it, such as "B" or "2".


def lettered(options: Sequence[Option]) -> list[str]:
    """The options as they are sent: "A)oak", "B)fir"."""
    return [f"{letter}){option.text}" for letter, option in zip(ascii_uppercase, options, strict=False)]


def options_in_cell(value: Any) -> list[Option]:
    """From a list, a mapping of labels to texts, parallel lists of both, or text that lists them."""
    value = structure_in(value)
    if is_empty(value):
        return []
    if isinstance(value, dict):
        texts, labels = _first(value, TEXT_KEYS), _first(value, LABEL_KEYS)
        if not isinstance(texts, list):
            texts, labels = list(value.values()), list(value)
        if not isinstance(labels, list) or len(labels) != len(texts):
            return options_in_cell(texts)
        pairs = zip(texts, labels, strict=True)
        return [Option(_one_text(text), cell_text(label)) for text, label in pairs if not is_empty(text)]
    if isinstance(value, list):
        return _without_letters([listed_option(item) for item in value])
    text = cell_text(value)
    if options := options_in_text(text, at_start=True):
        return options
    separator = next((mark for mark in "\n|;" if mark in text), None)
    if not separator or text.startswith(("[", "{")):
        raise APSError(
            f"the options {text!r:.60} can't be told apart. Give a list, one option a line, or letters as in "
            "A) oak B) fir. If these are no options, name the column with --ignore."
        )
    return [Option(part.strip()) for part in text.split(separator) if part.strip()]


def options_in_columns(cells: Mapping[str, Any], shuffle: bool) -> list[Option]:
    """From one column for each option, or for each list of them. `shuffle` hides where the right one was."""
    options = []
    for column, value in cells.items():
        numbered = ONE_OPTION.fullmatch(plain_name(column))
        label = numbered[2] if numbered and not column.isdecimal() and not shuffle else None
        items = value if isinstance(value, list) else [value]
        options += [Option(cell_text(item), label) for item in items if not is_empty(item)]
    if shuffle:
        random.Random(repr(options)).shuffle(options)  # By content, so the order of the rows changes nothing.
    return _without_letters(options)


def options_in_text(text: str, at_start: bool = False) -> list[Option]:
    """Those that a text lists as "A) oak B) fir", "(a) oak" or "A. oak". None unless there are two."""
    for opening, closing in (("(", ")"), ("", ")"), ("", " )"), ("", "."), ("", ":"), ("[", "]")):
        for letters in (ascii_uppercase, ascii_uppercase.lower()):
            marks = [f"{opening}{letter}{closing}" for letter in letters]
            for gap in (r"(?:^|(?<=\n))[ \t]*", r"(?:^|(?<=[\s,;|]))"):  # One a line is the surer sign.
                found = _marks_in_order(text, [gap + re.escape(mark) for mark in marks])
                if len(found) > 1 and not (at_start and found[0].start()):
                    ends = [match.start() for match in found[1:]] + [len(text)]
                    texts = [text[match.end() : end] for match, end in zip(found, ends, strict=True)]
                    if not at_start:  # A closing line such as "Answer:" is no part of the last option.
                        texts[-1] = texts[-1].strip().partition("\n")[0]
                    return [Option(part.strip().rstrip(",;|").strip()) for part in texts]
    return []


def _marks_in_order(text: str, patterns: Sequence[str]) -> list[re.Match[str]]:
    found: list[re.Match[str]] = []
    for pattern in patterns:
        if not (match := re.compile(pattern).search(text, found[-1].end() if found else 0)):
            break
        found.append(match)
    return found


def _first(value: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((value[key] for key in keys if key in value), None)


def _one_text(value: Any) -> str:
    if isinstance(value, list):
        raise APSError(
            "its options are in an unknown form. Name their texts with --options and a dotted path."
        )
    return cell_text(value)


def listed_option(item: Any) -> Option:
    """One item of a list of options: a text, or an object with a text and perhaps a label."""
    if isinstance(item, dict) and item.keys() & TEXT_KEYS:
        return Option(cell_text(_first(item, TEXT_KEYS)), cell_text(_first(item, LABEL_KEYS)) or None)
    return Option(cell_text(item))


def _without_letters(options: list[Option]) -> list[Option]:
    """Takes off the letters that all the texts start with, if they run from A. So "E. coli" stays whole."""
    marks = [
        re.match(rf"\(?{letter} ?[).:]\s*", option.text, re.IGNORECASE)
        for letter, option in zip(ascii_uppercase, options, strict=False)
    ]
    ends = [mark.end() for mark in marks if mark]
    if len(ends) < len(options):
        return options
    return [option._replace(text=option.text[end:]) for option, end in zip(options, ends, strict=True)]


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _by_label(gold: str, options: Sequence[Option]) -> list[int]:
    letter = LETTER.fullmatch(gold)
    label = (letter[1] if letter else gold).casefold()
    own = [(option.label or "").casefold() for option in options]
    if label in own:
        return [own.index(label)]
    if letter and not any(map(LETTER.fullmatch, own)):
        return _by_position(0)(str(ord(label) - ord("a")), options)
    return []


def _by_text(gold: str, options: Sequence[Option]) -> list[int]:
    exact = [place for place, option in enumerate(options) if option.text == gold]
    return exact or [place for place, option in enumerate(options) if _folded(option.text) == _folded(gold)]


def _by_position(first: int) -> Callable[[str, Sequence[Option]], list[int]]:
    def places(gold: str, options: Sequence[Option]) -> list[int]:
        number = re.fullmatch(r"(\d{1,3})(?:\.0+)?", gold)
        return [int(number[1]) - first] if number and 0 <= int(number[1]) - first < len(options) else []

    return places


def by_any_wording(gold: str, options: Sequence[Option]) -> list[int]:
    """The option that `gold` picks when it is read like a reply, as "B) fir" is, or 27 among "27 kg"."""
    letter = extract_choice(gold, lettered(options)) if options else None
    return [ascii_uppercase.index(letter)] if letter else []


# The ways in which a gold answer may name options. Each gives the places of those that it then means.
READINGS = {"letter": _by_label, "text": _by_text, "from-0": _by_position(0), "from-1": _by_position(1)}
