"""DSPy metrics that compare the answer a prediction states with the gold answer.

The gold answer is the example's `answer`, or else its one label. It may be a list, and then any answer in it
is right, except for `set_match`. A reply that states no answer is never right. The last three parameters of
each metric are those that DSPy's optimizers pass.
"""

from collections.abc import Mapping
from typing import Any

import dspy

from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.expression import extract_math, same_math
from aps_dspy.answers.label import extract_label, extract_set
from aps_dspy.answers.number import extract_number, stated_number
from aps_dspy.answers.numerals import same_number
from aps_dspy.answers.text import (
    COLLECTIONS,
    as_text,
    comparable,
    extract_text,
    folded,
    layers,
    members,
    spelled_structure,
)
from aps_dspy.base.errors import APSError

_NOT_ANSWERS = {"labels", "options", "question"}


def number_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction states the gold number. The example's `question` helps to find it.

    Numbers are compared by value, so "$1,260.00" is 1260 and "2/3" is 0.6666666666666666.
    """
    answers, reply = _gold_and_reply(gold, pred)
    stated = stated_number(as_text(reply), as_text(_field(gold, "question")))
    numbers = filter(None, map(stated_number, _accepted_answers(answers)))
    return stated is not None and any(same_number(number, stated) for number in numbers)


def choice_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction picks the gold option.

    Either may give the option's letter, or its text if the example has `options`.
    """
    answers, reply = _gold_and_reply(gold, pred)
    options = _field(gold, "options")
    stated = extract_choice(as_text(reply), options)
    return stated is not None and stated in (extract_choice(a, options) for a in _accepted_answers(answers))


def label_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction states the gold label, and no other of the example's `labels`.

    Make `labels` an input field, so that the model is told them and votes are read in the same way. Without
    that field the reply must be the label alone, as for `text_match`.
    """
    labels = _field(gold, "labels")
    if not labels:
        return text_match(gold, pred)
    answers, reply = _gold_and_reply(gold, pred)
    stated = extract_label(as_text(reply), labels)
    return stated is not None and folded(stated) in map(folded, _accepted_answers(answers))


def math_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    r"""Whether the prediction states an expression equal to the gold one, as math-verify judges it.

    The gold answer is LaTeX, such as \frac{\sqrt{2}}{2}, or a worked solution that ends in \boxed{...}.
    """
    answers, reply = _gold_and_reply(gold, pred)
    return any(same_math(answer, as_text(reply) or "") for answer in _accepted_answers(answers))


def text_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction is the gold text, apart from thoughts, markup, case, spacing and a full stop.

    Structures are compared by value, also as JSON. The order of a list counts, and that of keys or of a set
    doesn't.
    """
    answers, reply = _gold_and_reply(gold, pred)
    if isinstance(reply, COLLECTIONS):  # The program returns a list, so the gold list is one answer.
        whole = spelled_structure(answers) if isinstance(answers, str) else None
        answers = answers if whole is None else whole
        expected, given = (list(filter(None, map(comparable, members(side)))) for side in (answers, reply))
        is_unordered = any(isinstance(side, set | frozenset) for side in (answers, reply))
        return set(expected) == set(given) if is_unordered else expected == given
    stated = {comparable(reply), *map(comparable, layers(as_text(reply) or ""))} - {""}
    return any(comparable(answer) in stated for answer in members(answers))


def set_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction gives every gold item and no other, in any order.

    Either may be a list, its JSON, or text such as "refund, cancel". With the example's `labels` or
    `options`, they are found in a sentence too.
    """
    answers, reply = _gold_and_reply(gold, pred)
    labels, options = _field(gold, "labels"), _field(gold, "options")
    expected, stated = extract_set(answers, labels, options), extract_set(reply, labels, options)
    if expected is None or stated is None:
        return False
    # In running text, an item such as "salt and pepper" is read as two.
    return stated in (expected, extract_set(", ".join(expected), labels, options))


# An optimizer that is given one of these metrics reads its votes with the same extractor.
number_match.extractor = extract_number  # type: ignore[attr-defined]
choice_match.extractor = extract_choice  # type: ignore[attr-defined]
label_match.extractor = extract_label  # type: ignore[attr-defined]
math_match.extractor = extract_math  # type: ignore[attr-defined]
text_match.extractor = extract_text  # type: ignore[attr-defined]
set_match.extractor = extract_set  # type: ignore[attr-defined]


def _gold_and_reply(example: Any, prediction: Any) -> tuple[Any, Any]:
    """The example's `answer`, or else its one label, and the prediction's field that answers it."""
    name = _gold_name(example, prediction)
    if isinstance(prediction, str) or prediction is None:
        return _field(example, name), prediction
    outputs = _names(prediction)
    output = next((n for n in (name, "answer") if _has(prediction, n)), outputs[-1] if outputs else name)
    return _field(example, name), _field(prediction, output)


def _field(record: Any, name: str) -> Any:
    """A field of an example, a prediction, a dictionary or a plain object; None if it has none."""
    return record.get(name) if isinstance(record, Mapping | dspy.Example) else getattr(record, name, None)


def _accepted_answers(gold: Any) -> list[str]:
    """A gold answer is one value, or a list of values of which any is right."""
    return [text for text in map(as_text, members(gold)) if text]


def _gold_name(example: Any, prediction: Any) -> str:
    if _has(example, "answer"):
        return "answer"
    labels = _label_names(example)
    predicted = [name for name in labels if _has(prediction, name)]
    for names in (labels, predicted):
        if len(names) == 1:
            return names[0]
    raise APSError(
        f"The metric needs one gold answer, but the example's labels are: {', '.join(labels) or 'none'}. "
        "Name the right one `answer`, or write a metric that compares them all."
    )


def _label_names(example: Any) -> list[str]:
    try:
        names = _names(example.labels() if isinstance(example, dspy.Example) else example)
    except ValueError:  # No inputs are marked.
        names = _names(example)
    return [name for name in names if name not in _NOT_ANSWERS]


def _has(record: Any, name: str) -> bool:
    return name in record if isinstance(record, Mapping | dspy.Example) else hasattr(record, name)


def _names(record: Any) -> list[str]:
    is_keyed = isinstance(record, Mapping | dspy.Example)
    return list(record.keys() if is_keyed else getattr(record, "__dict__", ()))
