"""The text of an input, as clustering and the evaluators read it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass
from datetime import date
from enum import Enum
from numbers import Number
from typing import Any

import dspy
from pydantic import BaseModel

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest

CALL_OPTIONS = {"config", "demos", "lm", "max_iters", "signature"}  # DSPy takes these beside the inputs.
OBJECT_DEPTH = 4  # Objects may refer to each other in a circle.


def inputs_of(example: dspy.Example) -> dict[str, Any]:
    """The same as `example.inputs()`, which takes many times longer."""
    if (keys := example._input_keys) is None:
        raise APSError("An example has no input keys. Call .with_inputs(...) on every example.")
    return {name: value for name, value in example._store.items() if name in keys}


def input_id(example: dspy.Example) -> str:
    """The same for examples that repeat an input, in every process."""
    return id_of(inputs_of(example))


def labels_of(example: dspy.Example) -> dict[str, Any]:
    """The same for `example.labels()`."""
    keys = example._input_keys or ()
    return {
        name: value
        for name, value in example._store.items()
        if name not in keys and not name.startswith("dspy_")
    }


def outputs_of(prediction: dspy.Example) -> dict[str, Any]:
    """Without the token probabilities that DSPy adds to a prediction where the LM gives them."""
    return {name: v for name, v in prediction.items() if name != "logprobs" or isinstance(v, str | Number)}


def id_of(inputs: Mapping[str, Any]) -> str:
    return digest({name: v.strip() if isinstance(v, str) else _contents(v) for name, v in inputs.items()})


def _contents(value: Any, depth: int = OBJECT_DEPTH) -> Any:
    """An object with no `repr` of its own shows nothing of itself, so its attributes stand for it."""
    if isinstance(value, list | tuple):
        return [_contents(item, depth) for item in value]
    if isinstance(value, dict):
        return {key: _contents(item, depth) for key, item in value.items()}
    if type(value).__repr__ is object.__repr__ and depth:
        return [type(value).__name__, _contents(value.__getstate__(), depth - 1)]
    return value


def input_text(inputs: Mapping[str, Any]) -> str:
    """The readable values in the order of their names, so that the order of arguments doesn't matter."""
    names = [name for name in sorted(inputs) if name not in CALL_OPTIONS]
    return as_text([inputs[name] for name in names if not is_label_set(name, inputs[name])])


def is_label_set(name: str, value: Any) -> bool:
    """A classifier's input `labels` lists the answers to choose from. It is the same for every input."""
    return name == "labels" and isinstance(value, list | tuple)


def as_text(value: Any) -> str:
    """Text, numbers and containers of them, one a line. Media and unknown objects add nothing."""
    return "\n".join(_lines(value)).strip()


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, Enum):
        yield from _lines(value.value)
    elif isinstance(value, str):
        if not (value.startswith("data:") and ";base64," in value[:200]):
            yield value
    elif isinstance(value, Number | date | dspy.Code | dspy.Reasoning):
        yield str(value)
    elif isinstance(value, dspy.History):
        yield from _lines(value.messages)
    elif isinstance(value, dspy.Example):
        yield from _lines(outputs_of(value))
    elif isinstance(value, Mapping):
        yield from (f"{key}: {text}" for key, item in value.items() if (text := as_text(item)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _lines(item)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(as_text, value))
    elif isinstance(value, BaseModel) and not isinstance(value, dspy.Type):
        yield from _lines(dict(value))
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _lines(asdict(value))
