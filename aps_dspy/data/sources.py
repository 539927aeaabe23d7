"""A benchmark or a file, ready to compile on: its examples, a student that takes them, and a metric."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.data import grading
from aps_dspy.data.benchmarks import BENCHMARKS, load_benchmark
from aps_dspy.data.cells import Row, json_text
from aps_dspy.data.choosing import ChosenColumns
from aps_dspy.data.columns import LISTS, OPTIONS, Columns, Layout, advising, plain_name
from aps_dspy.data.files import NO_LAYOUT, USUAL_COLUMNS, FileExamples, examples_in, read_file
from aps_dspy.data.rows import RawTable
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.view import inputs_of
from aps_dspy.models.adapter import plain_request
from aps_dspy.variants.student import input_names, output_names, signatures

MetricOrName = Callable[..., Any] | str

NAMED = (*BENCHMARKS, "synthetic")
SET_REQUEST = "Answer with all that apply, as a JSON list."
HELD_OUT_SHARE = 1 / 3


@dataclass(frozen=True, kw_only=True)
class Source:
    """Examples that are ready to run, with the student that takes them and the metric that scores them."""

    name: str
    examples: list[dspy.Example]
    student: dspy.Module
    metric: Callable[..., Any] | None = None  # None where the examples have no answers.
    layout: Layout = NO_LAYOUT
    columns: ChosenColumns = ChosenColumns()
    rows: Sequence[Row] = ()  # The user's own row for each example.
    row_numbers: Sequence[int] = ()  # Their places in the file, from 1.
    notes: Sequence[str] = ()


class Split(NamedTuple):
    """A source's training examples, and its test examples by the ids that they have in the results."""

    source: Source
    train: list[dspy.Example]
    test: dict[str, dspy.Example]


@advising
def load_source(
    name: str,
    columns: Columns = USUAL_COLUMNS,
    *,
    split: str = "train",
    encoding: str = "utf-8",
    metric: MetricOrName | None = None,
    student: dspy.Module | None = None,
    instruction: str = "",
    like: Layout | None = None,
    need_answers: bool | None = True,
) -> Source:
    """Read a file or a benchmark's `split` as `aps compile` does, and check that its answers can be graded.

    Args:
        metric: A function, or "number", "math", "choice", "label", "set" or "text". By default the answers
            decide.
        student: The examples get the names of its inputs. By default a plain one is made, with `instruction`.
        like: For test data, the `layout` of the source that the student was compiled on.
        need_answers: False is for inputs to answer. None is for training, with answers or without.

    Example:
        source = load_source("tickets.csv", Columns(answer="category"))
        program = APS(metric=source.metric).compile(source.student, trainset=source.examples)
    """
    if isinstance(metric, str) and metric not in grading.METRICS:
        raise APSError(
            f"There is no metric {metric!r}. Choose from {', '.join(grading.RULES)}, or give module:name."
        )
    if metric == "set" and not columns.answer_is:
        columns = replace(columns, answer_is="set")
    earlier, is_users_choice = like or NO_LAYOUT, bool(metric)
    names = input_names(student) if student else []
    output = list(signatures(student)[-1].output_fields)[-1] if student else "answer"
    remembered = earlier.metric if earlier.metric in grading.METRICS else None
    metric = metric or ("set" if columns.answer_is == "set" else remembered)
    likely = earlier.model_copy(update={"fields": names, "answer_column": earlier.answer_column or output})
    read = _read(name, split, _for_metric(columns, metric, likely), encoding, need_answers, likely)

    if "answer" not in read.examples[0]:
        metric = None
    elif not metric:
        metric = _metric_for(name, read, columns, explained=bool(instruction or student))
    examples, labels = _with_labels(read, metric, columns.labels or earlier.labels)
    if metric and read.answer_is == "set":
        request = f"{SET_REQUEST} Choose from: {', '.join(labels)}" if labels else SET_REQUEST
        instruction = f"{instruction}\n\n{request}".strip()
    kept, notes = list(range(len(examples))), list[str]()
    if isinstance(metric, str) and name not in NAMED:  # The user's own may cost calls, so is not tried.
        use: grading.Use = "answering" if need_answers is False else "training" if like is None else "testing"
        kept, notes = grading.gradable(name, examples, metric, use, is_users_choice)

    names = names or _fields_of(examples[0])
    by_name = not read.columns.are_in_order
    return Source(
        name=name,
        examples=[_for_student(examples[place], names, by_name, output) for place in kept],
        student=student or plain_student(names, instruction),
        metric=grading.built_in(metric) if isinstance(metric, str) else metric,
        layout=Layout(
            fields=() if student else tuple(names),
            input_columns=read.columns.inputs,
            option_columns=read.columns.options,
            ignored_columns=columns.ignore,
            answer_column=read.columns.answer or earlier.answer_column,
            answer_is="set" if read.answer_is == "set" else columns.answer_is,
            reading=read.reading,
            decimal=columns.decimal,
            rows=columns.rows,
            quotes=columns.quotes,
            encoding=encoding,
            labels=labels,
            metric=metric if isinstance(metric, str) else None,
        ),
        columns=read.columns,
        rows=[read.rows[place] for place in kept] if read.rows else [],
        row_numbers=[place + 1 for place in kept],
        notes=notes,
    )


