"""Score a strategy on inputs that it did not learn from."""

from collections.abc import Collection, Iterator

import numpy as np

from aps_dspy.evaluators import FixedEvaluator, informative
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.assessment import Assessment, Result
from aps_dspy.report.intervals import mean_interval, paired_gain
from aps_dspy.selection import Policy, Strategy, replay


def assess(
    strategy: Strategy,
    policy: Policy,
    table: OutcomeTable,
    *,
    unscored: Collection[int] = (),
    validation: OutcomeTable | None = None,
) -> Assessment:
    """Compare `policy`, which `strategy` fitted to `table`, with the original and the best fixed prompt."""
    counts = Assessment(
        inputs=len(table.inputs),
        prompts=len(table.prompts),
        informative_inputs=informative(table.scores).sum(),
    )
    splits = [(table, validation)] if validation else list(_folds(table, unscored))
    if not splits:
        return counts
    selector, fixed = (
        np.nan_to_num(np.hstack([replay(s.fit(train), test) for train, test in splits]))
        for s in (strategy, Strategy(FixedEvaluator()))
    )
    results = {
        name: Result(score=mean_interval(runs[0]), calls=runs[1].mean(), output_tokens=runs[2].mean())
        for name, runs in {"selector": selector, "best_fixed": fixed}.items()
    }
    gain = paired_gain(selector[0] - fixed[0])
    return counts.model_copy(update={**results, "gain_over_best_fixed": gain, "scored_inputs": len(fixed[0])})


def _folds(table: OutcomeTable, unscored: Collection[int]) -> Iterator[tuple[OutcomeTable, OutcomeTable]]:
    rows = np.arange(len(table.inputs))
    for fold in range(5):
        test = np.setdiff1d(rows[fold::5], list(unscored))
        if 0 < len(test) < len(rows):
            yield table.take(np.setdiff1d(rows, test)), table.take(test)
