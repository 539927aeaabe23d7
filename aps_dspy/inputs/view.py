"""What we read of an example: its fields, its id, and the text that selection sees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from datetime import date
from enum import Enum
from numbers import Number
from typing import Any, Self

import dspy
from pydantic import BaseModel, PositiveInt

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest
from aps_dspy.base.values import Frozen
from aps_dspy.inputs.encoder import MAX_CHARACTERS, clip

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


class InputView(Frozen):
    """Which fields selection reads, and how much of each.

    The encoder reads only so far. So several fields share `characters` between them: short ones stay whole,
    and the long ones are cut in the middle to equal lengths. With None they are joined whole.
    """

    fields: tuple[str, ...] | None = None  # None is all of them.
    characters: PositiveInt | None = MAX_CHARACTERS

    def settled(self, inputs: Sequence[Mapping[str, Any]]) -> Self:
        """Checked against the training inputs. By default a field that never varies is left out."""
        names = list(dict.fromkeys(name for fields in inputs for name in fields))
        if self.fields is not None:
            if not self.fields or set(self.fields) - set(names):
                raise APSError(
                    f"select_on is {list(self.fields)}. Choose from the inputs: {', '.join(names)}."
                )
            return self
        varying = [n for n in names if any(as_text(f.get(n)) != as_text(inputs[0].get(n)) for f in inputs)]
        return self.model_copy(update={"fields": tuple(varying)}) if 0 < len(varying) < len(names) else self

    def text(self, inputs: Mapping[str, Any]) -> str:
        """One input as selection reads it: its fields in the order of their names, one after another."""
        names = sorted(name for name in inputs if name not in CALL_OPTIONS and self._reads(name))
        values = [inputs[name] for name in names]
        whole = as_text(values)
        texts = [text for value in values if (text := as_text(value))]
        if self.characters is None or len(texts) < 2 or len(whole) <= self.characters:
            return whole
        share = _fair_share(sorted(map(len, texts)), self.characters - len(texts))
        return "\n".join(clip(text, share) for text in texts)

    def _reads(self, name: str) -> bool:
        return self.fields is None or name in self.fields


def _fair_share(lengths: list[int], room: int) -> int:
    """The longest that any field may be. What the shorter ones leave goes to the rest."""
    for place, length in enumerate(lengths):
        share = room // (len(lengths) - place)
        if length > share:
            return max(share, 8)
        room -= length
    return lengths[-1]
