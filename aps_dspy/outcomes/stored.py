"""An outcome table on disk, so that a selector can be fitted again without an LM call."""

from pathlib import Path
from typing import Any, ClassVar, Self

from aps_dspy.answers.agreement import Agreement
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, Versioned, keep_copy
from aps_dspy.inputs.view import InputView
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.variants.demo_pool import DemoPool
from aps_dspy.variants.origin import Origin
from aps_dspy.variants.variant import DemoSource, Variant

FILE_NAME = "outcomes.json"


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its columns were prompts, and its fields were joined whole."""
    stored["variants"] = [{"prompt": prompt} for prompt in stored.pop("prompts")]
    return stored | {"view": {"characters": None}}


def _from_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    """It knew the metric by a hash of its code, and not which prompts were the user's own."""
    own = [variant for variant in stored["variants"] if not (variant.get("prompt") or variant.get("demos"))]
    return stored | {"metric": "", "own": own}


class StoredOutcomes(Versioned):
    """A compile's outcome table, with what it describes and all that its variants need to run."""

    FORMAT: ClassVar[str] = "aps-outcomes"
    MIGRATIONS = (_from_version_1, _from_version_2)

    inputs: list[str]
    variants: list[Variant]
    rows: list[list[Outcome]]
    ids: list[str] = []
    golds: list[str] = []
    own: list[Variant] = []  # The user's own candidates. APS proposed the others.
    unscored: list[int] = []  # Rows that the writer of the prompts saw.
    labelled_fields: tuple[str, ...] = ()
    agreement: Agreement | None = None
    view: InputView = InputView()
    demos: dict[DemoSource, DemoPool] = {}
    origin: Origin = Origin()
    prompted: tuple[str, ...] | None = None  # The predictors that took the prompt.
    metric: str = ""  # Its name.

    @classmethod
    def of(cls, table: OutcomeTable, **details: Any) -> Self:
        """`details` are the other fields, by name."""
        # The table is checked already, and a large one takes long to check again.
        return cls.model_construct(
            inputs=table.inputs,
            variants=list(table.variants),
            rows=[list(row) for row in table.rows],
            ids=table.ids,
            golds=table.golds,
            **details,
        )

    @property
    def table(self) -> OutcomeTable:
        return OutcomeTable(
            self.inputs, rows=self.rows, ids=self.ids, variants=self.variants, golds=self.golds
        )

    @classmethod
    def from_run(cls, run_dir: StrPath) -> Self:
        """From a run folder, or from one of the outcome files in it."""
        path = Path(run_dir) if Path(run_dir).is_file() else Path(run_dir) / FILE_NAME
        if not path.is_file():
            raise APSError(f"{run_dir} has no {FILE_NAME}. It is written when a compile finishes labelling.")
        return cls.load(path)

    def save_in(self, run_dir: StrPath) -> None:
        """An earlier table that differs from this one is kept beside it, as outcomes.1.json and so on."""
        path = Path(run_dir) / FILE_NAME
        kept = (other.read_bytes() for other in path.parent.glob(f"{path.stem}.*{path.suffix}"))
        if path.exists() and not self._holds_all_of(path) and path.read_bytes() not in kept:
            keep_copy(path)
        self.save(path)

    def _holds_all_of(self, path: Path) -> bool:
        try:
            earlier = self.load(path)
        except APSError:
            return False
        return earlier._cells() <= self._cells()

    def _cells(self) -> set[tuple[str, Variant, float | None, str | None]]:
        return {
            (text, variant, cell.score, cell.answer)
            for text, row in zip(self.inputs, self.rows, strict=True)
            for variant, cell in zip(self.variants, row, strict=True)
            if cell.score is not None
        }
