"""From a column of a file to gold answers. What the values mean is decided for the whole column."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from aps_dspy.answers import gold_number, without_thoughts
from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import (
    QUOTED,
    Rounded,
    cell_text,
    chat_answer,
    is_chat,
    is_empty,
    json_text,
    structure_in,
)
from aps_dspy.data.columns import (
    ALTERNATIVES,
    CLASSES,
    SCORED_OPTIONS,
    Ambiguity,
    AnswerForm,
    DecimalMark,
    Way,
    name_words,
    plain_name,
    role_name,
)
from aps_dspy.data.multiple_choice import Accepted, are_marked_options, best_scored

ANSWER_KEYS = ("text", "value", "answer", "aliases")  # SQuAD's and TriviaQA's.
TELLING_KEYS = ("answer", "answer_start", "aliases")  # Any record may have a `text` or a `value`.
SAVED_STRUCTURE = re.compile(rf"\[\s*(?:{QUOTED}[\s,]*)*\]|\[?\{{\s*{QUOTED}\s*:.*", re.DOTALL)
CLASS_NUMBER = re.compile(r"(-?\d+)(?:\.0)?")  # A missing value makes pandas write 1 as 1.0.
# As promptfoo writes its assertions.
CHECK = re.compile(
    r"(?:not-)?(?:(?:i?contains|equals|regex|starts-with|ends-with|similar|levenshtein|rouge|bleu|llm-rubric"
    r"|model-graded|factuality|g-eval|javascript|python|fn)(?:-[a-z-]+)?(?:\([\d.]+\))?:"
    r"|(?:is|contains)-(?:json|sql|xml|html|refusal)\b)"
)

SEPARATOR = re.compile(r"[,;|，、]")
PART = re.compile(r"-?\d+(?:\.\d+)?|[A-Za-z]")
SHOWN_ROWS = 5
LIST_WAYS = (
    Way("if a reply must give them all in any order", answer_is="set"),
    Way("if each is right by itself", answer_is="any-of"),
    Way("if a reply must repeat the answer as it is written", answer_is="as-typed"),
)

IN_BRACKETS = re.compile(r"([$€£]?) ?\(([$€£]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?%?)\)")
WITH_COMMA = re.compile(r"([-+−]?(?:\d{1,3}(?:[. \xa0\u202f]\d{3})+|\d+)(?:,\d+)?)(\s?[%€]?)")
WITH_POINT = re.compile(r"[-+−]?(?:[1-9]\d{0,2}(?:,\d{2})*(?:,\d{3})+|\d*)(?:\.\d+)?\s?[%€]?")


def read_answers(
    cells: list[Any],
    column: str,
    option_columns: Sequence[str],
    form: AnswerForm | None,
    labels: Sequence[str],
    each_cell: Callable[[Callable[[Any], Accepted]], list[Accepted]],
) -> list[Accepted]:
    """The items of each row's answer. Unless `form` says what several of them mean, the user may be asked.

    `each_cell` applies a function to the cells, and tells a refusal in which row it arose.
    """
    is_marked = column in option_columns and any(map(are_marked_options, cells))
    if is_marked or role_name(column) in SCORED_OPTIONS:
        return each_cell(best_scored)
    if form == "as-typed":
        return each_cell(_typed_answer)
    are_classes = bool(labels) or not CLASSES.isdisjoint(name_words(column))
    are_joined = form == "set" or (form == "any-of" and are_classes)
    are_spelled = are_joined or are_classes or _are_saved_structures(cells)

    def decoded(cell: Any) -> Any:
        cell = structure_in(cell) if are_spelled else cell
        return _split(cell, labels) if are_joined and isinstance(cell, str) and cell.strip() else cell

    def items(cell: Any) -> Accepted:
        return list(filter(None, map(without_thoughts, _accepted_answers(decoded(cell), column))))

    accepted = each_cell(items)
    if form == "set":
        _refuse_sequences(list(map(decoded, cells)))
    if not form:
        _refuse_lists(list(map(decoded, cells)), accepted, column, bool(option_columns))
    if not form and not option_columns:
        if are_classes:
            _refuse_joined_classes(accepted, column, labels)
        _refuse_checks(accepted, column)
    return accepted


def _are_saved_structures(cells: Sequence[Any]) -> bool:
    """Whether every cell spells a list of strings or an object, as when pandas saves them in a CSV file."""
    return all(SAVED_STRUCTURE.fullmatch(cell) for cell in cells if isinstance(cell, str) and cell.strip())


def _accepted_answers(value: Any, column: str) -> Accepted:
    """A plain value, a list of them, SQuAD's or TriviaQA's object, or the closing turn of a chat."""
    if is_empty(value):
        return []
    if is_chat(value):
        return _accepted_answers(chat_answer(value), column)
    if isinstance(value, Rounded):
        return [str(value), value.exact]
    if isinstance(value, dict):
        parts = {plain_name(str(key)): part for key, part in value.items()}
        is_record = len(parts) > 1 and parts.keys().isdisjoint(TELLING_KEYS)
        if is_record or parts.keys().isdisjoint(ANSWER_KEYS):
            ways = [Way("if the whole object is the answer", answer_is="as-typed")]
            ways += [Way("for that part", answer=f"{column}.{key}") for key in value]
            raise Ambiguity(f"it is an object with the keys {', '.join(map(str, value)):.200}.", ways)
        value = [parts.get(key) for key in ANSWER_KEYS]
    if isinstance(value, list):
        return list(dict.fromkeys(answer for item in value for answer in _accepted_answers(item, column)))
    return [cell_text(value)]


def _typed_answer(value: Any) -> Accepted:
    """The value as the file has it, with a list or an object as its JSON."""
    if is_chat(value):
        value = chat_answer(value)
    text = json_text(value) if isinstance(value, list | dict) else cell_text(value)
    return [text] if text else []


def _refuse_lists(cells: Sequence[Any], accepted: Sequence[Accepted], column: str, has_options: bool) -> None:
    """Asks, unless the column's name and its lists both suggest ways to write one answer.

    Those are not different numbers or letters, and they seldom turn up in other company.
    """
    rows = [_distinct(answers) for answers in accepted]
    lists = {
        number: items
        for number, (cell, items) in enumerate(zip(cells, rows, strict=True), 1)
        if isinstance(cell, list) and not is_chat(cell) and len(items) > 1
    }
    are_parts = all(PART.fullmatch(item) for items in lists.values() for item in items)
    is_named_so = not ALTERNATIVES.isdisjoint(name_words(column))
    if lists and (has_options or are_parts or not is_named_so or _recombine(lists, rows)):
        raise _about_lists(lists, column)


def _refuse_joined_classes(accepted: Sequence[Accepted], column: str, labels: Sequence[str]) -> None:
    """Asks where cells such as "joy,fear" or "1,2" join the classes that the file or `labels` has."""
    texts = [answers[0] if len(answers) == 1 else "" for answers in accepted]
    rows = [_distinct(_split(text, labels)) for text in texts]
    lists = {number: items for number, items in enumerate(rows, 1) if len(items) > 1}
    known = _distinct(labels)
    are_known = any(all(item in known or item.isdecimal() for item in items) for items in lists.values())
    if (labels and are_known) or _recombine(lists, rows):
        raise _about_lists(lists, column)


def _refuse_sequences(cells: Sequence[Any]) -> None:
    """Lists that repeat their items, as [0, 1, 0] and the tags of a sentence's words do, are no sets."""
    lists = [list(map(str, cell)) for cell in cells if isinstance(cell, list) and len(cell) > 1]
    repeating = [items for items in lists if len(set(items)) < len(items)]
    if 2 * len(repeating) > len(lists):
        raise Ambiguity(
            f"The answer {', '.join(repeating[0]):.60} repeats an item, so is no set.", LIST_WAYS[2:]
        )


