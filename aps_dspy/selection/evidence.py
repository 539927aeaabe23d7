"""When one way of answering has shown that it is better than another. Scores are NaN for a gap."""

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators import Distinct
from aps_dspy.evaluators.gaps import known_mean, unpaired, unpaired_error
from aps_dspy.outcomes.table import OutcomeTable

# A lead of five inputs. A fixed lead, unlike a significance test, costs little once the inputs are many: it
# is what a prior belief in the rival comes to. `python -m benchmarks.original` measures both sides of it.
CLEAR_LEAD = 4.5
FEW_INPUTS = 80  # With fewer it takes one more, since a lucky winner can then be far worse.
CLEAR_SHARE = 0.25  # Of the inputs, where they are too few for that lead.
UNPAIRED_LEAD = 1.645  # In standard errors: luck gives such a lead one time in 20.
FEW_ROWS = 0.5  # As a share of the rows of the variant that was run most.
STOPPED_EARLY = 0.9  # Likewise.
MUCH_CHEAPER = 0.5
ENOUGH_INPUTS = 20  # To say anything of a variant at all.
# More examples usually gain a few points, which a few inputs can't measure. So a smaller set needs a lead of
# three inputs in 30. That falls as the inputs grow, and is gone at 140.
FEWER_EXAMPLES_LEAD, INPUTS_PER_FALL = 3.5, 40
TRIFLING_LOSS = 0.005  # As a mean over the inputs, and a share of the range of scores.


def clearly_beats(scores: Floats, rival: Floats) -> bool:
    """Whether `scores` leads by enough inputs, of those where both have a score.

    Where they were run on different inputs, its mean must lead by more than chance would give.
    """
    if unpaired(np.column_stack([scores, rival])):
        return bool(np.nanmean(scores) - np.nanmean(rival) > UNPAIRED_LEAD * unpaired_error(scores, rival))
    wins = _wins(scores, rival)
    lead = CLEAR_LEAD + (len(wins) < FEW_INPUTS)
    return bool(wins.any() and wins.sum() >= min(lead, CLEAR_SHARE * len(wins)))


def fewer_examples_suffice(fewer: Floats, more: Floats) -> bool:
    """Whether the scores with fewer examples lead those with more by enough inputs, or hardly ever lose.

    Both run from 0 to 1.
    """
    wins = _wins(fewer, more)
    lead = min(FEWER_EXAMPLES_LEAD - len(wins) / INPUTS_PER_FALL, CLEAR_SHARE * len(wins))
    losses = np.nansum(np.maximum(more - fewer, 0))
    return bool(lead <= 0 or wins.sum() >= lead or losses < TRIFLING_LOSS * len(wins))


def seldom_run(table: OutcomeTable) -> tuple[int, ...]:
    """The variants to leave out of selection. A gap in any other costs a vote that row.

    They are those with few scores, unless these clearly beat every other variant's, and those that were
    stopped early with nothing to add to the best.
    """
    distinct = Distinct.of(table)
    scores, was_run = distinct.mean(table.scores), distinct.mean(table.was_run.astype(float)) > 0
    counts, runs = (~np.isnan(scores)).sum(axis=0), was_run.sum(axis=0)
    few = counts < FEW_ROWS * counts.max()
    rivals = scores[:, ~few].T

    def is_left_out(j: int) -> bool:
        own = scores[:, j]
        if few[j]:
            return counts[j] < ENOUGH_INPUTS or not all(clearly_beats(own, rival) for rival in rivals)
        stopped = runs[j] < STOPPED_EARLY * runs.max() and not unpaired(scores)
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


def _wins(scores: Floats, rival: Floats) -> Floats:
    """For each input where both have a score: 1 for a win of typical size, and -1 for such a loss."""
    gains = (scores - rival)[~np.isnan(scores - rival)]
    return gains / ((gains**2).sum() / np.abs(gains).sum()) if gains.any() else gains
