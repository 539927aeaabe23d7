"""Score a strategy on inputs that it did not learn from. All tuning is done inside each fold."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from aps_dspy.evaluators import Distinct, best_fixed, informative
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.assessment import VALIDATION, Alternative, Assessment, Result
from aps_dspy.report.folds import MIN_SCORED, Split, splits
from aps_dspy.report.intervals import Interval, mean_interval, paired_gain
from aps_dspy.report.runs import Runs
from aps_dspy.selection import Policy, Strategy
from aps_dspy.variants.variant import Variant

# Each fold trains the others, so one variant's luck is counted twice. That can up to double the variance.
FOLD_INFLATION = 1.5
OTHER_SETTINGS = ((1, None), (3, None), (5, None), (1, 0.75), (1, 0.5))  # Of k and output_budget.


class Scale(NamedTuple):
    """The lowest and the highest score that there can be, as far as the outcomes show."""

    low: float
    high: float

    @classmethod
    def of(cls, tables: Sequence[OutcomeTable]) -> Self:
        seen = np.concatenate([[0, 1], *(table.scores.ravel() for table in tables)])
        return cls(np.nanmin(seen), np.nanmax(seen))

    def result(self, runs: Runs | None) -> Result | None:
        """The means over the inputs that have a score, or None if they are too few."""
        if runs is None or runs.known.sum() < MIN_SCORED:
            return None
        return Result(
            score=mean_interval(runs.scores[runs.known], self.low, self.high),
            calls=runs.calls[runs.known].mean(),
            output_tokens=runs.output_tokens[runs.known].mean(),
            inputs=runs.known.sum(),
        )

    def gain(self, runs: Runs, rival: Runs | None, inflation: float) -> Interval | None:
        """The mean difference over the inputs where both have a score, or None if they are too few."""
        if rival is None or (both := runs.known & rival.known).sum() < MIN_SCORED:
            return None
        return paired_gain((runs.scores - rival.scores)[both], self.high - self.low, inflation)


class Contest(NamedTuple):
    """The selector and its rivals on the same held-out inputs. A rival may lack some of them."""

    selector: Runs
    best_fixed: Runs
    original: Runs | None  # None if it was not a candidate.
    held_out: str  # How the inputs were kept from training.
    inflation: float  # Of the variance of a gain.

    @classmethod
    def of(cls, parts: Sequence[Split], policies: Sequence[Policy], held_out: str) -> Self:
        """Each policy was fitted to the training rows of its part."""
        selector = _replayed(policies, parts)
        fixed = Runs.joined([Runs.of_variant(best_fixed(train), test) for train, test in parts])
        original = None
        if (column := parts[0].train.original) is not None:
            original = Runs.joined([Runs.of_variant(column, test) for _, test in parts]).on(selector.known)
        inflation = FOLD_INFLATION if len(parts) > 1 else 1
        return cls(selector, fixed.on(selector.known), original, held_out, inflation)

    @property
    def scored(self) -> int:
        return int(self.selector.known.sum())


def assess(
    strategy: Strategy,
    policy: Policy,
    table: OutcomeTable,
    *,
    unscored: Collection[int] = (),
    validation: OutcomeTable | None = None,
) -> Assessment:
    """Compare `policy`, which `strategy` fitted to `table`, with the original and the best single variant.

    The figures come from `validation` if enough of it can be scored, and otherwise from cross-validation on
    `table`. The rows `unscored` helped to write the candidates, so they are never scored.
    """
    scale = Scale.of([table, validation] if validation else [table])
    distinct = Distinct.of(table)
    found = Assessment(
        inputs=len(distinct.texts),
        repeats=len(table.inputs) - len(distinct.texts),
        prompts=len(table.variants),
        only_prompts=all(map(_is_prompt, table.variants)),
        best_fixed_name=table.variants[best_fixed(table)].name,
        informative_inputs=len(set(distinct.row_of[informative(table.scores)])),
        percent=scale == (0, 1),
    )
    contest, alternatives = _cross_validate(strategy, table, unscored, scale)
    if contest:
        found = found.model_copy(
            update={"alternatives": alternatives, "alternatives_held_out": contest.held_out}
        )
    if validation:
        validated = Contest.of([Split(table, validation)], [policy], VALIDATION)
        contest = validated if validated.scored >= MIN_SCORED else contest
    if contest is None:
        return found
    return found.model_copy(
        update={
            "selector": scale.result(contest.selector),
            "original": scale.result(contest.original),
            "best_fixed": scale.result(contest.best_fixed),
            "gain_over_original": scale.gain(contest.selector, contest.original, contest.inflation),
            "gain_over_best_fixed": scale.gain(contest.selector, contest.best_fixed, contest.inflation),
            "scored_inputs": contest.scored,
            "left_out_inputs": len(contest.selector.scores) - contest.scored,
            "held_out": contest.held_out,
        }
    )


def _cross_validate(
    strategy: Strategy, table: OutcomeTable, unscored: Collection[int], scale: Scale
) -> tuple[Contest | None, tuple[Alternative, ...]]:
    """The strategy's contest, unless too few inputs can be scored, and what other settings would score."""
    parts = splits(table, strategy.evaluator.folds, unscored, strategy.seed)
    if not parts:
        return None, ()
    studies = [strategy.study(train) for train, _ in parts]
    held_out = f"by {len(parts)}-fold cross-validation" if len(parts) > 1 else "held out from a second fit"
    contest = Contest.of(parts, list(map(strategy.policy, studies)), held_out)
    if contest.scored < MIN_SCORED:
        return None, ()
    alternatives = []
    for other in _other_settings(strategy, table):
        runs = _replayed(list(map(other.policy, studies)), parts)
        if result := scale.result(runs.on(contest.selector.known)):
            alternatives.append(Alternative(k=other.k, output_budget=other.output_budget, **dict(result)))
    return contest, tuple(alternatives)


def _replayed(policies: Sequence[Policy], parts: Sequence[Split]) -> Runs:
    return Runs.joined(
        [Runs.of_policy(policy, part.test) for policy, part in zip(policies, parts, strict=True)]
    )


def _other_settings(strategy: Strategy, table: OutcomeTable) -> list[Strategy]:
    if not informative(table.scores).any():
        return []
    has_answers = any(any(row) for row in table.answers)
    has_tokens = np.nansum(table.output_tokens) > 0
    return [
        replace(strategy, k=k, output_budget=budget)
        for k, budget in OTHER_SETTINGS
        if (k, budget) != (strategy.k, strategy.output_budget)
        and (k == 1 or (has_answers and k <= len(table.variants)))
        and (has_tokens or not budget)
    ]


def _is_prompt(variant: Variant) -> bool:
    return not (variant.demos or variant.model or variant.program)