def _refuse_checks(accepted: Sequence[Accepted], column: str) -> None:
    """Asks where an answer is a rule for checking the reply, which no reply would repeat."""
    for number, answers in enumerate(accepted, 1):
        if check := next(filter(CHECK.match, answers), None):
            raise Ambiguity(
                f"In row {number}, {column!r} holds {check!r:.60}, which seems to be an assertion and no "
                "answer. Write the bare answers, or check them with a metric of your own (--metric).",
                [Way("if a reply must repeat all of it", answer_is="as-typed")],
            )


def _split(text: str, labels: Sequence[str]) -> list[str]:
    """The items of a text such as "joy,fear". A label is never divided."""
    return [text] if text.strip() in labels else SEPARATOR.split(text)


def _distinct(items: Sequence[str]) -> frozenset[str]:
    return frozenset(item.strip().removesuffix(".0").casefold() for item in items) - {""}


def _recombine(lists: dict[int, frozenset[str]], rows: Sequence[frozenset[str]]) -> bool:
    """Whether most items of the lists are also in another answer, as the members of sets of labels are."""
    answers_with = Counter(item for items in set(rows) for item in items)
    listed = [item for items in lists.values() for item in items]
    return 2 * sum(answers_with[item] > 1 for item in listed) > len(listed)


