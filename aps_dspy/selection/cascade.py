"""One live input's way through a policy, and who answers in place of a variant that failed.

A replayed table shares the rules for stand-ins.
"""

from collections.abc import Sequence

import numpy as np

from aps_dspy.answers.certainty import UNKNOWN, Certainty
from aps_dspy.base.values import Indices, Mask
from aps_dspy.outcomes.outcome import PassedOver
from aps_dspy.selection.certainty_odds import backing
from aps_dspy.selection.votes import ABSTAINED, Decisions, Votes, at, numbered
from aps_dspy.selection.voting import Voting
from aps_dspy.variants.variant import Variant

NEW_ANSWER = "\0"  # Stands for any answer of an unlisted form that has not been given yet.
MOST_TOGETHER = 2  # A weighted vote is only sure of the next two: a mix of replies might end it after those.


class Cascade:
    """Says which variants to ask, and which answer to return. Variants are known by their index.

    Example:
        cascade = policy.cascade(text)
        while batch := cascade.next():
            for variant in batch:
                cascade.record(variant, ask(variant))
        print(cascade.winner, cascade.confidence)
    """

    def __init__(
        self, ranking: Sequence[int], k: int, voting: Voting, blank: Votes, left_out: Mask, is_local: Mask
    ) -> None:
        self.ranking = ranking  # Every variant, best first.
        self.k = k
        self.voting = voting
        self.answers: dict[int, str | None] = {}
        self._is_local = is_local
        self._decided: tuple[str, tuple[Votes, Decisions]] | None = None
        self._certainties = [UNKNOWN] * len(ranking)
        self._blank = blank  # One input by variants, before any answer.
        self.passed = left_out.copy()  # Who is not to be asked. A variant that has answered never is.

    @property
    def order(self) -> list[int]:
        """The variants that may be asked, first to last."""
        return [variant for variant in self.ranking if not self.passed[variant]][: self.k]

    def next(self) -> list[int]:
        """The variants that are certain to be needed now. Report on each before calling this again."""
        order, given = self.order, self._given
        asked, left = len(given), len(order) - len(given)
        if not left or (asked and self._decide([given])[1].stops[0, asked - 1]):
            return []
        if left == 1 or self.voting.certainty:  # One answer that is sure enough may end the vote.
            return order[asked : asked + 1]
        # The vote ends soonest if all the rest give one reply.
        replies = {None, NEW_ANSWER, *given, *self.voting.form_odds.examples}
        _, decisions = self._decide([given + [reply] * left for reply in replies])
        needed = 1 + int(decisions.stops[:, asked:].argmax(axis=1).min())
        if self.voting.rule.kind == "weighted":
            needed = min(needed, MOST_TOGETHER)
        return order[asked : asked + needed]

    def record(self, variant: int, answer: str | None, certainty: Certainty = UNKNOWN) -> None:
        """Count a variant's answer. None abstains."""
        self.answers[variant], self._certainties[variant] = answer, certainty
        self._decided = None

    @property
    def winner(self) -> int:
        """The variant whose prediction has the winning answer, or the first asked if all abstained."""
        if len(given := self._given) < 2:
            return self.order[0] if given else self.ranking[0]
        (votes, decisions), order = self._decide([given]), self.order
        steps = np.array([len(given) - 1])
        return order[speakers(votes, decisions, steps, self._is_local[None, order])[0]]

    @property
    def confidence(self) -> float | None:
        """The score to expect of the winning answer. None if that lacks the certainty that it usually has."""
        if self.voting.calibration is None or not (given := self._given):
            return None
        if (odds := self.voting.certainty.get(winner := self.winner)) and not odds.reads(
            self._certainties[winner]
        ):
            return None
        found = self.voting.confidence(*self._decide([given]), np.array([len(given) - 1]))
        return None if found is None else float(found[0])

    @property
    def _given(self) -> list[str | None]:
        return [self.answers[j] for j in self.order if j in self.answers]

    def _decide(self, cases: list[list[str | None]]) -> tuple[Votes, Decisions]:
        """Judge each list of answers as if the first variants had given it."""
        state = repr((self.order, cases))  # Stopping, the winner and the confidence all ask about the last.
        if self._decided is None or self._decided[0] != state:
            self._decided = state, self._judge(cases)
        return self._decided[1]

    def _judge(self, cases: list[list[str | None]]) -> tuple[Votes, Decisions]:
        sure = [self._certainties]
        known = self._blank._replace(certainty=self.voting.certainty_odds(sure))
        ordered = known.in_order(np.array([self.order]))
        votes = Votes._make(field.repeat(len(cases), axis=0) for field in ordered)
        given = len(cases[0])
        votes.answers[:, :given], votes.answers[:, given:] = numbered(cases), ABSTAINED
        votes.form_odds[:, :given] = self.voting.form_odds.of(cases)
        votes.backing[:, :given] = backing(cases, sure * len(cases))
        return votes, self.voting.rule.decide(votes)


def speakers(votes: Votes, decisions: Decisions, steps: Indices, is_local: Mask) -> Indices:
    """For each input, the first place that gave the answer which leads at its step.

    A classifier gives way to a later place that agrees, since that has its reasoning too.
    """
    leaders = at(decisions.leaders, steps)
    agreeing = at(votes.agreement(), leaders) & ~is_local & (np.arange(is_local.shape[1]) <= steps[:, None])
    return np.where(agreeing.any(axis=1), agreeing.argmax(axis=1), leaders)


def failing_with(failed: int, scope: PassedOver, variants: Sequence[Variant]) -> Mask:
    """For each variant, whether it is passed over with the one that failed."""
    one = variants[failed]
    if scope == "variant":
        return np.arange(len(variants)) == failed
    if scope == "model":
        return np.array([variant.source == one.source for variant in variants])
    return np.array([(variant.program, variant.local) == (one.program, one.local) for variant in variants])


def passing_over(passed: Mask, more: Mask) -> Mask:
    """Who is passed over once `more` have failed. With no stand-in left, those only abstain."""
    return passed if (passed | more).all() else passed | more


def in_line(ranking: Indices, passed: Mask, k: int) -> Indices:
    """Inputs by places. The next best move up, so that a failure uses up none of the `k` votes.

    Where too few are left, variants that were passed over fill the last places, and are not asked.
    """
    moved = np.argsort(np.take_along_axis(passed, ranking, axis=1), axis=1, kind="stable")
    return np.take_along_axis(ranking, moved[:, :k], axis=1)