def hold_out(source: Source) -> Split:
    """A fixed random third of a source is for testing. Near duplicates stay on one side."""
    groups = list(map(InputGroups(source.examples, output_names(source.student)).group_id, source.examples))
    distinct = list(dict.fromkeys(groups))
    tested = set(random.Random(0).sample(distinct, round(HELD_OUT_SHARE * len(distinct))))
    rows = list(zip(source.examples, source.row_numbers, groups, strict=True))
    return Split(
        source,
        train=[example for example, _, group in rows if group not in tested],
        test={f"row-{number}": example for example, number, group in rows if group in tested},
    )


def plain_student(fields: Sequence[str], instruction: str = "") -> dspy.Predict:
    """One predictor that answers in free text. A single space is how DSPy spells no instruction."""
    inputs = {name: (list[str] if name in LISTS else str, dspy.InputField()) for name in fields}
    return dspy.Predict(dspy.Signature({**inputs, "answer": (str, dspy.OutputField())}, instruction or " "))


def typed_source(texts: Sequence[str], student: dspy.Module, layout: Layout) -> Source:
    """Inputs as a person types them, for a student that was compiled on data with `layout`."""
    names = input_names(student)
    examples = [dspy.Example(typed_inputs(text, names, layout)).with_inputs(*names) for text in texts]
    only = layout.input_columns[0] if len(layout.input_columns) == 1 else None
    rows = [
        {only: text} if only and text in example.values() else _typed_row(text)
        for text, example in zip(texts, examples, strict=True)
    ]
    columns = ChosenColumns(inputs=tuple(dict.fromkeys(name for row in rows for name in row)))
    return Source(name="Typed", examples=examples, student=student, layout=layout, columns=columns, rows=rows)


def typed_inputs(text: str, names: Sequence[str], layout: Layout) -> dict[str, Any]:
    """The inputs `names`, from text or, where there are several, from a JSON object like a row."""
    labels = {"labels": list(layout.labels)} if layout.labels and "labels" in names else {}
    names = [name for name in names if name not in labels]
    columns = (*layout.input_columns, *layout.option_columns)
    row = _typed_row(text)
    keys = set(map(plain_name, row))
    if columns and all(keys & {plain_name(name), plain_name(name.partition(".")[0])} for name in columns):
        chosen = Columns(layout.input_columns, options=layout.option_columns, answer_is="as-typed")
        read = examples_in(RawTable(list(row), [row]), "the input", chosen, need_answers=False)
        return inputs_of(_for_student(read.examples[0], names, by_name=False)) | labels
    if len(names) == 1:
        return {names[0]: text} | labels
    if set(row) == set(names):
        return row | labels
    listed = ", ".join(columns or names)
    raise APSError(f"This program takes several fields. Give a JSON object with: {listed}.")


