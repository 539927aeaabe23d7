"""With no metric, the original's answers are the labels, and the score is agreement with them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import fmean, median
from typing import Any, TypeVar

import dspy

from aps_dspy.answers.certainty import CONFIDENCE
from aps_dspy.answers.reader import WORKING, AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.inputs.view import inputs_of, labels_of
from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.runner import Runner
from aps_dspy.outcomes.outcome import Status
from aps_dspy.proposers.task import Task
from aps_dspy.variants.student import output_names
from aps_dspy.variants.variant import ORIGINAL

# Free text is told from these first answers: they are of several words, and hardly ever repeat.
FIRST_ANSWERS, LEAST_WORDS, SEEN_ONCE = 60, 3, 0.95
PLACEHOLDER = "a label"

FREE_TEXT = (
    "The program's {name!r} is free text, on which two runs seldom agree. Give APS a metric, or name an "
    "output to compare with vote_field, or an extractor that reads the answer out of it."
)

Work = TypeVar("Work", bound=Task)


@dataclass(frozen=True)
class SameAnswer:
    """The metric where there is none: whether every label of the example is what the prediction votes for."""

    reader: AnswerReader
    __name__ = "agreement with the original"

    def __call__(self, example: dspy.Example, prediction: Any, trace: Any = None) -> bool:
        inputs, labels = inputs_of(example), labels_of(example)
        readers = {name: replace(self.reader, field=name) for name in labels}
        if isinstance(prediction, Mapping | dspy.Example) and not labels.keys() <= set(prediction.keys()):
            return False
        return all(
            reader.read(prediction, inputs) == reader.read(labels, inputs) for reader in readers.values()
        )


def with_placeholders(task: Task, inputs: int) -> Task:
    """The task on its first inputs, with labels that stand for the answers to come."""
    labels = dict.fromkeys(_compared(output_names(task.student), task.reader), PLACEHOLDER)
    valset = [_labelled(example, labels) for example in task.valset[: inputs // 2]]
    trainset = [_labelled(example, labels) for example in task.trainset[: inputs - len(valset)]]
    return replace(task, trainset=trainset, valset=valset, reader=replace(task.reader, labelled=(*labels,)))


def with_answers(task: Work, runner: Runner) -> Work:
    """The task with the original's answers as its labels. The runner keeps those runs as the original's."""
    # If a cap ends this early, both sets have their share.
    shares = [(i / len(rows), row) for rows in (task.trainset, task.valset) for i, row in enumerate(rows)]
    examples = [example for _, example in sorted(shares, key=lambda pair: pair[0])]
    answers: dict[int, dict[str, Any]] = {}
    cells: dict[str, Cell] = {}
    for part in (examples[:FIRST_ANSWERS], examples[FIRST_ANSWERS:]):
        inputs = [_labelled(example, {}) for example in part]
        rows = runner.run(task.bindings, inputs, [[ORIGINAL]] * len(part), title="Asking the original")
        for example, (cell,) in zip(part, rows, strict=False):
            if labels := _labels_from(cell, example, task.reader):
                answers[id(example)], cells[task.groups.input_id(example)] = labels, cell
        _refuse_free_text(list(answers.values())[:FIRST_ANSWERS])

    def labelled(rows: Sequence[dspy.Example]) -> list[dspy.Example]:
        return [_labelled(example, answers[id(example)]) for example in rows if id(example) in answers]

    if not (trainset := labelled(task.trainset)):
        raise APSError("The original gave no answer that could be read, so there is nothing to agree with.")
    runner.answered, runner.reader = cells, replace(task.reader, labelled=(*labels_of(trainset[0]),))
    written = [cell.outcome.output_tokens / max(cell.outcome.calls, 1) for cell in cells.values()]
    costs = replace(task.costs, examples=trainset, reply_tokens=ceil(fmean(written)))
    return task.relabelled(trainset, valset=labelled(task.valset), reader=runner.reader, costs=costs)


def unanswered_notes(before: Task, after: Task) -> Iterator[str]:
    """Says how many inputs `with_answers` had to leave out."""
    given, kept = (len(task.trainset) + len(task.valset) for task in (before, after))
    if kept < given:
        yield (
            f"{given - kept:,} of {given:,} inputs are left out, since the original gave no answer that "
            "could be read, or the cap did not pay for one. Nothing is known of agreement on such inputs."
        )


def _compared(outputs: Collection[str], reader: AnswerReader) -> list[str]:
    results = [name for name in outputs if name not in (*WORKING, CONFIDENCE)] or list(outputs)
    return [reader.field] if reader.field else results[-1:] if reader.extractor else results


def _labelled(example: dspy.Example, labels: Mapping[str, Any]) -> dspy.Example:
    inputs = inputs_of(example)
    return dspy.Example({**labels, **inputs}).with_inputs(*inputs)


def _labels_from(cell: Cell, example: dspy.Example, reader: AnswerReader) -> dict[str, Any]:
    """Nothing if the run gave no answer. Of a longer reply, the part that the extractor reads."""
    prediction, vote = cell.prediction, cell.outcome.answer
    if cell.outcome.status not in (Status.OK, Status.CUT_OFF) or vote is None:
        return {}
    fields = prediction if isinstance(prediction, Mapping | dspy.Example) else {"answer": prediction}
    labels = {name: fields[name] for name in _compared(list(fields.keys()), reader)}
    if reader.extractor and all(isinstance(value, str) for value in labels.values()):
        extracted = dict.fromkeys(labels, vote)
        return extracted if reader.read(extracted, inputs_of(example)) == vote else labels
    return labels


def _refuse_free_text(answers: Sequence[Mapping[str, Any]]) -> None:
    for name in answers[0] if len(answers) > 1 else ():
        texts = [text for labels in answers if isinstance(text := labels.get(name), str)]
        seen_once = sum(count == 1 for count in Counter(texts).values())
        if (
            seen_once > SEEN_ONCE * len(answers)
            and median(len(text.split()) for text in texts) >= LEAST_WORDS
        ):
            raise APSError(FREE_TEXT.format(name=name))
