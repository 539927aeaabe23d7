"""What a reader needs to repeat a comparison. It holds no key, address or path."""

import platform
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from typing import Any

import dspy

from aps_dspy.storage import digest

LIBRARIES = (
    "aps-dspy",
    "dspy",
    "numpy",
    "scikit-learn",
    "scipy",
    "sentence-transformers",
    "statsmodels",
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
    if isinstance(value, list | tuple):
        return list(map(described, value))
    if is_dataclass(value):
        names = [field.name for field in fields(value) if not field.name.endswith("_dir")]
        return {"class": type(value).__name__} | {name: described(getattr(value, name)) for name in names}
    return getattr(value, "__name__", type(value).__name__)


def data_record(examples: Sequence[dspy.Example]) -> dict[str, Any]:
    return {"examples": len(examples), "hash": digest([dict(example.items()) for example in examples])}
