"""How `aps compile` built its student, saved in the selector so that the file loads by itself."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Frozen
from aps_dspy.cli.model import AdapterName, ModelFlags
from aps_dspy.cli.source import METRICS, DataFlags, plain_student
from aps_dspy.data import Columns
from aps_dspy.program.file import SavedSelector
from aps_dspy.program.selector import PromptSelector


class Recipe(Frozen):
    """It holds no address, no key and nothing to import."""

    model: str | None = None
    needs_address: bool = False
    temperature: float | None = None
    max_tokens: int | None = None
    adapter: AdapterName | None = None
    fields: tuple[str, ...] = ()  # Empty when the student is the user's own program.
    input_columns: tuple[str, ...] = ()
    answer_column: str | None = None
    metric: str | None = None

    @classmethod
    def in_file(cls, path: Path) -> "Recipe":
        try:
            return cls.model_validate(SavedSelector.in_file(path).recipe or {})
        except ValidationError as error:
            raise APSError(f"{path} is damaged in its recipe: {error.errors()[0]['msg']}.") from None


class Loaded(NamedTuple):
    """A saved selector, and the flags with the file's choices filled in where the user made none."""

    selector: PromptSelector
    model: ModelFlags
    data: DataFlags


def load(path: Path, model: ModelFlags, data: DataFlags) -> Loaded:
    recipe = Recipe.in_file(path)
    if not (student := data.own_program()) and not recipe.fields:
        raise APSError(f"{path} was compiled for a program of your own. Name it with --program module:name.")
    selector = PromptSelector(student or plain_student(recipe.fields))
    selector.load(path)
    if recipe.needs_address and not (model.api_base or model.model):
        raise APSError(
            f"{path} was compiled against a server, whose address is never saved. Give --api-base."
        )
    if not (model.model or recipe.model or student):
        raise APSError(f"{path} names no model. Give --model.")
    saved = recipe.model_dump(include={"model", "temperature", "max_tokens", "adapter"})
    return Loaded(
        selector,
        replace(model, **{name: value for name, value in saved.items() if getattr(model, name) is None}),
        replace(
            data,
            compiled_with=Columns(recipe.input_columns, recipe.answer_column),
            metric=data.metric or (recipe.metric if recipe.metric in METRICS else None),
        ),
    )


def typed_inputs(text: str, names: list[str]) -> dict[str, Any]:
    """An input from the command line: text, or a JSON object where the program takes several fields."""
    if len(names) == 1:
        return {names[0]: text}
    try:
        inputs = json.loads(text)
    except ValueError:
        inputs = None
    if not isinstance(inputs, dict) or set(inputs) != set(names):
        raise APSError(f"This program takes several fields. Give a JSON object with: {', '.join(names)}.")
    return inputs
