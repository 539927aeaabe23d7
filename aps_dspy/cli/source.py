"""From the data flags to examples, a metric and a student."""

import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import dspy
from cyclopts import Parameter

import aps_dspy.data
from aps_dspy.base.errors import APSError
from aps_dspy.cli import grading
from aps_dspy.cli.grading import METRICS
from aps_dspy.cli.layout import Layout, fields_of, for_student, plain_student, typed_row
from aps_dspy.cli.preview import first_request, listing
from aps_dspy.cli.terminal import Repeated
from aps_dspy.data import BENCHMARKS, Columns, load_benchmark
from aps_dspy.data.asking import answered
from aps_dspy.data.cells import cell_text, json_text
from aps_dspy.data.choosing import Chosen
from aps_dspy.data.columns import Hints
from aps_dspy.data.files import FileExamples, read_file
from aps_dspy.data.golds import AnswerForm, DecimalMark
from aps_dspy.data.names import parent_of
from aps_dspy.data.nested import Row, value_at
from aps_dspy.variants.student import input_names, signatures

NAMED = (*BENCHMARKS, "synthetic")
SET_REQUEST = "Answer with all that apply, as a JSON list."


@dataclass(frozen=True, kw_only=True)
class Source:
    """Examples that are ready to run, with the student that takes them and the metric that scores them."""

    name: str
    examples: list[dspy.Example]
    student: dspy.Module
    metric: Callable[..., Any] | None = None  # None where the examples have no answers.
    metric_name: str | None = None
    layout: Layout = Layout()
    columns: Chosen = Chosen()
    rows: list[Row] = field(default_factory=list)  # The user's own row for each example.
    row_numbers: list[int] = field(default_factory=list)  # Their places in the file, from 1.
    notes: Sequence[str] = ()

    def preview(self) -> str:
        """The columns, the metric and one request. Call it where the adapter is set."""
        scored = f", scored by the {self.metric_name} metric" if self.metric else ", with no answers to score"
        rule = grading.RULES.get(self.metric_name or "")
        facts = {
            "inputs": self.columns.inputs or fields_of(self.examples[0]),
            "options": self.columns.options,
            "answer": [self.columns.answer] if self.columns.answer else [],
            "ignored": self.columns.ignored,
            "labels": self.layout.labels,
            "metric": [rule] if rule else [],
            "note": self.notes,
        }
        title = f"{self.name}: {len(self.examples):,} example{'s' * (len(self.examples) != 1)}{scored}."
        return f"{title}\n{listing(facts)}\n{first_request(self.student, self.examples[0])}\n"

    def output_row(self, place: int, ours: dict[str, Any]) -> dict[str, Any]:
        """An example under the user's column names, and then `ours`.

        Our answer fills the answer column if it had none. A column with a name that `ours` has too is kept
        as data_NAME.
        """
        if not self.rows:
            return ours
        columns, row = self.columns, self.rows[place]
        names = [*columns.inputs, *columns.options, *([columns.answer] if columns.answer else [])]
        names += [name for name in columns.ignored if not parent_of(name)]
        order = {name: number for number, name in enumerate(self.rows[0])}
        names.sort(key=lambda name: order.get(name, order.get(name.partition(".")[0], len(order))))
        values: dict[str, Any] = {name: _exported(value_at(row, name)) for name in names}
        if self.layout.answer_column not in (None, "answer") and not columns.answer:
            values.setdefault(str(self.layout.answer_column), ours["answer"])

        def kept_as(name: str) -> str:
            return name if name not in ours and name not in values else kept_as(f"data_{name}")

        return {kept_as(name) if name in ours else name: value for name, value in values.items()} | ours


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataFlags:
    input: Repeated = ()
    """A column to give the model, by its name, a dotted path or its number. Repeat it for more, in order."""
    answer: str | None = None
    """The column with the right answers."""
    options: Repeated = ()
    """The column that lists the options, or one column for each, as in --options w,x,y,z."""
    ignore: Repeated = ()
    """A column that is not for the model. Repeat it for more."""
    labels: Repeated = ()
    """The classes, as in --labels negative,positive. Answers that are numbers count through them."""
    answer_is: AnswerForm | None = None
    """What an answer is: an option's letter, text or position, any of a list, a set, or as typed."""
    decimal: DecimalMark | None = None
    """The decimal mark in the answers."""
    header: bool | None = None
    """Whether the first line names the columns, where that can't be told."""
    rows: str | None = None
    """The dotted path of the examples, in a JSON file that has several lists."""
    quotes: bool | None = None
    """Whether quotation marks enclose fields, where that can't be told."""
    encoding: str = "utf-8"
    """Of a text file that has no byte order mark, by Python's name for it."""
    metric: str | None = None
    """number, math, choice, label, set, text, or your own as module:name. By default the answers decide."""
    program: str | None = None
    """Your own DSPy program as module:name: an instance, or a class or function that builds one."""

    def own_program(self) -> dspy.Module | None:
        if not self.program:
            return None
        found = imported(self.program, "--program")
        found = found() if callable(found) and not isinstance(found, dspy.Module) else found
        if not isinstance(found, dspy.Module):
            raise APSError(f"--program {self.program} is a {type(found).__name__}, not a dspy.Module.")
        return found

    def load(
        self,
        name: str,
        split: str = "train",
        *,
        instruction: str = "",
        student: dspy.Module | None = None,
        like: Layout | None = None,
        need_answers: bool = True,
    ) -> Source:
        """Reads a benchmark's split or a file, and checks that its answers can be graded.

        The student is `student`, or else --program, or else a plain one with `instruction`. `like` is the
        layout of the data that the student was compiled on.
        """
        student = student or self.own_program()  # Built once, however many ways of reading are tried.

        def source(**flags: Any) -> Source:
            return replace(self, **flags)._source(name, split, instruction, student, like, need_answers)

        return answered(source)

    def _source(
        self,
        name: str,
        split: str,
        instruction: str,
        student: dspy.Module | None,
        like: Layout | None,
        need_answers: bool,
    ) -> Source:
        earlier = like or Layout()
        names = input_names(student) if student else []
        output = list(signatures(student)[-1].output_fields)[-1] if student and self.program else "answer"
        remembered = earlier.metric if earlier.metric in METRICS else None
        metric = self.metric or ("set" if self.answer_is == "set" else remembered)
        read = self._read(name, split, earlier.hints(names, output), metric, need_answers)

        examples, labels = read.examples, _split(self.labels) or earlier.labels
        are_sets = read.answer_is == "set"
        if "answer" not in examples[0]:
            metric = None
        elif not metric:
            metric = self._metric_for(name, read, explained=bool(instruction or student))
        if metric == "label":
            labels = labels or tuple(grading.labels_in(examples))
        if metric and are_sets:
            labels = labels or tuple(grading.labels_of_sets(examples, read.columns))
            examples = list(map(_with_one_answer, examples))
            # The plain adapter would ask for one of the labels, so they are part of the instruction.
            request = f"{SET_REQUEST} Choose from: {', '.join(labels)}" if labels else SET_REQUEST
            instruction = f"{instruction}\n\n{request}".strip()
        if labels:
            examples = [_with_labels(example, labels, are_sent=not are_sets) for example in examples]
        kept = list(range(len(examples)))
        notes: list[str] = []
        if metric in METRICS and name not in NAMED:  # The user's own metric may cost calls, so is not tried.
            use: grading.Use = "answering" if not need_answers else "training" if like is None else "testing"
            kept, notes = grading.gradable(name, examples, metric, use, is_users_choice=bool(self.metric))

        student = student or plain_student(fields_of(examples[0]), instruction)
        names = names or fields_of(examples[0])
        # Columns that the user, the program or the training file put in order are taken in that order.
        by_name = not read.columns.are_in_order
        return Source(
            name=name,
            examples=[for_student(examples[place], names, by_name, output) for place in kept],
            student=student,
            metric=metric_named(metric) if metric else None,
            metric_name=metric,
            layout=Layout(
                fields=() if self.program else tuple(names),
                input_columns=read.columns.inputs,
                option_columns=read.columns.options,
                ignored_columns=self.ignore,
                answer_column=read.columns.answer or earlier.answer_column,
                answer_is="set" if are_sets else self.answer_is,
                reading=read.reading,
                decimal=self.decimal,
                rows=self.rows,
                quotes=self.quotes,
                encoding=self.encoding,
                labels=labels,
                metric=metric if metric in METRICS else None,
            ),
            columns=read.columns,
            rows=[read.rows[place] for place in kept] if read.rows else [],
            row_numbers=[place + 1 for place in kept],
            notes=notes,
        )

    def _read(
        self, name: str, split: str, hints: Hints, metric: str | None, need_answers: bool
    ) -> FileExamples:
        if name in NAMED:
            examples = (
                load_benchmark(name, split) if name in BENCHMARKS else aps_dspy.data.synthetic_examples(split)
            )
            return FileExamples(examples, [], Chosen())
        if not Path(name).suffix:
            raise APSError(f"{name!r} is neither a file nor one of: {', '.join(NAMED)}.")
        likely = hints.columns
        is_explained = self.labels or likely.answer_is or (likely.labels and hints.reading)
        is_typed = metric not in (None, *METRICS) and not is_explained
        implied: AnswerForm | None = "as-typed" if is_typed else "set" if self.metric == "set" else None
        has_no_numbers = metric in ("text", "label", "math", "set") and not likely.decimal
        columns = Columns(
            inputs=self.input,
            answer=self.answer,
            options=_split(self.options),
            ignore=self.ignore,
            labels=_split(self.labels),
            answer_is=self.answer_is or implied,
            decimal=self.decimal or ("point" if has_no_numbers else None),
            header=self.header,
            quotes=self.quotes,
            rows=self.rows,
        )
        return read_file(Path(name), columns, self.encoding, need_answers, hints)

    def _metric_for(self, name: str, read: FileExamples, explained: bool) -> str:
        if name in NAMED:
            return BENCHMARKS[name].metric.__name__.removesuffix("_match") if name in BENCHMARKS else name
        if not any(map(grading.accepted, read.examples)):
            raise APSError(f"No row of {name} has an answer in {read.columns.answer!r} (--answer).")
        if read.answer_is == "set":
            return "set"
        if self.labels and "options" not in read.examples[0]:
            return "label"
        return grading.metric_for(read.examples, read.columns, explained, read.answer_is == "as-typed")


