"""The user's other programs, which may answer beside the student."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import dspy
from dspy.adapters import Prompt

from aps_dspy.base.errors import APSError
from aps_dspy.cli.model import Models
from aps_dspy.cli.source import imported
from aps_dspy.models.adapter import PlainAdapter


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


def beside_programs(models: Models, student: dspy.Module) -> Models:
    """Added programs may need DSPy's field markers, which the built-in student's plain requests lack."""
    if not isinstance(models.adapter, PlainAdapter) or not isinstance(student, dspy.Predict):
        return models
    others = dspy.settings.adapter or dspy.XMLAdapter(use_native_function_calling=True)
    return replace(models, adapter=PlainForStudent(student.signature, others))


class PlainForStudent(PlainAdapter):
    """Plain requests for predictors with the student's own fields, and another adapter for the rest."""

    def __init__(self, student: Any, others: dspy.Adapter) -> None:
        super().__init__()
        self.fields, self.others = _fields(student), others

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        ask = super().__call__ if _fields(signature) == self.fields else self.others
        return ask(lm, lm_kwargs, signature, demos, inputs)

    async def acall(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        ask = super().acall if _fields(signature) == self.fields else self.others.acall
        return await ask(lm, lm_kwargs, signature, demos, inputs)

    def format(self, signature: Any, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        lay_out = super().format if _fields(signature) == self.fields else self.others.format
        return lay_out(signature, demos, inputs)


def _fields(signature: Any) -> dict[str, Any]:
    return {name: (f.annotation, f.json_schema_extra.get("desc")) for name, f in signature.fields.items()}
