"""Settings that turn an outcome table into a policy."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from aps_dspy.evaluators import Evaluator, FixedEvaluator
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.policy import Policy


@dataclass(frozen=True)
class Strategy:
    evaluator: Evaluator
    k: int = 1
    output_budget: float | None = None
    voting: Literal["learned", "majority"] = "learned"
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.k, int) or self.k < 1:
            raise ValueError(f"k must be a whole number of at least 1, not {self.k!r}.")
        if self.output_budget is not None and not 0 < self.output_budget < float("inf"):
            raise ValueError(
                f"output_budget must be a positive share such as 0.5, not {self.output_budget!r}."
            )
        if self.voting not in ("learned", "majority"):
            raise ValueError(f"voting must be 'learned' or 'majority', not {self.voting!r}.")

    def fit(self, table: OutcomeTable) -> Policy:
        scorer = self.evaluator.fit(table, self.seed)
        return Policy(prompts=tuple(table.prompts), scorer=scorer, k=min(self.k, len(table.prompts)))


def best_fixed(table: OutcomeTable) -> int:
    return int(np.argmax(FixedEvaluator().fit(table).scores))
