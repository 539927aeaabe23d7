"""What one compile works on, what its caps pay for, and how it is described to the writer of prompts."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import zip_longest
from types import NoneType
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

import dspy

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError, TooFewCalls
from aps_dspy.base.frames import as_examples
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.view import as_text, inputs_of
from aps_dspy.labelling.run_costs import RunCosts
from aps_dspy.proposers.writer import Writer
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import prepare_as_it_is, prompted
from aps_dspy.variants.student import input_names, output_types, own_instructions, signatures
from aps_dspy.variants.variant import Variant

MIN_INPUTS = 10  # Fewer can't tell variants apart.
MAX_FIELD_CHARACTERS = 600
MAX_TASK_CHARACTERS = 1500


Examples = Iterable[Any]  # dspy.Example objects, dicts, a pandas frame or a Hugging Face Dataset.


@dataclass(frozen=True)
class TaskDescription:
    """The student as a writer needs to know it.

    Attributes:
        instructions: The user's own, which the prompt will follow.
        outputs: The type of each field that any predictor writes.
        final: The signature of the last predictor that writes the answer.
        declared: The signature in which the user describes the answer. An agent's is not that of its loop.
        earlier_steps: The signatures of the other predictors that take a prompt, by name.
        answer_takes_prompt: False where `predictors` names only such earlier steps.
    """

    instructions: str
    outputs: Mapping[str, Any]
    final: Any
    declared: Any
    earlier_steps: Mapping[str, Any]
    answer_takes_prompt: bool

    @classmethod
    def of(cls, student: dspy.Module, labelled: Collection[str]) -> Self:
        """`labelled` names the fields that the examples give answers for."""
        every = {name: predictor.signature for name, predictor in student.named_predictors()}
        answering = [name for name in every if every[name].output_fields.keys() & set(labelled)]
        declaring = [every[name] for name in answering[-1:]]
        declaring += [found for found in signatures(student) if found.output_fields.keys() & set(labelled)]
        answering = answering or list(every)[-1:]
        final = every[answering[-1]] if answering else None
        texts = (own_instructions(every[name]) for name in prompted(student))
        return cls(
            instructions="\n".join(dict.fromkeys(filter(None, texts))),
            outputs=output_types(student),
            final=final,
            declared=declaring[0] if declaring else final,
            earlier_steps={name: every[name] for name in prompted(student) if name not in answering},
            answer_takes_prompt=any(name in answering for name in prompted(student)),
        )

    @property
    def reminder(self) -> str:
        """A sentence that quotes the user's instructions, if there are any."""
        told = clip(self.instructions, MAX_TASK_CHARACTERS)
        return f"The assistant has already been told: {told}" if told else ""

    def show(self, example: dspy.Example) -> str:
        """An example as the writer sees it."""
        shown = f"Input: {field_lines(inputs_of(example))}"
        return f"{shown}\nOutput: {gold}" if (gold := self.gold(example)) else shown

    def gold(self, example: dspy.Example) -> str:
        """Its right output, without labels that the program doesn't produce, such as a rationale."""
        labels = dict(example.labels().items())
        produced = {
            name: one_answer(v, self.outputs[name]) for name, v in labels.items() if name in self.outputs
        }
        return field_lines(produced or labels)


