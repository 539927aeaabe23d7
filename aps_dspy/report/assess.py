"""Work out a report's figures: the selector against the original, the best variant and other settings."""

from collections.abc import Collection, Iterator

import numpy as np

from aps_dspy.base.statistics import mean_interval, unpaired
from aps_dspy.evaluators import informative, variants_differ
from aps_dspy.evaluators.gaps import known_mean
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.assessment import (
    VALIDATION,
    Alternative,
    Assessment,
    ConfidenceBand,
    CostBenefit,
    FallenClass,
    Result,
    Saving,
    VariantResult,
)
from aps_dspy.report.cross_validation import (
    MIN_SCORED,
    CrossValidation,
    Fold,
    HeldOut,
    are_paired,
    beside,
    gain,
    result,
    sample,
    saving,
)
from aps_dspy.selection import Policy, Replay, Strategy, Training, replay
from aps_dspy.selection.cost_model import costs_in, unit_of
from aps_dspy.selection.estimates import best_fixed
from aps_dspy.selection.fitter import TOLERANCE
from aps_dspy.selection.left_out import UNKNOWN, classes_of
from aps_dspy.selection.replay import play_on
from aps_dspy.selection.voting import ScoreRange

OTHER_VOTERS = (1, 3, 5)
OTHER_BUDGETS = (0.25, 0.5, 0.75, 1.0)
SUREST_SHARES = (0.5, 0.8)
ALL_BUT_PERFECT = 0.97  # Of the way from the lowest score to the highest.


def assess(
    strategy: Strategy,
    policy: Policy,
    table: OutcomeTable,
    *,
    unscored: Collection[int] = (),
    validation: OutcomeTable | None = None,
    training: Training | None = None,
) -> Assessment:
    """Compare `policy`, which `strategy` fitted to `table`, with the original and the best single variant.

    The figures come from `validation` if enough of it can be scored, and otherwise from cross-validation on
    `table`. The rows `unscored` helped to write the variants, so they are never scored. With the policy's
    `training`, its costs rest on held-out forecasts.
    """
    return _Assessor(strategy, policy, table, unscored, validation, training).assessment()


