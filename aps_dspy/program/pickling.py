"""A selector's pickle: its versioned state and the user's own objects, with no key and no history of calls.

DSPy's `save_program=True` and MLflow both hand a program to cloudpickle, which writes every LM that it
reaches as it is. An LM may be reached through a closure, or through a global of a class that is pickled by
value, so cleaning a copy of the program would miss some. A selector therefore pickles itself, with a pickler
that cleans each LM as it comes to it. That pickler names our classes and functions by their public names, so
that they can move.
"""

import atexit
import io
import pickle
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path
from types import FunctionType
from typing import Any
from weakref import WeakSet

import cloudpickle
import dspy

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.evaluators.evaluator import is_built_in, register
from aps_dspy.evaluators.transformer import folder_hash, transformers_in
from aps_dspy.program.keys import Keyed, KeyRemover, settings_name
from aps_dspy.program.state import SelectorState
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import ATTRIBUTES, Prompted, own_class, prepare
from aps_dspy.variants.student import Function

PROTOCOL = 5
PUBLIC_MODULES = ("aps_dspy", "aps_dspy.baselines", "aps_dspy.data")
JOB_SETTINGS = ("launch_kwargs", "train_kwargs")

_configured_lms: WeakSet[dspy.BaseLM] = WeakSet()  # Those that MLflow may save beside a selector.


def contents(state: SelectorState, bindings: Bindings) -> dict[str, Any]:
    """What a pickle holds of a selector: the entry of its JSON file, and all that the file only names."""
    saved = state.policy and state.dump_state()
    folders = [Path(scorer["folder"]) for scorer in transformers_in(saved and saved["policy"])]
    scorers = map(type, state.policy.scorers if state.policy else ())
    return {
        "saved": saved,
        "student": bindings.student,
        "models": dict(bindings.models),
        "programs": {
            key: p.function if isinstance(p, Function) else p for key, p in bindings.programs.items()
        },
        "extractor": state.own_extractor if saved else state.reader.extractor,
        "scorers": [kind for kind in scorers if not is_built_in(kind)],
        # MLflow ships nothing but the pickle, so a trained evaluator's weights travel in it.
        "weights": [
            {path.name: path.read_bytes() for path in each.iterdir() if path.is_file()} for each in folders
        ],
    }


def restored(held: dict[str, Any]) -> SelectorState:
    """The state that `contents` was taken from. It is checked as a file is."""
    bindings = Bindings.of(prepare(held["student"]), held["models"], held["programs"])
    state = SelectorState(bindings, AnswerReader(extractor=held["extractor"]))
    for kind in held["scorers"]:
        register(kind)
    if saved := held["saved"]:
        for scorer, files in zip(transformers_in(saved["policy"]), held["weights"], strict=False):
            scorer["folder"] = str(unpacked(scorer, files))
        state.load_state(saved)
    return state


def unpacked(scorer: dict[str, Any], files: dict[str, bytes]) -> Path:
    """The folder of a transformer's weights: its own if that is still there, or else a temporary one."""
    folder = Path(scorer["folder"])
    if not (folder.is_dir() and folder_hash(folder) == scorer["sha256"]):
        folder = Path(tempfile.mkdtemp(prefix="aps-weights-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    return folder


def reduced(value: Any) -> tuple[Any, ...]:
    """For `__reduce_ex__`: the value as a keyless pickle, whichever pickler has asked."""
    file, keys = io.BytesIO(), KeyRemover()
    _KeylessPickler(file, keys).dump(value)
    keys.check(data := file.getvalue())
    return pickle.loads, (data,)


def protect_configured_lm() -> None:
    """After a model, MLflow pickles `dspy.settings`, and so the configured LM with its key and history.

    It has no hook for that. So where its DSPy flavor is in use, cloudpickle is told to clean that one LM from
    now on. Other LMs, `pickle` and `copy` are not affected. Given an `input_example`, MLflow tries the saved
    model, and warns if that lacks its key.
    """
    if "mlflow.dspy" in sys.modules and isinstance(lm := dspy.settings.lm, dspy.BaseLM):
        _configured_lms.add(lm)
        cloudpickle.Pickler.dispatch_table[type(lm)] = _reduce_lm


class _KeylessPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, keys: KeyRemover) -> None:
        super().__init__(file, PROTOCOL)
        self.keys = keys
        self.engines: set[int] = set()  # The ids of those that have DSPy's `dump_state` and `load_state`.

    def reducer_override(self, part: Any) -> Any:
        if name := _public_name(part):
            return pkgutil.resolve_name, (name,)
        if isinstance(part, dspy.BaseLM):
            return self._lm(part)
        if id(part) in self.engines:
            return type(part).load_state, (part.dump_state(),)
        if isinstance(part, dspy.Module) and hasattr(part, "pickled_state"):
            self.keys.note_attributes(part)
            state = {name: value for name, value in part.pickled_state().items() if name not in ATTRIBUTES}
            return object.__new__, (type(part),), state
        if isinstance(part, Keyed) or (isinstance(part, dspy.Module) and "aps_id" in vars(part)):
            return self._cleaned(part)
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
        """`part` with no key in its settings, and as it was before it was prepared."""
        self.keys.note_attributes(part)
        state = {name: value for name, value in part.__getstate__().items() if name not in ATTRIBUTES}
        if isinstance(part, Keyed):
            changes[settings_name(part)] = self.keys.saved_settings(part)
        return (
            object.__new__,
            (own_class(part) if isinstance(part, Prompted) else type(part),),
            state | changes,
        )


def _public_name(part: Any) -> str | None:
    if not (isinstance(part, (type, FunctionType)) and is_built_in(part)):
        return None
    name = part.__name__
    homes = (module for module in PUBLIC_MODULES if getattr(sys.modules.get(module), name, None) is part)
    return next((f"{module}:{name}" for module in homes), None)


def _reduce_lm(lm: dspy.BaseLM) -> Any:
    return reduced(lm) if lm in _configured_lms else lm.__reduce_ex__(PROTOCOL)
