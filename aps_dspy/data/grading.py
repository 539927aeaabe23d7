"""Choose the metric that fits a file's answers, and try it on them before any call is paid for."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from string import ascii_uppercase
from typing import Any, Literal

import dspy

import aps_dspy.answers
from aps_dspy.answers import extract_number, gold_number
from aps_dspy.answers.text import folded
from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import SAMPLE_ROWS, structure_in
from aps_dspy.data.choosing import ChosenColumns
from aps_dspy.data.columns import CLASSES, Ambiguity, Way, may_be_input, name_words
from aps_dspy.data.finder import listed
from aps_dspy.data.multiple_choice import LETTER
from aps_dspy.inputs.view import input_id

RULES = {
    "number": "the reply's final number must equal the answer",
    "math": "the reply's final expression must be equivalent to the answer",
    "choice": "the reply must pick the right option, by its letter or its text",
    "label": "the reply must state the right label",
    "set": "the reply must list every item of the answer and no other, in any order",
    "text": "the whole reply must be the answer, apart from case, spacing and markup",
}
METRICS = (*RULES, "synthetic")

MOST_LABELS = 100
MOST_LABEL_WORDS = 6
FEW_LABELS = 12  # So few make a closed set in a column with a name such as `category`, even if none repeats.
UNSEEN_LABEL_SHARE = 0.1  # The most that a closed set may leave uncovered.
MOST_TEXT_WORDS = 20  # No reply repeats a longer answer word for word.
OPTION_CHECKS = 50  # The examples on which every other option is tried too.
PAIRS = (("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"))

TEX = re.compile(r"\\[a-zA-Z]{2,}|\$[^$\s][^$]*[^$\s]\$|\$[a-zA-Z]\$")
EXPRESSION = re.compile(r"\\[a-zA-Z]{2,}|[\w)]\^[\w({-]|[√π]|\bsqrt\(")
NAME_OR_SENTENCE = re.compile(r"\d+ [A-Z][a-z]{2}.*|(?!.*####)(?:\S+\s+){3}.*\.", re.DOTALL)
ZERO_PADDED = re.compile(r"0\d+")
CODE_NAMES = {"code", "zip", "zipcode", "postcode", "id", "phone", "pin", "sku"}


Use = Literal["training", "testing", "answering"]


def built_in(name: str) -> Callable[..., Any]:
    """The metric for one of `METRICS`."""
    if name == "synthetic":
        from aps_dspy.data.synthetic import synthetic_match

        return synthetic_match
    return getattr(aps_dspy.answers, f"{name}_match")


def accepted(example: dspy.Example) -> list[str]:
    """The example's right answers, of which there may be none."""
    answer = example.get("answer")
    return answer if isinstance(answer, list) else [answer] if answer else []


def labels_in(examples: Sequence[dspy.Example]) -> list[str]:
    """The distinct answers in their commonest spellings, in an order that the rows' order does not change."""
    counts = Counter(answer for example in examples for answer in accepted(example))
    spellings = {folded(answer): answer for answer in sorted(counts, key=lambda a: (counts[a], a))}
    pair = next((pair for pair in PAIRS if spellings.keys() < set(pair)), ())
    return sorted(({label: label for label in pair} | spellings).values(), key=folded)


def labels_of_sets(examples: Sequence[dspy.Example], columns: ChosenColumns) -> list[str]:
    """The items of answers that are sets, if new inputs will have the same ones. Else none."""
    distinct = {input_id(example): accepted(example) for example in examples}.values()
    counts = Counter(folded(item) for items in distinct for item in items)
    is_closed = _are_few(counts, name_words(columns.answer or ""))
    return labels_in(examples) if is_closed and "options" not in examples[0] else []