class _Assessor:
    def __init__(
        self,
        strategy: Strategy,
        policy: Policy,
        table: OutcomeTable,
        unscored: Collection[int],
        validation: OutcomeTable | None,
        training: Training | None,
    ) -> None:
        self.strategy, self.policy, self.table, self.validation = strategy, policy, table, validation
        self.unit = "output tokens" if strategy.output_budget else unit_of(table)
        # A row with no score was not trained on, and can't be replayed whatever its forecast is.
        rows = (table.has_score.cumsum() - 1).clip(0)
        self.forecast = training.forecast(policy).take(rows) if training else None

        self.validated = None
        if validation:  # It gives the verdict, so it comes first where a judge's calls may run out.
            whole = Fold(table, validation, np.arange(len(validation.inputs)))
            self.validated = HeldOut.of(strategy, [policy], [whole], VALIDATION)
        self.folds = CrossValidation(strategy, table, unscored)
        self.cross_validated = self._with_served_costs(self.folds.held_out(strategy))

        # A merged answer may score outside the range of the tables.
        scores = [one.selector.scores for one in (self.validated, self.cross_validated) if one]
        scores += [one.scores.ravel() for one in (table, validation) if one]
        self.limits = ScoreRange.of(np.concatenate([[0, 1], *scores]))

    def assessment(self) -> Assessment:
        found, limits = self._described(), self.limits
        if self.cross_validated:
            alternatives = tuple(self._alternatives(self.cross_validated))
            found = found.changed(alternatives=alternatives, alternatives_held_out=self.cross_validated.how)
        if not (held_out := self.validated or self.cross_validated):
            return found
        selector, original = held_out.selector, self._original(held_out)
        scored, rival = selector.known.sum(), held_out.best_fixed
        if original and best_fixed(self.table) == self.table.original:
            rival = original  # It needs no choosing, so a fold that chose another was only unlucky.
        has_rival = not (self.strategy.agreement or self.strategy.max_loss)  # Then only the original matters.
        return found.changed(
            selector=self._selector(held_out),
            original=result(original, limits),
            best_fixed=result(rival, limits) if has_rival else None,
            gain_over_original=gain(selector, original, limits, held_out.inflation),
            gain_over_best_fixed=gain(selector, rival, limits, held_out.inflation) if has_rival else None,
            scored_inputs=int(scored),
            left_out_inputs=int(len(selector.scores) - scored),
            held_out=held_out.how,
            fallen=self._fallen(held_out),
            trade=self._cost_benefit(held_out),
        )

    def _described(self) -> Assessment:
        """What can be said without scoring anything."""
        table, differ = self.table, variants_differ(self.table.scores)
        # Where nothing separates the variants, all inputs go the same way.
        first = None if differ else self.policy.cascade(table.inputs[0]).order[0]
        return Assessment(
            inputs=len(table.distinct),
            repeats=len(table.inputs) - len(table.distinct),
            prompts=len(table.variants),
            only_prompts=all(variant.is_prompt for variant in table.variants),
            best_fixed_name=table.variants[best_fixed(table)].name,
            informative_inputs=len(set(table.groups[informative(table.scores)])),
            percent=self.limits == (0, 1),
            agreement=self.strategy.agreement,
            span=self.limits.span,
            cheapest_used=not differ and table.original not in (None, first),
            by_field=self.policy.by_field,
            unpaired=differ and unpaired(table.by_input(table.scores)),
            unproven=self._unproven(),
        )

    def _with_served_costs(self, held_out: HeldOut | None) -> HeldOut | None:
        """With the costs of the final policy, which was fitted to the whole table."""
        if held_out is None or self.policy.by_field:
            return held_out
        runs = replay(self.policy, self.table, self.forecast).by_input(self.table)
        served = runs.take(self.table.groups[held_out.rows])
        return held_out._replace(served=served) if served.known.sum() >= MIN_SCORED else held_out

    def _selector(self, held_out: HeldOut) -> Result | None:
        scored = result(held_out.selector, self.limits, held_out.inflation)
        spent = result(held_out.served, self.limits)
        return scored and spent and spent.changed(score=scored.score, inputs=scored.inputs)

    def _original(self, held_out: HeldOut) -> Replay | None:
        return None if self.table.original is None else held_out.singles[self.table.original]

    def _cost_benefit(self, held_out: HeldOut) -> CostBenefit | None:
        """A validation set lacks most variants, so each one's score alone is taken from cross-validation."""
        table, unit, served = self.table, self.unit, held_out.served
        trained = self.cross_validated or held_out
        if (own := self._selector(trained)) is None:
            return None
        best, reference = best_fixed(table), self.folds.reference
        if self.strategy.max_loss:
            reference = best
        singles = zip(table.variants, trained.singles, trained.served.asked.T, strict=True)
        return CostBenefit(
            unit=unit,
            own=_alternative(self.strategy, own),
            singles=tuple(
                VariantResult(
                    name=variant.name,
                    alone=result(runs, self.limits),
                    asked=sample(trained.served, asked).mean(),
                )
                for variant, runs, asked in singles
            ),
            surest=tuple(self._confidence_bands(held_out.selector)),
            over_original=saving(served, self._original(held_out), unit),
            over_best=None if self.strategy.max_loss else saving(served, held_out.singles[best], unit),
            reference=None if reference == best else table.variants[reference].title,
            over_reference=saving(served, held_out.singles[reference], unit),
            labelling_cost=np.nansum(costs_in(table, unit)) if unit else 0,
            if_failures_recur=self._saving_if_failures_recur(),
        )

    def _saving_if_failures_recur(self) -> Saving | None:
        table = self.table
        if table.original is None or not np.isnan(table.scores[table.was_run]).any():
            return None
        failing = table.with_failures_as_refusals()
        ours, theirs = replay(self.policy, failing, self.forecast), Replay.of_variant(table.original, failing)
        return saving(ours.by_input(table), theirs.by_input(table), self.unit)

    def _confidence_bands(self, runs: Replay) -> Iterator[ConfidenceBand]:
        """The score on the inputs with the highest confidence, for each share that holds enough of them."""
        rated = np.flatnonzero(runs.known & ~np.isnan(runs.confidence))
        by_confidence = rated[np.argsort(-runs.confidence[rated], kind="stable")]
        for share in SUREST_SHARES:
            if len(inputs := by_confidence[: round(share * len(rated))]) >= MIN_SCORED:
                score = mean_interval(runs.scores[inputs], *self.limits)
                yield ConfidenceBand(share=share, score=score, confidence=runs.confidence[inputs[-1]])

    def _alternatives(self, held_out: HeldOut) -> Iterator[Alternative]:
        """Other numbers of voters, and the other budgets that can be met."""
        strategy, table = self.strategy, self.table
        if not variants_differ(table.scores):
            return
        most_voters = len(table.variants) if any(any(row) for row in table.answers) else 1
        others = [strategy.at(k) for k in sorted({*OTHER_VOTERS, strategy.k}) if k <= most_voters]
        setting = "output_budget" if strategy.output_budget else "budget"
        others += [strategy.at(strategy.k, **{setting: share}) for share in self._possible_budgets()]
        for other in others:
            if (other.k, other.share) == (strategy.k, strategy.share) and not strategy.max_loss:
                continue
            if found := result(beside(self.folds.replay(other), held_out.selector), self.limits):
                yield _alternative(other, found)

    def _possible_budgets(self) -> list[float]:
        if self.unit is None:
            return []
        means = np.ma.masked_invalid(costs_in(self.table, self.unit)).mean(axis=0)
        full = means[self.folds.reference]
        return [share for share in OTHER_BUDGETS if full > 0 and TOLERANCE * share * full >= means.min()]

    def _fallen(self, held_out: HeldOut) -> tuple[FallenClass, ...]:
        """Where the answers are a closed set, the classes that the original did better on, worst first."""
        table = self.validation if self.validation and self.validated else self.table
        ours, theirs = held_out.selector, self._original(held_out)
        if theirs is None or (classes := classes_of(table)) is None:
            return ()
        classes, fallen = classes[held_out.rows], []
        for name in sorted(set(classes.tolist()) - {UNKNOWN}):
            own, rival = (runs.known & (classes == name) for runs in (ours, theirs))
            if are_paired(ours, theirs):
                own = rival = own & rival
            if not (own.any() and rival.any()):
                continue
            selector, original = ours.scores[own].mean(), theirs.scores[rival].mean()
            if selector < original:
                fallen.append(FallenClass(name=name, inputs=own.sum(), original=original, selector=selector))
        return tuple(sorted(fallen, key=lambda one: one.selector - one.original))

    def _unproven(self) -> tuple[str, ...]:
        """The programs that the policy asks, and that may have learned from the training inputs.

        Nothing can hide an input from the user's own classifier, so cross-validation can't see that. Its
        score can: one that is all but perfect on the training inputs is not believed until others agree.
        """
        table, validation = self.table, self.validation
        low, high = np.nanmin(table.scores, initial=0), np.nanmax(table.scores)
        means, enough = known_mean(table.scores, axis=0), low + ALL_BUT_PERFECT * (high - low)
        suspects = [
            j for j, v in enumerate(table.variants) if v.program and high > low and means[j] >= enough
        ]
        if not suspects:
            return ()

        def is_borne_out(column: int) -> bool:
            scores = validation.scores[:, column] if validation else np.array([])
            scores = scores[~np.isnan(scores)]
            return len(scores) >= MIN_SCORED and bool(mean_interval(scores, low, high).high >= enough)

        asked = play_on(self.policy, table).asked.sum(axis=0)
        return tuple(table.variants[j].name for j in suspects if asked[j] and not is_borne_out(j))


def _alternative(strategy: Strategy, found: Result) -> Alternative:
    return Alternative(
        k=strategy.k,
        budget=strategy.budget,
        output_budget=strategy.output_budget,
        max_loss=strategy.max_loss,
        **dict(found),
    )