@dataclass(frozen=True)
class Task:
    """The prepared student with its examples, its models and the caps on spending.

    `trainset` is shuffled, with its distinct inputs first, so any leading part of it is a random sample.
    """

    bindings: Bindings
    trainset: list[dspy.Example]
    valset: list[dspy.Example]
    groups: InputGroups
    reader: AnswerReader
    writer: Writer
    costs: RunCosts
    max_calls: int
    max_dollars: float | None = None
    teacher: dspy.Module | None = None

    @property
    def student(self) -> dspy.Module:
        return self.bindings.student

    @cached_property
    def description(self) -> TaskDescription:
        return TaskDescription.of(self.student, self.reader.labelled)

    @cached_property
    def teacher_costs(self) -> RunCosts:
        return replace(self.costs, bindings=Bindings(self.teacher)) if self.teacher else self.costs

    @cached_property
    def runs(self) -> int:
        """How many runs of the student the caps pay for."""
        runs, price = self.max_calls // self.costs.calls_per_run, self.costs.runs("", 1).dollars
        return min(runs, int(self.max_dollars / price)) if self.max_dollars and price else runs

    def relabelled(self, trainset: list[dspy.Example], **changes: Any) -> Self:
        """The same task, once its examples have other labels."""
        return replace(self, trainset=trainset, **changes)

    def affordable_inputs(self, setup: Stage, variants: Sequence[Variant], available: int) -> int:
        """How many inputs can be run under every variant after `setup`. Refuses too few to learn from."""
        least, row = min(MIN_INPUTS, available), self.costs.runs("", 1, variants)
        if (needed := setup.calls + least * row.calls) > self.max_calls:
            raise TooFewCalls(
                f"max_calls={self.max_calls} is too small to learn anything. The smallest that works is "
                f"{needed}: {len(variants)} variants on {least} inputs"
                + (f", and {setup.calls} more to set up." if setup.calls else ".")
            )
        inputs = min(available, (self.max_calls - setup.calls) // row.calls) if row.calls else available
        if not (self.max_dollars and row.dollars):
            return inputs
        # Replies may be shorter than assumed, so only the requests are certain to be paid for.
        if (self.costs.runs("", least, variants, replies=False).dollars or 0) > self.max_dollars:
            raise APSError(
                f"max_dollars={self.max_dollars:g} is too small to learn anything: {len(variants)} variants "
                f"on {least} inputs cost about ${(setup.dollars or 0) + least * row.dollars:.4f}."
            )
        return min(inputs, max(least, int((self.max_dollars - (setup.dollars or 0)) / row.dollars)))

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


def checked(
    examples: Examples, name: str, student: dspy.Module | None = None, allow_texts: bool = False
) -> list[dspy.Example]:
    """Examples that can be run. Rows that don't mark their inputs take them from `student`.

    With `allow_texts`, a text stands for the input of a student that has just one.
    """
    if (
        allow_texts
        and student
        and isinstance(examples, list | tuple)
        and len(names := input_names(student)) == 1
    ):
        examples = [{names[0]: row} if isinstance(row, str) else row for row in examples]
    # Where some examples mark their inputs, one that doesn't is a slip.
    marks_inputs = isinstance(examples, list) and any(getattr(e, "_input_keys", None) for e in examples)
    rows = as_examples(examples, input_names(student) if student and not marks_inputs else (), name)
    for number, example in enumerate(rows):
        if not example._input_keys:
            raise APSError(f"{name}[{number}] has no input keys. Call .with_inputs(...) on every example.")
        if absent := sorted(set(example._input_keys) - set(example.keys())):
            raise APSError(f"{name}[{number}] names {absent[0]!r} as an input but has no such field.")
    return rows


def has_empty_answers(examples: Sequence[dspy.Example], student: dspy.Module) -> bool:
    """Whether some gold answer is None, where its output's type allows that."""
    optional = [name for name, kind in output_types(student).items() if NoneType in get_args(kind)]
    return any(example.get(name, "") is None for example in examples for name in optional)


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


Item = TypeVar("Item")


def describe_fields(signature: Any) -> str:
    """The fields that have a description or a closed set of values, one a line."""
    lines = []
    for name, field in signature.fields.items():
        said = field.json_schema_extra.get("desc", "")
        facts = [said.rstrip(".")] if said and not said.startswith("${") else []  # That is DSPy's filler.
        if allowed := allowed_values(field.annotation):
            facts.append(f"one of {', '.join(allowed)}")
        if facts:
            lines.append(clip(f"- {name}: {'; '.join(facts)}", MAX_TASK_CHARACTERS))
    return "\n".join(["About the fields:", *lines]) if lines else ""


def one_answer(gold: Any, output_type: Any) -> Any:
    """A list where the program writes one text holds accepted answers, and the first stands for them."""
    return gold[0] if output_type is str and isinstance(gold, list | tuple) and gold else gold


def spread_over_labels(items: Sequence[Item], labels: Sequence[str]) -> list[Item]:
    """The first item with each label, then the second with each, and so on."""
    by_label: dict[str, list[Item]] = {}
    for item, label in zip(items, labels, strict=True):
        by_label.setdefault(label, []).append(item)
    return [item for turn in zip_longest(*by_label.values()) for item in turn if item is not None]


def field_lines(fields: Mapping[str, object]) -> str:
    """Each field on a line, cut to length. A single field needs no name."""
    texts = {
        name: clip(text, MAX_FIELD_CHARACTERS) for name, value in fields.items() if (text := as_text(value))
    }
    return "\n".join(text if len(texts) == 1 else f"{name}: {text}" for name, text in texts.items())


def allowed_values(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [str(member.value) for member in annotation]
    return [value for inner in get_args(annotation) for value in allowed_values(inner)]
