"""What each variant costs: as recorded in a table, and as predicted for a new input."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple
from zlib import crc32

import numpy as np

from aps_dspy.base.values import Floats, Frozen
from aps_dspy.evaluators import AnyScorer, FixedScorer, Regression
from aps_dspy.evaluators.gaps import known_mean
from aps_dspy.outcomes.table import OutcomeTable

LEAST_SHARE = 0.1  # A variant is never predicted to cost less than this share of its mean.
SPREAD = 0.15  # See `CostModel`. More holds a budget more surely, and loses more score.

Unit = Literal["dollars", "tokens", "output tokens"]


class CostModel(Frozen):
    """Predicts each variant's cost from the input's length and its words.

    Attributes:
        per_character: For each variant, what one more character of input costs.
        rest: Predicts the cost that the length doesn't explain.
        least: For each variant, the lowest prediction.
        spread: Each input's costs are scaled by up to this share, up or down, by a hash of its text. Inputs
            that look alike then change variant at slightly different weights of cost. So spending falls
            smoothly as that weight rises, and a budget between two variants' costs is met by a mix of them.
    """

    per_character: tuple[float, ...]
    rest: AnyScorer
    least: tuple[float, ...]
    spread: float = 0

    @classmethod
    def constant(cls, costs: Floats) -> "CostModel":
        """The same cost for a variant on every input."""
        zeros = (0.0,) * len(costs)
        return cls(per_character=zeros, rest=FixedScorer(scores=tuple(costs)), least=zeros)

    @property
    def is_constant(self) -> bool:
        """Whether a variant costs the same on every input."""
        return isinstance(self.rest, FixedScorer) and not any(self.per_character) and not self.spread

    def predict(self, texts: Sequence[str]) -> Floats:
        """Inputs by variants."""
        hashes = np.array([crc32(text.encode(errors="replace")) for text in texts])
        return self.combined(texts, self.rest.score(texts), 2 * hashes / 2**32 - 1)

    def combined(self, texts: Sequence[str], rest: Floats, draws: Floats) -> Floats:
        """The prediction from its parts. Each input has a draw from -1 to 1."""
        costs = np.outer(_lengths(texts), self.per_character) + rest
        return costs.clip(self.least) * (1 + self.spread * draws[:, None])


class LearnedCosts(NamedTuple):
    """A cost model, and what it would predict for each row of its table had it not seen that row."""

    model: CostModel
    held_out: Floats


def unit_of(table: OutcomeTable) -> Unit | None:
    """Dollars where every price is known, or else tokens. None if those are of several models."""
    priced = not np.isnan(table.dollars[~np.isnan(table.scores)]).any()
    if priced and np.nansum(table.dollars) > 0:
        return "dollars"
    if _one_model(table):
        return "tokens"
    return "dollars" if priced else None


def _one_model(table: OutcomeTable) -> bool:
    """A program may call a few models. Its variants' tokens still compare, if all call the same ones."""
    paid = np.nansum(table.input_tokens + table.output_tokens, axis=0) > 0
    named = {variant.model for variant, pays in zip(table.variants, paid, strict=True) if pays}
    used = {frozenset(part.model for part in cell.usage) for row in table.rows for cell in row if cell.usage}
    return len(named) <= 1 and (not used or table.models in used)


def costs_in(runs: Any, unit: Unit) -> Floats:
    """The costs in an outcome table or a replay. They are NaN where there is no score."""
    if unit == "dollars":
        return runs.dollars
    return runs.output_tokens if unit == "output tokens" else runs.input_tokens + runs.output_tokens


def learn_costs(regression: Regression, costs: Floats, seed: int) -> LearnedCosts:
    """Length comes first, as a straight line, since it must hold for inputs longer than any in the table."""
    texts, means = regression.table.inputs, known_mean(costs, axis=0)
    lengths = np.where(np.isnan(costs), np.nan, _lengths(texts)[:, None])
    mean_lengths = known_mean(lengths, axis=0)
    centred = lengths - mean_lengths
    slopes = np.nansum(centred * costs, axis=0) / np.nansum(centred**2, axis=0).clip(1)
    slopes = slopes.clip(0, means / mean_lengths.clip(1))  # At most in proportion to the length.

    rest = regression.learn(costs - lengths * slopes)
    model = CostModel(
        per_character=tuple(slopes), rest=rest.scorer, least=tuple(LEAST_SHARE * means), spread=SPREAD
    )
    # Evenly spaced draws stand in for the hashes, so that the weight doesn't depend on a few inputs' luck.
    draws = 2 * (np.random.default_rng(seed).permutation(len(texts)) + 0.5) / len(texts) - 1
    return LearnedCosts(model, model.combined(texts, rest.own_rows(regression.table), draws))


def _lengths(texts: Sequence[str]) -> Floats:
    return np.array([len(text) for text in texts], dtype=float)
