"""What the writer of prompts is told about the program and its examples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import zip_longest
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

import dspy

from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.text import as_text, inputs_of
from aps_dspy.student.signatures import own_instructions, signatures
from aps_dspy.variants.preparing import prompted

MAX_FIELD_CHARACTERS = 600
MAX_TASK_CHARACTERS = 1500

Item = TypeVar("Item")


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
            outputs={n: f.annotation for s in signatures(student) for n, f in s.output_fields.items()},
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


def describe_fields(signature: Any) -> str:
    """The fields that have a description or a closed set of values, one a line."""
    lines = []
    for name, field in signature.fields.items():
        said = field.json_schema_extra.get("desc", "")
        facts = [said.rstrip(".")] if said and not said.startswith("${") else []  # That is DSPy's filler.
        if allowed := _allowed_values(field.annotation):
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


def _allowed_values(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [str(member.value) for member in annotation]
    return [value for inner in get_args(annotation) for value in _allowed_values(inner)]
