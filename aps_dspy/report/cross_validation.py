"""Replay a strategy on inputs that it did not learn from. All tuning is done inside each fold."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from aps_dspy.base.statistics import Interval, mean_interval, paired_gain, unpaired, unpaired_gain
from aps_dspy.base.values import Floats, Indices, Mask
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.assessment import VALIDATION, Result, Saving
from aps_dspy.selection import Policy, Replay, Strategy
from aps_dspy.selection.cost_model import Unit, costs_in
from aps_dspy.selection.estimates import best_fixed
from aps_dspy.selection.voting import ScoreRange

MIN_SCORED = 5  # Fewer distinct inputs than this give no figure.
SINGLE_SPLIT_PARTS = 5  # An evaluator that can afford one refit holds out one part in this many.
# Each fold trains the others, so one variant's luck is counted twice. That can up to double the variance.
FOLD_INFLATION = 1.5


class Fold(NamedTuple):
    """Rows to learn from, and other rows to be scored on."""

    train: OutcomeTable
    test: OutcomeTable
    rows: Indices  # Those of `test`, by their numbers in the table that it was taken from.


class HeldOut(NamedTuple):
    """The selector and its rivals on the same held-out inputs. A rival may lack some of them.

    A fold's policy may differ from the final one, as when two variants all but tie. It scores much the same,
    but may cost far more or less. So the scores are the folds', and the costs those of `served`.
    """

    selector: Replay
    served: Replay
    best_fixed: Replay
    singles: list[Replay]  # For each variant.
    how: str  # The inputs were kept from training, in words.
    inflation: float  # Of the variance of the selector's score, and of its gains.
    rows: Indices  # Each input's first row in the table that it was held out from.

    @classmethod
    def of(
        cls, strategy: Strategy, policies: Sequence[Policy], folds: Sequence[Fold], how: str
    ) -> Self | None:
        """Each policy was fitted to the training rows of its fold. None if too few inputs can be scored."""
        if not folds or (selector := replayed(strategy, policies, folds)).known.sum() < MIN_SCORED:
            return None
        if how == VALIDATION:  # Its cells were run just where they are needed, so its gaps hide no inputs.
            selector = selector._replace(weights=np.ones(len(selector.scores)))

        def alone(columns: Sequence[int]) -> Replay:
            pairs = zip(columns, folds, strict=True)
            parts = [Replay.of_variant(column, fold.test).by_input(fold.test) for column, fold in pairs]
            return beside(Replay.joined(parts), selector)

        fixed = alone([best_fixed(fold.train) for fold in folds])
        singles = [alone([column] * len(folds)) for column in range(len(policies[0].variants))]
        rows = np.concatenate([fold.rows[fold.test.distinct] for fold in folds])
        return cls(selector, selector, fixed, singles, how, FOLD_INFLATION if len(folds) > 1 else 1, rows)


class CrossValidation:
    """The folds of a table, each trained once for all the settings that are tried on it.

    Repeats and near duplicates share a fold. The `unscored` rows and their twins are only trained on.
    """

    def __init__(self, strategy: Strategy, table: OutcomeTable, unscored: Collection[int]) -> None:
        self.folds = _folds(table, strategy.evaluator.folds, unscored, strategy.seed)
        self.trainings = [strategy.train(fold.train, table) for fold in self.folds]
        self.reference = strategy.reference(table)  # A budget is the same amount in every fold.

    def held_out(self, strategy: Strategy) -> HeldOut | None:
        """The selector beside its rivals."""
        count = len(self.folds)
        how = f"by {count}-fold cross-validation" if count > 1 else "held out from a second fit"
        policies = [strategy.policy(training, reference=self.reference) for training in self.trainings]
        return HeldOut.of(strategy, policies, self.folds, how)

    def replay(self, strategy: Strategy) -> Replay:
        """The selector alone, and without a confidence, which takes time."""
        policies = [
            strategy.policy(one, reference=self.reference, confidence=False) for one in self.trainings
        ]
        return replayed(strategy, policies, self.folds)


def replayed(strategy: Strategy, policies: Sequence[Policy], folds: Sequence[Fold]) -> Replay:
    """One row for each distinct input, one fold after another."""
    pairs = zip(policies, folds, strict=True)
    return Replay.joined([strategy.replay(policy, fold.test).by_input(fold.test) for policy, fold in pairs])


def _folds(table: OutcomeTable, count: int, unscored: Collection[int], seed: int) -> list[Fold]:
    groups = table.groups
    scored = np.setdiff1d(groups, groups[list(unscored)])
    if len(scored) < MIN_SCORED:
        return []
    order = np.random.default_rng(seed).permutation(scored)
    parts = min(count, len(scored)) if count > 1 else SINGLE_SPLIT_PARTS
    held_out = [np.isin(groups, order[fold::parts]) for fold in range(min(count, parts))]
    return [
        Fold(table.take(np.flatnonzero(~test)), table.take(np.flatnonzero(test)), np.flatnonzero(test))
        for test in held_out
        if not np.isnan(table.scores[~test]).all()
    ]


# From replays to figures with intervals. Each is None if too few inputs have what it needs.


def result(runs: Replay | None, limits: ScoreRange, inflation: float = 1) -> Result | None:
    """The means over the inputs that have a score."""
    if runs is None or runs.known.sum() < MIN_SCORED:
        return None
    dollars = sample(runs, runs.dollars).mean()
    return Result(
        score=mean_interval(sample(runs, runs.scores), *limits, inflation),
        calls=sample(runs, runs.calls).mean(),
        input_tokens=sample(runs, runs.input_tokens).mean(),
        output_tokens=sample(runs, runs.output_tokens).mean(),
        dollars=None if np.isnan(dollars) else dollars,
        inputs=runs.known.sum(),
    )


def gain(runs: Replay, rival: Replay | None, limits: ScoreRange, inflation: float) -> Interval | None:
    """The mean difference in score, over the inputs where both have one."""
    if rival is None:
        return None
    if not are_paired(runs, rival):
        ours, theirs = result(runs, limits), result(rival, limits)
        return unpaired_gain(ours.score, theirs.score, inflation) if ours and theirs else None
    if (both := runs.known & rival.known).sum() < MIN_SCORED:
        return None
    return paired_gain(sample(runs, runs.scores - rival.scores, both), limits.span, inflation)


def saving(runs: Replay, rival: Replay | None, unit: Unit | None) -> Saving | None:
    """The mean difference in cost. It is also None if the rival is free."""
    if rival is None or unit is None:
        return None
    ours, theirs = costs_in(runs, unit), costs_in(rival, unit)
    if not are_paired(runs, rival):
        samples = [sample(runs, ours), sample(rival, theirs)]
        if any(len(one) < MIN_SCORED or np.isnan(one).any() for one in samples) or not samples[1].any():
            return None
        spent, rival_spent = (mean_interval(one, one.min(), one.max()) for one in samples)
        return Saving(amount=unpaired_gain(rival_spent, spent), rival_cost=rival_spent.mean)
    both = runs.known & rival.known & ~np.isnan(ours + theirs)
    if both.sum() < MIN_SCORED or not theirs[both].any():
        return None
    amount = paired_gain(sample(runs, theirs - ours, both), max(ours[both].max(), theirs[both].max()))
    return Saving(amount=amount, rival_cost=sample(runs, theirs, both).mean())


def sample(runs: Replay, values: Floats, inputs: Mask | None = None) -> Floats:
    """The values of some inputs, by default the known ones, as a plain sample of them all.

    Its mean is the weighted mean, and its spread gives that mean's error.
    """
    inputs = runs.known if inputs is None else inputs
    values, weights = values[inputs], runs.weights[inputs]
    if not np.ptp(weights):
        return values
    mean = np.average(values, weights=weights)
    return mean + weights / weights.mean() * (values - mean)


def are_paired(runs: Replay, other: Replay) -> bool:
    """Whether the two were mostly run on the same inputs."""
    return not unpaired(np.column_stack([runs.scores, other.scores]))


def beside(runs: Replay, other: Replay) -> Replay:
    """`runs` on just the inputs that `other` has a score on, if the two are paired."""
    if not are_paired(runs, other):
        return runs
    return runs._replace(scores=np.where(other.known, runs.scores, np.nan), weights=other.weights)
