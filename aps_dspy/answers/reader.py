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

from aps_dspy.answers.agreement import Agreement, by_value
from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.expression import extract_math
from aps_dspy.answers.label import extract_label, extract_set
from aps_dspy.answers.markup import unwrapped
from aps_dspy.answers.number import extract_number
from aps_dspy.answers.text import as_text, extract_text
from aps_dspy.answers.thoughts import without_thoughts
from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import Choice, Noul, Score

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

EMPTY = "(none)"
DECISIONS = (Choice, Noul, Score)

# Leading zeros mark a code, such as 007, which is not the number 7.
NUMBER = re.compile(
    r"[-+]?(?!0\d)(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII
)
# Output fields that show how a program reached its answer.
WORKING = {"history", "logprobs", "plan", "rationale", "reasoning", "termination_reason", "trajectory"}


@dataclass(frozen=True)
class AnswerReader:
    """Reads a prediction's vote from `field`, or else from the fields that the training set labels.

    Without an `agreement`, nothing is known of the metric, and votes compare as `vote_key` says.

    Attributes:
        counts_empty: No value is one of the task's answers, so it votes and doesn't abstain.
        whole: Every labelled field counts, even beside one that is named `answer`.
    """

    field: str | None = None
    labelled: tuple[str, ...] = ()
    extractor: Extractor | None = None
    agreement: Agreement | None = None
    counts_empty: bool = False
    whole: bool = False

    @classmethod
    def of(
        cls,
        field: str | None,
        labelled: tuple[str, ...],
        extractor: Extractor | None,
        agreement: Agreement | None = None,
    ) -> "AnswerReader":
        """For a new selector. A text or a label that has been extracted is no number: 1.10 is not 1.1."""
        is_exact = extractor in (extract_label, extract_text)
        return cls(field, labelled, extractor, Agreement() if is_exact else agreement)

    def read(self, prediction: Any, inputs: Mapping[str, Any]) -> str | None:
        """The prediction's vote, or None if it abstains. Thoughts never count."""
        names = self.voting(prediction)
        value, agreement = self.answer(prediction), part(self.agreement, names[0] if names else "")
        if len(names) > 1:  # Each field is a key already.
            return vote_key(value)
        if value is None or not self.extractor:
            key = answer_key(value, agreement)
            return EMPTY if key is None and self.counts_empty and not self.extractor else key
        if self.extractor in EXTRACTORS.values():  # These read any text, and remove thoughts themselves.
            value = as_text(decided(value))
        elif isinstance(value, int | float):
            value = vote_key(value)
        elif isinstance(value, str) and not isinstance(value, Enum):
            value = without_thoughts(value)
            if not value:
                return None
        context = {name: inputs[name] for name in self._wanted_inputs if name in inputs}
        extracted = self.extractor(value, **context)
        return answer_key(extracted, agreement) if agreement else vote_key(extracted)

    def answer(self, prediction: Any) -> Any:
        """The value that the vote is read from, as the program returned it."""
        if not isinstance(prediction, Mapping | dspy.Example):
            return prediction
        names = self.voting(prediction)
        if len(names) > 1:
            return {name: answer_key(prediction[name], part(self.agreement, name)) for name in names}
        return prediction[names[0]] if names else None

    def voting(self, prediction: Any) -> list[str]:
        """The names of the fields that the vote is read from."""
        if not isinstance(prediction, Mapping | dspy.Example):
            return []
        names = list(prediction.keys())
        if self.field:
            if self.field not in names:
                raise APSError(f"vote_field is {self.field!r}, but the prediction has: {', '.join(names)}.")
            return [self.field]
        results = [name for name in names if name not in WORKING] or names
        labelled = [name for name in results if name in self.labelled]
        if "answer" in (labelled or results) and not (self.whole and labelled):
            return ["answer"]
        return labelled if labelled and not self.extractor else (labelled or results)[-1:]

    @cached_property
    def _wanted_inputs(self) -> list[str]:
        """An extractor such as `extract_choice(reply, options)` is given the inputs that it names."""
        if not inspect.isfunction(self.extractor):
            return []
        return list(inspect.signature(self.extractor).parameters)[1:]


def answer_key(value: Any, agreement: Agreement | None) -> str | None:
    """Equal for answers that agree. None abstains."""
    if isinstance(value, Enum) and agreement:
        return answer_key(value.value, Agreement())
    if isinstance(value, Enum | Choice | Noul | Score):
        return vote_key(value)
    if not isinstance(value, str):
        return vote_key(agreement.folded(plain(value)) if agreement else value)
    text = without_thoughts(value)
    return (agreement.folded(text) or None) if agreement else vote_key(unwrapped(text))


def part(agreement: Agreement | None, name: object) -> Agreement | None:
    return agreement and agreement.of(name)


def vote_key(value: Any) -> str | None:
    """Numbers compare by value, other text after trimming and structures by equality. None abstains."""
    if isinstance(value, Choice):  # Its options all differ as text, and None may be one of them.
        return str(value.value)
    value = decided(value)
    if isinstance(value, Enum):
        return vote_key(value.value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str | int | float | Decimal):
        text = str(value).strip()
        return by_value(text) if NUMBER.fullmatch(text) else text or None
    return json.dumps(plain(value), sort_keys=True, ensure_ascii=False, default=str)


def decided(value: Any) -> Any:
    """What one of DSPy's decisions decides, without its probabilities. Any other value is left as it is.

    A score's `value` is a mean of its probabilities, which two voters never share, so its level counts.
    """
    if isinstance(value, Score) and value.level is not None:
        return value.level
    return value.value if isinstance(value, DECISIONS) else value


def plain(value: Any) -> Any:
    """A structure as JSON data, in which equal values look the same."""
    value = decided(value)
    if isinstance(value, BaseModel):
        return plain(dict(value))
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if hasattr(value, "items"):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
