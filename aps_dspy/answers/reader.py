"""What a prediction votes for: two predictions agree when their keys are equal."""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

import dspy
from pydantic import BaseModel

from aps_dspy.base.errors import APSError

Extractor = Callable[..., Any]

NUMBER = re.compile(
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII
)
WORKING = {"history", "logprobs", "plan", "rationale", "reasoning", "termination_reason", "trajectory"}


@dataclass(frozen=True)
class AnswerReader:
    """Reads a prediction's vote from `field`, or else from the fields that the training set labels."""

    field: str | None = None
    labelled: tuple[str, ...] = ()
    extractor: Extractor | None = None

    def read(self, prediction: Any, inputs: Mapping[str, Any]) -> str | None:
        value = self.answer(prediction)
        if self.extractor and value is not None:
            context = {name: inputs[name] for name in self._wanted_inputs if name in inputs}
            value = self.extractor(vote_key(value) if isinstance(value, int | float) else value, **context)
        return vote_key(value)

    def answer(self, prediction: Any) -> Any:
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
            return {name: vote_key(prediction[name]) for name in labelled}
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


def _by_value(number: str) -> str:
    digits = f"{Decimal(number.replace(',', '')):zf}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _plain(value: Any) -> Any:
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
