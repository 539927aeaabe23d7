"""What a reader needs to repeat a comparison. It holds no key, address or path."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from aps_dspy.base.storage import digest
from aps_dspy.variants.student import own_instructions

LIBRARIES = (
    "aps-dspy",
    "dspy",
    "numpy",
    "scikit-learn",
    "scipy",
    "sentence-transformers",
    "torch",
    "transformers",
)
LM_SETTINGS = ("temperature", "max_tokens", "max_completion_tokens", "top_p", "reasoning_effort")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def described(value: Any) -> Any:
    """Settings as JSON."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dspy.BaseLM):
        return {"model": value.model} | {
            name: value.kwargs[name] for name in LM_SETTINGS if value.kwargs.get(name) is not None
        }
    if isinstance(value, dspy.Module):
        return program_record(value)
    if isinstance(value, list | tuple):
        return list(map(described, value))
    if is_dataclass(value):
        names = [field.name for field in fields(value) if not field.name.endswith("_dir")]
        return {"class": type(value).__name__} | {name: described(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(name): described(item) for name, item in value.items()}
    if isinstance(value, Teleprompter):  # Only numbers: another optimizer's text may be a key or a path.
        numbers = {name: item for name, item in vars(value).items() if isinstance(item, int | float)}
        return {"class": type(value).__name__} | numbers
    return getattr(value, "__name__", type(value).__name__)


def program_record(student: dspy.Module) -> dict[str, Any]:
    """The program's class, and each predictor's fields, instructions and number of demos."""
    predictors = {
        name: {
            "fields": p.signature.signature,
            "instructions": own_instructions(p.signature),
            "demos": len(p.demos),
        }
        for name, p in student.named_predictors()
    }
    return {"class": type(student).__name__, "predictors": predictors}


def data_record(examples: Sequence[dspy.Example]) -> dict[str, Any]:
    """Enough to tell whether two comparisons used the same data."""
    return {"examples": len(examples), "hash": digest([dict(example.items()) for example in examples])}
