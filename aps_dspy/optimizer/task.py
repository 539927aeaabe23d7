"""What one compile works on."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dspy

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.base.frames import as_examples
from aps_dspy.inputs.groups import InputGroups
from aps_dspy.labelling.costs import Costs
from aps_dspy.proposers.description import TaskDescription
from aps_dspy.proposers.writer import Writer
from aps_dspy.spending.estimate import Stage
from aps_dspy.student.signatures import input_names
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.preparing import prepare_as_it_is

Examples = Iterable[Any]  # dspy.Example objects, dicts, a pandas frame or a Hugging Face Dataset.


@dataclass(frozen=True)
class Task:
    """The prepared student with its examples and models.

    `trainset` is shuffled, with its distinct inputs first, so any leading part of it is a random sample.
    """

    bindings: Bindings
    trainset: list[dspy.Example]
    valset: list[dspy.Example]
    groups: InputGroups
    reader: AnswerReader
    writer: Writer
    costs: Costs
    teacher: dspy.Module | None = None

    @property
    def student(self) -> dspy.Module:
        return self.bindings.student

    @cached_property
    def description(self) -> TaskDescription:
        return TaskDescription.of(self.student, self.reader.labelled)

    @cached_property
    def teacher_costs(self) -> Costs:
        return replace(self.costs, bindings=Bindings(self.teacher)) if self.teacher else self.costs

    def writing(self, count: int, sample: str) -> Stage:
        """The cost of having `count` prompts written, with requests about as long as `sample`."""
        return self.costs.requests(f"write {count} prompts", count, sample, self.writer.lm)


def prepared_teacher(teacher: Any, student: dspy.Module) -> dspy.Module | None:
    """Each of the student's predictors is shown the steps of the teacher's predictor of the same name."""
    if teacher is None:
        return None
    if not isinstance(teacher, dspy.Module):
        raise APSError(f"The teacher must be one dspy.Module, not a {type(teacher).__name__}.")
    program = prepare_as_it_is(teacher)
    theirs, ours = (
        {name: p.signature.signature for name, p in module.named_predictors()}
        for module in (program, prepare_as_it_is(student))
    )
    if theirs != ours:
        raise APSError(f"The teacher must have the student's predictors, {ours}, but it has {theirs}.")
    return program


def checked(examples: Examples, name: str, student: dspy.Module | None = None) -> list[dspy.Example]:
    """Examples that can be run. Rows that don't mark their inputs take them from `student`."""
    # Where some examples mark their inputs, one that doesn't is a slip.
    marks_inputs = isinstance(examples, list) and any(getattr(e, "_input_keys", None) for e in examples)
    rows = as_examples(examples, input_names(student) if student and not marks_inputs else (), name)
    for number, example in enumerate(rows):
        if not example._input_keys:
            raise APSError(f"{name}[{number}] has no input keys. Call .with_inputs(...) on every example.")
        if absent := sorted(set(example._input_keys) - set(example.keys())):
            raise APSError(f"{name}[{number}] names {absent[0]!r} as an input but has no such field.")
    return rows


def warn_of_flaws(examples: Sequence[dspy.Example], groups: InputGroups) -> None:
    blank = sum(
        any(_is_blank(value) for name, value in e.items() if name not in e._input_keys) for e in examples
    )
    repeated = len(examples) - len({groups.group_id(example) for example in examples})
    if blank:
        warnings.warn(f"{blank} of {len(examples)} training examples have an empty answer.", stacklevel=5)
    if repeated:
        warnings.warn(
            f"{repeated} of {len(examples)} training examples repeat an earlier input.", stacklevel=5
        )


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
