"""A fitted rule for choosing prompts: how they rank on an input, and how the first few vote."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from aps_dspy.base.values import Floats, Frozen, Matrix
from aps_dspy.evaluators import AnyScorer, FixedScorer
from aps_dspy.selection.cascade import Cascade
from aps_dspy.selection.majority import Majority
from aps_dspy.selection.trust import Trust
from aps_dspy.variants.variant import Variant, as_variant


class Ranked(NamedTuple):
    variant: Variant
    score: float

    @property
    def prompt(self) -> str:
        return self.variant.prompt


class Policy(Frozen):
    variants: tuple[Variant, ...] = Field(min_length=1)
    scorer: AnyScorer
    k: PositiveInt = 1
    rule: Majority | Trust = Field(default=Majority(), discriminator="kind")
    overlap: Matrix | None = None  # What two prompts lose by giving the same wrong answer.
    lengths: AnyScorer | None = None  # Predicts output tokens, each of which costs `token_price` of score.
    token_price: float = 0
    notes: tuple[str, ...] = ()

    @classmethod
    def fixed(cls, variants: Sequence[Variant | str], k: int = 1) -> Self:
        """The given order for every input, with the paper's vote among the first `k`."""
        scorer = FixedScorer(scores=tuple(range(len(variants), 0, -1)))
        return cls(variants=tuple(map(as_variant, variants)), scorer=scorer, k=min(k, len(variants)))

    def rank(self, text: str) -> list[Ranked]:
        """Every prompt, in the order in which they would be asked."""
        order, values = self.order(self.values([text]), len(self.variants))
        return [
            Ranked(self.variants[j], value) for j, value in zip(order[0], values[0].tolist(), strict=True)
        ]

    def cascade(self, text: str) -> Cascade:
        return self.cascades([text])[0]

    def cascades(self, texts: Sequence[str]) -> list[Cascade]:
        return self.cascades_on(self.values(texts))

    def values(self, texts: Sequence[str]) -> Floats:
        scores = self.scorer.score(texts)
        return scores - self.token_price * self.lengths.score(texts).clip(0) if self.lengths else scores

    def cascades_on(self, values: Floats) -> list[Cascade]:
        order = self.order(values, self.k)[0]
        centred = np.take_along_axis(values - values.mean(axis=1, keepdims=True), order, axis=1)
        return [Cascade(*pair, self.rule) for pair in zip(order.tolist(), centred.tolist(), strict=True)]

    def order(self, values: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
        """Best first. With `overlap`, a prompt is marked down for erring as those before it do."""
        if self.overlap is None:
            order = np.argsort(-values, axis=1, kind="stable")[:, :count]
            return order, np.take_along_axis(values, order, axis=1)
        rows, left, shared = np.arange(len(values)), values.copy(), np.zeros_like(values)
        picks, worth = [], []
        for place in range(count):
            marked = left - shared / max(place, 1)
            picks.append(pick := marked.argmax(axis=1))
            worth.append(marked[rows, pick])
            left[rows, pick] = -np.inf
            shared += self.overlap.array[pick]
        return np.column_stack(picks), np.minimum.accumulate(np.column_stack(worth), axis=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        widths = {self.scorer.width, *(self.overlap.shape if self.overlap else ())}
        if widths | {(self.lengths or self.scorer).width} != {len(self.variants)} or self.k > len(
            self.variants
        ):
            raise ValueError("its parts disagree on the number of prompts")
        if isinstance(self.rule, Trust) and len(self.rule.worth) != self.k - 1:
            raise ValueError("its voting rule is for another k")
        return self
