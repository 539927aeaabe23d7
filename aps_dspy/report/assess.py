"""Score a strategy on inputs that it did not learn from. All tuning is done inside each fold."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from aps_dspy.evaluators import Distinct, best_fixed, informative, variants_differ
from aps_dspy.evaluators.gaps import unpaired
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.assessment import VALIDATION, Assessment
from aps_dspy.report.folds import MIN_SCORED, Split, splits
from aps_dspy.report.memory import unproven
from aps_dspy.report.results import Alternative, FallenClass, Result, Single, Trade
from aps_dspy.report.runs import Runs
from aps_dspy.report.scale import Scale, saving
from aps_dspy.selection import Policy, Strategy
from aps_dspy.selection.best_score import is_prompt
from aps_dspy.selection.budget import TOLERANCE
from aps_dspy.selection.classes import UNKNOWN, classes_of
from aps_dspy.selection.costs import Unit, costs_in, unit_of
from aps_dspy.selection.forecast import Forecast
from aps_dspy.selection.training import Training

# Each fold trains the others, so one variant's luck is counted twice. That can up to double the variance.
FOLD_INFLATION = 1.5
OTHER_VOTERS = (1, 3, 5)
OTHER_BUDGETS = (0.25, 0.5, 0.75, 1.0)


class Merger(Protocol):
    """Fits and scores a selector that merges answers, which the outcomes alone can't score."""

    def policy(self, training: Training) -> Policy: ...

    def runs(self, policy: Policy, table: OutcomeTable) -> Runs: ...


class Contest(NamedTuple):
    """The selector and its rivals on the same held-out inputs. A rival may lack some of them.

    A fold's policy may differ from the final one, as when two variants all but tie. It scores much the same,
    but may cost far more or less. So the scores are the folds', and the costs those of `served`.
    """

    selector: Runs
    served: Runs
    best_fixed: Runs
    singles: list[Runs]  # For each variant.
    held_out: str  # How the inputs were kept from training.
    inflation: float  # Of the variance of the selector's score, and of its gains.
    rows: NDArray[np.intp]  # Each input's first row in the table that it was held out from.

    @classmethod
    def of(
        cls, parts: Sequence[Split], policies: Sequence[Policy], held_out: str, merger: Merger | None = None
    ) -> Self:
        """Each policy was fitted to the training rows of its part."""
        selector = _replayed(policies, parts, merger)
        fixed = Runs.joined([Runs.of_variant(best_fixed(part.train), part.test) for part in parts])
        singles = [
            Runs.joined([Runs.of_variant(column, part.test) for part in parts]).beside(selector)
            for column in range(len(parts[0].train.variants))
        ]
        rows = np.concatenate([part.rows[Distinct.of(part.test).rows] for part in parts])
        inflation = FOLD_INFLATION if len(parts) > 1 else 1
        return cls(selector, selector, fixed.beside(selector), singles, held_out, inflation, rows)

    def serving(self, policy: Policy, table: OutcomeTable, forecast: Forecast | None) -> Self:
        """With the costs of the final policy, which was fitted to all of `table`."""
        served = Runs.of_policy(policy, table, forecast).take(Distinct.of(table).row_of[self.rows])
        return self._replace(served=served) if served.known.sum() >= MIN_SCORED else self

    def result(self, scale: Scale) -> Result | None:
        """The selector's."""
        scored, spent = scale.result(self.selector, self.inflation), scale.result(self.served)
        return scored and spent and spent.model_copy(update={"score": scored.score, "inputs": scored.inputs})

    @property
    def scored(self) -> int:
        return int(self.selector.known.sum())