def _typed_row(text: str) -> dict[str, Any]:
    """The JSON object that was typed, or an empty one if something else was."""
    try:
        row = json.loads(text)
    except ValueError:
        return {}
    return row if isinstance(row, dict) else {}


def _read(
    name: str, split: str, columns: Columns, encoding: str, need_answers: bool | None, earlier: Layout
) -> FileExamples:
    if name in BENCHMARKS:
        return FileExamples(load_benchmark(name, split), [], ChosenColumns())
    if name == "synthetic":
        from aps_dspy.data.synthetic import synthetic_examples

        return FileExamples(synthetic_examples(split), [], ChosenColumns())
    if not Path(name).suffix:
        raise APSError(f"{name!r} is neither a file nor one of: {', '.join(NAMED)}.")
    return read_file(Path(name), columns, encoding, need_answers, earlier)


def _for_metric(columns: Columns, metric: MetricOrName | None, earlier: Layout) -> Columns:
    """The user's own metric gets the answers as typed, and one that reads no numbers keeps their commas."""
    is_explained = columns.labels or earlier.answer_is or (earlier.labels and earlier.likely_reading)
    if callable(metric) and not (columns.answer_is or is_explained):
        return replace(columns, answer_is="as-typed")
    if metric in ("text", "label", "math", "set") and not (columns.decimal or earlier.decimal):
        return replace(columns, decimal="point")
    return columns


def _metric_for(name: str, read: FileExamples, columns: Columns, explained: bool) -> str:
    if name in NAMED:
        return BENCHMARKS[name].metric.__name__.removesuffix("_match") if name in BENCHMARKS else name
    if not any(map(grading.accepted, read.examples)):
        raise APSError(f"No row of {name} has an answer in {read.columns.answer!r} (--answer).")
    if read.answer_is == "set":
        return "set"
    if columns.labels and "options" not in read.examples[0]:
        return "label"
    return grading.metric_for(read.examples, read.columns, explained, read.answer_is == "as-typed")


def _with_labels(
    read: FileExamples, metric: MetricOrName | None, labels: tuple[str, ...]
) -> tuple[list[dspy.Example], tuple[str, ...]]:
    """The examples with the classes that a reply may name, and those classes. By default the answers tell."""
    are_sets = read.answer_is == "set"
    if metric == "label":
        labels = labels or tuple(grading.labels_in(read.examples))
    if metric and are_sets:
        labels = labels or tuple(grading.labels_of_sets(read.examples, read.columns))
    # The plain adapter would ask for just one of them, so a set's labels go into the instruction instead.
    inputs = _fields_of(read.examples[0]) + (["labels"] if labels and not are_sets else [])
    examples = []
    for example in read.examples:
        changes: dict[str, Any] = {"labels": list(labels)} if labels else {}
        if metric and are_sets and isinstance(example.answer, list):
            changes["answer"] = json_text(example.answer)  # A list would mean any one of its items.
        examples.append(example.copy(**changes).with_inputs(*inputs))
    return examples, labels


def _for_student(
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
    if "options" in _fields_of(example) and not holder:
        inputs[slots[-1]] = plain_request("", {"text": inputs[slots[-1]], "options": lists["options"]})
    labels = {name: value for name, value in example.items() if name not in _fields_of(example)} | lists
    labels |= {output: labels["answer"]} if "answer" in labels else {}
    others = {name: value for name, value in labels.items() if name not in inputs}
    return dspy.Example({name: inputs[name] for name in names} | others).with_inputs(*names)


def _fields_of(example: dspy.Example) -> list[str]:
    return list(example.inputs().keys())
