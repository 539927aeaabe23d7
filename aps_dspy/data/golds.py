"""From a column of a file to gold answers. What the values mean is decided for the whole column."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, Literal

from aps_dspy.answers import gold_number
from aps_dspy.base.errors import APSError
from aps_dspy.data.asking import Question, Way
from aps_dspy.data.cells import QUOTED, Rounded, cell_text, is_empty, json_text, structure_in
from aps_dspy.data.chat import chat_answer, is_chat
from aps_dspy.data.names import plain_name
from aps_dspy.data.options import READINGS, Option, by_any_wording, lettered, listed_option

AnswerForm = Literal["letter", "text", "from-0", "from-1", "any-of", "set", "as-typed"]
DecimalMark = Literal["point", "comma"]
Accepted = list[str]  # The right answers of one row. It is empty where the row has none.

ANSWER_KEYS = ("text", "value", "answer", "aliases")  # SQuAD's and TriviaQA's.
TELLING_KEYS = ("answer", "answer_start", "aliases")  # Any record may have a `text` or a `value`.
MARK_KEYS = ("correct", "is_correct", "isCorrect")
SAVED_STRUCTURE = re.compile(rf"\[\s*(?:{QUOTED}[\s,]*)*\]|\[?\{{\s*{QUOTED}\s*:.*", re.DOTALL)
CLASS_NUMBER = re.compile(r"(-?\d+)(?:\.0)?")  # A missing value makes pandas write 1 as 1.0.

IN_BRACKETS = re.compile(r"([$€£]?) ?\(([$€£]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?%?)\)")
WITH_COMMA = re.compile(r"([-+−]?(?:\d{1,3}(?:[. \xa0\u202f]\d{3})+|\d+)(?:,\d+)?)(\s?[%€]?)")
WITH_POINT = re.compile(r"[-+−]?(?:[1-9]\d{0,2}(?:,\d{2})*(?:,\d{3})+|\d*)(?:\.\d+)?\s?[%€]?")


def are_saved_structures(cells: Sequence[Any]) -> bool:
    """Whether every cell spells a list of strings or an object, as when pandas saves them in a CSV file."""
    return all(SAVED_STRUCTURE.fullmatch(cell) for cell in cells if isinstance(cell, str) and cell.strip())


def accepted_answers(value: Any, column: str) -> Accepted:
    """A plain value, a list of them, SQuAD's or TriviaQA's object, or the closing turn of a chat."""
    if is_empty(value):
        return []
    if is_chat(value):
        return accepted_answers(chat_answer(value), column)
    if isinstance(value, Rounded):
        return [str(value), value.exact]
    if isinstance(value, dict):
        parts = {plain_name(str(key)): part for key, part in value.items()}
        is_record = len(parts) > 1 and parts.keys().isdisjoint(TELLING_KEYS)
        if is_record or parts.keys().isdisjoint(ANSWER_KEYS):
            ways = [Way("if the whole object is the answer", answer_is="as-typed")]
            ways += [Way("for that part", answer=f"{column}.{key}") for key in value]
            raise Question(f"it is an object with the keys {', '.join(map(str, value)):.200}.", ways)
        value = [parts.get(key) for key in ANSWER_KEYS]
    if isinstance(value, list):
        return list(dict.fromkeys(answer for item in value for answer in accepted_answers(item, column)))
    return [cell_text(value)]


def typed_answer(value: Any) -> Accepted:
    """The value as the file has it, with a list or an object as its JSON."""
    if is_chat(value):
        value = chat_answer(value)
    text = json_text(value) if isinstance(value, list | dict) else cell_text(value)
    return [text] if text else []


def best_scored(value: Any) -> Accepted:
    """The options with the highest score in BIG-bench's {"oak": 0, "fir": 1}."""
    scores = {option: float(str(score)) for option, score in option_scores(value).items()}
    best = max(scores.values(), default=0)
    return [cell_text(option) for option, score in scores.items() if score == best and any(scores.values())]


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
        return {listed_option(item).text: int(_is_marked_correct(item)) for item in scores}
    if not isinstance(scores, dict):
        raise APSError("it should map each option to its score.")
    if isinstance(scores.get("choices"), list) and isinstance(scores.get("labels"), list):
        return dict(zip(scores["choices"], scores["labels"], strict=True))
    return {option: score for option, score in scores.items() if score is not None}


def with_decimal_points(
    golds: list[Accepted], mark: DecimalMark | None, likely: DecimalMark | None, separator: str | None
) -> list[Accepted]:
    """Writes 1,5 as 1.5 if the column has decimal commas. A file with semicolons between fields may."""
    answers = [answer for accepted in golds for answer in accepted]
    with_comma = [answer for answer in answers if "," in answer and WITH_COMMA.fullmatch(answer)]
    if mark is None and with_comma:
        numbers = [
            answer for answer in answers if WITH_COMMA.fullmatch(answer) or WITH_POINT.fullmatch(answer)
        ]
        only_comma = [number for number in numbers if not WITH_POINT.fullmatch(number)]
        only_point = [number for number in numbers if not WITH_COMMA.fullmatch(number)]
        if 2 * len(numbers) <= len(answers) or (only_point and not only_comma):
            return golds
        if only_comma and not only_point and separator == ";":
            mark = "comma"
        elif likely:
            mark = likely
        elif only_comma or separator == ";":
            raise Question(
                f"The answer {(only_comma or with_comma)[0]!r} may have a decimal comma.",
                [Way("if it has", decimal="comma"), Way("to keep the answers as they are", decimal="point")],
            )
    return [list(map(_with_point, accepted)) for accepted in golds] if mark == "comma" else golds


