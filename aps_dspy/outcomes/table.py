"""The outcome table: what happened when each input was run under each prompt."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.errors import APSError


class Status(StrEnum):
    OK = "ok"
    CUT_OFF = "cut_off"  # A reply hit the token limit; it is scored as it stands.
    BAD_FORMAT = "bad_format"  # The adapter could not read the reply: a wrong answer.
    FAILED = "failed"  # The request failed: missing data, never a label.


@dataclass(frozen=True, slots=True)
class Outcome:
    """One run of the program. `answer` is the value it votes for; None abstains."""

    score: float | None
    answer: str | None = None
    output_tokens: int = 0
    input_tokens: int = 0
    calls: int = 1
    status: Status = Status.OK

    def floored(self, worst: float) -> "Outcome":
        """An unreadable reply must not outscore a poor one where the metric goes below zero."""
        return replace(self, score=worst) if self.status is Status.BAD_FORMAT else self


MISSING = Outcome(score=None, calls=0, status=Status.FAILED)


def worst_score(outcomes: Iterable[Outcome]) -> float:
    return min([0.0, *(outcome.score or 0 for outcome in outcomes)])


@dataclass(frozen=True)
class OutcomeTable:
    """`rows[i][j]` is the outcome of `inputs[i]` under `prompts[j]`. The prompt "" is the program's own."""

    inputs: Sequence[str]
    prompts: Sequence[str]
    rows: Sequence[Sequence[Outcome]]
    ids: Sequence[str] = ()  # Rows with one id are one input. By default that is rows with the same text.

    def __post_init__(self) -> None:
        if len(self.rows) != len(self.inputs) or any(len(row) != len(self.prompts) for row in self.rows):
            raise APSError("An outcome table needs one row for each input and one outcome for each prompt.")

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        """Inputs by prompts, NaN where the outcome is missing."""
        return self._grid("score")

    @cached_property
    def output_tokens(self) -> NDArray[np.float64]:
        return self._grid("output_tokens")

    @cached_property
    def answers(self) -> list[list[str | None]]:
        return [[cell.answer for cell in row] for row in self.rows]

    def rows_of(self, ids: Collection[str]) -> list[int]:
        return [row for row, name in enumerate(self.ids) if name in ids]

    def take(self, rows: Sequence[int] | NDArray[np.int_]) -> "OutcomeTable":
        inputs, ids = [self.inputs[i] for i in rows], [self.ids[i] for i in rows] if self.ids else ()
        return OutcomeTable(inputs, self.prompts, [self.rows[i] for i in rows], ids)

    def _grid(self, name: str) -> NDArray[np.float64]:
        cells = [np.nan if cell.score is None else getattr(cell, name) for row in self.rows for cell in row]
        return np.array(cells, dtype=float).reshape(len(self.inputs), len(self.prompts))
