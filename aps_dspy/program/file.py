"""The selector's file: names and learned state, with no key, address or code."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveFloat

from aps_dspy.answers.agreement import Agreement
from aps_dspy.base.storage import StrPath, Versioned, only_adds_fields, read_json
from aps_dspy.base.values import Frozen
from aps_dspy.evaluators.weights import unbundle
from aps_dspy.inputs.view import InputView
from aps_dspy.program.migrations import from_version_1
from aps_dspy.report import Report
from aps_dspy.selection import Policy
from aps_dspy.variants.demo_pool import DemoPool
from aps_dspy.variants.origin import Origin
from aps_dspy.variants.variant import DemoSource


class SavedPredictor(Frozen):
    """A predictor's fields, as in "question -> answer", and whether it takes the prompt."""

    fields: str
    prompted: bool


class SavedSelector(Versioned):
    """The entry "selection" in the file. DSPy's state for each predictor stands beside it."""

    FORMAT: ClassVar[str] = "aps-selector"
    MIGRATIONS = (from_version_1, only_adds_fields)

    predictors: dict[str, SavedPredictor]
    policy: Policy
    view: InputView = InputView()
    origin: Origin = Origin()
    prices: dict[str, tuple[float, float]] = {}  # Those that the user gave, by model name.
    vote_field: str | None = None
    labelled_fields: tuple[str, ...] = ()
    agreement: Agreement | None = None
    extractor: str | None = None  # Only a name: a file never holds code.
    report: Report | None = None
    recipe: dict[str, Any] | None = None  # How the command line built the student.
    demos: dict[DemoSource, DemoPool] = {}  # Only those that the policy may show.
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
    def in_file(cls, path: StrPath) -> "SavedSelector":
        return cls.read(path)["selection"]

    @classmethod
    def read(cls, path: StrPath) -> dict[str, Any]:
        """The whole file, for `load_state`. Its "selection" is parsed, with any weights found beside it."""
        state = read_json(path)
        stored = state.get("selection") if isinstance(state, dict) else None
        saved = cls.from_json(stored, path)
        if saved.policy.scorer.kind == "transformer":
            unbundle(state["selection"]["policy"]["scorer"], Path(path))
            saved = cls.from_json(stored, path)
        return state | {"selection": saved}