def _with_point(answer: str) -> str:
    if not (match := WITH_COMMA.fullmatch(answer)):
        return answer
    return re.sub(r"[.\s]", "", match[1]).replace(",", ".") + match[2]


def with_minus_signs(golds: list[Accepted]) -> list[Accepted]:
    """Among plain numbers, ($500.00) is how accounts write -$500.00."""
    others = [answer for accepted in golds for answer in accepted if not IN_BRACKETS.fullmatch(answer)]
    has_brackets = len(others) < sum(map(len, golds))
    if not (has_brackets and others and all(map(gold_number, others))):
        return golds
    return [[_with_minus(answer) for answer in accepted] for accepted in golds]


def _with_minus(answer: str) -> str:
    match = IN_BRACKETS.fullmatch(answer)
    return f"-{match[1]}{match[2]}" if match else answer


def class_names(
    golds: list[Accepted], labels: Sequence[str], form: AnswerForm | None
) -> tuple[list[Accepted], AnswerForm | None]:
    """Where the answers are the numbers of `labels`, gives their names, and says how they were counted."""
    answers = [answer for accepted in golds for answer in accepted]
    numbers = {answer: match[1] for answer in answers if (match := CLASS_NUMBER.fullmatch(answer))}
    if numbers.keys() <= set(labels) or 2 * sum(answer in numbers for answer in answers) <= len(answers):
        return golds, None
    used = set(numbers.values())
    from_one = form == "from-1" or (form is None and "0" not in used and str(len(labels)) in used)
    names = {str(number): label for number, label in enumerate(labels, int(from_one))}
    if unnamed := sorted(used - names.keys() - {"-1"}):  # -1 marks a row that has no label.
        raise APSError(f"--labels names {len(labels)} classes, and none for the answer {unnamed[0]}.")
    meant = {answer: names.get(number, "") for answer, number in numbers.items()}
    named = [list(filter(None, (meant.get(answer, answer) for answer in accepted))) for accepted in golds]
    return named, "from-1" if from_one else "from-0"


def right_options(
    golds: list[Accepted], options: list[list[Option]], form: AnswerForm | None, likely: AnswerForm | None
) -> tuple[list[Accepted], AnswerForm | None]:
    """The gold answers in a form that `choice_match` reads rightly, and the reading that gave them.

    A reading must fit every row. If two fit and mean different options, `likely` decides or the user must.
    With the user's `form`, a row that it does not fit has no answer.
    """
    rows = list(zip(golds, options, strict=True))
    places = {name: [_places(read, *row) for row in rows] for name, read in READINGS.items()}
    fitting = [name for name in places if _first_misfit(golds, places[name]) is None]
    if "letter" in fitting:  # The file's own numbering of its options, as in choice0, beats a guess.
        fitting = [name for name in fitting if not name.startswith("from")]
    reading: Any = form or (likely if likely in fitting else next(iter(fitting), None))
    if not form and reading != likely and any(places[name] != places[reading] for name in fitting):
        raise _ambiguity(golds, options, {name: places[name] for name in fitting})
    meant = places[reading] if reading else _mixed_places(golds, options, places)
    return [_as_graded(*row, found) for row, found in zip(rows, meant, strict=True)], reading


def _places(read: Any, accepted: Accepted, options: list[Option]) -> list[int]:
    return sorted({place for answer in accepted for place in read(answer, options)})


def _first_misfit(golds: list[Accepted], places: list[list[int]]) -> int | None:
    return next((row for row, accepted in enumerate(golds) if accepted and not places[row]), None)


def _mixed_places(
    golds: list[Accepted], options: list[list[Option]], places: dict[str, list[list[int]]]
) -> list[list[int]]:
    """For a column with letters in some rows and words in others."""
    mixed = [
        places["letter"][row] or places["text"][row] or _places(by_any_wording, accepted, options[row])
        for row, accepted in enumerate(golds)
    ]
    if _first_misfit(golds, mixed) is None:
        return mixed
    best = max(places, key=lambda name: sum(map(bool, places[name])))
    row = _first_misfit(golds, places[best]) or 0
    leave_out = [Way("to leave such rows out", answer_is=best)]
    raise Question(
        f"The answer {golds[row][0]!r:.60} in row {row + 1} is none of its options. "
        "Mend it, or say what each column holds (--options, --answer, --input, --ignore).",
        [Way("if it lists several", answer_is="set"), *(leave_out if any(places[best]) else [])],
    )


def _ambiguity(
    golds: list[Accepted], options: list[list[Option]], places: dict[str, list[list[int]]]
) -> Question:
    row = next(row for row in range(len(golds)) if len({tuple(found[row]) for found in places.values()}) > 1)
    meant = {name: lettered(options[row])[found[row][0]] for name, found in places.items()}
    return Question(
        f"The answer {golds[row][0]!r:.40} in row {row + 1} fits more than one option.",
        [Way(f"if it means {option!r:.40}", answer_is=name) for name, option in meant.items()],
    )


def _as_graded(accepted: Accepted, options: list[Option], places: list[int]) -> Accepted:
    """The answer as typed where a grader takes it for the right option, and otherwise the letters."""
    letters = [ascii_uppercase[place] for place in places]
    if accepted != letters and len(accepted) == len(places) == 1 and not accepted[0].isdecimal():
        return accepted if by_any_wording(accepted[0], options) == places else letters
    return letters
