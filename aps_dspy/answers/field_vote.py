"""Merge structured answers: each field takes the value that most voters gave it.

A record is a value with named fields: a dict, a pydantic model or a dataclass. Any other value, a list
included, votes whole.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, get_args, get_origin

import dspy
from pydantic import BaseModel, RootModel, TypeAdapter
from pydantic.fields import FieldInfo

from aps_dspy.answers.agreement import Agreement
from aps_dspy.answers.reader import WORKING, AnswerReader, answer_key, part, vote_key

ABSENT = object()  # The value of a field that a record lacks. It takes part in the vote like any other.


class Merge(NamedTuple):
    """The result of a vote. Unless `is_new`, the prediction is the one at `place`, untouched."""

    place: int  # Of the voter that is nearest to the result.
    prediction: Any
    is_new: bool


@dataclasses.dataclass(frozen=True)
class FieldVote:
    """Reads and merges predictions field by field.

    Attributes:
        reader: Says which outputs vote. The others, such as reasoning, come from the nearest voter.
        outputs: The output fields of the program's predictors, whose types a merged dict must have.
    """

    reader: AnswerReader
    outputs: Mapping[str, FieldInfo]

    @classmethod
    def of(cls, reader: AnswerReader, program: dspy.Module) -> "FieldVote":
        """The vote for a program's predictions."""
        signatures = [predictor.signature for predictor in program.predictors()]
        return cls(reader, {name: field for s in signatures for name, field in s.output_fields.items()})

    def is_declared(self, last_outputs: Sequence[str]) -> bool:
        """Whether the signatures promise structured answers, before any is seen."""
        labelled = [name for name in self.reader.labelled if name in self.outputs]
        names = self._voting(dict.fromkeys([*last_outputs, *labelled]))
        types = [self.outputs[name].annotation for name in names if name in self.outputs]
        return len(names) > 1 or any(map(_may_be_record, types))

    def is_structured(self, prediction: Any) -> bool:
        """Whether it has more than one plain answer."""
        answer = self._answer(prediction)
        return len(answer) > 1 or any(_fields(value) is not None for value in answer.values())

    def read(self, prediction: Any, inputs: Mapping[str, Any] | None = None) -> str | None:
        """A key that two predictions share if they agree on every field."""
        return _key(self._answer(prediction), self.reader.agreement)

    def merge(self, predictions: Sequence[Any]) -> Merge:
        """`predictions` come best-ranked first. That one stands if the merged answer is not valid."""
        answers = [self._answer(prediction) for prediction in predictions]
        agreement = self.reader.agreement
        try:
            voted = _voted(answers, agreement)
            keys = [_key(answer, agreement) for answer in answers]
            if (key := _key(voted, agreement)) in keys:
                place = keys.index(key)
                return Merge(place, predictions[place], is_new=False)
            place = _nearest_first(answers, agreement)[0]
            self._check_dicts(voted, answers[place])
            return Merge(place, _with_outputs(predictions[place], voted), is_new=True)
        except Exception:  # The user's validators may raise anything.
            return Merge(0, predictions[0], is_new=False)

    def _answer(self, prediction: Any) -> dict[str, Any]:
        """The outputs that vote. A program may also return its one output bare."""
        if not isinstance(prediction, Mapping | dspy.Example):
            return {"": prediction}
        names = list(prediction.keys())
        return {name: prediction[name] for name in self._voting(names) if name in names}

    def _voting(self, names: Iterable[str]) -> list[str]:
        if self.reader.field:
            return [self.reader.field]
        results = [name for name in names if name not in WORKING]
        labelled = [name for name in results if name in self.reader.labelled]
        return labelled or (["answer"] if "answer" in results else results)

    def _check_dicts(self, voted: Mapping[str, Any], nearest: Mapping[str, Any]) -> None:
        """A dict has no validators of its own, but its type in the signature may."""
        for name, value in voted.items():
            if type(value) is not dict or not (field := self.outputs.get(name)):
                continue
            # The program may have changed the predictor's output into something of another type.
            if _is_valid(nearest.get(name), field) and not _is_valid(value, field):
                raise ValueError(f"the merged {name} is not of its declared type")


