"""Settings that turn an outcome table into a policy."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.evaluators import Evaluator, FixedEvaluator, informative, variants_differ
from aps_dspy.outcomes.outcome import nothing_scores
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.cost_model import Unit
from aps_dspy.selection.estimates import best_fixed
from aps_dspy.selection.fitter import Budget, Fitter
from aps_dspy.selection.left_out import guessers
from aps_dspy.selection.loss_limit import Contender, last_to_pass, safest_first
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.replay import Replay, play, replay
from aps_dspy.selection.training import Training
from aps_dspy.variants.variant import Variant

LEAST_FIELD_VOTERS = 3  # With two, every disagreement is a tie.

ONE_RANKING = "Choosing for each input did not beat the best fixed choice, so all inputs get one ranking."
SMALL_LEAD = "The lead of {leader} may be luck, or is not worth its cost, so {first} comes first."
VOTES_HURT = "Voting did worse than the best-ranked variant alone, so each input gets one call."
FREE_TEXT = "The variants' answers almost never agree, as with free text, so each input gets one call."
NO_COMPLETE_ROWS = "No input was run under all the variants, so no vote could be learned: each gets one call."
GUESSERS = (
    "Left out of selection, for doing no better than the commonest answer and missing classes that the "
    "original finds: {names}."
)
NEEDS_PRICES = (
    "{setting} compares the costs of several models, and the price of at least one is unknown. "
    "Give prices={{model: (input, output)}}, in dollars for a million tokens."
)


@dataclass(frozen=True)
class Strategy:
    """How a policy is fitted. The settings are those of `APS` with the same names.

    `own` has the user's own variants, which a budget is measured against. None is all the variants.
    `acting` has those that hold tools, and so are not asked just for being free. `agreement` says that the
    scores are agreement with the original.

    Example:
        policy = Strategy(LinearEvaluator(), k=4, budget=0.5).fit(table)
        print(replay(policy, other_table).scores.mean())
    """

    evaluator: Evaluator
    k: int = 1
    _: KW_ONLY
    budget: float | None = None
    output_budget: float | None = None
    max_loss: float | None = None
    voting: Literal["learned", "majority"] = "learned"
    seed: int = 0
    own: frozenset[Variant] | None = None
    acting: frozenset[Variant] = frozenset()
    agreement: bool = False

    def check(self) -> None:
        """Raise `APSError` for a setting that makes no sense."""
        if not isinstance(self.evaluator, Evaluator):
            raise APSError("evaluator must be an Evaluator, such as LinearEvaluator().")
        limits = {"budget": self.budget, "output_budget": self.output_budget, "max_loss": self.max_loss}
        for name, share in limits.items():
            is_number = isinstance(share, Real) and not isinstance(share, bool)
            if share is not None and not (is_number and 0 < share < float("inf")):
                usual = "amount such as 0.02" if name == "max_loss" else "share such as 0.5"
                raise APSError(f"{name} must be a positive {usual}, not {share!r}.")
        if self.max_loss and self.share:
            raise APSError("Give max_loss or a budget, not both. One fixes the loss, and the other the cost.")
        if self.max_loss and self.agreement and self.max_loss >= 1:
            raise APSError("With no metric, max_loss is a share of the inputs, such as 0.05.")
        if self.budget and self.output_budget:
            raise APSError("Give budget or output_budget, not both. budget counts output tokens too.")
        if self.voting not in ("learned", "majority"):
            raise APSError(f"voting must be 'learned' or 'majority', not {self.voting!r}.")

    def fit(self, table: OutcomeTable) -> Policy:
        """The policy for new inputs."""
        return self.policy(self.train(table))

    def train(self, table: OutcomeTable, whole: OutcomeTable | None = None) -> Training:
        """The slow first half of `fit`. If `table` is a fold of a `whole`, it bars the same variants."""
        return Training(table, self.evaluator, self.seed, self._barred(whole or table), not self._is_papers)

    def policy(self, training: Training, *, reference: int | None = None, confidence: bool = True) -> Policy:
        """The quick second half of `fit`.

        Args:
            reference: The variant whose cost the budget is a share of. By default, that of `training`.
            confidence: False skips the calibration, for a policy that will only be scored.
        """
        if self.max_loss:
            return self._within_loss(training, confidence)
        k, notes = self._voters(training)
        budget, notes_on_budget = self._budget(training, reference)
        if self._is_papers:
            policy = training.policy.changed(scorer=training.fitted.scorer, k=k)
        elif _nothing_scored(training):  # So what a cheaper variant would lose is unknown.
            policy = training.policy
        else:
            fitter = self._fitter(training, k, budget)
            policy = fitter.fit()
            notes_on_budget += _shortfall(fitter, policy)
        if not budget:
            notes += self._ranking_notes(policy, training)
        if names := [training.table.variants[j].name for j in training.barred]:
            notes.append(GUESSERS.format(names=", ".join(names)))
        return self.finished(policy.changed(notes=(*notes, *notes_on_budget)), training, confidence)

    def ladder(self, training: Training) -> list[Contender]:
        """Under `max_loss`, the frozen policies that are worth a test, from the safest to the cheapest."""
        original, unit = training.table.original, training.unit
        if original is None:
            raise APSError("max_loss is measured against the original, and the outcomes don't have it.")
        if unit is None:
            raise APSError(NEEDS_PRICES.format(setting="max_loss"))
        if _nothing_scored(training) or not training.costs(unit)[:, original].any():
            return []
        fitter = self._fitter(training, self._voters(training)[0], Budget("max_loss", unit, 1, original))
        # The policy that is tested must be the one that is served, to the stand-ins that it may ask.
        ladder = safest_first(fitter.contenders(), self.max_loss or 0, training.span)
        served = (_without_unused_examples(one.policy, training) for one in ladder)
        cautious = (policy.changed(voting=policy.voting.cautious()) for policy in served)
        return [one._replace(policy=policy) for one, policy in zip(ladder, cautious, strict=True)]

    def finished(self, policy: Policy, training: Training, confidence: bool = True) -> Policy:
        """The policy as it is served."""
        policy = policy if self.max_loss else _without_unused_examples(policy, training)
        return training.calibrated(policy) if confidence else policy

    def replay(self, policy: Policy, table: OutcomeTable) -> Replay:
        """What one of its policies would have scored and spent on each row."""
        return replay(policy, table)

    def at(self, k: int, budget: float | None = None, output_budget: float | None = None) -> "Strategy":
        """A plain strategy with another `k` and budget."""
        kept: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(Strategy)}
        return replace(Strategy(**kept), k=k, budget=budget, output_budget=output_budget, max_loss=None)

    def reference(self, table: OutcomeTable) -> int:
        """The column whose cost a budget is a share of: the best of the user's own that costs anything."""
        costs = table.input_tokens + table.output_tokens + np.nan_to_num(table.dollars)
        free, barred = np.flatnonzero(np.nansum(costs, axis=0) == 0), self._barred(table)
        proposed = [j for j, variant in enumerate(table.variants) if self.own and variant not in self.own]
        return best_fixed(table, {*free, *barred, *proposed})

    def may_vote_by_field(self, reader: AnswerReader) -> bool:
        """The paper's count is of whole answers, and an extractor makes one vote out of an answer."""
        has_voters = self.k >= LEAST_FIELD_VOTERS and self.voting == "learned"
        return has_voters and not (reader.extractor or self.max_loss or self.agreement)

    @property
    def share(self) -> float | None:
        """The budget, of either kind."""
        return self.budget or self.output_budget

    @property
    def saves(self) -> bool:
        """Whether it has a budget or a limit on loss."""
        return bool(self.share or self.max_loss)

    @property
    def _is_papers(self) -> bool:
        """The paper takes the evaluator's ranking as it is: with no prior, and whatever it costs."""
        return self.voting == "majority" and not self.saves

    def _fitter(self, training: Training, k: int, budget: Budget | None) -> Fitter:
        """A variant that makes no LM call doesn't count toward `k`."""
        learned, variants = self.voting == "learned", training.table.variants
        free = [j for j in training.free if variants[j] not in self.acting]
        free = [j for j in free if training.can_vote or variants[j].local]  # Its answers are no free text.
        can_open = learned and len(training.complete_rows)
        has_others = any(j not in free for j in training.selectable)
        return Fitter(training, k, budget, learned, free if can_open and has_others else ())

    def _within_loss(self, training: Training, confidence: bool) -> Policy:
        """What a test would probably choose. It is no guarantee, which takes inputs that were set aside."""
        ladder = self.ladder(training)
        best = last_to_pass(ladder, [one.losses for one in ladder], self.max_loss or 0, training.span)
        return self.finished(best.policy if best else training.original_alone, training, confidence)

    def _barred(self, table: OutcomeTable) -> list[int]:
        return guessers(table) if self.voting == "learned" else []

    def _voters(self, training: Training) -> tuple[int, list[str]]:
        """How many variants can vote, and why not if none can."""
        k = min(self.k, len(training.selectable))
        if k == 1 or not variants_differ(training.quality):
            return 1, []
        if not len(training.complete_rows) and not (self._is_papers and training.can_vote):
            return 1, [NO_COMPLETE_ROWS]
        return (k, []) if training.can_vote else (1, [FREE_TEXT])

    def _budget(self, training: Training, reference: int | None) -> tuple[Budget | None, list[str]]:
        """The budget if it can be applied, and why not if it can't."""
        if not self.share:
            return None, []
        setting = "budget" if self.budget else "output_budget"
        unit: Unit | None = training.unit if self.budget else "output tokens"
        if unit is None:
            raise APSError(NEEDS_PRICES.format(setting=setting))
        if _nothing_scored(training):
            return None, [
                f"Nothing scored, so {setting} is not applied: what a saving would lose is unknown."
            ]
        if not training.costs(unit).any():
            return None, [f"The outcomes record no {unit}, so {setting} is not applied."]
        reference = self.reference(training.table) if reference is None else reference
        return Budget(setting, unit, self.share, reference), []

    def _ranking_notes(self, policy: Policy, training: Training) -> Iterator[str]:
        if not (policy.has_one_ranking and variants_differ(training.quality)):
            return
        if informative(training.quality).any() and not isinstance(self.evaluator, FixedEvaluator):
            yield ONE_RANKING
        leader = policy.variants[best_fixed(training.table, [*policy.left_out, *policy.openers])]
        first = policy.rank("")[len(policy.openers)].variant
        means = dict(zip(policy.variants, training.filled.mean(axis=0), strict=True))
        if means[leader] > means[first]:
            yield SMALL_LEAD.format(leader=leader.title, first=first.title)


