"""DSPy metrics that compare the answer a prediction states with the gold answer."""

from decimal import Decimal
from typing import Any

from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.number import extract_number


def number_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction states the number in `gold.answer`. No answer is never a match."""
    stated = extract_number(_reply(pred), _text(getattr(gold, "question", None)))
    return stated is not None and stated == extract_number(_text(gold.answer))


def choice_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction picks the option in `gold.answer`. No answer is never a match."""
    options = getattr(gold, "options", None)
    stated = extract_choice(_reply(pred), options)
    return stated is not None and stated == extract_choice(_text(gold.answer), options)


def text_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
) -> bool:
    """Whether the prediction is `gold.answer`, apart from case, spacing and a closing full stop."""
    stated = folded_text(_reply(pred))
    return stated is not None and stated == folded_text(_text(gold.answer))


def folded_text(reply: object) -> str | None:
    return " ".join(str(reply or "").casefold().split()).removesuffix(".") or None


# An optimizer that is given one of these metrics reads its votes with the same extractor.
number_match.extractor = extract_number  # type: ignore[attr-defined]
choice_match.extractor = extract_choice  # type: ignore[attr-defined]
text_match.extractor = folded_text  # type: ignore[attr-defined]


def _reply(pred: Any) -> str | None:
    """The prediction's `answer`, or else its last output field."""
    if hasattr(pred, "answer"):
        return _text(pred.answer)
    fields = pred.values()
    return _text(fields[-1]) if fields else None


def _text(value: object) -> str | None:
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"  # str() would write 1e-05
    return None if value is None else str(value)