class CrossValidation:
    """The folds of a table, each trained once for all the settings that are tried on it."""

    def __init__(self, strategy: Strategy, table: OutcomeTable, unscored: Collection[int]) -> None:
        self.parts = splits(table, strategy.evaluator.folds, unscored, strategy.seed)
        self.trainings = [strategy.train(part.train, table) for part in self.parts]
        self.reference = strategy.reference(table)  # A budget is the same amount in every fold.

    def contest(self, strategy: Strategy, merger: Merger | None = None) -> Contest | None:
        """None if too few inputs can be scored."""
        if not self.parts:
            return None
        count = len(self.parts)
        held_out = f"by {count}-fold cross-validation" if count > 1 else "held out from a second fit"
        policies = [
            merger.policy(one) if merger else strategy.policy(one, reference=self.reference)
            for one in self.trainings
        ]
        contest = Contest.of(self.parts, policies, held_out, merger)
        return contest if contest.scored >= MIN_SCORED else None

    def runs(self, strategy: Strategy) -> Runs:
        """Without a confidence, which takes time."""
        policies = [
            strategy.policy(one, reference=self.reference, confidence=False) for one in self.trainings
        ]
        return _replayed(policies, self.parts)


def assess(
    strategy: Strategy,
    policy: Policy,
    table: OutcomeTable,
    *,
    unscored: Collection[int] = (),
    validation: OutcomeTable | None = None,
    merger: Merger | None = None,
    forecast: Forecast | None = None,
) -> Assessment:
    """Compare `policy`, which `strategy` fitted to `table`, with the original and the best single variant.

    The figures come from `validation` if enough of it can be scored, and otherwise from cross-validation on
    `table`. The rows `unscored` helped to write the candidates, so they are never scored. A policy that
    merges answers needs a `merger`. `forecast` is the one that `strategy` gave with `policy`.
    """
    unit = "output tokens" if strategy.output_budget else unit_of(table)
    folds = CrossValidation(strategy, table, unscored)
    trained = folds.contest(strategy, merger)
    if trained and not merger:
        trained = trained.serving(policy, table, forecast)
    contest = trained
    if validation:
        whole = Split(table, validation, np.arange(len(validation.inputs)))
        validated = Contest.of([whole], [policy], VALIDATION, merger)
        contest = validated if validated.scored >= MIN_SCORED else contest
    selector_runs = [one.selector for one in (trained, contest) if one and merger]
    scale = Scale.of([table, validation] if validation else [table], selector_runs)
    found = _described(table, policy, scale).model_copy(
        update={"unproven": unproven(policy, table, validation)}
    )
    if trained:
        alternatives = tuple(_alternatives(strategy, folds, trained, table, scale, unit))
        found = found.model_copy(
            update={"alternatives": alternatives, "alternatives_held_out": trained.held_out}
        )
    if contest is None:
        return found
    original = None if table.original is None else contest.singles[table.original]
    trade = _trade(strategy, contest, trained or contest, table, scale, unit)
    if trade and table.original is not None and np.isnan(table.scores[table.was_run]).any():
        failing = table.with_failures_as_refusals()
        runs = Runs.of_policy(policy, failing, forecast), Runs.of_variant(table.original, failing)
        trade = trade.model_copy(update={"if_failures_recur": saving(*runs, unit)})
    return found.model_copy(
        update={
            "selector": contest.result(scale),
            "original": scale.result(original),
            "best_fixed": scale.result(contest.best_fixed),
            "gain_over_original": scale.gain(contest.selector, original, contest.inflation),
            "gain_over_best_fixed": scale.gain(contest.selector, contest.best_fixed, contest.inflation),
            "scored_inputs": contest.scored,
            "left_out_inputs": len(contest.selector.scores) - contest.scored,
            "held_out": contest.held_out,
            "fallen": _fallen(contest, table if contest is trained or not validation else validation),
            "trade": trade,
        }
    )


def _described(table: OutcomeTable, policy: Policy, scale: Scale) -> Assessment:
    """What can be said without scoring anything."""
    distinct = Distinct.of(table)
    separated = len(set(distinct.row_of[informative(table.scores)]))
    differ = variants_differ(table.scores)
    # Where nothing separates the variants, all inputs go the same way.
    cheapest_used = not differ and table.original not in (None, policy.cascade(table.inputs[0]).order[0])
    return Assessment(
        inputs=len(distinct.texts),
        repeats=len(table.inputs) - len(distinct.texts),
        prompts=len(table.variants),
        only_prompts=all(map(is_prompt, table.variants)),
        best_fixed_name=table.variants[best_fixed(table)].name,
        informative_inputs=separated,
        percent=scale == (0, 1),
        span=scale.high - scale.low,
        cheapest_used=cheapest_used,
        by_field=policy.by_field,
        unpaired=differ and unpaired(distinct.mean(table.scores)),
    )