def metric_for(
    examples: Sequence[dspy.Example], columns: ChosenColumns, explained: bool, as_typed: bool
) -> str:
    """The name of the metric that the answers call for. If they could call for two, the user is asked.

    `explained` says that the model has an instruction, which may tell it what class numbers mean.
    """
    examples = [example for example in examples if accepted(example)]
    if "options" in examples[0]:
        return "choice"
    answers = [accepted(example)[0] for example in examples]
    if as_typed and all(isinstance(structure_in(answer), list | dict) for answer in answers):
        return "text"
    column = name_words(columns.answer or "")
    unused = tuple(filter(may_be_input, columns.ignored))
    if unused and all(map(LETTER.fullmatch, answers)) and not _are_truth_values(answers):
        raise Ambiguity(
            "The answers are letters, but no options were found. "
            f"The columns to choose from (--options) are {listed(unused)}.",
            [
                Way("if those are the options", options=unused),
                Way("if the letters are classes", metric="label"),
            ],
        )
    if _are_class_numbers(examples, answers, column):
        if explained:
            return "label"
        raise _about_class_numbers(answers, columns)
    others = [answer for answer in answers if gold_number(answer) is None]
    is_mathematics = 2 * sum(bool(TEX.search(example.question)) for example in examples) > len(examples)
    if _are_named_classes(examples, answers, column):
        return "label"
    if not others:
        _refuse_numbers_in_words(answers)
        return _number_or_code(answers, column, is_mathematics)
    if 10 * sum(bool(EXPRESSION.search(answer)) for answer in others) > len(others):
        return "math"
    are_mostly_numbers = 2 * len(others) <= len(answers)
    if (column & CLASSES or not are_mostly_numbers) and _is_closed_set(examples, column):
        return "label"
    if are_mostly_numbers and is_mathematics:
        return "math"
    if are_mostly_numbers:
        raise Ambiguity(
            f"{len(answers) - len(others):,} of the {len(answers):,} answers are numbers, but "
            f"{others[0]!r:.60} is not.",
            [
                Way("to leave such rows out", metric="number"),
                Way("for expressions", metric="math"),
                Way("to compare whole replies", metric="text"),
            ],
        )
    if (words := median(len(answer.split()) for answer in answers)) > MOST_TEXT_WORDS:
        raise Ambiguity(
            f"The answers in {columns.answer!r} have about {words:.0f} words, and no reply will repeat them "
            "exactly. They need a metric of your own (--metric module:name), or a shorter column (--answer).",
            [Way("if each ends on a number", metric="number"), Way("to compare them even so", metric="text")],
        )
    _refuse_numbers_in_words(answers)
    return "text"


def gradable(
    source: str, examples: Sequence[dspy.Example], metric: str, use: Use, is_users_choice: bool
) -> tuple[list[int], list[str]]:
    """Tries a built-in metric on each gold answer, which must match itself and no other option.

    Returns the places of the examples to use, and a note on any that can't be graded. Training leaves those
    out. Testing keeps the ones that have an answer, so that no score is flattered, and answering keeps all.
    """
    faults = _faults(examples, metric)
    if not faults:
        return list(range(len(examples))), []
    unmatched = [place for place in faults if accepted(examples[place])]
    first = (unmatched or list(faults))[0]
    problem = (
        f"{len(faults):,} of {len(examples):,} rows can't be graded. In row {first + 1}, {faults[first]}"
    )
    if len(faults) == len(examples) or 2 * len(unmatched) > len(examples):
        raise APSError(f"In {source}, {problem}. It needs another metric or column (--metric, --answer).")
    if unmatched and use == "training" and not is_users_choice:
        raise Ambiguity(f"In {source}, {problem}.", [Way("to leave them out", metric=metric)])
    left_out = {"training": set(faults), "testing": faults.keys() - unmatched, "answering": set()}[use]
    fate = "They are left out" if len(left_out) == len(faults) else "Those that are run count as wrong"
    return [place for place in range(len(examples)) if place not in left_out], [f"{problem}. {fate}."]


def _faults(examples: Sequence[dspy.Example], metric: str) -> dict[int, str]:
    """Why the metric fails, by the place of each example where it does. A repeated answer is tried once."""
    keys = [_case(example, metric) for example in examples]
    distinct = dict(zip(keys, examples, strict=True))
    reasons = {
        key: _fault(example, metric, try_others=number < OPTION_CHECKS)
        for number, (key, example) in enumerate(distinct.items())
    }
    return {place: reasons[key] for place, key in enumerate(keys) if reasons[key]}


def _case(example: dspy.Example, metric: str) -> str:
    """What the grading of a gold answer depends on. A bare letter is read without the options' texts."""
    replies = [_as_reply(answer, metric) for answer in accepted(example)]
    options = example.get("options") or []
    return repr((replies, len(options) if set(replies) <= set(ascii_uppercase) else options))


def _as_reply(answer: str, metric: str) -> str:
    """What a model that knew the answer would say. GSM8K's worked solutions end on "#### 18"."""
    if metric == "math" and "\\boxed" not in answer:
        return f"\\boxed{{{answer}}}"
    return answer.rpartition("####")[2].strip() if metric == "number" else answer


def _fault(example: dspy.Example, metric: str, try_others: bool) -> str:
    def passes(reply: str) -> bool:
        return bool(built_in(metric)(example, dspy.Prediction(answer=reply)))

    answers = accepted(example)
    if not answers:
        return "it has no answer"
    if not any(passes(_as_reply(answer, metric)) for answer in answers):
        return f"the {metric} metric can't match its answer {answers[0]!r:.60}"
    if metric == "choice" and try_others:
        letters = ascii_uppercase[: len(example.get("options") or "")]
        right = [letter for letter in letters if passes(f"The answer is ({letter}).")]
        if letters and not 1 <= len(right) <= len(answers):
            return f"its answer {answers[0]!r:.60} matches {len(right)} of its options"
    return ""


