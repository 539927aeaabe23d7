"""From the data flags to a source: a benchmark, a file of examples or an lm-eval task."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.cli.loading import imported, own_program
from aps_dspy.cli.terminal import Repeated
from aps_dspy.data.columns import AnswerForm, Columns, DecimalMark, Layout
from aps_dspy.data.sources import NAMED, Source, Split, hold_out, load_source, plain_student
from aps_dspy.variants.student import input_names, output_names

if TYPE_CHECKING:
    from aps_dspy.harness_tasks.source import TaskSource

PREFIX = "lm-eval:"  # For a task that has the name of one of our benchmarks.


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataFlags:
    """How a file of examples is read, scored and run."""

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

    def load(self, name: str, **settings: Any) -> Source:
        """A benchmark or a file. `settings` are the other arguments of `load_source`."""
        columns = Columns(
            inputs=self.input,
            answer=self.answer,
            options=_split(self.options),
            ignore=self.ignore,
            labels=_split(self.labels),
            answer_is=self.answer_is,
            decimal=self.decimal,
            header=self.header,
            quotes=self.quotes,
            rows=self.rows,
        )
        metric = imported(self.metric, "--metric") if self.metric and ":" in self.metric else self.metric
        return load_source(name, columns, encoding=self.encoding, metric=metric, **settings)


@Parameter(name="*", group="lm-eval task")
@dataclass(frozen=True, kw_only=True)
class TaskFlags:
    """How an lm-eval task is read."""

    include_path: Annotated[Path | None, Parameter(alias="--include_path")] = None
    """A folder with tasks of your own."""
    num_fewshot: Annotated[int | None, Parameter(alias="--num_fewshot")] = None
    """The shots in the task's text. By default as many as the task says."""
    train_split: str | None = None
    """The split to train on, if the task names none."""
    train_first: int | None = None
    """For a task with one split: train on this many documents from the top, and test on the rest."""


def is_task(source: str) -> bool:
    """Whether it names an lm-eval task, and no benchmark of ours or file of examples."""
    return source not in NAMED and (source.startswith(PREFIX) or Path(source).suffix in ("", ".yaml", ".yml"))


def load_training(
    source: str, data: DataFlags, flags: TaskFlags, instruction: str
) -> "tuple[Source, TaskSource | None]":
    """The examples to compile on, and the lm-eval task if they are from one."""
    if not is_task(source):
        if flags != TaskFlags():
            raise APSError(f"Those flags are for an lm-eval task. Name one as in {PREFIX}gsm8k.")
        return data.load(source, student=own_program(data.program), instruction=instruction), None
    if data != DataFlags(metric=data.metric, program=data.program):
        raise APSError("An lm-eval task has its own text and answers, so it takes no flags for columns.")
    require_count("--num-fewshot", flags.num_fewshot or 0, least=0)
    not_found = f"{source!r} is not a file, an lm-eval task or one of: {', '.join(NAMED)}."
    if not importlib.util.find_spec("lm_eval"):
        raise APSError(f"{not_found} A task needs aps-dspy[lm-eval].")

    from aps_dspy.harness_tasks.source import TaskSource, UnknownTask

    student = own_program(data.program) or plain_student(["question"], instruction)
    field, *others = input_names(student)
    if others:
        raise APSError(f"A task gives one text, and the program takes {', '.join([field, *others])}.")
    name, output = source.removeprefix(PREFIX), ["answer", *output_names(student)][-1]
    try:
        task = TaskSource(name, metric=data.metric, field=field, output=output, **vars(flags))
    except UnknownTask:
        raise APSError(f"{not_found} For a task of your own, give --include-path.") from None
    layout = Layout(fields=() if data.program else (field,))
    return Source(
        name=task.name, examples=task.trainset(), student=student, metric=task.metric, layout=layout
    ), task


def load_splits(
    sources: Mapping[str, str],
    tests: Sequence[str],
    limit: int | None,
    data: DataFlags,
    task: TaskFlags,
    instruction: str,
) -> dict[str, Split]:
    """`tests` is empty, or has a test file for each source."""
    require_count("--limit", 1 if limit is None else limit)
    if tests and len(tests) != len(sources):
        raise APSError("Give --test once for each source, in their order, or not at all.")
    is_mixed = len(set(map(is_task, sources.values()))) > 1  # Then each kind of source takes its own flags.
    splits = {}
    for (name, source), test in zip(sources.items(), tests or [""] * len(sources), strict=True):
        if is_mixed and is_task(source):
            flags = DataFlags(metric=data.metric, program=data.program), task
        else:
            flags = data, TaskFlags() if is_mixed else task
        train, harness = load_training(source, *flags, instruction)
        if harness and test:
            raise APSError("An lm-eval task scores only its own documents, so it takes no --test.")
        if harness:
            numbered = enumerate(harness.testset(limit), start=harness.first_test_document)
            split = Split(train, train.examples, {f"{harness.name}-{i}": e for i, e in numbered})
        elif test or source in NAMED:
            tested = data.load(test or source, split="test", student=train.student, like=train.layout)
            stem = Path(tested.name).stem
            split = Split(
                train, train.examples, {f"{stem}-test-{i}": e for i, e in enumerate(tested.examples)}
            )
        else:
            split = hold_out(train)
        splits[name] = split._replace(test=dict(list(split.test.items())[:limit]))
    return splits


def _split(values: tuple[str, ...]) -> tuple[str, ...]:
    """A flag that is given once may list its values with commas. Repeated, each value is taken whole."""
    if len(values) != 1:
        return values
    return tuple(part.strip() for part in values[0].split(",") if part.strip())