def _fallen(contest: Contest, table: OutcomeTable) -> tuple[FallenClass, ...]:
    """Where the answers are a closed set, the classes on which the original did better, the worst first."""
    if table.original is None or (classes := classes_of(table)) is None:
        return ()
    held_out, ours, theirs = classes[contest.rows], contest.selector, contest.singles[table.original]
    found = []
    for name in sorted(set(held_out.tolist()) - {UNKNOWN}):
        own, rival = (runs.known & (held_out == name) for runs in (ours, theirs))
        if ours.is_paired_with(theirs):
            own = rival = own & rival
        if own.any() and rival.any():
            selector, original = ours.scores[own].mean(), theirs.scores[rival].mean()
            found.append(FallenClass(name=name, inputs=own.sum(), original=original, selector=selector))
    fallen = [one for one in found if one.selector < one.original]
    return tuple(sorted(fallen, key=lambda one: one.selector - one.original))


def _trade(
    strategy: Strategy,
    contest: Contest,
    trained: Contest,
    table: OutcomeTable,
    scale: Scale,
    unit: Unit | None,
) -> Trade | None:
    """A validation set lacks most variants, so each one's score alone is taken from `trained`."""
    if (own := trained.result(scale)) is None:
        return None
    asked = [trained.served.sample(column).mean() for column in trained.served.asked.T]
    best, reference = best_fixed(table), strategy.reference(table)
    original = None if table.original is None else contest.singles[table.original]
    return Trade(
        unit=unit,
        own=_at(strategy, own),
        singles=tuple(
            Single(name=variant.name, alone=scale.result(runs), asked=share)
            for variant, runs, share in zip(table.variants, trained.singles, asked, strict=True)
        ),
        surest=scale.surest(contest.selector),
        over_original=saving(contest.served, original, unit),
        over_best=saving(contest.served, contest.singles[best], unit),
        reference=None if reference == best else table.variants[reference].title,
        over_reference=saving(contest.served, contest.singles[reference], unit),
        labelling_cost=np.nansum(costs_in(table, unit)) if unit else 0,
    )


def _alternatives(
    strategy: Strategy,
    folds: CrossValidation,
    contest: Contest,
    table: OutcomeTable,
    scale: Scale,
    unit: Unit | None,
) -> Iterator[Alternative]:
    """Other numbers of voters, and the other budgets that can be met."""
    if not variants_differ(table.scores):
        return
    unbudgeted = replace(strategy, budget=None, output_budget=None)
    most_voters = len(table.variants) if any(any(row) for row in table.answers) else 1
    others = [replace(unbudgeted, k=k) for k in sorted({*OTHER_VOTERS, strategy.k}) if k <= most_voters]
    if unit and np.nansum(costs := costs_in(table, unit)) > 0:
        means = np.ma.masked_invalid(costs).mean(axis=0)
        for share in OTHER_BUDGETS:
            if 0 < share * means[folds.reference] * TOLERANCE >= means.min():
                by_output = unit == "output tokens"
                others.append(
                    replace(unbudgeted, output_budget=share)
                    if by_output
                    else replace(unbudgeted, budget=share)
                )
    for other in others:
        if other != strategy and (result := scale.result(folds.runs(other).beside(contest.selector))):
            yield _at(other, result)


def _at(strategy: Strategy, result: Result) -> Alternative:
    return Alternative(
        k=strategy.k, budget=strategy.budget, output_budget=strategy.output_budget, **dict(result)
    )


def _replayed(policies: Sequence[Policy], parts: Sequence[Split], merger: Merger | None = None) -> Runs:
    runs = merger.runs if merger else Runs.of_policy
    return Runs.joined([runs(policy, part.test) for policy, part in zip(policies, parts, strict=True)])