def typed_source(texts: Sequence[str], student: dspy.Module, layout: Layout) -> Source:
    """Inputs from the command line, for a student that was compiled on data with `layout`."""
    names = input_names(student)
    examples = [dspy.Example(layout.typed_inputs(text, names)).with_inputs(*names) for text in texts]
    only = layout.input_columns[0] if len(layout.input_columns) == 1 else None
    rows = [
        {only: text} if only and text in example.values() else typed_row(text)
        for text, example in zip(texts, examples, strict=True)
    ]
    columns = Chosen(inputs=tuple(dict.fromkeys(name for row in rows for name in row)))
    return Source(name="Typed", examples=examples, student=student, layout=layout, columns=columns, rows=rows)


def metric_named(name: str) -> Callable[..., Any]:
    if name not in METRICS and ":" not in name:
        raise APSError(
            f"There is no metric {name!r}. Choose from {', '.join(grading.RULES)}, or give module:name."
        )
    return grading.built_in(name) if name in METRICS else imported(name, "--metric")


def imported(name: str, flag: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # Modules in the working directory, as `python -m` would find them.
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise APSError(f"{flag} {name} can't be imported: {error}. Give it as module:name.") from None


def _split(values: tuple[str, ...]) -> tuple[str, ...]:
    """A flag that is given once may list its values with commas. Repeated, each value is taken whole."""
    if len(values) != 1:
        return values
    return tuple(part.strip() for part in values[0].split(",") if part.strip())


def _with_labels(example: dspy.Example, labels: Sequence[str], are_sent: bool) -> dspy.Example:
    inputs = [*fields_of(example), *(["labels"] if are_sent else [])]
    return dspy.Example(example.toDict() | {"labels": list(labels)}).with_inputs(*inputs)


def _with_one_answer(example: dspy.Example) -> dspy.Example:
    """A set as its JSON, which is how the model should write it. A list would mean any of its items."""
    answer = json_text(example.answer) if isinstance(example.answer, list) else example.answer
    return example.copy(answer=answer).with_inputs(*fields_of(example))


def _exported(value: Any) -> str:
    return json_text(value) if isinstance(value, list | dict | bytes) else cell_text(value)
