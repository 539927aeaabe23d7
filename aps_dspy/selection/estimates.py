"""The one estimate of each variant's score, which decides what is chosen and what is dropped.

A variant is measured against a default, which it replaces only on evidence: `estimated_lead` shrinks its lead
toward a small loss. What the evaluator says of a particular input is shrunk in the same way. Grids are
distinct inputs by variants, from 0 to 1, with NaN for a gap.
"""

from collections.abc import Collection, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from aps_dspy.base.statistics import estimated_lead
from aps_dspy.base.values import Floats, Frozen, Mask
from aps_dspy.evaluators import AnyScorer, FixedEvaluator, Scorer
from aps_dspy.evaluators.gaps import advantages, fill, known_mean
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.voting import ScoreRange
from aps_dspy.variants.variant import ORIGINAL, Variant

WELL_RUN = 0.5  # As a share of the inputs of the variant that has most scores.
HOPELESS_LOSS = 0.15  # Five inputs in twelve show it. On more inputs, it is simply this share of the range.


class ExpectedScore(Frozen):
    """Predicts each variant's score on an input, from 0 for the lowest to 1 for the highest.

    The two parts are fitted apart, because how easy an input is can be learned from far fewer inputs than
    which variant suits it.
    """

    mean: AnyScorer  # One column: the input's mean score over the variants.
    advantages: AnyScorer  # Each variant's score, less that mean.

    def predict(self, texts: Sequence[str]) -> Floats:
        """Inputs by variants. It is linear, so it may pass either end."""
        return self.mean.score(texts) + self.advantages.score(texts)


class CalibratedScorer(Scorer):
    """An evaluator's scores as advantages: scaled by how far they hold, around each variant's estimate."""

    kind: Literal["calibrated"] = "calibrated"
    scorer: AnyScorer
    slope: float
    offsets: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.offsets)

    def score(self, texts: Sequence[str]) -> Floats:
        return self.slope * centred(self.scorer.score(texts)) + self.offsets

    def check(self) -> None:
        self.scorer.check()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scorer.width != self.width:
            raise ValueError("the offsets don't fit the variants")
        return self


def estimates(quality: Floats, variants: Sequence[Variant]) -> Floats:
    """Each variant's score on new inputs: that of the original, plus its estimated lead over that.

    A variant that was seldom run is measured against the best of the others. One that never was gets 0.
    """
    means, well_run = fill(quality).mean(axis=0), is_well_run(quality)
    columns = np.flatnonzero(well_run).tolist()
    root = next((j for j in columns if variants[j] == ORIGINAL), max(columns, key=lambda j: means[j]))

    def lead(column: int, default: int) -> float:
        return estimated_lead(quality[:, column], quality[:, default])

    found = np.zeros(len(variants))
    found[columns] = [means[root] + (0 if j == root else lead(j, root)) for j in columns]

    # More examples usually gain a little. So a set that shows no lead over the largest of its kind stays
    # behind that, and its good luck counts for both.
    for fewer in sorted(columns, key=lambda j: -_examples_shown(variants[j])):
        if larger := [j for j in columns if _shows_more(variants[j], variants[fewer])]:
            most = max(larger, key=lambda j: (_examples_shown(variants[j]), found[j]))
            if (behind := lead(fewer, most)) < 0:
                found[most] = max(found[most], (found[most] + found[fewer]) / 2)
                found[fewer] = min(found[fewer], found[most] + behind)

    best = max(columns, key=lambda j: found[j])
    for j in np.flatnonzero(~well_run & ~np.isnan(quality).all(axis=0)).tolist():
        found[j] = found[best] + (-lead(best, j) if variants[j] == ORIGINAL else lead(j, best))
    return found


def calibration_slope(held_out: Floats, quality: Floats) -> float:
    """What one unit of an evaluator's `held_out` scores is really worth. 0 unless they clearly hold.

    It is the slope of the outcomes on those scores, once both are rid of each input's and each variant's
    mean.
    """
    real = advantages(quality)
    said = np.where(np.isnan(real), np.nan, centred(held_out))
    real, said = (np.nan_to_num(grid - known_mean(grid, axis=0)) for grid in (real, said))
    agreement, spread = (said * real).sum(axis=1), (said**2).sum(axis=1).mean()
    if np.allclose(said, 0, atol=1e-9 * np.abs(held_out).max()):
        return 0.0
    return max(estimated_lead(agreement, np.zeros_like(agreement)), 0) / spread


def is_hopeless(quality: Floats, leader: Floats) -> bool:
    """Whether a variant is far behind the leader, and has never done better. A specialist would have."""
    return not (quality > leader).any() and estimated_lead(quality, leader) < -HOPELESS_LOSS


def is_well_run(quality: Floats) -> Mask:
    """For each variant, whether it has a score on about as many inputs as the others."""
    counts = (~np.isnan(quality)).sum(axis=0)
    return counts >= WELL_RUN * counts.max()


def best_fixed(table: OutcomeTable, besides: Collection[int] = ()) -> int:
    """The column with the best mean score, as the paper's Fixed Prompt finds it, `besides` some.

    One that was seldom run counts only if its estimate is the best too.
    """
    counts = is_well_run(table.scores)
    if not counts.all():
        quality = ScoreRange.of(table.scores).quality(table.by_input(table.scores))
        counts[estimates(quality, table.variants).argmax()] = True
    scores = np.array(FixedEvaluator().fit(table).scores)
    is_rival = ~np.isin(np.arange(len(scores)), list(besides))
    return int(np.lexsort([-np.arange(len(scores)), scores, counts, is_rival])[-1])


def centred(scores: Floats) -> Floats:
    """Each score less its input's mean."""
    return scores - np.mean(scores, axis=1, keepdims=True)


def _examples_shown(variant: Variant) -> int:
    return variant.demos.count if variant.demos else 0


def _shows_more(variant: Variant, other: Variant) -> bool:
    """Whether it shows the same model more examples, chosen in the same way."""
    if not (variant.demos and other.demos and variant.model == other.model):
        return False
    same_kind = (variant.demos.source, variant.demos.choice) == (other.demos.source, other.demos.choice)
    return same_kind and variant.demos.count > other.demos.count
