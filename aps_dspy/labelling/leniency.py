"""Learn which differences a metric ignores, by having it score gold answers that are written another way.

Votes must agree where the metric sees one answer, and only there. But a loaded selector has no metric, and a
served input no gold answer. So the compile finds out once, and the selector keeps the result. A metric's
calls to a `dspy.LM` are held back. Those to a client of its own can't be, and are really made.
"""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from functools import cached_property
from itertools import islice
from typing import Any

import dspy
from pydantic import BaseModel, TypeAdapter

from aps_dspy.answers.agreement import (
    CASE,
    DIFFERENCES,
    ITEMS,
    MARKUP,
    Agreement,
    Change,
    DifferenceKind,
    spoiled,
)
from aps_dspy.answers.reader import DECISIONS, EXTRACTORS, WORKING, AnswerReader, plain
from aps_dspy.answers.text import as_text
from aps_dspy.dspy_internals import Score
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.labelling.probe import References, without_lm
from aps_dspy.variants.student import output_names

SEARCHED = 200  # Examples among which those are sought that a rewrite applies to.
TRIED = 3  # Examples for each rewrite.
MOST_PARTS = 40

Path = tuple[str, ...]  # From an output's name down to a part of it.
Ignored = dict[Path, dict[str, bool]]  # Whether each difference that could be tried there is ignored.


def with_agreement(
    reader: AnswerReader, metric: Metric, student: dspy.Module, examples: Sequence[dspy.Example]
) -> AnswerReader:
    """The reader, with what `metric` was seen to ignore. It makes no LM call."""
    if reader.extractor in EXTRACTORS.values():  # These give each answer one spelling already.
        return reader
    # Case and markup are an extractor's own business. Otherwise markup is ignored unless seen to count.
    names = [name for name in DIFFERENCES if not (reader.extractor and name in (CASE, MARKUP))]
    assumed = () if reader.extractor else (MARKUP,)
    ignored_at: Ignored = {}
    if not References.of(metric).uses_threads:  # Its calls there would really be sent.
        ignored_at = _ignored_at(
            _gold_predictions(adapted(metric), reader, student, examples[:SEARCHED]), names
        )
    return dataclasses.replace(reader, agreement=_agreement(ignored_at, assumed))


@dataclasses.dataclass
class GoldPrediction:
    """An example, and the outputs of a prediction that should be right."""

    metric: Metric
    example: dspy.Example
    outputs: dict[str, Any]
    _changes: dict[tuple[Path, Change], "GoldPrediction"] = dataclasses.field(default_factory=dict)

    @cached_property
    def parts(self) -> dict[Path, list[Any]]:
        """The texts and lists in the outputs."""
        found: dict[Path, list[Any]] = {}
        for path, part in _parts(plain(self.outputs)):
            found.setdefault(path, []).append(part)
        return found

    @cached_property
    def score(self) -> float | None:
        """None if the metric asks an LM. An answer that makes it raise is below every other."""
        try:
            example, prediction = deepcopy(self.example), dspy.Prediction(**deepcopy(self.outputs))
            return without_lm(lambda: float(self.metric(example, prediction)))
        except Exception:
            return -math.inf

    def changed(self, path: Path, kind: type, change: Change) -> "GoldPrediction":
        """Each is kept, so that the metric scores it once."""
        if (path, change) not in self._changes:
            outputs = _changed(self.outputs, path, kind, change)
            self._changes[path, change] = GoldPrediction(self.metric, self.example, outputs)
        return self._changes[path, change]

    def is_altered_by(self, path: Path, kind: type, change: Change) -> bool:
        return any(type(part) is kind and change(part) != part for part in self.parts.get(path, ()))

    def is_scored_on(self, path: Path, kind: type) -> bool:
        """Whether a wrong answer there scores less. Otherwise equal scores would show nothing."""
        if self.score is None:
            return False
        wrong = self.changed(path, kind, spoiled if kind is str else _emptied).score
        return wrong is None or wrong < self.score


def _ignored_at(predictions: Sequence[GoldPrediction], names: Sequence[str]) -> Ignored:
    paths = Counter(path for right in predictions for path in right.parts)
    ignored_at: Ignored = {}
    for path, _ in paths.most_common(MOST_PARTS):
        for name in names:
            alike = _scores_alike(predictions, path, DIFFERENCES[name])
            if (first := next(alike, None)) is not None:
                ignored_at.setdefault(path, {})[name] = first and all(alike)
    return ignored_at


def _scores_alike(
    predictions: Sequence[GoldPrediction], path: Path, difference: DifferenceKind
) -> Iterator[bool]:
    """For each pair of answers that differ only so, and that the metric could be asked about."""
    kind = difference.of
    for change in (difference.fold, *difference.rewrites):
        for right in islice((t for t in predictions if t.is_altered_by(path, kind, change)), TRIED):
            if not right.is_scored_on(path, kind):
                continue
            starts = [right]
            if difference.add_wrong_item:
                starts.append(right.changed(path, kind, difference.add_wrong_item))
            for start in starts:
                before, after = start.score, start.changed(path, kind, change).score
                if before is None or after is None:
                    break
                yield math.isclose(before, after)


