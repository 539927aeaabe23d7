"""A fitted rule for answering an input: which variants to ask, in what order, and when to stop."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.evaluators import AnyScorer, FixedScorer, Scorer
from aps_dspy.selection.cascade import Cascade
from aps_dspy.selection.costs import CostModel
from aps_dspy.selection.forecast import ExpectedScore, Forecast
from aps_dspy.selection.ordering import Ordering, Ranking
from aps_dspy.selection.votes import ABSTAINED, Mask, Votes
from aps_dspy.selection.voting import Voting
from aps_dspy.selection.weighted_vote import WeightedVote
from aps_dspy.variants.variant import Demos, Variant, as_variant

EVEN_CHANCE = 0.5


class Ranked(NamedTuple):
    """A variant and its worth on one input: the evaluator's score, less the charge for its cost."""

    variant: Variant
    score: float

    @property
    def prompt(self) -> str:
        """The variant's prompt. "" is the program's own instructions."""
        return self.variant.prompt


class Policy(Frozen):
    """Routes, votes and stops with one price.

    A variant's charge on an input is its predicted cost times `price`. Variants are asked in order of score
    less charge, and asking stops when the next is not expected to gain more than its charge.

    Attributes:
        variants: The candidates. Everything else knows them by their index here.
        scorer: The fitted evaluator.
        k: The most variants that answer one input.
        costs: Predicts what each variant costs. With None, all are free.
        price: What one unit of cost is worth, as a share of the range of scores.
        expected: Predicts the score itself. With None, every variant has an even chance.
        blend: The share of a variant's score that comes from `expected`, and not from `scorer`.
        ordering: Puts the variants in order, given their scores and charges.
        voting: Judges their answers.
        by_field: The answers that were asked for are merged field by field. `replay` can't score a merge.
        notes: What the report should say about how the policy was chosen.
    """

    variants: tuple[Variant, ...] = Field(min_length=1)
    scorer: AnyScorer
    k: PositiveInt = 1
    costs: CostModel | None = None
    price: NonNegativeFloat = 0
    expected: ExpectedScore | None = None
    blend: float = Field(default=0, ge=0, le=1)
    ordering: Ordering = Ordering()
    voting: Voting = Voting()
    by_field: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def fixed(cls, variants: Sequence[Variant | str], k: int = 1) -> Self:
        """The given order for every input, with the paper's vote among the first `k`."""
        scorer = FixedScorer(scores=tuple(range(len(variants), 0, -1)))
        return cls(variants=tuple(map(as_variant, variants)), scorer=scorer, k=min(k, len(variants)))

    @property
    def left_out(self) -> Mask:
        """For each variant, whether the policy never chooses it."""
        mask = np.zeros(len(self.variants), dtype=bool)
        mask[list(self.ordering.left_out)] = True
        return mask

    @property
    def shown_demos(self) -> set[Demos]:
        """The examples that it may send. A variant that is left out never sends its own."""
        chosen = (variant for j, variant in enumerate(self.variants) if j not in self.ordering.left_out)
        return {variant.demos for variant in chosen if variant.demos}

    def rank(self, text: str) -> list[Ranked]:
        """Every variant, in the order in which they would be asked."""
        order, values = self.ranking(self.forecast([text]), len(self.variants))
        return [
            Ranked(self.variants[j], value) for j, value in zip(order[0], values[0].tolist(), strict=True)
        ]

    def cascade(self, text: str) -> Cascade:
        """Start on one input."""
        return self.cascades([text])[0]

    def cascades(self, texts: Sequence[str]) -> list[Cascade]:
        """Start on each of several inputs."""
        forecast = self.forecast(texts)
        rankings = self.ranking(forecast, len(self.variants)).order.tolist()
        blank, left_out = self.blank_votes(forecast), self.left_out
        return [
            Cascade(ranking, self.k, self.voting, Votes._make(field[i : i + 1] for field in blank), left_out)
            for i, ranking in enumerate(rankings)
        ]

    def forecast(self, texts: Sequence[str]) -> Forecast:
        """Each variant's predicted score and cost on each input."""
        scores = np.asarray(self.scorer.score(texts), dtype=float)
        predicted = Forecast(
            scores=scores,
            expected=self.expected.predict(texts) if self.expected else np.full_like(scores, EVEN_CHANCE),
            costs=self.costs.predict(texts) if self.costs else np.zeros_like(scores),
        )
        return self.blended(predicted)

    def blended(self, forecast: Forecast) -> Forecast:
        """The forecast with this policy's share of the expected score in its scores."""
        expected = self.voting.score_range.span * forecast.expected
        return forecast._replace(scores=(1 - self.blend) * forecast.scores + self.blend * expected)

    def ranking(self, forecast: Forecast, places: int) -> Ranking:
        """The first `places` variants for each input."""
        charges = self.price * self.voting.score_range.span * forecast.costs
        return self.ordering.rank(forecast.scores, charges, places)

    def blank_votes(self, forecast: Forecast) -> Votes:
        """What is known of each variant's vote before it answers."""
        scores, shape = forecast.scores, forecast.scores.shape
        return Votes(
            answers=np.full(shape, ABSTAINED),
            form_odds=np.zeros(shape),
            advantages=(scores - _row_means(scores)) / self.voting.score_range.span,
            expected=forecast.expected,
            ease=np.broadcast_to(_row_means(forecast.expected), shape),
            charges=self.price * forecast.costs,
        )

    def changed(self, **changes: Any) -> Self:
        """A copy with some fields replaced."""
        return self.model_copy(update=changes)

    def noted(self, note: str) -> Self:
        """A copy with one more note for the report."""
        return self.changed(notes=(*self.notes, note))

    def check(self) -> None:
        """Load the encoder and weights that it needs. Raise `APSError` if one is missing or has changed."""
        for scorer in self._scorers:
            scorer.check()
        if self.expected:
            self.expected.ease.check()

    @property
    def _scorers(self) -> list[Scorer]:
        """Those with a column for each variant."""
        others = [self.costs and self.costs.rest, self.expected and self.expected.advantages]
        return [self.scorer, *(scorer for scorer in others if isinstance(scorer, Scorer))]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        count, overlap, left_out = len(self.variants), self.ordering.overlap, self.ordering.left_out
        widths = {scorer.width for scorer in self._scorers} | set(overlap.shape if overlap else ())
        if self.costs:
            widths |= {len(self.costs.per_character), len(self.costs.least)}
        left_out_fits = len(set(left_out)) == len(left_out) and all(j < count for j in left_out)
        if widths != {count} or self.k > count or not left_out_fits:
            raise ValueError("its parts disagree on the number of variants")
        if self.expected and self.expected.ease.width != 1:
            raise ValueError("its model of how easy an input is must have one column")
        if isinstance(self.voting.rule, WeightedVote) and len(self.voting.rule.stopping) != self.k - 1:
            raise ValueError("its voting rule is for another k")
        if not self.voting.score_range.span > 0:
            raise ValueError("its range of scores is empty")
        return self


def _row_means(values: Floats) -> Floats:
    return values.mean(axis=1, keepdims=True)
