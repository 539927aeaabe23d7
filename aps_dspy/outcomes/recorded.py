"""An outcome table on disk, so that a selector can be fitted again without an LM call."""

from pathlib import Path
from typing import ClassVar, Self

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, Versioned
from aps_dspy.outcomes.table import Outcome, OutcomeTable

FILE_NAME = "outcomes.json"


class Recorded(Versioned):
    FORMAT: ClassVar[str] = "aps-outcomes"

    inputs: list[str]
    prompts: list[str]
    rows: list[list[Outcome]]
    ids: list[str] = []
    unscored: list[int] = []  # Rows that the prompt generator saw.
    labelled_fields: tuple[str, ...] = ()

    @property
    def table(self) -> OutcomeTable:
        return OutcomeTable(self.inputs, self.prompts, self.rows, self.ids)

    @classmethod
    def of(cls, table: OutcomeTable, unscored: list[int], labelled_fields: tuple[str, ...]) -> Self:
        return cls.model_construct(
            inputs=list(table.inputs),
            prompts=list(table.prompts),
            rows=[list(row) for row in table.rows],
            ids=list(table.ids),
            unscored=unscored,
            labelled_fields=labelled_fields,
        )

    @classmethod
    def from_run(cls, run_dir: StrPath) -> Self:
        path = Path(run_dir) / FILE_NAME
        if not path.is_file():
            raise APSError(f"{run_dir} has no {FILE_NAME}. It is written when a compile finishes labelling.")
        return cls.load(path)
