"""When one way of answering has shown that it is better than another. Scores are NaN for a gap."""

from collections.abc import Mapping

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.gaps import known_mean
from aps_dspy.selection.votes import Mask
from aps_dspy.variants.variant import Variant

# A lead of five inputs. A fixed lead, unlike a significance test, costs little once the inputs are many: it
# is what a prior belief in the rival comes to. `python -m benchmarks.original` measures both sides of it.
CLEAR_LEAD = 4.5
FEW_INPUTS = 80  # With fewer it takes one more, since a lucky winner can then be far worse.
CLEAR_SHARE = 0.25  # Of the inputs, where they are too few for that lead.
FEW_ROWS = 0.5  # As a share of the rows of the variant that was run most.
STOPPED_EARLY = 0.9  # Likewise.
MUCH_CHEAPER = 0.5
ENOUGH_INPUTS = 20  # To say anything of a variant at all.
FEWER_EXAMPLES_LEAD = 2.5  # Three inputs.


def clearly_beats(scores: Floats, rival: Floats) -> bool:
    """Whether `scores` leads by enough inputs, of those where both have a score."""
    inputs = int((~np.isnan(scores - rival)).sum())
    needed = min(CLEAR_LEAD + (inputs < FEW_INPUTS), CLEAR_SHARE * inputs)
    return _lead(scores, rival) >= needed > 0


def seldom_run(scores: Floats, was_run: Mask) -> tuple[int, ...]:
    """The variants to leave out of selection. A gap in any other costs a vote that row.

    They are those with few scores, unless these clearly beat every other variant's, and those that were
    stopped early with nothing to add to the best.
    """
    counts, runs = (~np.isnan(scores)).sum(axis=0), was_run.sum(axis=0)
    few = counts < FEW_ROWS * counts.max()
    rivals = scores[:, ~few].T

    def is_left_out(j: int) -> bool:
        own = scores[:, j]
        if few[j]:
            return counts[j] < ENOUGH_INPUTS or not all(clearly_beats(own, rival) for rival in rivals)
        stopped = runs[j] < STOPPED_EARLY * runs.max()
        return stopped and any(clearly_beats(rival, own) and not (own > rival).any() for rival in rivals)

    left_out = tuple(j for j in range(len(counts)) if is_left_out(j))
    return left_out if len(left_out) < len(counts) else ()


def grounds_to_replace(original: int, quality: Floats, costs: Floats) -> bool:
    """Whether a variant clearly beats the original, or is much cheaper and never did worse.

    `quality` is inputs by variants, from 0 to 1, and `costs` has each variant's mean.
    """
    own = quality[:, [original]]
    if any(clearly_beats(column, own[:, 0]) for column in quality.T):
        return True
    compared = (~np.isnan(quality - own)).sum(axis=0) >= ENOUGH_INPUTS
    as_good = compared & ~(quality < own).any(axis=0) & (known_mean(own, axis=0) > 0)
    return bool((as_good & (costs < MUCH_CHEAPER * costs[original])).any())


def too_few_examples(variants: Mapping[int, Variant], quality: Floats) -> tuple[int, ...]:
    """The columns of the variants that have not shown that they can do with fewer examples than another.

    More examples usually gain a few points, which a few inputs can't see. So the smaller set must lead the
    larger one, or never do worse.
    """
    if len(quality) >= FEW_INPUTS:
        return ()

    def is_unproven(j: int, rival: int) -> bool:
        own, other = quality[:, j], quality[:, rival]
        has_lost = bool((own < other).any())
        return (
            _shows_fewer(variants[j], variants[rival])
            and has_lost
            and _lead(own, other) < FEWER_EXAMPLES_LEAD
        )

    return tuple(j for j in variants if any(is_unproven(j, rival) for rival in variants))


def _shows_fewer(variant: Variant, rival: Variant) -> bool:
    """Whether it shows fewer of the same kind of examples to the same model."""
    if not (variant.demos and rival.demos and variant.model == rival.model):
        return False
    same_kind = (variant.demos.source, variant.demos.choice) == (rival.demos.source, rival.demos.choice)
    return same_kind and variant.demos.count < rival.demos.count


def _lead(scores: Floats, rival: Floats) -> float:
    """In inputs: wins less losses, where both have a score."""
    gains = (scores - rival)[~np.isnan(scores - rival)]
    if not gains.any():
        return 0
    one_win = (gains**2).sum() / np.abs(gains).sum()  # 1 for right or wrong, and a typical gap otherwise.
    return float(gains.sum() / one_win)
