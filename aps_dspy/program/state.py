"""What a selector has learned, as a DSPy parameter, so that a parent module saves and loads it too."""

from pathlib import Path
from typing import Any, ClassVar

import dspy

from aps_dspy.answers import extract_choice, extract_number
from aps_dspy.answers.metrics import folded_text
from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, Versioned, read_json
from aps_dspy.base.values import Frozen
from aps_dspy.data.synthetic import named_answer
from aps_dspy.dspy_internals import Parameter
from aps_dspy.evaluators.weights import unbundle
from aps_dspy.report import Report
from aps_dspy.selection import Policy
from aps_dspy.variants.applying import prompted

EXTRACTORS: dict[str, Extractor] = {
    f.__name__: f for f in (extract_number, extract_choice, folded_text, named_answer)
}


class SavedPredictor(Frozen):
    fields: str
    prompted: bool


class SavedSelector(Versioned):
    FORMAT: ClassVar[str] = "aps-selector"

    predictors: dict[str, SavedPredictor]
    policy: Policy
    vote_field: str | None = None
    labelled_fields: tuple[str, ...] = ()
    extractor: str | None = None  # Only a name: a file never holds code.
    report: Report | None = None
    recipe: dict[str, Any] | None = None  # How the command line built the student.

    @classmethod
    def in_file(cls, path: StrPath) -> "SavedSelector":
        return cls.from_json(cls.read(path)["selection"], path)

    @classmethod
    def read(cls, path: StrPath) -> dict[str, Any]:
        """The whole file, checked, with the path of any weights resolved."""
        state = read_json(path)
        cls.from_json(state.get("selection") if isinstance(state, dict) else None, path)
        unbundle(state["selection"]["policy"]["scorer"], Path(path))
        return state


class Selection(Parameter):
    def __init__(self, student: dspy.Module, reader: AnswerReader) -> None:
        self.student = student
        self.reader = reader
        self.policy: Policy | None = None
        self.report: Report | None = None
        self.recipe: dict[str, Any] | None = None

    def reset(self) -> None:
        """Other optimizers reset every parameter before they start. The selector stays."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        if self.policy is None:
            raise APSError("This selector has not been compiled or loaded, so there is nothing to save.")
        targets = prompted(self.student)
        return SavedSelector(
            predictors={
                name: SavedPredictor(fields=predictor.signature.signature, prompted=name in targets)
                for name, predictor in self.student.named_predictors()
            },
            policy=self.policy,
            vote_field=self.reader.field,
            labelled_fields=self.reader.labelled,
            extractor=_name_of(self.reader.extractor) if self.reader.extractor else None,
            report=self.report,
            recipe=self.recipe,
        ).to_json()

    def load_state(self, state: dict[str, Any]) -> None:
        saved = SavedSelector.from_json(state, "The saved selector")
        predictors = dict(self.student.named_predictors())
        _check_same(saved.predictors, predictors)
        extractor = self.reader.extractor or EXTRACTORS.get(saved.extractor or "")
        if saved.extractor and not extractor and saved.policy.k > 1:
            raise APSError(
                f"This selector votes with {saved.extractor}. Pass it to PromptSelector as extractor=."
            )
        saved.policy.scorer.check()
        slot = self.student.aps_slot
        for name, predictor in predictors.items():
            others = tuple(other for other in predictor.aps_slots if other != slot)
            predictor.aps_slots = (*others, slot) if saved.predictors[name].prompted else others
        self.reader = AnswerReader(saved.vote_field, saved.labelled_fields, extractor)
        self.policy, self.report, self.recipe = saved.policy, saved.report, saved.recipe


def _name_of(extractor: Extractor) -> str:
    name = getattr(extractor, "__name__", "extractor")
    return name if EXTRACTORS.get(name) is extractor else f"the user's {name}"


def _check_same(saved: dict[str, SavedPredictor], predictors: dict[str, dspy.Predict]) -> None:
    theirs = {name: predictor.fields for name, predictor in saved.items()}
    ours = {name: predictor.signature.signature for name, predictor in predictors.items()}
    if theirs != ours:
        listed = [
            "; ".join(f"{name!r} ({fields})" for name, fields in side.items()) for side in (theirs, ours)
        ]
        raise APSError(
            f"The selector was compiled for the predictors {listed[0]}, but this student has {listed[1]}."
        )
