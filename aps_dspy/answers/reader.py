"""What a prediction votes for: two predictions agree when their keys are equal."""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

import dspy
from pydantic import BaseModel

from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.expression import extract_math
from aps_dspy.answers.fields import as_text
from aps_dspy.answers.label import extract_label
from aps_dspy.answers.markup import unwrapped
from aps_dspy.answers.number import extract_number
from aps_dspy.answers.sets import extract_set
from aps_dspy.answers.text import extract_text
from aps_dspy.answers.thoughts import without_thoughts
from aps_dspy.base.errors import APSError

Extractor = Callable[..., Any]

# The extractors that a saved selector may name. A file holds such a name, never code.
EXTRACTORS: dict[str, Extractor] = {
    "extract_choice": extract_choice,
    "extract_label": extract_label,
    "extract_math": extract_math,
    "extract_number": extract_number,
    "extract_set": extract_set,
    "extract_text": extract_text,
    "folded_text": extract_text,  # Its name in files of version 1.
}

# Leading zeros mark a code, such as 007, which is not the number 7.
LABEL_CHARACTERS = 100
NUMBER = re.compile(
    r"[-+]?(?!0\d)(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII
)
# Output fields that show how a program reached its answer.
WORKING = {"history", "logprobs", "plan", "rationale", "reasoning", "termination_reason", "trajectory"}


@dataclass(frozen=True)
class AnswerReader:
    """Reads a prediction's vote from `field`, or else from the fields that the training set labels."""

    field: str | None = None
    labelled: tuple[str, ...] = ()
    extractor: Extractor | None = None

    def read(self, prediction: Any, inputs: Mapping[str, Any]) -> str | None:
        """The prediction's vote, or None if it abstains. Thoughts never count."""
        value = self.answer(prediction)
        if type(value) is str and len(value) <= LABEL_CHARACTERS and not self.extractor:
            return _vote_of_label(value)
        if value is None or not self.extractor:
            return vote_key(bare(value))
        if self.extractor in EXTRACTORS.values():  # These read any text, and remove thoughts themselves.
            value = as_text(value)
        elif isinstance(value, int | float):
            value = vote_key(value)
        elif isinstance(value, str) and not isinstance(value, Enum):
            value = without_thoughts(value)
            if not value:
                return None
        context = {name: inputs[name] for name in self._wanted_inputs if name in inputs}
        return vote_key(self.extractor(value, **context))

    def answer(self, prediction: Any) -> Any:
        """The value that the vote is read from, as the program returned it."""
        if not isinstance(prediction, Mapping | dspy.Example):
            return prediction
        names = list(prediction.keys())
        if self.field:
            if self.field not in names:
                raise APSError(f"vote_field is {self.field!r}, but the prediction has: {', '.join(names)}.")
            return prediction[self.field]
        results = [name for name in names if name not in WORKING] or names
        labelled = [name for name in results if name in self.labelled]
        if "answer" in (labelled or results):
            return prediction["answer"]
        if len(labelled) > 1 and not self.extractor:
            return {name: vote_key(bare(prediction[name])) for name in labelled}
        return prediction[(labelled or results)[-1]] if names else None

    @cached_property
    def _wanted_inputs(self) -> list[str]:
        """An extractor such as `extract_choice(reply, options)` is given the inputs that it names."""
        if not inspect.isfunction(self.extractor):
            return []
        return list(inspect.signature(self.extractor).parameters)[1:]


def vote_key(value: Any) -> str | None:
    """Numbers compare by value, other text after trimming and structures by equality. None abstains."""
    if isinstance(value, Enum):
        return vote_key(value.value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str | int | float | Decimal):
        text = str(value).strip()
        return _by_value(text) if NUMBER.fullmatch(text) else text or None
    return json.dumps(_plain(value), sort_keys=True, ensure_ascii=False, default=str)


def bare(value: Any) -> Any:
    """Text without thoughts and the markup around it. Any other value is left as it is."""
    is_text = isinstance(value, str) and not isinstance(value, Enum)
    return unwrapped(without_thoughts(value)) if is_text else value


@lru_cache(maxsize=4096)  # Short answers repeat.
def _vote_of_label(text: str) -> str | None:
    return vote_key(bare(text))


def _by_value(number: str) -> str:
    digits = f"{Decimal(number.replace(',', '')):zf}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _plain(value: Any) -> Any:
    """A structure as JSON data, in which equal values look the same."""
    if isinstance(value, BaseModel):
        return _plain(dict(value))
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if hasattr(value, "items"):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
