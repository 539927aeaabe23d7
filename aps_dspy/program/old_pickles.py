"""Open the pickles of release 0.2.0, which hold that release's own objects under the names that they had.

Each name that has gone is put back: code as what took its place, and data as a plain `Record`. The records
are then turned into the JSON that the same release would have saved, which the usual migrations take from
there.
"""

import os
import pkgutil
import sys
from base64 import b64encode
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import dspy
from pydantic import BaseModel

from aps_dspy.evaluators.evaluator import Scorer, is_built_in, register
from aps_dspy.program.keys import Keyed, is_at_its_provider, lost_key_of, provider_of, settings_name
from aps_dspy.program.pickling import PROTOCOL, unpacked
from aps_dspy.program.state import SelectorState, saved_predictors


class Record:
    """The fields of a value whose class has gone."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("__dict__", state))


def _transformer(fields: dict[str, Any], files: dict[str, bytes]) -> dict[str, Any]:
    return fields | {"folder": str(unpacked(fields, files))}


# By module, each name that is no longer there, and where it is now. None is a `Record`.
GONE: dict[str, dict[str, Any]] = {
    "evaluators.base": dict.fromkeys(["Scorer", "Evaluator"], "aps_dspy.evaluators"),
    "program.pickling": {"_scorer_with_weights": _transformer},
    "program.state": {"Selection": None},
    "report.intervals": {"Interval": None},
    "report.results": dict.fromkeys(["Alternative", "Result", "Saving", "Single", "Surest", "Trade"]),
    "selection.costs": {"CostModel": None},
    "selection.forecast": {"ExpectedScore": None},
    "selection.majority": {"Majority": None},
    "selection.ordering": {"Ordering": None},
    "student.function": {"Function": "aps_dspy.variants.student"},
    "variants.origin": {"Origin": None},
}


def restore_names() -> None:
    """Make the names in `GONE` importable. A pickle imports this package before it looks for any of them."""
    for path, names in GONE.items():
        name = f"aps_dspy.{path}"
        module = sys.modules.setdefault(name, ModuleType(name))
        vars(module)["__getattr__"] = partial(_look_up, names)


def _look_up(names: dict[str, Any], name: str) -> Any:
    if name not in names:
        raise AttributeError(name)
    now = names[name] or Record
    return pkgutil.resolve_name(f"{now}:{name}") if isinstance(now, str) else now


def migrated(old: dict[str, Any]) -> SelectorState:
    """From the attributes of a pickled selector. Its programs are prepared already."""
    then = old["selection"]
    mark_doubtful_keys([old["student"], then.bindings.models, then.bindings.programs, then.reader.extractor])
    state = SelectorState(replace(then.bindings, student=old["student"]), then.reader)
    if then.policy:
        saved = {name: getattr(then, name) for name in ("policy", "origin", "prices", "report", "recipe")}
        saved |= {"view": then.bindings.view, "demos": then.bindings.demos}
        saved |= {"vote_field": then.reader.field, "labelled_fields": then.reader.labelled}
        saved["predictors"] = saved_predictors(old["student"])
        state.load_state({"format": "aps-selector", "version": 2, **_as_json(saved)})
    return state


def _as_json(value: Any) -> Any:
    if isinstance(value, Scorer) and not is_built_in(type(value)):
        register(type(value))
        return value
    if isinstance(value, Record | BaseModel):
        return _as_json({name: part for name, part in vars(value).items() if not name.startswith("_")})
    if isinstance(value, dict):
        return {name: _as_json(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return b64encode(value).decode() if isinstance(value, bytes) else value


def mark_doubtful_keys(loaded: Any) -> None:
    """That release left keys out without a trace. A pickler finds every LM, also in a closure or a global."""

    class Marker(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Keyed) and may_have_lost_key(part):
                getattr(part, settings_name(part))["api_key"] = lost_key_of(part)
            if isinstance(part, dspy.BaseLM) or (isinstance(part, dspy.Module) and "selection" in vars(part)):
                return tuple, ()  # An engine may not bear pickling, and an inner selector is done.
            return super().reducer_override(part)

    with Path(os.devnull).open("wb") as nowhere:
        Marker(nowhere, PROTOCOL).dump(loaded)


def may_have_lost_key(part: Keyed) -> bool:
    """Whether a provider's key from the environment would go to another address."""
    if "api_key" in getattr(part, settings_name(part)) or is_at_its_provider(part):
        return False
    provider = provider_of(part)
    return not (provider and provider.placeholder_key)  # The routes to local servers read no variable.