def _nothing_scored(training: Training) -> bool:
    scores = training.table.scores
    return nothing_scores(scores[~np.isnan(scores)])


def _shortfall(fitter: Fitter, policy: Policy) -> Iterator[str]:
    """Says where the policy is not all that was asked for."""
    if (budget := fitter.budget) and (least := fitter.least_share(budget)) > budget.share:
        yield f"{budget} can't be met: the cheapest variant costs {least:.0%} of the best of your own."
    elif policy.paid_voters < fitter.k and not policy.openers:
        yield f"{budget} is best spent at k={policy.k}." if budget else VOTES_HURT


def _without_unused_examples(policy: Policy, training: Training) -> Policy:
    """Leaves out the variants whose examples no training input gets, so that a file need not hold those."""
    if not policy.shown_demos:
        return policy
    forecast = training.forecast(policy)
    placed = {
        *policy.ranking(forecast, policy.k)[0].ravel(),
        *play(policy, forecast, training.replies).returned,
    }
    shown = [demos for j in placed if (demos := policy.variants[j].demos)]
    unused = [
        j
        for j, variant in enumerate(policy.variants)
        if variant.demos and not any(demos.covers(variant.demos) for demos in shown)
    ]
    return policy.changed(left_out=tuple(sorted({*policy.left_out, *unused})))
