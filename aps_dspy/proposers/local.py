"""Train the local classifier, where the answers are a closed set and it can stand in for the program."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args

import dspy
import numpy as np
from pydantic import JsonValue

from aps_dspy.answers.certainty import CONFIDENCE
from aps_dspy.answers.closed_set import MOST_CLASSES, is_closed
from aps_dspy.answers.reader import WORKING, decided
from aps_dspy.base.note import Note, NoteKind
from aps_dspy.base.statistics import estimated_lead
from aps_dspy.inputs.view import inputs_of, labels_of, outputs_of
from aps_dspy.proposers.examples import as_json
from aps_dspy.proposers.kinds import Proposer, VariantKind
from aps_dspy.proposers.task import Task, allowed_values, one_answer
from aps_dspy.variants.classifier import Classifier, typed
from aps_dspy.variants.student import output_types
from aps_dspy.variants.variant import LOCAL, ORIGINAL, Variant

MOST_EXAMPLES = 20_000  # Each adds about a kilobyte to the file, and time to every answer.


class _UnsuitedError(Exception):
    """Says why no classifier can stand in."""


@dataclass(frozen=True)
class LocalClassifier(VariantKind):
    """It learns from all the training examples. It waits to see what the program's predictions look like.

    Attributes:
        insisted: The user asked for it. So it is tried on rare answers too, and leaves other outputs empty.
    """

    waits = True
    insisted: bool

    def placeholders(self, base: Variant) -> list[Variant]:
        return [LOCAL]

    def make(self, proposer: Proposer) -> list[Variant]:
        cells = (cell for row in proposer.runs for cell in row if cell.variant == ORIGINAL and not cell.error)
        predictions = [cell.prediction for cell in cells]
        try:
            classifier = self._trained(proposer.task, predictions, proposer.database.encoder)
        except _UnsuitedError as reason:
            kind: NoteKind = "caveat" if self.insisted else "routine"
            proposer.notes.append(Note(f"No local classifier answers, since {reason}.", kind))
            return []
        proposer.bindings = proposer.bindings.with_classifier(classifier)
        return [LOCAL]

    def _trained(self, task: Task, predictions: Sequence[Any], encoder: str) -> Classifier:
        if not predictions or any(type(prediction) is not dspy.Prediction for prediction in predictions):
            raise _UnsuitedError("the original did not return plain predictions to imitate")
        types, shown = output_types(task.student), outputs_of(predictions[0])
        distinct = {task.groups.group_id(example): example for example in reversed(task.trainset)}
        examples, outputs = {}, []
        for name, example in list(distinct.items())[::-1][:MOST_EXAMPLES]:
            if gold := _gold_outputs(example, shown, types, task.reader.whole):
                examples[name] = example
                outputs.append(json.dumps(gold, sort_keys=True))
        names, labels = np.unique(outputs, return_inverse=True)
        is_declared = declares_classes(task) and 1 < len(names) <= MOST_CLASSES
        if not (is_closed(outputs) or is_declared or (self.insisted and 1 < len(names) <= MOST_CLASSES)):
            raise _UnsuitedError("the examples' answers are no closed set")

        sure = _full_confidence(predictions)
        classes = [self._with_other_outputs(json.loads(name), shown, sure) for name in names]
        inputs = inputs_of(task.trainset[0])
        votes = [task.reader.read(_checked(fields, shown, types), inputs) for fields in classes]
        texts = {name: task.bindings.view.text(inputs_of(example)) for name, example in examples.items()}
        classifier = Classifier.trained(texts, labels, encoder, classes=classes, votes=votes, sure=sure)

        guesses = np.array([chances[0][0] if chances else -1 for chances in classifier.held_out.values()])
        commonest = np.bincount(labels).argmax()
        if estimated_lead(1.0 * (guesses == labels), 1.0 * (labels == commonest)) <= 0:
            raise _UnsuitedError("it does no better than always giving the commonest answer")
        return classifier

    def _with_other_outputs(
        self, gold: dict[str, JsonValue], shown: dict[str, Any], sure: float | None
    ) -> dict[str, JsonValue]:
        """Reasoning stays empty."""
        fields: dict[str, JsonValue] = {}
        for name, value in shown.items():
            if name in gold or (name == CONFIDENCE and sure):
                fields[name] = gold.get(name, sure)
            elif isinstance(value, str | dspy.Reasoning | None) and (name in WORKING or self.insisted):
                fields[name] = ""
            else:
                raise _UnsuitedError(f"it could not write the output {name!r}")
        return fields


def has_closed_answers(task: Task) -> bool:
    """Whether the signature declares the classes, or the gold answers keep repeating."""
    compared = [name for name in task.reader.labelled if name in task.description.outputs]
    labels = (labels_of(example) for example in task.trainset[:MOST_EXAMPLES])
    answers = [repr([gold.get(name) for name in compared] or gold) for gold in labels]
    return is_closed(answers) or declares_classes(task)


def declares_classes(task: Task) -> bool:
    """Whether each result is a `Literal`, an `Enum` or a `bool`."""
    fields = task.description.declared.output_fields if task.description.declared else {}
    results = [field.annotation for name, field in fields.items() if name not in (*WORKING, CONFIDENCE)]
    return bool(results) and all(kind is bool or allowed_values(kind) for kind in results)


def _gold_outputs(
    example: dspy.Example, shown: dict[str, Any], types: dict[str, Any], are_its_own: bool
) -> dict[str, JsonValue]:
    """Under the prediction's names. Nothing if an answer is missing, or is not of its output's type.

    A blank is an answer only where the labels `are_its_own`, which the original gave.
    """
    labels, results = labels_of(example), [name for name in shown if name not in (*WORKING, CONFIDENCE)]
    if len(labels) == 1 and not labels.keys() & shown.keys():
        labels = dict(zip(results[-1:], labels.values(), strict=False))
    gold = {name: one_answer(labels[name], types.get(name)) for name in results if name in labels}
    if not (are_its_own or all(str(value).strip() for value in gold.values())):
        return {}
    if any(
        value is None and NoneType not in get_args(types.get(name, str | None))
        for name, value in gold.items()
    ):
        return {}
    try:
        return as_json(typed(as_json({name: decided(value) for name, value in gold.items()}), types))
    except (TypeError, ValueError):
        return {}


def _full_confidence(predictions: Sequence[dspy.Prediction]) -> float | None:
    """The top of the scale of the program's `confidence`, if it is a probability or a percentage."""
    said = [prediction.get(CONFIDENCE) for prediction in predictions]
    try:
        most = max(float(value) for value in said)
    except (TypeError, ValueError):
        return None
    if all(isinstance(value, int) for value in said):
        return 100 if 10 < most <= 100 else None
    return 1.0 if most <= 1 else 100.0 if 10 < most <= 100 else None


def _checked(fields: dict[str, JsonValue], shown: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    """The typed fields, if they are of the types that the program really returns."""
    try:
        values = typed(fields, types)
    except ValueError:
        raise _UnsuitedError("it could not write outputs of the declared types") from None
    for name, value in values.items():
        if None not in (shown[name], value) and type(value) is not type(shown[name]):
            raise _UnsuitedError(f"the examples' {name!r} is not a {type(shown[name]).__name__}")
    return values
