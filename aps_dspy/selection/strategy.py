"""Settings that turn an outcome table into a policy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.evaluators import Evaluator, FixedEvaluator, Learned, informative
from aps_dspy.evaluators.fixed import best_fixed
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.learn_votes import can_vote, votes_hurt, with_order, with_trust
from aps_dspy.selection.output_budget import learn_lengths, within_budget
from aps_dspy.selection.policy import Policy


class Study:
    """The slow parts of learning from one table, which strategies that differ in k or budget can share."""

    def __init__(self, table: OutcomeTable, evaluator: Evaluator, seed: int) -> None:
        self.table = table.take(np.flatnonzero(~np.isnan(table.scores).all(axis=1)))
        if not self.table.inputs:
            raise APSError("The outcome table has no scores to learn from.")
        self.learned = evaluator.learn(self.table, seed)

    @cached_property
    def lengths(self) -> Learned:
        return learn_lengths(self.table)

    @cached_property
    def selection_pays(self) -> bool:
        """Whether choosing for each input beats the best fixed prompt on held-out inputs."""
        if (held_out := self.learned.held_out) is None:
            return True
        scores = self.table.scores
        chosen = scores[np.arange(len(scores)), held_out.argmax(axis=1)]
        return bool(np.nansum(chosen - scores[:, best_fixed(self.table)]) > 0)


@dataclass(frozen=True)
class Strategy:
    evaluator: Evaluator
    k: int = 1
    output_budget: float | None = None
    voting: Literal["learned", "majority"] = "learned"
    seed: int = 0

    def check(self) -> None:
        if not isinstance(self.evaluator, Evaluator):
            raise APSError("evaluator must be a LinearEvaluator or a TransformerEvaluator.")
        if self.output_budget is not None and not 0 < self.output_budget < float("inf"):
            raise APSError(f"output_budget must be a positive share such as 0.5, not {self.output_budget!r}.")
        if self.voting not in ("learned", "majority"):
            raise APSError(f"voting must be 'learned' or 'majority', not {self.voting!r}.")

    def fit(self, table: OutcomeTable) -> Policy:
        return self.policy(self.study(table))

    def study(self, table: OutcomeTable) -> Study:
        return Study(table, self.evaluator, self.seed)

    def policy(self, study: Study) -> Policy:
        table, learned, notes = study.table, study.learned, []
        # A budget needs to know what each input stands to lose, even where no prompt beats the best.
        if not study.selection_pays and not self.output_budget:
            learned = FixedEvaluator().learn(table)
        k = min(self.k, len(table.variants))
        if not informative(table.scores).any():
            k = 1
        elif learned.scorer.kind == "fixed" and not isinstance(self.evaluator, FixedEvaluator):
            notes.append(
                "Choosing a prompt for each input did not beat the best fixed one, so all get one ranking."
            )
        if k > 1 and not can_vote(table):
            k = 1
            notes.append(
                "The prompts' answers almost never agree, as with free text, so each input gets one call."
            )
        policy = Policy(variants=table.variants, scorer=learned.scorer, k=k, notes=tuple(notes))
        learns_votes = k > 1 and self.voting == "learned"
        if learns_votes:
            policy = with_order(policy, table)
        if self.output_budget:
            return within_budget(policy, table, learned.own_rows(table), study.lengths, self.output_budget)
        if not learns_votes:
            return policy
        policy = with_trust(policy, table, scores := learned.own_rows(table))
        if votes_hurt(policy, table, scores):
            notes.append("Voting did worse than the best-ranked prompt alone, so each input gets one call.")
            return Policy(variants=policy.variants, scorer=policy.scorer, notes=tuple(notes))
        return policy
