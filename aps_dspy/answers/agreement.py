"""The ways in which two answers may differ and still be the same to a metric."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import field_validator

from aps_dspy.answers.markup import unwrapped
from aps_dspy.base.values import Frozen

WRONG = "another answer"
MARKUP, CASE = "markup", "case"

# With a comma or a leading zero, which are differences of their own, it is no plain number.
_PLAIN_NUMBER = re.compile(r"[-+]?(?!0\d)(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII)
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?", re.ASCII)

ITEMS = "[]"  # The name of the part that stands for every item of a list.

Change = Callable[[Any], Any]


class DifferenceKind(NamedTuple):
    """Each function takes a value of the type `of`, and returns it as it is where it doesn't apply.

    Attributes:
        fold: Makes values equal that differ only in this way.
        rewrites: Other ways to write a value, on which a metric can be tried.
        add_wrong_item: For a difference of order. A metric of ranks minds it only if some item is wrong.
    """

    of: type
    fold: Change
    rewrites: tuple[Change, ...]
    add_wrong_item: Change | None = None


def by_value(number: str) -> str:
    """One spelling for each number."""
    digits = f"{Decimal(number.replace(',', '')):zf}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def spoiled(value: Any) -> Any:
    """A wrong answer in the form of a right one, as far as that is simple."""
    if type(value) is str:
        return "987654321" if _PLAIN_NUMBER.fullmatch(value.replace(",", "").lstrip("0") or "0") else WRONG
    if type(value) in (list, tuple):
        return type(value)(map(spoiled, value))
    if type(value) is dict:
        return {name: spoiled(part) for name, part in value.items()}
    return value + 987654321 if type(value) in (int, float) else value


def _where(pattern: re.Pattern[str], change: Change) -> Change:
    return lambda text: change(text) if pattern.fullmatch(text) else text


def _with_commas(number: str) -> str:
    return f"{Decimal(number):,f}" if _PLAIN_NUMBER.fullmatch(number) else number


def _without_repeats(items: list[Any]) -> list[Any]:
    return list({repr(item): item for item in items}.values())


def _order_in_text(separator: str) -> DifferenceKind:
    """Of a list that is written as text, such as "refund, delay", perhaps in square brackets."""

    def rearranged(arrange: Change) -> Change:
        def change(text: str) -> str:
            if separator not in text:
                return text
            inside = text[1:-1] if text.startswith("[") and text.endswith("]") else text
            joint = f"{separator} " if f"{separator} " in inside else separator
            items = arrange([item.strip() for item in inside.split(separator)])
            return text.replace(inside, joint.join(items))

        return change

    def with_wrong_item(items: list[str]) -> list[str]:
        return [*items, f'"{WRONG}"' if items[0].startswith('"') else WRONG]

    return DifferenceKind(str, rearranged(sorted), (rearranged(reversed),), rearranged(with_wrong_item))


# In the order in which they are folded. Saved selectors hold these names.
DIFFERENCES = {
    MARKUP: DifferenceKind(str, unwrapped, ("**{}**".format, '"{}"'.format)),
    "full stop": DifferenceKind(str, lambda text: text.removesuffix("."), ("{}.".format,)),
    CASE: DifferenceKind(str, str.lower, (str.upper,)),
    "thousands separators": DifferenceKind(
        str, _where(_THOUSANDS, lambda number: number.replace(",", "")), (_where(_DECIMAL, _with_commas),)
    ),
    "leading zeros": DifferenceKind(
        str,
        _where(_DECIMAL, lambda number: re.sub(r"^0+(?=\d)", "", number)),
        (_where(_DECIMAL, lambda number: re.sub(r"^(?=\d)", "0", number)),),
    ),
    "trailing zeros": DifferenceKind(
        str,
        _where(_PLAIN_NUMBER, by_value),
        (_where(_DECIMAL, lambda number: number + ("0" if "." in number else ".0")),),
    ),
    "order between commas": _order_in_text(","),
    "order between semicolons": _order_in_text(";"),
    "order between bars": _order_in_text("|"),
    "order of lines": _order_in_text("\n"),
    "repeats": DifferenceKind(list, _without_repeats, (lambda items: items + items[:1],)),
    "order": DifferenceKind(
        list,
        lambda items: sorted(items, key=repr),
        (lambda items: items[::-1], lambda items: items[1:] + items[:1]),
        lambda items: items + spoiled(items[:1]),
    ),
}


class Agreement(Frozen):
    """The differences that a metric ignores, as plain data. Answers agree if they are otherwise equal.

    Attributes:
        ignored: Names in `DIFFERENCES`. They hold for this value, and for each part that has no entry.
        parts: For a record's fields by name, and for a list's `ITEMS`.
    """

    ignored: tuple[str, ...] = ()
    parts: dict[str, "Agreement"] = {}

    def of(self, name: object) -> "Agreement":
        """That of one part."""
        return self.parts.get(str(name), Agreement(ignored=self.ignored)) if self.parts else self

    def folded(self, data: Any) -> Any:
        """JSON data in a form that is the same for answers that agree."""
        if isinstance(data, dict):
            return {name: self.of(name).folded(data[name]) for name in sorted(data)}
        if isinstance(data, list):
            data = list(map(self.of(ITEMS).folded, data))
        for difference in map(DIFFERENCES.__getitem__, self.ignored):
            if type(data) is difference.of:
                data = difference.fold(data)
        return data

    @field_validator("ignored")
    @classmethod
    def _in_folding_order(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(names) - DIFFERENCES.keys():
            raise ValueError(f"{min(unknown)!r} is no known difference")
        return tuple(name for name in DIFFERENCES if name in names)