def _about_lists(lists: dict[int, frozenset[str]], column: str) -> Ambiguity:
    first, *others = lists
    shown = ", ".join(map(str, others[:SHOWN_ROWS])) + " and more" * (len(others) > SHOWN_ROWS)
    cause = f"In row {first}, {column!r} lists {', '.join(sorted(lists[first])):.60}."
    return Ambiguity(f"{cause} Other rows with several items: {shown}." if others else cause, LIST_WAYS)


def class_names(
    by_row: list[Accepted], labels: Sequence[str], form: AnswerForm | None
) -> tuple[list[Accepted], AnswerForm | None]:
    """Where the answers are the numbers of `labels`, gives their names, and says how they were counted."""
    answers = [answer for accepted in by_row for answer in accepted]
    numbers = {answer: match[1] for answer in answers if (match := CLASS_NUMBER.fullmatch(answer))}
    if numbers.keys() <= set(labels) or 2 * sum(answer in numbers for answer in answers) <= len(answers):
        return by_row, None
    used = set(numbers.values())
    from_one = form == "from-1" or (form is None and "0" not in used and str(len(labels)) in used)
    names = {str(number): label for number, label in enumerate(labels, int(from_one))}
    if unnamed := sorted(used - names.keys() - {"-1"}):  # -1 marks a row that has no label.
        raise APSError(f"--labels names {len(labels)} classes, and none for the answer {unnamed[0]}.")
    meant = {answer: names.get(number, "") for answer, number in numbers.items()}
    named = [list(filter(None, (meant.get(answer, answer) for answer in accepted))) for accepted in by_row]
    return named, "from-1" if from_one else "from-0"


def with_decimal_points(
    by_row: list[Accepted], mark: DecimalMark | None, likely: DecimalMark | None, separator: str | None
) -> list[Accepted]:
    """Writes 1,5 as 1.5 if the column has decimal commas. A file with semicolons between fields may."""
    answers = [answer for accepted in by_row for answer in accepted]
    with_comma = [answer for answer in answers if "," in answer and WITH_COMMA.fullmatch(answer)]
    if mark is None and with_comma:
        numbers = [
            answer for answer in answers if WITH_COMMA.fullmatch(answer) or WITH_POINT.fullmatch(answer)
        ]
        only_comma = [number for number in numbers if not WITH_POINT.fullmatch(number)]
        only_point = [number for number in numbers if not WITH_COMMA.fullmatch(number)]
        if 2 * len(numbers) <= len(answers) or (only_point and not only_comma):
            return by_row
        if only_comma and not only_point and separator == ";":
            mark = "comma"
        elif likely:
            mark = likely
        elif only_comma or separator == ";":
            raise Ambiguity(
                f"The answer {(only_comma or with_comma)[0]!r} may have a decimal comma.",
                [Way("if it has", decimal="comma"), Way("to keep the answers as they are", decimal="point")],
            )
    return [list(map(_with_point, accepted)) for accepted in by_row] if mark == "comma" else by_row


def _with_point(answer: str) -> str:
    if not (match := WITH_COMMA.fullmatch(answer)):
        return answer
    return re.sub(r"[.\s]", "", match[1]).replace(",", ".") + match[2]


def with_minus_signs(by_row: list[Accepted]) -> list[Accepted]:
    """Among plain numbers, ($500.00) is how accounts write -$500.00."""
    others = [answer for accepted in by_row for answer in accepted if not IN_BRACKETS.fullmatch(answer)]
    has_brackets = len(others) < sum(map(len, by_row))
    if not (has_brackets and others and all(map(gold_number, others))):
        return by_row
    return [[_with_minus(answer) for answer in accepted] for accepted in by_row]


def _with_minus(answer: str) -> str:
    match = IN_BRACKETS.fullmatch(answer)
    return f"-{match[1]}{match[2]}" if match else answer
