"""What a selector has learned, as a DSPy parameter, so that a parent module saves and loads it too."""

import pkgutil
import warnings
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import dspy

from aps_dspy.answers import EXTRACTORS
from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import Parameter
from aps_dspy.program.fallback import Rests
from aps_dspy.program.file import SavedPredictor, SavedSelector
from aps_dspy.report import Report
from aps_dspy.selection import Policy
from aps_dspy.spending.prices import Prices
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.origin import Origin
from aps_dspy.variants.preparing import prompted, set_prompted

ON_DEMAND = {
    "named_answer": "aps_dspy.data.synthetic:named_answer"
}  # Imported only for a file that names it.


class Selection(Parameter):
    """A selector's state. `policy` is None until an optimizer or `load_state` has set it."""

    def __init__(self, bindings: Bindings, reader: AnswerReader) -> None:
        self.bindings = bindings
        self.reader = reader
        self.policy: Policy | None = None
        self.report: Report | None = None
        self.origin = Origin()
        self.prices: Prices = {}
        self.recipe: dict[str, Any] | None = None
        self.deadlines: dict[str, float] = {}
        self.rests = Rests()

    def require_policy(self) -> Policy:
        if self.policy is None:
            raise APSError("This selector has no variants yet. Get one from APS.compile, or call load.")
        return self.policy

    def reset(self) -> None:
        """Other optimizers reset every parameter before they start. The selector stays."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        student = self.bindings.student
        takes_prompt = set(prompted(student))
        return SavedSelector(
            predictors={
                name: SavedPredictor(fields=predictor.signature.signature, prompted=name in takes_prompt)
                for name, predictor in student.named_predictors()
            },
            policy=self.require_policy(),
            view=self.bindings.view,
            demos=dict(self._bindings_to_save.demos),
            origin=self.origin,
            prices=dict(self.prices),
            vote_field=self.reader.field,
            labelled_fields=self.reader.labelled,
            agreement=self.reader.agreement,
            extractor=_name_of(self.reader.extractor) if self.reader.extractor else None,
            report=self.report,
            recipe=self.recipe,
            deadlines=self.deadlines,
        ).to_json()

    def load_state(self, state: dict[str, Any] | SavedSelector) -> None:
        saved = state if isinstance(state, SavedSelector) else SavedSelector.from_json(state, "The selector")
        extractor = self.reader.extractor or _extractor_named(saved.extractor or "")
        self._check(saved, extractor)
        set_prompted(self.bindings.student, [name for name, p in saved.predictors.items() if p.prompted])
        self.bindings = replace(self.bindings, view=saved.view, demos=saved.demos)
        self.reader = AnswerReader(saved.vote_field, saved.labelled_fields, extractor, saved.agreement)
        self.policy, self.report, self.recipe = saved.policy, saved.report, saved.recipe
        self.origin, self.prices, self.deadlines = saved.origin, saved.prices, saved.deadlines

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """DSPy copies a program before each load. What was learned is frozen, so the copy shares it."""
        clone = memo[id(self)] = object.__new__(type(self))
        clone.__dict__.update(vars(self), bindings=deepcopy(self.bindings, memo))
        clone.prices, clone.recipe = dict(self.prices), deepcopy(self.recipe)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no more training text than the file does."""
        report = self.report and self.report.model_copy(update={"sample": ""})
        return vars(self) | {"bindings": self._bindings_to_save, "report": report, "rests": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Out of a pickle, as out of a file, a missing or changed encoder is named at once."""
        self.__dict__.update({"deadlines": {}} | state, rests=Rests())
        if self.policy:
            self.policy.check()
        for pool in self.bindings.demos.values():
            pool.check()

    @property
    def _bindings_to_save(self) -> Bindings:
        return self.bindings.keeping_only(self.policy.shown_demos) if self.policy else self.bindings

    def _check(self, saved: SavedSelector, extractor: Extractor | None) -> None:
        """Whatever the first request would need is loaded now."""
        _check_same(saved.predictors, dict(self.bindings.student.named_predictors()))
        self.bindings.require(saved.policy.variants, "This selector", "Give that to PromptSelector.")
        if saved.extractor and not extractor and saved.policy.k > 1:
            raise APSError(
                f"This selector votes with {saved.extractor}. Pass it to PromptSelector as extractor=."
            )
        if {demos.source for demos in saved.policy.shown_demos} - saved.demos.keys():
            raise APSError("The selector is damaged: it lacks the examples that its variants show.")
        saved.policy.check()
        for pool in saved.demos.values():
            pool.check()
        for difference in saved.origin.other_programs(self.bindings):
            warnings.warn(f"{difference} What the selector learned may not hold.", stacklevel=2)


def _name_of(extractor: Extractor) -> str:
    name = getattr(extractor, "__name__", "extractor")
    return name if _extractor_named(name) is extractor else f"the user's {name}"


def _extractor_named(name: str) -> Extractor | None:
    return pkgutil.resolve_name(ON_DEMAND[name]) if name in ON_DEMAND else EXTRACTORS.get(name)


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
