"""Score a strategy on inputs that it did not learn from. All tuning is done inside each fold."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.evaluators import informative
from aps_dspy.evaluators.fixed import best_fixed
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.assessment import Alternative, Assessment, Result
from aps_dspy.report.intervals import mean_interval, paired_gain
from aps_dspy.selection import Cascade, Policy, Strategy, replay
from aps_dspy.selection.majority import Majority

FOLDS = 5
MIN_SCORED = 5
# Each fold trains the others, so one prompt's luck is counted twice. That adds up to as much variance again.
FOLD_INFLATION = 1.5
OTHER_SETTINGS = ((1, None), (3, None), (5, None), (1, 0.75), (1, 0.5))

Runs = dict[str | Strategy, list[Floats]]  # For each rival: score, calls and tokens of each distinct input.


def assess(
    strategy: Strategy,
    policy: Policy,
    table: OutcomeTable,
    *,
    unscored: Collection[int] = (),
    validation: OutcomeTable | None = None,
) -> Assessment:
    """Compare `policy`, which `strategy` fitted to `table`, with the original and the best fixed prompt."""
    seen = np.concatenate([part.scores.ravel() for part in (table, validation) if part] + [[0, 1]])
    low, high = np.nanmin(seen), np.nanmax(seen)
    found = Assessment(
        inputs=len(table.inputs),
        prompts=len(table.prompts),
        informative_inputs=informative(table.scores).sum(),
        percent=low == 0 and high == 1,
    )

    def result(runs: Floats) -> Result:
        return Result(
            score=mean_interval(runs[0], low, high), calls=runs[1].mean(), output_tokens=runs[2].mean()
        )

    others = _other_settings(strategy, table) if found.informative_inputs else []
    folded: Runs = defaultdict(list)
    for train, test in _folds(table, unscored, strategy):
        study = strategy.study(train)
        _score(
            folded, train, test, {"selector": strategy.policy(study)} | {s: s.policy(study) for s in others}
        )
    runs = _complete(folded)
    alternatives = [
        Alternative(k=other.k, output_budget=other.output_budget, **dict(result(runs[other])))
        for other in others
        if runs
    ]
    held_out = (
        f"by {FOLDS}-fold cross-validation" if strategy.evaluator.folds > 1 else "held out from a second fit"
    )
    inflation = FOLD_INFLATION if strategy.evaluator.folds > 1 else 1
    if validation:
        validated: Runs = defaultdict(list)
        _score(validated, table, validation, {"selector": policy})
        if complete := _complete(validated):
            runs, held_out, inflation = complete, "from the validation set", 1
    if not runs:
        return found
    rivals = [name for name in ("original", "best_fixed") if name in runs]
    return found.model_copy(
        update={name: result(runs[name]) for name in ("selector", *rivals)}
        | {
            f"gain_over_{name}": paired_gain(runs["selector"][0] - runs[name][0], high - low, inflation)
            for name in rivals
        }
        | {
            "scored_inputs": runs["selector"].shape[1],
            "held_out": held_out,
            "alternatives": tuple(alternatives),
        }
    )


def _other_settings(strategy: Strategy, table: OutcomeTable) -> list[Strategy]:
    has_answers = any(any(row) for row in table.answers)
    has_tokens = np.nansum(table.output_tokens) > 0
    return [
        replace(strategy, k=k, output_budget=budget)
        for k, budget in OTHER_SETTINGS
        if (k, budget) != (strategy.k, strategy.output_budget)
        and (k == 1 or (has_answers and k <= len(table.prompts)))
        and (has_tokens or not budget)
    ]


def _groups(table: OutcomeTable) -> NDArray[np.intp]:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in table.ids or table.inputs])


def _folds(
    table: OutcomeTable, unscored: Collection[int], strategy: Strategy
) -> Iterator[tuple[OutcomeTable, OutcomeTable]]:
    """Repeats of an input share a fold. Unscored inputs are only ever trained on."""
    groups = _groups(table)
    scored = np.setdiff1d(groups, groups[list(unscored)])
    order = np.random.default_rng(strategy.seed).permutation(scored)
    for fold in range(min(strategy.evaluator.folds, FOLDS) if len(scored) >= MIN_SCORED else 0):
        test = np.isin(groups, order[fold::FOLDS])
        if not np.isnan(table.scores[~test]).all():
            yield table.take(np.flatnonzero(~test)), table.take(np.flatnonzero(test))


def _score(
    runs: Runs, train: OutcomeTable, test: OutcomeTable, policies: dict[str | Strategy, Policy]
) -> None:
    columns = {"best_fixed": best_fixed(train)} | (
        {"original": train.prompts.index("")} if "" in train.prompts else {}
    )
    cascades: dict[str | Strategy, list[Cascade]] = {
        name: [Cascade([column], [0], Majority()) for _ in test.inputs] for name, column in columns.items()
    }
    cascades |= {name: policy.cascades(test.inputs) for name, policy in policies.items()}
    groups = _groups(test)
    for name, votes in cascades.items():
        # Repeats are averaged: counted apart, they would make the interval too narrow.
        runs[name].append(
            np.array([np.bincount(groups, part) / np.bincount(groups) for part in replay(votes, test)])
        )


def _complete(runs: Runs) -> dict[str | Strategy, Floats]:
    """The inputs on which every rival has a score, or nothing if they are too few."""
    joined = {name: np.hstack(parts) for name, parts in runs.items()}
    whole = ~np.isnan([values[0] for values in joined.values()]).any(axis=0)
    return (
        {name: values[:, whole] for name, values in joined.items()}
        if joined and whole.sum() >= MIN_SCORED
        else {}
    )
