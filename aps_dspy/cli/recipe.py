"""How `aps compile` built its student and its LMs, saved in the selector so that the file loads by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import dspy
from pydantic import ValidationError

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Frozen
from aps_dspy.cli.layout import Layout, plain_student
from aps_dspy.cli.model import AdapterName, ModelFlags, Models
from aps_dspy.cli.model_spec import KEY_VARIABLE, ModelSpec, Temperature
from aps_dspy.cli.programs import added_programs, beside_programs
from aps_dspy.cli.source import DataFlags
from aps_dspy.harness_tasks import Division
from aps_dspy.program.selector import PromptSelector
from aps_dspy.program.state import SavedSelector
from aps_dspy.variants.variant import ORIGINAL


class SavedModel(Frozen):
    """A model from --add-model. `server` says whether it had one, and whether it shared --model's."""

    model: str
    server: Literal["none", "shared", "own"] = "none"
    temperature: Temperature | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        is_shared = spec.key_variable == KEY_VARIABLE
        return cls(
            model=spec.model,
            server="shared" if is_shared else "own" if spec.api_base else "none",
            temperature=spec.temperature,
            max_tokens=spec.max_tokens,
            reasoning_effort=spec.reasoning_effort,
        )

    def under(self, typed: ModelSpec | None) -> ModelSpec:
        """What the user has `typed` for this model now, with the rest as it was."""
        saved = ModelSpec(
            self.model,
            api_base="" if self.server == "none" else None,
            key_variable=KEY_VARIABLE if self.server == "shared" else None,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            reasoning_effort=self.reasoning_effort,
        )
        if typed is None:
            return saved
        changes = {name: value for name, value in vars(typed).items() if value is not None}
        return replace(replace(saved, **changes), model=self.model)


class Recipe(Layout):
    """It holds no address, no key and nothing to import."""

    model: str | None = None
    needs_address: bool = False
    temperature: Temperature | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    adapter: AdapterName | None = None
    added_models: dict[str, SavedModel] = {}
    data: str | None = None  # A hash of the source, to tell a compile on other data.
    division: Division | None = None

    @classmethod
    def of(cls, saved: SavedSelector, path: Path) -> Self:
        """An empty recipe for a selector that was compiled in Python."""
        try:
            return cls.model_validate(saved.recipe or {})
        except ValidationError as error:
            raise APSError(f"{path} is damaged in its recipe: {error.errors()[0]['msg']}.") from None


class Loaded(NamedTuple):
    """A saved selector with everything that it needs to run."""

    selector: PromptSelector
    models: Models
    recipe: Recipe


def load(path: Path, flags: ModelFlags, data: DataFlags, add_program: Sequence[str]) -> Loaded:
    """The file's choices stand where the user made none. One message names all that is missing."""
    state = SavedSelector.read(path)
    saved: SavedSelector = state["selection"]
    recipe, own, programs = Recipe.of(saved, path), data.own_program(), added_programs(add_program)
    if unknown := sorted((flags.added().keys() - saved.models) | (programs.keys() - saved.programs)):
        names = ", ".join([*saved.models, *saved.programs]) or "none"
        raise APSError(f"{path} has no added model or program named {unknown[0]}. It has: {names}.")

    specs, missing_models = _added_models(saved, recipe, flags)
    missing = [*_missing_for_student(saved, recipe, flags, own), *missing_models]
    missing += [f"--add-program {name}=module:name" for name in saved.programs if name not in programs]
    if missing:
        raise APSError(f"{path} needs what a file can't hold. Give {' '.join(missing)}.")

    kept = recipe.model_dump(include={"model", "temperature", "max_tokens", "reasoning_effort", "adapter"})
    flags = replace(flags, **{name: value for name, value in kept.items() if getattr(flags, name) is None})
    student, models = own or plain_student(recipe.fields), flags.connect(bool(own), specs)
    selector = load_selector(path, state, student, models.added, programs)
    return Loaded(selector, beside_programs(models, student) if programs else models, recipe)


def load_selector(
    path: Path,
    state: dict[str, Any],
    student: dspy.Module,
    models: Mapping[str, dspy.BaseLM],
    programs: Mapping[str, Any],
) -> PromptSelector:
    """`state` is what `SavedSelector.read` made of `path`."""
    selector = PromptSelector(student, models=models, programs=programs)
    try:
        selector.load_state(state)
    except (KeyError, TypeError, AttributeError) as error:
        raise APSError(f"{path} is damaged: a predictor's state can't be read ({error!r}).") from None
    return selector


def _missing_for_student(
    saved: SavedSelector, recipe: Recipe, flags: ModelFlags, own: dspy.Module | None
) -> list[str]:
    """The flags that would give the student and its model."""
    missing = [] if own or recipe.fields else ["--program module:name"]
    if flags.model:
        return missing
    if recipe.needs_address and not flags.api_base:
        missing.append("--api-base URL")
    # Only a compile on the command line falls back on the embedded model, and then it does so again.
    lacks_lm = own and not saved.recipe and not all(p.lm or dspy.settings.lm for p in own.predictors())
    if lacks_lm or (recipe.fields and not recipe.model):
        missing.append(f"--model {_compiled_on(saved, ORIGINAL.name)}")
    return missing


def _compiled_on(saved: SavedSelector, name: str) -> str:
    return next(iter(saved.origin.models.get(name, ())), "MODEL")


def _added_models(
    saved: SavedSelector, recipe: Recipe, flags: ModelFlags
) -> tuple[dict[str, ModelSpec], list[str]]:
    """Those that can be reached, and the flag that would give each of the others."""
    typed, specs, missing = flags.added(), {}, []
    for name in saved.models:
        spec, before = typed.get(name), recipe.added_models.get(name)
        if before and (spec is None or spec.model in (name, before.model)):
            spec = before.under(spec)
            follows_main = before.server == "shared" and (flags.api_base or not flags.model)
            if spec.api_base is None and not follows_main:
                missing.append(f"--add-model {name},api-base=URL")
        if spec:
            specs[name] = spec
        else:
            missing.append(f"--add-model {name}={_compiled_on(saved, name)}")
    return specs, missing
