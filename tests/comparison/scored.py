"""Results that are made from scores, with no model."""

from aps_dspy import Outcome, Results
from aps_dspy.comparison.trials import Item, Trial
from aps_dspy.spending.spend import Spend


def scored(**scores):
    """Each method's score on each item, under one seed."""
    return scored_by_seed(**{name: [row] for name, row in scores.items()})


def scored_by_seed(groups=None, notes=(), **by_seed):
    """Each method's scores, as seeds by items."""
    trials = [
        Trial(method=name, seed=seed, compile=Spend(), notes=notes, outcomes=list(map(Outcome, row)))
        for name, rows in by_seed.items()
        for seed, row in enumerate(rows)
    ]
    items = [Item(id=str(i), group=group) for i, group in enumerate(groups or range(len(trials[0].outcomes)))]
    return Results(settings={"models": [], "seeds": []}, versions={}, overlap=0, items=items, trials=trials)
