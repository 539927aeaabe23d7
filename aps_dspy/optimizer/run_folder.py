"""What APS keeps in a run folder beside the replies: its outcomes, and the examples that it proposed from.

Clusters, written prompts and nearest examples all change with a few more rows, and then every request is new.
So a later compile in the same folder proposes from the same examples, and finds its replies there.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import dspy

from aps_dspy.answers.agreement import Agreement
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, Versioned, keep_copy
from aps_dspy.inputs.view import InputView, input_id
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.variants.bindings import Bindings, Origin
from aps_dspy.variants.classifier import Classifier
from aps_dspy.variants.demo_pool import DemoPool
from aps_dspy.variants.predictor import prompted
from aps_dspy.variants.variant import DemoSource, Variant

OUTCOMES_FILE, PROPOSAL_SET_FILE = "outcomes.json", "basis.json"
MIN_SHARE = 0.5  # Once the earlier examples are less than this share of the data, variants are made anew.
ID_CHARACTERS = 12
COMPILE_AGAIN = "Compile again with that run_dir: replies that it holds are not paid for twice."


class ProposalSet(Versioned):
    """The examples that a folder's variants were proposed from. It holds only hashes of their inputs."""

    FORMAT: ClassVar[str] = "aps-basis"

    ids: list[str]

    @classmethod
    def earlier(cls, run_dir: StrPath, trainset: Sequence[dspy.Example]) -> list[dspy.Example]:
        """The folder's earlier examples while they are most of `trainset`, and otherwise none."""
        cls.check_replaceable(path := Path(run_dir) / PROPOSAL_SET_FILE)
        earlier = set(cls.load(path).ids) if path.exists() else set()
        kept = [example for example in trainset if input_id(example)[:ID_CHARACTERS] in earlier]
        return kept if len(kept) >= MIN_SHARE * len(trainset) else []

    @classmethod
    def save_in(cls, run_dir: StrPath, examples: Sequence[dspy.Example]) -> None:
        ids = sorted(input_id(example)[:ID_CHARACTERS] for example in examples)
        cls(ids=ids).save(Path(run_dir) / PROPOSAL_SET_FILE)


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
    grouped: bool = False
    gold_answers: list[str] = []
    own: list[Variant] = []  # The user's own variants. APS proposed the others.
    unscored: list[int] = []  # Rows that the writer of the prompts saw.
    labelled_fields: tuple[str, ...] = ()
    agreement: Agreement | None = None
    counts_empty: bool = False
    view: InputView = InputView()
    demos: dict[DemoSource, DemoPool] = {}
    classifier: Classifier | None = None
    set_aside: int = 0  # The last this many rows are for testing a limit on loss. Nothing learned from them.
    origin: Origin = Origin()
    prompted: tuple[str, ...] | None = None  # The predictors that took the prompt.
    metric: str = ""  # Its name.

    @classmethod
    def of(cls, table: OutcomeTable, bindings: Bindings, **details: Any) -> Self:
        """`details` are the other fields, by name."""
        # The table is checked already, and a large one takes long to check again.
        return cls.model_construct(
            inputs=table.inputs,
            variants=list(table.variants),
            rows=[list(row) for row in table.rows],
            ids=table.ids,
            grouped=table.grouped,
            gold_answers=table.gold_answers,
            view=bindings.view,
            demos=dict(bindings.demos),
            classifier=bindings.classifier,
            origin=Origin.of(bindings),
            prompted=tuple(prompted(bindings.student)),
            **details,
        )

    @property
    def table(self) -> OutcomeTable:
        """The rows to learn from."""
        return self._rows(slice(len(self.rows) - self.set_aside))

    @property
    def tested(self) -> OutcomeTable | None:
        """The rows that were set aside, if any were."""
        return self._rows(slice(-self.set_aside, None)) if self.set_aside else None

    def _rows(self, rows: slice) -> OutcomeTable:
        columns = {name: getattr(self, name)[rows] for name in ("inputs", "rows", "ids", "gold_answers")}
        return OutcomeTable(**columns, variants=self.variants, grouped=self.grouped)

    @classmethod
    def from_run(cls, run_dir: StrPath) -> Self:
        """From a run folder, or from one of the outcome files in it."""
        path = Path(run_dir) if Path(run_dir).is_file() else Path(run_dir) / OUTCOMES_FILE
        if not path.is_file():
            raise APSError(
                f"{run_dir} has no {OUTCOMES_FILE}. It is written when a compile finishes labelling."
            )
        return cls.load(path)

    def save_in(self, run_dir: StrPath) -> None:
        """An earlier table that differs from this one is kept beside it, as outcomes.1.json and so on."""
        path = Path(run_dir) / OUTCOMES_FILE
        kept = (other.read_bytes() for other in path.parent.glob(f"{path.stem}.*{path.suffix}"))
        if path.exists() and not self._holds_all_of(path) and path.read_bytes() not in kept:
            keep_copy(path)
        self.save(path)

    def check_describes(self, bindings: Bindings, metric: Callable[..., Any]) -> None:
        """Refuse outcomes of another program, other models or a metric of another name."""
        if differences := [*self.origin.other_student(bindings), *self.origin.other_programs(bindings)]:
            raise APSError(f"These outcomes are of another program. {differences[0]} {COMPILE_AGAIN}")
        if self.metric and self.metric != metric_name(metric):
            raise APSError(f"These outcomes were scored by another metric, {self.metric}. {COMPILE_AGAIN}")
        if self.prompted is not None and set(self.prompted) != set(prompted(bindings.student)):
            raise APSError(f"These outcomes are for predictors={list(self.prompted)}. Give APS the same.")
        if bindings.view.fields and set(bindings.view.fields) != set(self.view.fields or ()):
            raise APSError(f"These outcomes hold the inputs as another select_on reads them. {COMPILE_AGAIN}")

    def wanted_variants(
        self, bindings: Bindings, prompts: Sequence[Variant] | None, shows_examples: bool, local: bool
    ) -> list[Variant]:
        """The variants that the settings ask for. One that they name and that was never run is refused."""
        stored = self.variants
        named = [*bindings.as_given[1:], *(variant for variant in prompts or () if variant.prompt)]
        known = {*stored, *(Variant(prompt=v.prompt, step_prompts=v.step_prompts) for v in stored)}
        if unknown := [variant.name for variant in named if variant not in known]:
            raise APSError(f"There are no outcomes for {', '.join(unknown)}. {COMPILE_AGAIN}")
        if not (bindings.models or bindings.programs):
            bindings.require(stored, "A selector for these outcomes", "Give that to APS, or a part of it.")
        return [
            variant
            for variant in stored
            if (prompts is None or variant.prompt in ("", *(own.prompt for own in prompts)))
            and (shows_examples or not variant.demos)
            and (local or not variant.local)
            and variant.model in (None, *bindings.models)
            and variant.program in (None, *bindings.programs)
        ]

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


def metric_name(metric: Callable[..., Any]) -> str:
    """Only the name is compared, since no reading of a metric's code can tell whether it scores the same."""
    if isinstance(metric, partial):
        return metric_name(metric.func)
    return getattr(metric, "__name__", type(metric).__name__)
