"""A fitted rule for answering an input: which variants to ask, in what order, and when to stop."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from aps_dspy.base.values import Floats, Frozen, Indices, Mask, Matrix
from aps_dspy.evaluators import AnyScorer, FixedScorer, Scorer
from aps_dspy.selection.cascade import Cascade
from aps_dspy.selection.cost_model import CostModel
from aps_dspy.selection.estimates import CalibratedScorer, ExpectedScore, centred
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.votes import ABSTAINED, Votes
from aps_dspy.selection.voting import Voting
from aps_dspy.selection.weighted_vote import WeightedVote
from aps_dspy.variants.variant import Demos, Variant, as_variant

EVEN_CHANCE = 0.5
LEAST_EXPECTED = 0.01  # No variant is sure to fail, or to succeed.


class Ranked(NamedTuple):
    """A variant and the score that it is expected to get on one input, in the metric's units.

    Where an evaluator sets the order, as in the paper, it is the evaluator's score less any penalty for cost.
    """

    variant: Variant
    score: float

    @property
    def prompt(self) -> str:
        """The variant's prompt. "" is the program's own instructions."""
        return self.variant.prompt


class Forecast(NamedTuple):
    """What is predicted of some inputs before any variant is asked. Every field is inputs by variants."""

    scores: Floats  # They set the order. Only differences within an input have a meaning.
    expected: Floats  # The score itself, from 0 for the lowest to 1 for the highest.
    costs: Floats

    def take(self, inputs: Indices) -> Self:
        """The forecast of some of the inputs."""
        return type(self)._make(field[inputs] for field in self)


class Policy(Frozen):
    """Routes, votes and stops with one weight on cost.

    A variant's penalty on an input is its predicted cost times `cost_weight`. Variants are asked in order of
    score less penalty, and asking stops when the next is not expected to gain more than its penalty.

    Attributes:
        variants: Everything else knows them by their index here.
        k: The most variants that answer one input, with the `openers`.
        openers: Variants that make no LM call, and so are asked first.
        expected: Predicts each variant's score. With None, every variant has an even chance.
        scorer: If given, its scores set the order in place of the expected ones.
        blend: The share of that order that still comes from `expected`.
        costs: Predicts what each variant costs. With None, all are free.
        cost_weight: What one unit of cost is worth, as a share of the range of scores.
        markups: Multiply the penalties in the first few paid places. Above 1, cheap variants come first, and
            dear ones are kept for the inputs that those leave in doubt.
        overlap: Variants by variants: the score that two lose by giving the same wrong answer. Such
            agreement tells nothing, so a variant is marked down by its mean overlap with those before it.
        left_out: Variants that are never chosen, as for having been run too seldom. They rank last.
        voting: Judges the answers.
        by_field: The answers that were asked for are merged field by field. `replay` can't score a merge.
        notes: What the report should say about how the policy was chosen.
    """

    variants: tuple[Variant, ...] = Field(min_length=1)
    k: PositiveInt = 1
    openers: tuple[NonNegativeInt, ...] = ()
    expected: ExpectedScore | None = None
    scorer: AnyScorer | None = None
    blend: float = Field(default=0, ge=0, le=1)
    costs: CostModel | None = None
    cost_weight: NonNegativeFloat = 0
    markups: tuple[float, ...] = ()
    overlap: Matrix | None = None
    left_out: tuple[NonNegativeInt, ...] = ()
    voting: Voting = Voting()
    by_field: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def fixed(cls, variants: Sequence[Variant | str], k: int = 1) -> Self:
        """The given order for every input, with the paper's vote among the first `k`."""
        scorer = FixedScorer(scores=tuple(range(len(variants), 0, -1)))
        return cls(variants=tuple(map(as_variant, variants)), scorer=scorer, k=min(k, len(variants)))

    @property
    def is_left_out(self) -> Mask:
        """For each variant, whether the policy never chooses it."""
        return np.array([j in self.left_out for j in range(len(self.variants))])

    @property
    def is_local(self) -> Mask:
        """For each variant, whether it is the classifier."""
        return np.array([variant.local for variant in self.variants])

    @property
    def has_one_ranking(self) -> bool:
        """Whether every input gets the variants in the same order."""
        scorer = self.scorer or (self.expected and self.expected.advantages)
        has_fixed_penalties = not (self.cost_weight and self.costs) or self.costs.is_constant
        return isinstance(scorer, FixedScorer) and has_fixed_penalties

    @property
    def paid_voters(self) -> int:
        """The most variants that answer one input, without the `openers`."""
        return self.k - len(self.openers)

    @property
    def asks_classifier(self) -> bool:
        """Whether the local variant may answer."""
        return any(self.variants[j].local for j in self.openers)

    @property
    def shown_demos(self) -> set[Demos]:
        """The examples that it may send. A variant that is left out never sends its own."""
        chosen = (variant for j, variant in enumerate(self.variants) if j not in self.left_out)
        return {variant.demos for variant in chosen if variant.demos}

    @property
    def scorers(self) -> list[Scorer]:
        """All that it holds."""
        parts = [self.scorer, self.costs.rest if self.costs else None]
        if self.expected:
            parts += [self.expected.mean, self.expected.advantages]
        parts += [part.scorer for part in parts if isinstance(part, CalibratedScorer)]
        return [part for part in parts if part]

    def rank(self, text: str) -> list[Ranked]:
        """Every variant, in the order in which they would be asked."""
        forecast, limits = self.forecast([text]), self.voting.score_range
        (order,), (worth,) = self.ranking(forecast, len(self.variants))
        scores = worth if self.scorer else (limits.low + forecast.scores[0, order]).clip(*limits)
        return [Ranked(self.variants[j], score) for j, score in zip(order, scores.tolist(), strict=True)]

    def cascade(self, text: str) -> Cascade:
        """Start on one input."""
        forecast = self.forecast([text])
        (order,), _ = self.ranking(forecast, len(self.variants))
        blank = self.blank_votes(forecast)
        return Cascade(order.tolist(), self.k, self.voting, blank, self.is_left_out, self.is_local)

    def forecast(self, texts: Sequence[str]) -> Forecast:
        """Each variant's predicted score and cost on each input."""
        shape = len(texts), len(self.variants)
        return self.forecast_from(
            expected=self.expected.predict(texts) if self.expected else np.full(shape, EVEN_CHANCE),
            scores=self.scorer.score(texts) if self.scorer else None,
            costs=self.costs.predict(texts) if self.costs else np.zeros(shape),
        )

    def forecast_from(self, expected: Floats, scores: Floats | None, costs: Floats) -> Forecast:
        """From what `expected`, `scorer` and `costs` predict."""
        span, chances = self.voting.score_range.span, expected.clip(LEAST_EXPECTED, 1 - LEAST_EXPECTED)
        if scores is None:
            return Forecast(span * expected, chances, costs)
        return Forecast((1 - self.blend) * np.asarray(scores) + self.blend * span * chances, chances, costs)

    def ranking(self, forecast: Forecast, places: int) -> tuple[Indices, Floats]:
        """Inputs by places: the variant with the highest score less penalty, and what it was worth there."""
        penalties = self.cost_weight * self.voting.score_range.span * forecast.costs
        inputs, shared = np.arange(len(penalties)), np.zeros(penalties.shape)
        available = np.tile(~self.is_left_out, (len(inputs), 1))
        order, values = [], []
        for place in range(places):
            if place == len(self.variants) - len(self.left_out):
                available[:, self.left_out] = True
            paid_place = place - len(self.openers)
            markup = self.markups[paid_place] if 0 <= paid_place < len(self.markups) else 1
            worth = np.where(
                available, forecast.scores - markup * penalties - shared / max(paid_place, 1), -np.inf
            )
            picks = worth.argmax(axis=1) if paid_place >= 0 else np.full(len(inputs), self.openers[place])
            order.append(picks)
            values.append(worth[inputs, picks])
            available[inputs, picks] = False
            if self.overlap is not None and paid_place >= 0:
                shared += self.overlap.array[picks]
        return np.column_stack(order), np.minimum.accumulate(np.column_stack(values), axis=1)

    def blank_votes(self, forecast: Forecast) -> Votes:
        """What is known of each variant's vote before it answers."""
        shape = forecast.scores.shape
        return Votes(
            answers=np.full(shape, ABSTAINED),
            form_odds=np.zeros(shape),
            certainty=np.zeros(shape),
            backing=np.zeros(shape),
            advantages=centred(forecast.scores) / self.voting.score_range.span,
            expected=forecast.expected,
            mean_expected=np.broadcast_to(forecast.expected.mean(axis=1, keepdims=True), shape),
            penalties=self.cost_weight * forecast.costs,
        )

    def with_calibration(self, weights: Weights | None) -> Self:
        """A copy with these weights for its confidence. With None it gives none."""
        return self.changed(voting=self.voting.changed(calibration=weights))

    def check(self) -> None:
        """Load the encoder and weights that it needs. Raise `APSError` if one is missing or has changed."""
        for scorer in self.scorers:
            scorer.check()

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        count, mean = len(self.variants), self.expected and self.expected.mean
        widths = {scorer.width for scorer in self.scorers if scorer is not mean}
        widths |= set(self.overlap.shape if self.overlap else ())
        if self.costs:
            widths |= {len(self.costs.per_character), len(self.costs.least)}
        if widths != {count} or self.k > count or self.is_left_out.sum() != len(self.left_out):
            raise ValueError("its parts disagree on the number of variants")
        if self.paid_voters < 1 or max([0, *self.openers, *self.voting.certainty]) >= count:
            raise ValueError("it names variants that it doesn't have")
        if mean and mean.width != 1:
            raise ValueError("its model of how easy an input is must have one column")
        if isinstance(self.voting.rule, WeightedVote) and len(self.voting.rule.stopping) != self.k - 1:
            raise ValueError("its voting rule is for another k")
        if not self.voting.score_range.span > 0:
            raise ValueError("its range of scores is empty")
        return self
