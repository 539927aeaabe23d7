"""Load what the user names: their own code as module:name, and a saved selector with all that it needs."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.cli.model_flags import ModelFlags, Models
from aps_dspy.cli.model_spec import KEY_VARIABLE, ModelSpec
from aps_dspy.data.sources import plain_student
from aps_dspy.program.selector import PromptSelector
from aps_dspy.recipe import Recipe, SavedModel, SelectorFile
from aps_dspy.variants.variant import ORIGINAL

ASKING = {"model", "temperature", "max_tokens", "reasoning_effort"}  # What a file keeps of each model.


def imported(name: str, flag: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # Modules in the working directory, as `python -m` would find them.
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise APSError(f"{flag} {name} can't be imported: {error}. Give it as module:name.") from None


def own_program(path: str | None) -> dspy.Module | None:
    """From --program: an instance, or a class or function that builds one."""
    if not path:
        return None
    found = imported(path, "--program")
    found = found() if callable(found) and not isinstance(found, dspy.Module) else found
    if not isinstance(found, dspy.Module):
        raise APSError(f"--program {path} is a {type(found).__name__}, not a dspy.Module.")
    return found


def added_programs(flags: Iterable[str]) -> dict[str, Any]:
    """From `--add-program gepa=module:name`. Without `gepa=`, a program goes by its name in its module."""
    programs: dict[str, Any] = {}
    for text in flags:
        name, _, path = text.rpartition("=")
        name = name or path.rpartition(":")[2]
        if name in programs:
            raise APSError(f"Two programs are named {name}. Name each, as in --add-program gepa=module:name.")
        programs[name] = program_at(path, "--add-program")
    return programs


def program_at(path: str, flag: str) -> Any:
    """A class, or a function that takes nothing, builds the program. Any other function is one itself."""
    found = imported(path, flag)
    if inspect.isclass(found) or (inspect.isfunction(found) and _needs_no_argument(found)):
        found = found()
    if not callable(found):
        raise APSError(f"{flag} {path} is a {type(found).__name__}, not a dspy.Module or a function.")
    return found


def _needs_no_argument(function: Callable[..., Any]) -> bool:
    return all(p.default is not p.empty for p in inspect.signature(function).parameters.values())


def saved_model(spec: ModelSpec) -> SavedModel:
    """What a selector's file may keep of it."""
    server = "shared" if spec.key_variable == KEY_VARIABLE else "own" if spec.api_base else "none"
    return SavedModel.model_validate({name: getattr(spec, name) for name in ASKING} | {"server": server})


def load_selector(
    path: Path, flags: ModelFlags, program: str | None, add_program: Sequence[str]
) -> tuple[PromptSelector, Models, Recipe]:
    """The file's choices stand where the user made none. One message names all that is missing."""
    file = SelectorFile(path)
    saved, own, programs = file.saved, own_program(program), added_programs(add_program)
    if unknown := sorted((flags.added().keys() - saved.models) | (programs.keys() - saved.programs)):
        names = ", ".join([*saved.models, *saved.programs]) or "none"
        raise APSError(f"{path} has no added model or program named {unknown[0]}. It has: {names}.")

    specs, missing_models = _added_models(file, flags)
    missing = [*_missing_for_student(file, flags, own), *missing_models]
    missing += [f"--add-program {name}=module:name" for name in saved.programs if name not in programs]
    if missing:
        raise APSError(f"{path} needs what a file can't hold. Give {' '.join(missing)}.")

    kept = file.recipe.model_dump(include={*ASKING, "adapter"})
    flags = replace(flags, **{name: value for name, value in kept.items() if getattr(flags, name) is None})
    models = flags.connect(bool(own), specs)
    selector = file.load(own, models.added, programs)
    if programs:
        models = models.beside_programs(own or plain_student(file.recipe.fields))
    return selector, models, file.recipe


def _missing_for_student(file: SelectorFile, flags: ModelFlags, own: dspy.Module | None) -> list[str]:
    """The flags that would give the student and its model."""
    recipe = file.recipe
    missing = [] if own or recipe.fields else ["--program module:name"]
    if flags.model:
        return missing
    if recipe.needs_address and not flags.api_base:
        missing.append("--api-base URL")
    # Only a compile on the command line falls back on the embedded model, and then it does so again.
    lacks_lm = own and not file.saved.recipe and not all(p.lm or dspy.settings.lm for p in own.predictors())
    if lacks_lm or (recipe.fields and not recipe.model):
        missing.append(f"--model {_compiled_on(file, ORIGINAL.name)}")
    return missing


def _compiled_on(file: SelectorFile, name: str) -> str:
    return next(iter(file.saved.origin.models.get(name, ())), "MODEL")


def _added_models(file: SelectorFile, flags: ModelFlags) -> tuple[dict[str, ModelSpec], list[str]]:
    """Those that can be reached, and the flag that would give each of the others."""
    typed, specs, missing = flags.added(), {}, []
    for name in file.saved.models:
        spec, before = typed.get(name), file.recipe.added_models.get(name)
        if before and (spec is None or spec.model in (name, before.model)):
            spec = _as_before(before, spec)
            follows_main = before.server == "shared" and (flags.api_base or not flags.model)
            if spec.api_base is None and not follows_main:
                missing.append(f"--add-model {name},api-base=URL")
        if spec:
            specs[name] = spec
        else:
            missing.append(f"--add-model {name}={_compiled_on(file, name)}")
    return specs, missing


def _as_before(before: SavedModel, typed: ModelSpec | None) -> ModelSpec:
    """What the user has `typed` for this model now, with the rest as it was."""
    saved = ModelSpec(
        api_base="" if before.server == "none" else None,
        key_variable=KEY_VARIABLE if before.server == "shared" else None,
        **before.model_dump(include=ASKING),
    )
    changes = {name: value for name, value in vars(typed or saved).items() if value is not None}
    return replace(replace(saved, **changes), model=before.model)
