"""The options of a multiple-choice question in their usual forms, and which of them a gold answer means."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from aps_dspy.answers import extract_choice
from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import cell_text, is_empty, structure_in
from aps_dspy.data.columns import ONE_OPTION, Ambiguity, AnswerForm, Way, plain_name

Accepted = list[str]  # The right answers of one row. It is empty where the row has none.

MOST_OPTIONS = len(ascii_uppercase)
TEXT_KEYS = ("text", "content", "value", "option", "choice", "answer")
LABEL_KEYS = ("label", "key", "letter", "id")
MARK_KEYS = ("correct", "is_correct", "isCorrect")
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
        return _without_letters([_listed_option(item) for item in value])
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


def _listed_option(item: Any) -> Option:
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


def are_marked_options(value: Any) -> bool:
    """Whether it is a list such as [{"text": "oak", "correct": false}, {"text": "fir", "correct": true}]."""
    items = structure_in(value)
    are_objects = isinstance(items, list) and len(items) > 1 and all(isinstance(item, dict) for item in items)
    return are_objects and any(key in item for item in items for key in MARK_KEYS)


def _is_marked_correct(option: dict[str, Any]) -> bool:
    return any(cell_text(option.get(key)).casefold() in ("true", "yes", "1") for key in MARK_KEYS)


def option_scores(value: Any) -> dict[str, Any]:
    """From BIG-bench's mapping, TruthfulQA's parallel lists, or a quiz's marked options."""
    scores = structure_in(value) or {}
    if are_marked_options(scores):
        return {_listed_option(item).text: int(_is_marked_correct(item)) for item in scores}
    if not isinstance(scores, dict):
        raise APSError("it should map each option to its score.")
    if isinstance(scores.get("choices"), list) and isinstance(scores.get("labels"), list):
        return dict(zip(scores["choices"], scores["labels"], strict=True))
    return {option: score for option, score in scores.items() if score is not None}


def best_scored(value: Any) -> Accepted:
    """The options with the highest score in BIG-bench's {"oak": 0, "fir": 1}."""
    scores = {option: float(str(score)) for option, score in option_scores(value).items()}
    best = max(scores.values(), default=0)
    return [cell_text(option) for option, score in scores.items() if score == best and any(scores.values())]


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


def _by_any_wording(gold: str, options: Sequence[Option]) -> list[int]:
    """The option that `gold` picks when it is read like a reply, as "B) fir" is, or 27 among "27 kg"."""
    letter = extract_choice(gold, lettered(options)) if options else None
    return [ascii_uppercase.index(letter)] if letter else []


# The ways in which a gold answer may name options. Each gives the places of those that it then means.
READINGS = {"letter": _by_label, "text": _by_text, "from-0": _by_position(0), "from-1": _by_position(1)}


def right_options(
    by_row: list[Accepted], options: list[list[Option]], form: AnswerForm | None, likely: AnswerForm | None
) -> tuple[list[Accepted], AnswerForm | None]:
    """The gold answers in a form that `choice_match` reads rightly, and the reading that gave them.

    A reading must fit every row. If two fit and mean different options, `likely` decides or the user must.
    With the user's `form`, a row that it does not fit has no answer.
    """
    rows = list(zip(by_row, options, strict=True))
    places = {name: [_places(read, *row) for row in rows] for name, read in READINGS.items()}
    fitting = [name for name in places if _first_misfit(by_row, places[name]) is None]
    if "letter" in fitting:  # The file's own numbering of its options, as in choice0, beats a guess.
        fitting = [name for name in fitting if not name.startswith("from")]
    reading: Any = form or (likely if likely in fitting else next(iter(fitting), None))
    if not form and reading != likely and any(places[name] != places[reading] for name in fitting):
        raise _ambiguity(by_row, options, {name: places[name] for name in fitting})
    meant = places[reading] if reading else _mixed_places(by_row, options, places)
    return [_as_graded(*row, found) for row, found in zip(rows, meant, strict=True)], reading


def _places(read: Any, accepted: Accepted, options: list[Option]) -> list[int]:
    return sorted({place for answer in accepted for place in read(answer, options)})


def _first_misfit(by_row: list[Accepted], places: list[list[int]]) -> int | None:
    return next((row for row, accepted in enumerate(by_row) if accepted and not places[row]), None)


def _mixed_places(
    by_row: list[Accepted], options: list[list[Option]], places: dict[str, list[list[int]]]
) -> list[list[int]]:
    """For a column with letters in some rows and words in others."""
    mixed = [
        places["letter"][row] or places["text"][row] or _places(_by_any_wording, accepted, options[row])
        for row, accepted in enumerate(by_row)
    ]
    if _first_misfit(by_row, mixed) is None:
        return mixed
    best = max(places, key=lambda name: sum(map(bool, places[name])))
    row = _first_misfit(by_row, places[best]) or 0
    leave_out = [Way("to leave such rows out", answer_is=best)]
    raise Ambiguity(
        f"The answer {by_row[row][0]!r:.60} in row {row + 1} is none of its options. "
        "Mend it, or say what each column holds (--options, --answer, --input, --ignore).",
        [Way("if it lists several", answer_is="set"), *(leave_out if any(places[best]) else [])],
    )


def _ambiguity(
    by_row: list[Accepted], options: list[list[Option]], places: dict[str, list[list[int]]]
) -> Ambiguity:
    row = next(row for row in range(len(by_row)) if len({tuple(found[row]) for found in places.values()}) > 1)
    meant = {name: lettered(options[row])[found[row][0]] for name, found in places.items()}
    return Ambiguity(
        f"The answer {by_row[row][0]!r:.40} in row {row + 1} fits more than one option.",
        [Way(f"if it means {option!r:.40}", answer_is=name) for name, option in meant.items()],
    )


def _as_graded(accepted: Accepted, options: list[Option], places: list[int]) -> Accepted:
    """The answer as typed where a grader takes it for the right option, and otherwise the letters."""
    letters = [ascii_uppercase[place] for place in places]
    if accepted != letters and len(accepted) == len(places) == 1 and not accepted[0].isdecimal():
        return accepted if _by_any_wording(accepted[0], options) == places else letters
    return letters
