"""A pickle of a program that holds no key and no history of calls.

DSPy's `save_program=True` and MLflow both hand a program to cloudpickle, which writes every LM that it
reaches as it is. An LM may be reached through a closure, or through a global of a class that is pickled by
value, so cleaning a copy of the program would miss some. A selector therefore pickles itself, with a pickler
that cleans each LM as it comes to it.
"""

import atexit
import io
import os
import pickle
import shutil
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, Self, SupportsIndex
from weakref import WeakSet

import cloudpickle
import dspy

from aps_dspy.evaluators.transformer import TransformerScorer
from aps_dspy.evaluators.weights import folder_hash
from aps_dspy.program.keyless import KeyRemover
from aps_dspy.program.lost_keys import Keyed, lost_key_of, may_have_lost_key, settings_name

PROTOCOL = 5
MARKED = "aps_marks_lost_keys"  # In a selector's state. Release 0.2.0 left keys out without a trace.
JOB_SETTINGS = ("launch_kwargs", "train_kwargs")

_configured_lms: WeakSet[dspy.BaseLM] = WeakSet()  # Those that MLflow may save beside a selector.


class PickledWithoutKeys(dspy.Module):
    """A module whose pickle holds no key, wherever in a larger program it is. Its copies keep their keys."""

    _doubts_configured_lm = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._configured_lm():
            return super().__call__(*args, **kwargs)

    async def acall(self, *args: Any, **kwargs: Any) -> Any:
        with self._configured_lm():
            return await super().acall(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), MARKED: True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != MARKED})
        if MARKED not in state:
            _mark_doubtful_keys(state)
            self._doubts_configured_lm = "mlflow.dspy" in sys.modules

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        _protect_configured_lm()
        return pickle.loads, (_dumps(self),)

    # Without these two, `copy` would go through `__reduce_ex__`.
    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        clone.__setstate__(self.__getstate__())
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = object.__new__(type(self))
        clone.__setstate__(deepcopy(self.__getstate__(), memo))
        return clone

    def _configured_lm(self) -> AbstractContextManager[None]:
        """MLflow configures the LM that it saved beside an unmarked selector, and that has no mark either."""
        if self._doubts_configured_lm and (lm := dspy.settings.lm) and may_have_lost_key(lm):
            return dspy.context(lm=lm.copy(api_key=lost_key_of(lm)))
        return nullcontext()


def _mark_doubtful_keys(loaded: Any) -> None:
    """A pickler finds every LM that was saved, also in a closure or a global."""

    class Marker(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Keyed) and may_have_lost_key(part):
                getattr(part, settings_name(part))["api_key"] = lost_key_of(part)
            if isinstance(part, dspy.BaseLM | PickledWithoutKeys):
                return tuple, ()  # An engine may not bear pickling, and an inner selector is done.
            return super().reducer_override(part)

    with Path(os.devnull).open("wb") as nowhere:
        Marker(nowhere, PROTOCOL).dump(loaded)


def _dumps(value: Any) -> bytes:
    file, keys = io.BytesIO(), KeyRemover()
    _KeylessPickler(file, keys).dump(value)
    keys.check(data := file.getvalue())
    return data


class _KeylessPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, keys: KeyRemover) -> None:
        super().__init__(file, PROTOCOL)
        self.keys = keys
        self.engines: set[int] = set()  # The ids of those that have DSPy's `dump_state` and `load_state`.

    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, dspy.BaseLM):
            return self._lm(part)
        if id(part) in self.engines:
            return type(part).load_state, (part.dump_state(),)
        if isinstance(part, dspy.Predict | dspy.Embedder | PickledWithoutKeys):
            return self._cleaned(part)
        if isinstance(part, TransformerScorer):
            files = {path.name: path.read_bytes() for path in Path(part.folder).iterdir() if path.is_file()}
            return _scorer_with_weights, (part.model_dump(), files)
        if isinstance(part, dspy.Module):
            self.keys.note_attributes(part)
        return super().reducer_override(part)

    def _lm(self, lm: dspy.BaseLM) -> tuple[Any, ...]:
        """Its history holds past inputs, and its callbacks may hold keys of their own."""
        for engine in (lm.engine, lm.async_engine):
            self.keys.note_attributes(engine)
            if hasattr(engine, "dump_state") and hasattr(engine, "load_state"):
                self.engines.add(id(engine))
        others = {name: self.keys.without_keys(vars(lm)[name]) for name in JOB_SETTINGS if name in vars(lm)}
        return self._cleaned(lm, history=[], callbacks=[], **others)

    def _cleaned(self, part: Any, **changes: Any) -> tuple[Any, ...]:
        """The usual way to rebuild `part`, with no key in its settings."""
        self.keys.note_attributes(part)
        usual: Any = object.__reduce_ex__(part, PROTOCOL)
        make, arguments, state = usual[:3]
        if isinstance(part, Keyed):
            changes[settings_name(part)] = self.keys.saved_settings(part)
        return make, arguments, state | changes


def _scorer_with_weights(fields: dict[str, Any], files: dict[str, bytes]) -> TransformerScorer:
    """MLflow ships nothing but the pickle, so a trained evaluator's weights travel in it."""
    folder = Path(fields["folder"])
    if not (folder.is_dir() and folder_hash(folder) == fields["sha256"]):
        folder = Path(tempfile.mkdtemp(prefix="aps-weights-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    return TransformerScorer.model_validate(fields | {"folder": str(folder)})


def _protect_configured_lm() -> None:
    """After a model, MLflow pickles `dspy.settings`, and so the configured LM with its key and history.

    It has no hook for that. So where its DSPy flavor is in use, cloudpickle is told to clean that one LM from
    now on. Other LMs, `pickle` and `copy` are not affected.
    """
    if "mlflow.dspy" in sys.modules and isinstance(lm := dspy.settings.lm, dspy.BaseLM):
        _configured_lms.add(lm)
        cloudpickle.Pickler.dispatch_table[type(lm)] = _reduce_lm


def _reduce_lm(lm: dspy.BaseLM) -> Any:
    return (pickle.loads, (_dumps(lm),)) if lm in _configured_lms else lm.__reduce_ex__(PROTOCOL)
