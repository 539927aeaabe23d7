"""An lm-eval task as the source of `aps compile` and `aps compare`."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import dspy
from cyclopts import Parameter

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.cli.layout import Layout, plain_student
from aps_dspy.cli.source import NAMED, DataFlags, Source
from aps_dspy.harness_tasks import Division
from aps_dspy.variants.student import input_names, output_names

PREFIX = "lm-eval:"  # For a task that has the name of one of our benchmarks.


def is_task(source: str) -> bool:
    """Whether it names an lm-eval task, and no benchmark of ours or file of examples."""
    return source not in NAMED and (source.startswith(PREFIX) or Path(source).suffix in ("", ".yaml", ".yml"))


class HarnessData(NamedTuple):
    """A task's training examples, and a function that gives its first so many test examples by their ids."""

    train: Source
    test: Callable[[int | None], dict[str, dspy.Example]]
    division: Division | None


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

    def load(self, source: str, data: DataFlags, instruction: str) -> HarnessData | None:
        """None if `source` is a benchmark of ours or a file of examples."""
        if not is_task(source):
            if self != TaskFlags():
                raise APSError(f"Those flags are for an lm-eval task. Name one as in {PREFIX}gsm8k.")
            return None
        if data != DataFlags(metric=data.metric, program=data.program):
            raise APSError("An lm-eval task has its own text and answers, so it takes no flags for columns.")
        require_count("--num-fewshot", self.num_fewshot or 0, least=0)
        not_found = f"{source!r} is not a file, an lm-eval task or one of: {', '.join(NAMED)}."
        if not importlib.util.find_spec("lm_eval"):
            raise APSError(f"{not_found} A task needs aps-dspy[lm-eval].")

        from aps_dspy.harness_tasks.source import TaskSource, UnknownTask

        own = data.own_program()
        student = own or plain_student(["question"], instruction)
        field, *others = input_names(student)
        if others:
            raise APSError(f"A task gives one text, and the program takes {', '.join([field, *others])}.")
        try:
            task = TaskSource(
                source.removeprefix(PREFIX),
                include_path=self.include_path,
                metric=data.metric,
                num_fewshot=self.num_fewshot,
                train_split=self.train_split,
                train_first=self.train_first,
                field=field,
                output=["answer", *output_names(student)][-1],
            )
        except UnknownTask:
            raise APSError(f"{not_found} For a task of your own, give --include-path.") from None

        def test(limit: int | None) -> dict[str, dspy.Example]:
            numbered = enumerate(task.testset(limit), start=task.first_test_document)
            return {f"{task.name}-{number}": example for number, example in numbered}

        train = Source(
            name=task.name,
            examples=task.trainset(),
            student=student,
            metric=task.metric,
            metric_name=task.metric.__name__,
            layout=Layout(fields=() if own else (field,)),
        )
        return HarnessData(train, test, task.division)
