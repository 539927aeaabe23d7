"""A fitted rule for choosing prompts."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import PositiveInt

from aps_dspy.evaluators import AnyScorer, FixedScorer, Frozen
from aps_dspy.selection.poll import Poll


class Ranked(NamedTuple):
    prompt: str
    score: float
    index: int  # type: ignore[assignment]


class Policy(Frozen):
    prompts: tuple[str, ...]
    scorer: AnyScorer
    k: PositiveInt = 1
    notes: tuple[str, ...] = ()

    @classmethod
    def fixed(cls, prompts: Sequence[str], k: int = 1) -> Self:
        """The given order for every input, with the paper's vote among the first `k`."""
        scorer = FixedScorer(scores=tuple(range(len(prompts), 0, -1)))
        return cls(prompts=tuple(prompts), scorer=scorer, k=min(k, len(prompts)))

    def rank(self, text: str) -> list[Ranked]:
        """Every prompt, best first."""
        scores = self.scorer.score([text])[0]
        return [Ranked(self.prompts[j], float(scores[j]), int(j)) for j in np.argsort(-scores, kind="stable")]

    def poll(self, text: str) -> Poll:
        return self.polls([text])[0]

    def polls(self, texts: Sequence[str]) -> list[Poll]:
        orders = np.argsort(-self.scorer.score(texts), axis=1, kind="stable")
        return [Poll(order) for order in orders[:, : self.k].tolist()]
