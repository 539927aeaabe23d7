"""What a selector has learned, in memory and in its file. The file holds no key, address or code."""

import pkgutil
import warnings
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import dspy
from pydantic import PositiveFloat

from aps_dspy.answers import EXTRACTORS
from aps_dspy.answers.agreement import Agreement
from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, Versioned, read_json
from aps_dspy.base.values import Frozen
from aps_dspy.dspy_internals import Parameter
from aps_dspy.evaluators.transformer import unbundle
from aps_dspy.inputs.known import KnownInputs
from aps_dspy.inputs.view import InputView
from aps_dspy.program.fallback import Rests
from aps_dspy.program.migrations import from_version_1, from_version_2
from aps_dspy.report import Report
from aps_dspy.selection import Policy
from aps_dspy.spending.prices import Prices
from aps_dspy.variants.bindings import Bindings, Origin
from aps_dspy.variants.classifier import Classifier
from aps_dspy.variants.demo_pool import DemoPool
from aps_dspy.variants.predictor import prompted, set_prompted
from aps_dspy.variants.variant import DemoSource

# Extractors that are imported only for a file that names them.
ON_DEMAND = {"named_answer": "aps_dspy.data.synthetic:named_answer"}


class SavedPredictor(Frozen):
    """A predictor's fields, as in "question -> answer", and whether it takes the prompt."""

    fields: str
    prompted: bool


class SavedSelector(Versioned):
    """The entry "selection" in the file. DSPy's state for each predictor stands beside it."""

    FORMAT: ClassVar[str] = "aps-selector"
    MIGRATIONS = (from_version_1, from_version_2)

    predictors: dict[str, SavedPredictor]
    policy: Policy
    view: InputView = InputView()
    origin: Origin = Origin()
    prices: dict[str, tuple[float, float]] = {}  # Those that the user gave, by model name.
    vote_field: str | None = None
    labelled_fields: tuple[str, ...] = ()
    agreement: Agreement | None = None
    counts_empty: bool = False
    whole_answers: bool = False
    extractor: str | None = None  # Only a name: a file never holds code.
    report: Report | None = None
    recipe: dict[str, Any] | None = None  # How the command line built the student.
    demos: dict[DemoSource, DemoPool] = {}  # Only those that the policy may show.
    classifier: Classifier | None = None  # Likewise.
    known: KnownInputs | None = None
    deadlines: dict[str, PositiveFloat] = {}  # Seconds, by the name of a model or program.

    @property
    def models(self) -> list[str]:
        """The keys that loading needs in `models`."""
        return list(dict.fromkeys(v.model for v in self.policy.variants if v.model))

    @property
    def programs(self) -> list[str]:
        """The keys that loading needs in `programs`."""
        return list(dict.fromkeys(v.program for v in self.policy.variants if v.program))

    @classmethod
    def read(cls, path: StrPath) -> dict[str, Any]:
        """The whole file, for `load_state`. Its "selection" is parsed, with any weights found beside it."""
        state = read_json(path)
        stored = state.get("selection") if isinstance(state, dict) else None
        unbundle(stored.get("policy") if isinstance(stored, dict) else None, Path(path))
        saved = cls.from_json(stored, path)
        return state | {"selection": saved}


class SelectorState(Parameter):
    """It is a DSPy parameter, because a parent module saves and loads nothing else.

    `policy` is None until an optimizer or `load_state` has set it.
    """

    def __init__(self, bindings: Bindings, reader: AnswerReader) -> None:
        self.bindings = bindings
        self.reader = reader
        self.policy: Policy | None = None
        self.report: Report | None = None
        self.origin = Origin()
        self.prices: Prices = {}
        self.recipe: dict[str, Any] | None = None
        self.deadlines: dict[str, float] = {}
        self.known: KnownInputs | None = None
        self.rests = Rests()

    def require_policy(self) -> Policy:
        if self.policy is None:
            raise APSError("This selector has no variants yet. Get one from APS.compile, or call load.")
        return self.policy

    @property
    def classifier(self) -> Classifier | None:
        """The local variant's, if the policy asks it."""
        return self.bindings.classifier if self.require_policy().asks_classifier else None

    def is_strange(self, text: str) -> bool:
        """Whether an input is unlike the training inputs. False if nothing is known of those."""
        known = self.classifier.known if self.classifier else self.known
        return bool(known and known.is_strange(text))

    @property
    def own_extractor(self) -> Extractor | None:
        """The user's extractor, if the file can't name it."""
        extractor = self.reader.extractor
        return extractor if extractor and not _extractor_named(_name_of(extractor)) else None

    def reset(self) -> None:
        """Other optimizers reset every parameter before they start. The selector stays."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return SavedSelector(
            predictors=saved_predictors(self.bindings.student),
            policy=self.require_policy(),
            view=self.bindings.view,
            demos=dict(self.bindings.keeping_only(self.require_policy().shown_demos).demos),
            origin=self.origin,
            prices=dict(self.prices),
            vote_field=self.reader.field,
            labelled_fields=self.reader.labelled,
            agreement=self.reader.agreement,
            counts_empty=self.reader.counts_empty,
            whole_answers=self.reader.whole,
            extractor=_name_of(self.reader.extractor) if self.reader.extractor else None,
            classifier=self.classifier,
            known=self.known,
            report=self.report,
            recipe=self.recipe,
            deadlines=self.deadlines,
        ).to_json()

    def load_state(self, state: dict[str, Any] | SavedSelector) -> None:
        saved = state if isinstance(state, SavedSelector) else SavedSelector.from_json(state, "The selector")
        extractor = self.reader.extractor or _extractor_named(saved.extractor or "")
        self._check(saved, extractor)
        set_prompted(self.bindings.student, [name for name, p in saved.predictors.items() if p.prompted])
        self.bindings = replace(
            self.bindings, view=saved.view, demos=saved.demos, classifier=saved.classifier
        )
        self.known = saved.known
        voting = saved.agreement, saved.counts_empty, saved.whole_answers
        self.reader = AnswerReader(saved.vote_field, saved.labelled_fields, extractor, *voting)
        self.policy, self.report, self.recipe = saved.policy, saved.report, saved.recipe
        self.origin, self.prices, self.deadlines = saved.origin, saved.prices, saved.deadlines

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """DSPy copies a program before each load. What was learned is frozen, so the copy shares it."""
        clone = memo[id(self)] = object.__new__(type(self))
        clone.__dict__.update(vars(self), bindings=deepcopy(self.bindings, memo))
        clone.prices, clone.recipe = dict(self.prices), deepcopy(self.recipe)
        return clone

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
        if saved.policy.asks_classifier and not saved.classifier:
            raise APSError("The selector is damaged: it lacks its local classifier.")
        saved.policy.check()
        for known in filter(None, [saved.known, saved.classifier.known if saved.classifier else None]):
            known.check()
        for pool in saved.demos.values():
            pool.check()
        for difference in saved.origin.other_programs(self.bindings):
            warnings.warn(f"{difference} What the selector learned may not hold.", stacklevel=2)


def saved_predictors(student: dspy.Module) -> dict[str, SavedPredictor]:
    takes_prompt = set(prompted(student))
    return {
        name: SavedPredictor(fields=predictor.signature.signature, prompted=name in takes_prompt)
        for name, predictor in student.named_predictors()
    }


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
