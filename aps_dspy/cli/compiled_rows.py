"""The rows of `aps compare --compiled`: saved selectors, and the user's own programs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.cli.layout import plain_student
from aps_dspy.cli.programs import program_at
from aps_dspy.cli.recipe import Recipe, load_selector
from aps_dspy.program.state import SavedSelector
from aps_dspy.variants.student import Function, output_names

FOR_SOURCE = ",source="


class CompiledRow(NamedTuple):
    """`target` is a selector's file, or module:name. With no `source`, the row is tested on every source."""

    name: str
    target: str
    source: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `NAME=TARGET,source=SOURCE`. Without `NAME=`, it is named as the file or the object is."""
        row, _, source = text.partition(FOR_SOURCE)
        name, _, target = row.rpartition("=")
        own_name = Path(target).stem if _is_file(target) else target.rpartition(":")[2]
        return cls(name.strip() or own_name, target, source or None)


class Given(NamedTuple):
    """What the other flags give a selector: the things that its file can't hold."""

    student: dspy.Module
    is_own_student: bool
    adapter: str | None
    models: Mapping[str, dspy.BaseLM]
    programs: Mapping[str, Any]


def rows_by_source(flags: Sequence[str], sources: Mapping[str, str]) -> dict[str, list[CompiledRow]]:
    """`sources` has each source as it was typed, under its name. A row may refer to either."""
    rows = list(map(CompiledRow.parse, flags))
    for row in rows:
        if row.source not in (None, *sources, *sources.values()):
            raise APSError(f"--compiled {row.name} is for {row.source}, which is not one of the sources.")
    return {
        name: [row for row in rows if row.source in (None, name, typed)] for name, typed in sources.items()
    }


def load_row(row: CompiledRow, given: Given) -> dspy.Module:
    if _is_file(row.target):
        return _selector(Path(row.target), given)
    program = program_at(row.target, "--compiled")
    return program if isinstance(program, dspy.Module) else Function(program, output_names(given.student))


def _is_file(target: str) -> bool:
    return target.endswith(".json") or ":" not in target


def _selector(path: Path, given: Given) -> dspy.Module:
    """It runs on the comparison's model, as every other row does."""
    state = SavedSelector.read(path)
    saved: SavedSelector = state["selection"]
    recipe = Recipe.of(saved, path)
    missing = [] if recipe.fields or given.is_own_student else ["--program module:name"]
    missing += [f"--add-model {name}=MODEL" for name in saved.models if name not in given.models]
    missing += [f"--add-program {name}=module:name" for name in saved.programs if name not in given.programs]
    # Its prompts were chosen for one layout of the request.
    adapter = recipe.adapter or ("plain" if recipe.fields else None)
    if adapter and adapter != (given.adapter or (None if given.is_own_student else "plain")):
        missing.append(f"--adapter {adapter}")
    if missing:
        raise APSError(f"To test {path} as it was compiled, give {' '.join(missing)}.")
    return load_selector(
        path,
        state,
        plain_student(recipe.fields) if recipe.fields else given.student,
        {name: given.models[name] for name in saved.models},
        {name: given.programs[name] for name in saved.programs},
    )