def _agreement(ignored_at: Ignored, around: tuple[str, ...]) -> Agreement:
    """A difference that wasn't tried here follows the parts that tried it, or else the value around."""
    ignored = []
    for name in DIFFERENCES:
        tried = {path: found[name] for path, found in ignored_at.items() if name in found}
        if tried.get((), all(tried.values()) if tried else name in around):
            ignored.append(name)
    usual = Agreement(ignored=tuple(ignored))
    parts = {}
    for part in dict.fromkeys(path[0] for path in ignored_at if path):
        within = {path[1:]: found for path, found in ignored_at.items() if path[:1] == (part,)}
        if (own := _agreement(within, usual.ignored)) != usual:
            parts[part] = own
    return Agreement(ignored=usual.ignored, parts=parts)


def _gold_predictions(
    metric: Metric, reader: AnswerReader, student: dspy.Module, examples: Sequence[dspy.Example]
) -> list[GoldPrediction]:
    """A gold answer may not have the form of a prediction, so this takes the form that scores best."""
    fields = {name: f for p in student.predictors() for name, f in p.signature.output_fields.items()}
    outputs = output_names(student)
    answer = reader.field or next((name for name in reversed(outputs) if name not in WORKING), "answer")

    def right(example: dspy.Example, write: Callable[[Any, Any], Any]) -> GoldPrediction:
        gold = dict(example.labels().items())
        if len(gold) == 1 and not gold.keys() & set(outputs):
            gold[answer] = gold.popitem()[1]
        given = {name: "" for name in outputs if name in WORKING}
        for name, value in gold.items():
            given[name] = value
            with suppress(Exception):  # It is no output, or no value of the output's type.
                given[name] = write(value, fields[name].annotation)
        return GoldPrediction(metric, example, given)

    forms: list[list[GoldPrediction]] = []
    for write in (_as_declared, _as_it_is, _as_first_accepted, _as_joined):
        form = [right(example, write) for example in examples]
        if all(repr([t.outputs for t in form]) != repr([t.outputs for t in other]) for other in forms):
            forms.append(form)
    if len(forms) == 1:
        return forms[0]
    return max(forms, key=lambda form: sum(right.score or 0 for right in form[:TRIED]))


def _as_declared(gold: Any, annotation: Any) -> Any:
    if annotation is str:
        return json.dumps(gold, ensure_ascii=False) if isinstance(gold, list | dict) else as_text(gold)
    if isinstance(annotation, type) and issubclass(annotation, DECISIONS) and not isinstance(gold, DECISIONS):
        level = {"level": round(gold)} if issubclass(annotation, Score) else {}
        gold = {"value": gold, "confidence": 1, **level}
    return TypeAdapter(annotation).validate_python(deepcopy(gold))


def _as_it_is(gold: Any, annotation: Any) -> Any:
    """For a program that turns its predictor's output into something else."""
    return gold


def _as_first_accepted(gold: Any, annotation: Any) -> Any:
    return _as_declared(gold[0] if isinstance(gold, list) and annotation is str else gold, annotation)


def _as_joined(gold: Any, annotation: Any) -> Any:
    is_listed = isinstance(gold, list | set | tuple) and annotation is str
    return _as_declared(", ".join(map(str, gold)) if is_listed else gold, annotation)


def _emptied(items: list[Any]) -> list[Any]:
    return []


def _parts(data: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if type(data) in (str, list):
        yield path, data
    if isinstance(data, dict):
        for name, part in data.items():
            yield from _parts(part, (*path, name))
    elif isinstance(data, list):
        for item in data:
            yield from _parts(item, (*path, ITEMS))


def _changed(value: Any, path: Path, kind: type, change: Change) -> Any:
    """A copy, of the same types, in which each text or list at `path` is changed."""
    is_listed = type(value) in (list, tuple, set, frozenset)
    if not path:
        if kind is list:
            return type(value)(change(list(value))) if is_listed else value
        return change(value) if type(value) is str else value
    name, rest = path[0], path[1:]
    if is_listed:
        return type(value)(_changed(item, rest, kind, change) for item in value) if name == ITEMS else value
    if isinstance(value, dict):
        return {key: _changed(v, rest, kind, change) if str(key) == name else v for key, v in value.items()}
    if (isinstance(value, BaseModel) or dataclasses.is_dataclass(value)) and hasattr(value, name):
        value = copy(value)
        object.__setattr__(value, name, _changed(getattr(value, name), rest, kind, change))
    return value
