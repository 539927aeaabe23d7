"""How `aps compile` built its student and its LMs, saved in the selector so that the file loads by itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import dspy
from pydantic import ValidationError

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.base.values import Frozen
from aps_dspy.data.columns import Layout
from aps_dspy.data.sources import plain_student
from aps_dspy.harness_tasks import Division
from aps_dspy.program.selector import PromptSelector
from aps_dspy.program.state import SavedSelector

AdapterName = Literal["plain", "xml", "chat", "json"]
Temperature = float | Literal["default"]


class SavedModel(Frozen):
    """A model from --add-model. `server` says whether it had one, and whether it shared --model's."""

    model: str
    server: Literal["none", "shared", "own"] = "none"
    temperature: Temperature | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None


class Recipe(Layout):
    """The layout of the data, and how the models were asked. It holds no address, key or code."""

    model: str | None = None
    needs_address: bool = False
    temperature: Temperature | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    adapter: AdapterName | None = None
    added_models: dict[str, SavedModel] = {}
    data: str | None = None  # A hash of the source, to tell a compile on other data.
    division: Division | None = None


class SelectorFile:
    """A saved selector, opened without its program. One that was compiled in Python has an empty `recipe`.

    Example:
        program = SelectorFile("selector.json").load()  # From `aps compile`, with its plain student.
        with dspy.context(lm=lm, adapter=PlainAdapter()):
            program(question="What is 15% of 80?")
    """

    def __init__(self, path: StrPath) -> None:
        self.path, self._state = Path(path), SavedSelector.read(path)
        self.saved: SavedSelector = self._state["selection"]
        try:
            self.recipe = Recipe.model_validate(self.saved.recipe or {})
        except ValidationError as error:
            raise APSError(f"{path} is damaged in its recipe: {error.errors()[0]['msg']}.") from None

    def load(
        self,
        student: dspy.Module | None = None,
        models: Mapping[str, dspy.BaseLM] | None = None,
        programs: Mapping[str, Any] | None = None,
    ) -> PromptSelector:
        """The selector around `student`, or around the plain student that the recipe describes."""
        if not (student or self.recipe.fields):
            raise APSError(f"{self.path} was compiled on a program of your own. Give it as the student.")
        student = student or plain_student(self.recipe.fields)
        selector = PromptSelector(student, models=models, programs=programs)
        try:
            selector.load_state(self._state)
        except (KeyError, TypeError, AttributeError) as error:
            raise APSError(
                f"{self.path} is damaged: a predictor's state can't be read ({error!r})."
            ) from None
        return selector