def _are_class_numbers(examples: Sequence[dspy.Example], answers: list[str], column: set[str]) -> bool:
    """Whether the answers may be numbers that stand for classes, and tell the model nothing."""
    if not all(re.fullmatch(r"-1|\d{1,9}", answer) for answer in answers):
        return False
    numbers = set(map(int, answers)) - {-1}
    repeat = len(answers) >= 2 * len(numbers)
    if column.isdisjoint(CLASSES):  # A flag such as is_duplicate.
        return numbers == {0, 1} and repeat and "answer" not in column
    if numbers <= {0, 1} or (repeat and min(numbers) <= 1 and max(numbers) <= len(numbers)):
        return True
    # Any answer may be called a label. Under a name such as `category`, codes are classes for certain.
    return column & CLASSES == {"label"} and len(answers) > len(numbers) and _is_closed_set(examples, column)


def _about_class_numbers(answers: list[str], columns: ChosenColumns) -> Ambiguity:
    count = len(set(answers) - {"-1"})
    names = ("negative", "positive") if count <= 2 else tuple(f"name_{number}" for number in range(count))
    return Ambiguity(
        f"The answers in {columns.answer!r} seem to be the numbers of classes, which mean nothing to the "
        "model unless they are named, or explained (--instruction).",
        [
            Way("with your own names for the classes in order", labels=names),
            Way("to send the numbers as the classes", metric="label"),
            Way("if they are quantities", metric="number"),
        ],
    )


def _are_truth_values(answers: Iterable[str]) -> bool:
    spellings = set(map(folded, answers))
    return any(spellings <= set(pair) for pair in PAIRS)


def _are_named_classes(examples: Sequence[dspy.Example], answers: list[str], column: set[str]) -> bool:
    """Whether the answers are classes though they hold numbers, as "2 stars" and the account 4000 do."""
    are_bare = all(re.fullmatch(r"[-\d.,]+", answer) for answer in answers)
    names = CLASSES - {"label"} if are_bare else CLASSES  # Any answer may be called a label.
    return bool(column & names) and 2 * len(set(answers)) <= len(answers) and _is_closed_set(examples, column)


def _refuse_numbers_in_words(answers: list[str]) -> None:
    """The number is all of "She has 5 pens.", but only a part of "5 March" or "5 Mill Road"."""
    sample = answers[:SAMPLE_ROWS]
    worded = [answer for answer in sample if NAME_OR_SENTENCE.fullmatch(answer) and extract_number(answer)]
    if 2 * len(worded) > len(sample):
        raise Ambiguity(
            f"The answers have numbers among words, as {worded[0]!r:.60} does.",
            [Way("if only the number counts", metric="number"), Way("if all of it counts", metric="text")],
        )


def _number_or_code(answers: list[str], column: set[str], is_mathematics: bool) -> str:
    """Leading zeros may pad a number, as AIME's do, or belong to a code, such as 007."""
    padded = [answer for answer in answers if ZERO_PADDED.fullmatch(answer)]
    if not padded or is_mathematics:
        return "number"
    if column & CODE_NAMES or {answer.lstrip("0") for answer in padded} & set(answers):
        return "text"
    raise Ambiguity(
        f"The answer {padded[0]!r:.60} has a leading zero.",
        [
            Way(f"if it is the number {gold_number(padded[0])}", metric="number"),
            Way("if it is a code", metric="text"),
        ],
    )


def _is_closed_set(examples: Sequence[dspy.Example], column: set[str]) -> bool:
    """Whether each input has one answer, from a few short labels."""
    distinct = {input_id(example): accepted(example) for example in examples}.values()
    counts = Counter(folded(answer) for answers in distinct for answer in answers)
    are_single = all(len(answers) == 1 for answers in distinct)
    return _are_truth_values(counts) or (are_single and _are_few(counts, column))


def _are_few(counts: Counter[str], column: set[str]) -> bool:
    """Whether these are a few short labels that new inputs will have too.

    The share of answers that were seen only once estimates the chance of a new one (Good, 1953).
    """
    are_short = all(len(label.split()) <= MOST_LABEL_WORDS for label in counts)
    if not (are_short and 2 <= len(counts) <= MOST_LABELS):
        return False
    seen_once = sum(count == 1 for count in counts.values())
    repeat = seen_once <= UNSEEN_LABEL_SHARE * counts.total() and counts.total() >= 3 * len(counts)
    return repeat or (len(counts) <= FEW_LABELS and not column.isdisjoint(CLASSES))
