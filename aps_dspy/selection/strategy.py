"""Settings that turn an outcome table into a policy."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Literal

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.evaluators import Evaluator, FixedEvaluator, best_fixed, informative, variants_differ
from aps_dspy.outcomes.outcome import nothing_scores
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.best_score import ONE_RANKING, as_in_the_paper, one_call, with_learned_vote
from aps_dspy.selection.budget import Budget, within_budget
from aps_dspy.selection.classes import guessers
from aps_dspy.selection.costs import Unit
from aps_dspy.selection.forecast import Forecast
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.training import Training
from aps_dspy.selection.tuning import Tuned, calibrated, without_unused_examples
from aps_dspy.variants.variant import Variant

FREE_TEXT = "The candidates' answers almost never agree, as with free text, so each input gets one call."
NO_COMPLETE_ROWS = (
    "No input was run under all the candidates, so no vote could be learned: each gets one call."
)
GUESSERS = (
    "Left out of selection, for doing no better than the commonest answer and missing classes that the "
    "original finds: {names}."
)
NEEDS_PRICES = (
    "budget compares the costs of several models, and the price of at least one is unknown. "
    "Give prices={model: (input, output)}, in dollars for a million tokens."
)


@dataclass(frozen=True)
class Strategy:
    """How a policy is fitted. The settings are those of `APS` with the same names.

    `own` has the user's own candidates, which a budget is measured against. None is all the variants.

    Example:
        policy = Strategy(LinearEvaluator(), k=4, budget=0.5).fit(table)
        print(replay(policy, other_table).scores.mean())
    """

    evaluator: Evaluator
    k: int = 1
    _: KW_ONLY
    budget: float | None = None
    output_budget: float | None = None
    voting: Literal["learned", "majority"] = "learned"
    seed: int = 0
    own: frozenset[Variant] | None = None

    def check(self) -> None:
        """Raise `APSError` for a setting that makes no sense."""
        if not isinstance(self.evaluator, Evaluator):
            raise APSError("evaluator must be an Evaluator, such as LinearEvaluator().")
        for name, share in (("budget", self.budget), ("output_budget", self.output_budget)):
            is_number = isinstance(share, Real) and not isinstance(share, bool)
            if share is not None and not (is_number and 0 < share < float("inf")):
                raise APSError(f"{name} must be a positive share such as 0.5, not {share!r}.")
        if self.budget and self.output_budget:
            raise APSError("Give budget or output_budget, not both. budget counts output tokens too.")
        if self.voting not in ("learned", "majority"):
            raise APSError(f"voting must be 'learned' or 'majority', not {self.voting!r}.")

    def fit(self, table: OutcomeTable) -> Policy:
        """The policy for new inputs."""
        return self.fit_with_forecast(table)[0]

    def fit_with_forecast(self, table: OutcomeTable) -> tuple[Policy, Forecast]:
        """The policy, and what it would forecast for each row of the table had it not seen that row."""
        training = self.train(table)
        tuned = self._tuned(training, self.reference(table))
        # A row with no score was not trained on, and can't be replayed whatever its forecast is.
        rows = (table.has_score.cumsum() - 1).clip(0)
        return calibrated(tuned, training), tuned.trial.forecast.take(rows)

    def train(self, table: OutcomeTable, whole: OutcomeTable | None = None) -> Training:
        """The slow first half of `fit`. If `table` is a fold of a `whole`, it bars the same variants."""
        return Training(table, self.evaluator, self.seed, self._barred(whole or table))

    def policy(self, training: Training, *, reference: int | None = None, confidence: bool = True) -> Policy:
        """The quick second half of `fit`.

        Args:
            reference: The variant whose cost the budget is a share of. By default, that of `training`.
            confidence: False skips the calibration, for a policy that will only be scored.
        """
        tuned = self._tuned(training, self.reference(training.table) if reference is None else reference)
        return calibrated(tuned, training) if confidence else tuned.policy

    def reference(self, table: OutcomeTable) -> int:
        """The column whose cost a budget is a share of: the best of the user's own that costs anything."""
        costs = table.input_tokens + table.output_tokens + np.nan_to_num(table.dollars)
        free, barred = np.flatnonzero(np.nansum(costs, axis=0) == 0), self._barred(table)
        proposed = [j for j, variant in enumerate(table.variants) if self.own and variant not in self.own]
        return best_fixed(table, {*free, *barred, *proposed})

    def _barred(self, table: OutcomeTable) -> list[int]:
        return guessers(table) if self.voting == "learned" else []

    def _tuned(self, training: Training, reference: int) -> Tuned:
        learned = self.voting == "learned"
        tuned = one_call(training) if learned else as_in_the_paper(training)
        k, notes = self._voters(training)
        unit: Unit | None = "output tokens" if self.output_budget else training.unit
        share, setting = self.budget or self.output_budget, "budget" if self.budget else "output_budget"
        if share and unit is None:
            raise APSError(NEEDS_PRICES)
        if share and nothing_scores(training.table.scores[~np.isnan(training.table.scores)]):
            notes.append(f"Nothing scored, so {setting} is not applied: what a saving would lose is unknown.")
        elif share and unit and training.costs(unit).any():
            tuned = within_budget(Budget(setting, unit, share, reference), k, learned, tuned, training)
        else:
            if share:
                notes.append(f"The outcomes record no {unit}, so {setting} is not applied.")
            if k > 1 and learned:
                tuned = with_learned_vote(tuned, k, training)
            else:
                tuned = tuned._replace(policy=tuned.policy.changed(k=k))
            if self._fell_back_to_one_ranking(tuned.policy, training):
                notes.insert(0, ONE_RANKING)
        if names := [training.table.variants[j].name for j in training.barred]:
            notes.append(GUESSERS.format(names=", ".join(names)))
        noted = tuned.policy.changed(notes=(*notes, *tuned.policy.notes))
        return without_unused_examples(tuned._replace(policy=noted))

    def _voters(self, training: Training) -> tuple[int, list[str]]:
        """How many variants can vote, and why not if none can."""
        k = min(self.k, len(training.selectable))
        if k == 1 or not variants_differ(training.quality):
            return 1, []
        if not training.can_vote:
            return 1, [FREE_TEXT if len(training.complete_rows) else NO_COMPLETE_ROWS]
        if not len(training.complete_rows) and (
            self.voting == "learned" or self.budget or self.output_budget
        ):
            return 1, [NO_COMPLETE_ROWS]
        return k, []

    def _fell_back_to_one_ranking(self, policy: Policy, training: Training) -> bool:
        tried = informative(training.quality).any() and not isinstance(self.evaluator, FixedEvaluator)
        return bool(tried) and policy.scorer.kind == "fixed"