def _voted(values: Sequence[Any], agreement: Agreement | None) -> Any:
    """The commonest value, with a tie going to the earliest. Records of one type are merged."""
    ballots = [_key(value, agreement) if _fields(value) is None else type(value) for value in values]
    winner = Counter(ballots).most_common(1)[0][0]
    voters = [value for value, ballot in zip(values, ballots, strict=True) if ballot == winner]
    if _fields(voters[0]) is None:
        return voters[0]
    # Ties go to the voter that agrees most with the rest, so that free text suits the fields around it.
    records = [_fields(voter) or {} for voter in voters]
    order = _nearest_first(records, agreement)
    records, nearest = [records[place] for place in order], voters[order[0]]
    voted = {
        name: _voted([record.get(name, ABSENT) for record in records], part(agreement, name))
        for name in _names(records)
    }
    voted = {name: value for name, value in voted.items() if value is not ABSENT}
    return (
        nearest
        if _key(voted, agreement) == _key(records[0], agreement)
        else _rebuilt(nearest, voted, agreement)
    )


def _nearest_first(records: Sequence[Mapping[Any, Any]], agreement: Agreement | None) -> list[int]:
    """The records' places, by the number of fields on which each is outvoted."""
    outvoted = [0] * len(records)
    for name in _names(records):
        keys = [_key(record.get(name, ABSENT), part(agreement, name)) for record in records]
        votes = Counter(keys)
        for place, key in enumerate(keys):
            outvoted[place] += votes[key] < max(votes.values())
    return sorted(range(len(records)), key=outvoted.__getitem__)


def _names(records: Sequence[Mapping[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(name for record in records for name in record))


def _key(value: Any, agreement: Agreement | None) -> str | None:
    """Equal for values that agree. An empty value is a vote too: that there is nothing."""
    if value is ABSENT:
        return "\0"
    compared = _compared(value, agreement)
    return vote_key(compared) if isinstance(compared, dict) else compared


def _compared(value: Any, agreement: Agreement | None) -> Any:
    """Each field compares as a plain answer does."""
    if (fields := _fields(value)) is None:
        return answer_key(value, agreement)
    return {name: _compared(field, part(agreement, name)) for name, field in fields.items()}


def _fields(value: Any) -> dict[Any, Any] | None:
    """None for a value that is no record."""
    if not _is_record(type(value)):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return dict(value)


def _is_record(kind: type) -> bool:
    """DSPy's own types, such as code and tool calls, are single values."""
    if issubclass(kind, BaseModel):
        return not issubclass(kind, dspy.Type | RootModel)
    return kind is dict or dataclasses.is_dataclass(kind)


def _may_be_record(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, Iterable):  # A pydantic model is iterable too.
        return issubclass(kind, Mapping) or _is_record(kind)
    return dataclasses.is_dataclass(kind) or any(map(_may_be_record, get_args(annotation)))


def _rebuilt(like: Any, fields: dict[Any, Any], agreement: Agreement | None) -> Any:
    """A new record of that type. It raises if the type's validators refuse the fields, or change them."""
    record: Any
    if isinstance(like, BaseModel):
        record = like.model_validate(deepcopy(fields), by_alias=False, by_name=True)
    else:
        record = fields if isinstance(like, dict) else type(like)(**deepcopy(fields))
    # The values have been through the validators once. One that converts a unit must not do so twice.
    if _key(record, agreement) != _key(fields, agreement):
        raise ValueError("validation changed the merged fields")
    return record


def _is_valid(value: Any, field: FieldInfo) -> bool:
    try:
        TypeAdapter(field.rebuild_annotation()).validate_python(deepcopy(value))
    except Exception:
        return False
    return True


def _with_outputs(prediction: Any, outputs: dict[str, Any]) -> Any:
    if isinstance(prediction, dspy.Example):
        return prediction.copy(**outputs)
    return {**prediction, **outputs} if isinstance(prediction, Mapping) else outputs[""]
