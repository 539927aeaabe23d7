"""Show that a policy loses no more than `max_loss` against the original: Learn-then-Test.

The policies are frozen and put in order on the training inputs. They are then tested in that order on other
inputs, until one fails. So the chance of passing one that loses more is that of a single test (Angelopoulos
et al., 2021; Laufer-Goldshtein et al., 2023). Losses are the original's score less the policy's, for each
input.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from aps_dspy.base.values import Floats
from aps_dspy.selection.policy import Policy

CONFIDENCE = 0.9
LEAST_SAVING = 0.02  # A policy is worth a test if it costs this share less than the one before.
MOST_STAKED = 0.9  # Of what the worst possible loss would take.
MOST_ROWS = 200_000


class Contender(NamedTuple):
    """A frozen policy, with its cost as a share of the original's and its losses on the training inputs."""

    policy: Policy
    share: float
    losses: Floats

    def passes(self, losses: Floats, max_loss: float, span: float) -> bool:
        """Whether these new losses rule out a mean above `max_loss`. None can be larger than `span`.

        The training losses choose the test, and both are exact. Where a loss is all or nothing and there are
        no gains, as with agreement, it is the binomial. Otherwise it is a bet (Waudby-Smith and Ramdas,
        2024).
        """
        if max_loss >= span or not len(losses):
            return max_loss >= span
        if np.isin(self.losses, (0, span)).all():
            return bool(bdtr((losses > 0).sum(), len(losses), max_loss / span) <= 1 - CONFIDENCE)
        evidence = -np.log(1 - CONFIDENCE)
        stake = min(
            np.sqrt(2 * evidence / len(losses)) / self._deviation(span), MOST_STAKED / (span - max_loss)
        )
        return bool(np.log1p(stake * (max_loss - losses)).sum() >= evidence)

    def rows_needed(self, losses: Floats, max_loss: float, span: float) -> int | None:
        """About how many inputs would pass it, if they went as all so far have. None if no number would."""
        seen = np.sort(np.concatenate([self.losses, losses]))
        rows = len(losses) + 1
        while rows <= MOST_ROWS and seen.mean() < max_loss:
            if self.passes(seen[((np.arange(rows) + 0.5) * len(seen) / rows).astype(int)], max_loss, span):
                return max(rows, 2 * len(losses)) if losses.sum() > len(losses) * seen.mean() else rows
            rows += 1 + rows // 50
        return None

    def safety(self, max_loss: float, span: float) -> float:
        """How many standard deviations its training loss is below the limit."""
        return float((max_loss - self.losses.mean()) / self._deviation(span))

    def _deviation(self, span: float) -> float:
        """One more input is taken to differ, so that equal scores don't pass for certainty."""
        return float(np.sqrt(self.losses.var() + span**2 / len(self.losses)))


def fewest_rows(max_loss: float, span: float) -> int:
    """How many inputs it takes to pass a policy that never loses or gains."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log1p(-max_loss / span))) if max_loss < span else 1


def safest_first(contenders: Iterable[Contender], max_loss: float, span: float) -> list[Contender]:
    """Those that are worth a test: within the limit in training, and each cheaper than all safer ones."""
    ladder: list[Contender] = []
    for one in sorted(contenders, key=lambda one: (-one.safety(max_loss, span), one.share)):
        dearest = (ladder[-1].share if ladder else 1) * (1 - LEAST_SAVING)
        if one.losses.mean() < max_loss and one.share < dearest:
            ladder.append(one)
    return ladder


def last_to_pass(
    ladder: Sequence[Contender], losses: Iterable[Floats], max_loss: float, span: float
) -> Contender | None:
    """`losses` are each one's on the inputs that were set aside."""
    passed = None
    for one, own in zip(ladder, losses, strict=False):
        if not one.passes(own, max_loss, span):
            break
        passed = one
    return passed
