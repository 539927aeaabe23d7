"""From a column of a file to gold answers. What the values mean is decided for the whole column."""

import json
import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, Literal

from aps_dspy.answers import gold_number
from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import QUOTED, Rounded, cell_text, is_empty, structure_in
from aps_dspy.data.chat import chat_answer, is_chat
from aps_dspy.data.names import plain_name
from aps_dspy.data.options import READINGS, Option, by_any_wording, lettered, listed_option

AnswerForm = Literal["letter", "text", "from-0", "from-1", "any-of", "as-typed"]
DecimalMark = Literal["point", "comma"]
Accepted = list[str]  # The right answers of one row. It is empty where the row has none.

ANSWER_KEYS = ("text", "value", "answer", "aliases")  # SQuAD's and TriviaQA's.
MARK_KEYS = ("correct", "is_correct", "isCorrect")
SAVED_STRUCTURE = re.compile(rf"\[\s*(?:{QUOTED}[\s,]*)*\]|\[?\{{\s*{QUOTED}\s*:.*", re.DOTALL)
PART = re.compile(r"-?\d+(?:\.\d+)?|[A-Za-z]")

IN_BRACKETS = re.compile(r"([$€£]?) ?\(([$€£]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?%?)\)")
WITH_COMMA = re.compile(r"([-+−]?(?:\d{1,3}(?:[. \xa0\u202f]\d{3})+|\d+)(?:,\d+)?)(\s?[%€]?)")
WITH_POINT = re.compile(r"[-+−]?(?:[1-9]\d{0,2}(?:,\d{2})*(?:,\d{3})+|\d*)(?:\.\d+)?\s?[%€]?")


def are_saved_structures(cells: Sequence[Any]) -> bool:
    """Whether every cell spells a list of strings or an object, as when pandas saves them in a CSV file."""
    return all(SAVED_STRUCTURE.fullmatch(cell) for cell in cells if isinstance(cell, str) and cell.strip())


def accepted_answers(value: Any) -> Accepted:
    """A plain value, a list of them, SQuAD's or TriviaQA's object, or the closing turn of a chat."""
    if is_empty(value):
        return []
    if is_chat(value):
        return accepted_answers(chat_answer(value))
    if isinstance(value, Rounded):
        return [str(value), value.exact]
    if isinstance(value, dict):
        parts = {plain_name(str(key)): part for key, part in value.items()}
        if parts.keys().isdisjoint(ANSWER_KEYS):
            raise APSError(
                f"it is an object with the keys {', '.join(map(str, value)):.200}. Name the answer in it "
                "by a dotted path with --answer, or keep its JSON with --answer-is as-typed."
            )
        value = [parts.get(key) for key in ANSWER_KEYS]
    if isinstance(value, list):
        return list(dict.fromkeys(answer for item in value for answer in accepted_answers(item)))
    return [cell_text(value)]


def refuse_parts_as_answers(values: Sequence[Any], are_sets: bool) -> None:
    """Lists of different numbers or letters are more often one answer in parts than ways to write one.

    So are any lists that `are_sets`, as those of tags or of options are.
    """
    lists = [list(map(str, value)) for value in values if isinstance(value, list) and len(value) > 1]
    if are_sets or all(all(map(PART.fullmatch, items)) for items in lists):
        distinct = [{item.removesuffix(".0").casefold() for item in items} for items in lists]
        if differing := next((items for items in distinct if len(items) > 1), None):
            raise APSError(
                f"An answer lists {', '.join(sorted(differing)):.60}. Give --answer-is any-of if each is "
                "right, or --answer-is as-typed and a --metric of your own if the list is the answer."
            )


def typed_answer(value: Any) -> Accepted:
    """The value as the file has it, with a list or an object as its JSON."""
    if is_chat(value):
        return accepted_answers(value)
    if isinstance(value, list) and len(value) == 1:
        return typed_answer(value[0])
    if isinstance(value, list | dict):
        return [json.dumps(value, ensure_ascii=False, default=str)]
    return accepted_answers(cell_text(value))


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
            raise APSError(
                f"The answer {(only_comma or with_comma)[0]!r} may have a decimal comma. "
                "Give --decimal comma if it has, or --decimal point to keep the answers as they are."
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
    answers = {answer for accepted in golds for answer in accepted}
    if not answers or answers <= set(labels) or not all(re.fullmatch(r"-?\d+", answer) for answer in answers):
        return golds, None
    from_one = form == "from-1" or (form is None and "0" not in answers and str(len(labels)) in answers)
    names = {str(number): label for number, label in enumerate(labels, int(from_one))}
    if unnamed := sorted(answers - names.keys() - {"-1"}):  # -1 marks a row that has no label.
        raise APSError(f"--labels names {len(labels)} classes, and none for the answer {unnamed[0]}.")
    named = [[names[answer] for answer in accepted if answer in names] for accepted in golds]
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
        raise APSError(_ambiguity(golds, options, {name: places[name] for name in fitting}))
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
    advice = (
        f"Mend it, or give --answer-is {best} to leave such rows out. "
        "If those columns hold no options, name them with --input or --ignore."
        if any(places[best])
        else "Name the right columns with --options and --answer, or name others with --input or --ignore."
    )
    raise APSError(f"The answer {golds[row][0]!r:.60} in row {row + 1} is none of its options. {advice}")


def _ambiguity(golds: list[Accepted], options: list[list[Option]], places: dict[str, list[list[int]]]) -> str:
    row = next(row for row in range(len(golds)) if len({tuple(found[row]) for found in places.values()}) > 1)
    meant = {name: lettered(options[row])[found[row][0]] for name, found in places.items()}
    advice = ", or ".join(f"--answer-is {name} if it means {option!r:.40}" for name, option in meant.items())
    return f"The answer {golds[row][0]!r:.40} in row {row + 1} fits more than one option. Give {advice}."


def _as_graded(accepted: Accepted, options: list[Option], places: list[int]) -> Accepted:
    """The answer as typed where a grader takes it for the right option, and otherwise the letters."""
    letters = [ascii_uppercase[place] for place in places]
    if accepted != letters and len(accepted) == len(places) == 1 and not accepted[0].isdecimal():
        return accepted if by_any_wording(accepted[0], options) == places else letters
    return letters
