"""Which field of an example holds the gold answers, and which field of a prediction holds the reply."""

import ast
import json
import warnings
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

import dspy

from aps_dspy.base.errors import APSError

COLLECTIONS = (list, tuple, set, frozenset)
_NOT_ANSWERS = {"labels", "options", "question"}


def gold_and_reply(example: Any, prediction: Any) -> tuple[Any, Any]:
    """The example's `answer`, or else its one label, and the prediction's field that answers it."""
    name = _gold_name(example, prediction)
    if isinstance(prediction, str) or prediction is None:
        return field(example, name), prediction
    outputs = _names(prediction)
    output = next((n for n in (name, "answer") if _has(prediction, n)), outputs[-1] if outputs else name)
    return field(example, name), field(prediction, output)


def field(record: Any, name: str) -> Any:
    """A field of an example, a prediction, a dictionary or a plain object; None if it has none."""
    return record.get(name) if isinstance(record, Mapping | dspy.Example) else getattr(record, name, None)


def accepted_answers(gold: Any) -> list[str]:
    """A gold answer is one value, or a list of values of which any is right."""
    return [text for text in map(as_text, members(gold)) if text]


def members(value: Any) -> list[Any]:
    """The items of a collection, or any other value as the only one."""
    return list(value) if isinstance(value, COLLECTIONS) else [value]


def spelled_structure(text: str) -> Any:
    """The list, set or object that `text` spells in JSON or in Python. Else None."""
    if not text.startswith(("[", "{")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def as_text(value: object) -> str | None:
    """A field's value as a model would write it."""
    if isinstance(value, Enum):
        return as_text(value.value)
    if isinstance(value, float | Decimal):
        return f"{Decimal(str(value)):f}"  # str() alone would write 1e-05.
    return None if value is None else str(value)


def _gold_name(example: Any, prediction: Any) -> str:
    if _has(example, "answer"):
        return "answer"
    labels = _label_names(example)
    predicted = [name for name in labels if _has(prediction, name)]
    for candidates in (labels, predicted):
        if len(candidates) == 1:
            return candidates[0]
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
