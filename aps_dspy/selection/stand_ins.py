"""Who answers in place of a variant that failed. A live input and a replayed table share these rules."""

from collections.abc import Sequence

import numpy as np

from aps_dspy.outcomes.outcome import PassedOver
from aps_dspy.selection.votes import Indices, Mask
from aps_dspy.variants.variant import Variant


def failing_with(failed: int, scope: PassedOver, variants: Sequence[Variant]) -> Mask:
    """For each variant, whether it is passed over with the one that failed."""
    one = variants[failed]
    if scope == "variant":
        return np.arange(len(variants)) == failed
    return np.array(
        [v.program == one.program and (scope == "program" or v.model == one.model) for v in variants]
    )


def passing_over(passed: Mask, more: Mask) -> Mask:
    """Who is passed over once `more` have failed. With no stand-in left, those only abstain."""
    return passed if (passed | more).all() else passed | more


def in_line(ranking: Indices, passed: Mask, k: int) -> Indices:
    """Inputs by places. The next best move up, so that a failure uses up none of the `k` votes.

    Where too few are left, variants that were passed over fill the last places, and are not asked.
    """
    moved = np.argsort(np.take_along_axis(passed, ranking, axis=1), axis=1, kind="stable")
    return np.take_along_axis(ranking, moved[:, :k], axis=1)
