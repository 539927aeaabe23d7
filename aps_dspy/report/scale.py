"""From held-out runs to figures with intervals."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from aps_dspy.base.statistics import Interval, mean_interval, paired_gain, unpaired_gain
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.folds import MIN_SCORED
from aps_dspy.report.results import Result, Saving, Surest
from aps_dspy.report.runs import Runs
from aps_dspy.selection.costs import Unit

SUREST_SHARES = (0.5, 0.8)


class Scale(NamedTuple):
    """The lowest and the highest score that there can be, as far as the outcomes show."""

    low: float
    high: float

    @classmethod
    def of(cls, tables: Sequence[OutcomeTable], runs: Sequence[Runs] = ()) -> Self:
        """A merged answer in `runs` may score outside the range of the tables."""
        seen = np.concatenate(
            [[0, 1], *(one.scores for one in runs), *(table.scores.ravel() for table in tables)]
        )
        return cls(np.nanmin(seen), np.nanmax(seen))

    def result(self, runs: Runs | None, inflation: float = 1) -> Result | None:
        """The means over the inputs that have a score, or None if they are too few."""
        if runs is None or (known := runs.known).sum() < MIN_SCORED:
            return None
        dollars = runs.sample(runs.dollars).mean()
        return Result(
            score=mean_interval(runs.sample(runs.scores), self.low, self.high, inflation),
            calls=runs.sample(runs.calls).mean(),
            input_tokens=runs.sample(runs.input_tokens).mean(),
            output_tokens=runs.sample(runs.output_tokens).mean(),
            dollars=None if np.isnan(dollars) else dollars,
            inputs=known.sum(),
        )

    def gain(self, runs: Runs, rival: Runs | None, inflation: float) -> Interval | None:
        """The mean difference over the inputs where both have a score, or None if they are too few."""
        if rival is None:
            return None
        if not runs.is_paired_with(rival):
            ours, theirs = self.result(runs), self.result(rival)
            return unpaired_gain(ours.score, theirs.score, inflation) if ours and theirs else None
        if (both := runs.known & rival.known).sum() < MIN_SCORED:
            return None
        return paired_gain(runs.sample(runs.scores - rival.scores, both), self.high - self.low, inflation)

    def surest(self, runs: Runs) -> tuple[Surest, ...]:
        """The score on the inputs with the highest confidence, for each share that holds enough of them."""
        rated = np.flatnonzero(runs.known & ~np.isnan(runs.confidence))
        by_confidence = rated[np.argsort(-runs.confidence[rated], kind="stable")]
        parts = {share: by_confidence[: round(share * len(rated))] for share in SUREST_SHARES}
        return tuple(
            Surest(
                share=share,
                score=mean_interval(runs.scores[inputs], self.low, self.high),
                confidence=runs.confidence[inputs[-1]],
            )
            for share, inputs in parts.items()
            if len(inputs) >= MIN_SCORED
        )


def saving(runs: Runs, rival: Runs | None, unit: Unit | None) -> Saving | None:
    """None if too few inputs have both costs, or if the rival is free."""
    if rival is None or unit is None:
        return None
    ours, theirs = runs.costs(unit), rival.costs(unit)
    if not runs.is_paired_with(rival):
        samples = [runs.sample(ours), rival.sample(theirs)]
        if any(len(one) < MIN_SCORED or np.isnan(one).any() for one in samples) or not samples[1].any():
            return None
        spent, rival_spent = (mean_interval(one, one.min(), one.max()) for one in samples)
        return Saving(amount=unpaired_gain(rival_spent, spent), rival_cost=rival_spent.mean)
    both = runs.known & rival.known & ~np.isnan(ours + theirs)
    if both.sum() < MIN_SCORED or not theirs[both].any():
        return None
    amount = paired_gain(runs.sample(theirs - ours, both), max(ours[both].max(), theirs[both].max()))
    return Saving(amount=amount, rival_cost=runs.sample(theirs, both).mean())
