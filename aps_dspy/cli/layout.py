"""How the columns of a user's file become the inputs of a student."""

import json
from collections.abc import Sequence
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Frozen
from aps_dspy.data import Columns
from aps_dspy.data.columns import Hints
from aps_dspy.data.files import examples_in
from aps_dspy.data.golds import AnswerForm, DecimalMark
from aps_dspy.data.header import Table
from aps_dspy.data.names import OPTIONS, plain_name
from aps_dspy.data.options import READINGS
from aps_dspy.inputs.view import inputs_of
from aps_dspy.models.adapter import plain_request

LISTS = ("options", "labels")  # The fields that hold a list, and that the metrics read.


class Layout(Frozen):
    """How the training file was read. It is saved with a selector, so that later inputs are read alike."""

    fields: tuple[str, ...] = ()  # Of the plain student. Empty when the student is the user's own program.
    input_columns: tuple[str, ...] = ()
    option_columns: tuple[str, ...] = ()
    ignored_columns: tuple[str, ...] = ()  # Only those that the user named.
    answer_column: str | None = None
    answer_is: AnswerForm | None = None
    reading: AnswerForm | None = None  # How the answers named their options or classes.
    decimal: DecimalMark | None = None
    rows: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    labels: tuple[str, ...] = ()
    metric: str | None = None  # Never the user's own, since a file names no code to run.

    def hints(self, names: Sequence[str], output: str) -> Hints:
        """What to look for in a file, for a student with the inputs `names` and the output `output`."""
        own = tuple(name for name in names if name not in LISTS)
        columns = Columns(
            inputs=self.input_columns or own,
            answer=self.answer_column or output,
            options=self.option_columns,
            ignore=self.ignored_columns,
            labels=self.labels,
            answer_is=self.answer_is,
            decimal=self.decimal,
            rows=self.rows,
            quotes=self.quotes,
        )
        # Earlier releases kept the reading in `answer_is`.
        reading = self.reading or (self.answer_is if self.answer_is in READINGS else None)
        return Hints(columns, bool(self.input_columns) or len(own) > 1, reading, self.encoding)

    def typed_inputs(self, text: str, names: Sequence[str]) -> dict[str, Any]:
        """The student's inputs, from text or, where it has several, from a JSON object like a row."""
        labels = {"labels": list(self.labels)} if self.labels and "labels" in names else {}
        names = [name for name in names if name not in labels]
        columns = (*self.input_columns, *self.option_columns)
        row = typed_row(text)
        keys = set(map(plain_name, row))
        if columns and all(keys & {plain_name(name), plain_name(name.partition(".")[0])} for name in columns):
            chosen = Columns(self.input_columns, options=self.option_columns, answer_is="as-typed")
            read = examples_in(Table(list(row), [row]), "the input", chosen, need_answers=False)
            return inputs_of(for_student(read.examples[0], names, by_name=False)) | labels
        if len(names) == 1:
            return {names[0]: text} | labels
        if set(row) == set(names):
            return row | labels
        listed = ", ".join(columns or names)
        raise APSError(f"This program takes several fields. Give a JSON object with: {listed}.")


def typed_row(text: str) -> dict[str, Any]:
    """The JSON object that was typed, or an empty one if something else was."""
    try:
        row = json.loads(text)
    except ValueError:
        return {}
    return row if isinstance(row, dict) else {}


def plain_student(fields: Sequence[str], instruction: str = "") -> dspy.Predict:
    """One predictor that answers in free text. A single space is how DSPy spells no instruction."""
    inputs = {name: (list[str] if name in LISTS else str, dspy.InputField()) for name in fields}
    return dspy.Predict(dspy.Signature({**inputs, "answer": (str, dspy.OutputField())}, instruction or " "))


def fields_of(example: dspy.Example) -> list[str]:
    return list(example.inputs().keys())


def for_student(
    example: dspy.Example, names: Sequence[str], by_name: bool, output: str = "answer"
) -> dspy.Example:
    """The example with the inputs `names`, matched in order, or first `by_name` where that is possible.

    No text is lost: a student with one input gets all the inputs in it, and the options go with the last
    input if it has no field for them. The answer is also kept under `output`, where a user's metric looks.
    """
    texts = {name: value for name, value in inputs_of(example).items() if name not in LISTS}
    lists = {name: example[name] for name in LISTS if name in example}
    holder = next((name for name in names if name in OPTIONS), None) if "options" in lists else None
    inputs = {holder: lists["options"]} if holder else {}
    inputs |= {"labels": lists["labels"]} if "labels" in lists and "labels" in names else {}
    slots = [name for name in names if name not in inputs]
    if len(slots) == 1 and len(texts) > 1:
        texts = {slots[0]: plain_request("", texts)}
    if len(slots) != len(texts):
        how = "--options" if "options" in slots else "one --input for each, in that order"
        raise APSError(
            f"The program takes {', '.join(slots)}, and the data gives {', '.join(texts)}. Give {how}."
        )
    if by_name or set(slots) == set(texts):
        inputs |= {name: texts.pop(name) for name in slots if name in texts}
    inputs |= dict(zip([name for name in slots if name not in inputs], texts.values(), strict=True))
    if "options" in fields_of(example) and not holder:
        inputs[slots[-1]] = plain_request("", {"text": inputs[slots[-1]], "options": lists["options"]})
    labels = {name: value for name, value in example.items() if name not in fields_of(example)} | lists
    labels |= {output: labels["answer"]} if "answer" in labels else {}
    others = {name: value for name, value in labels.items() if name not in inputs}
    return dspy.Example({name: inputs[name] for name in names} | others).with_inputs(*names)
