"""An optional last step: let structured answers vote field by field, where that pays.

The outcome table can't say what a merged answer is worth, so the metric is run on merges of the predictions.
A third of the inputs make the decision and calibrate the confidence, and the others score the report.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from typing import Any

import dspy
import numpy as np

from aps_dspy.answers.field_vote import FieldVote
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.statistics import estimated_lead
from aps_dspy.base.storage import digest
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.plan import Plan
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report.cross_validation import MIN_SCORED
from aps_dspy.selection import Policy, Replay, Strategy, Training, replay
from aps_dspy.selection.fitter import VOTE_GAIN, counting
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.replay import play_on
from aps_dspy.selection.strategy import LEAST_FIELD_VOTERS
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.student import output_names

DECIDING_SHARE, MOST_DECIDING = 1 / 3, 100

MERGED = (
    "Each field has a vote of its own, and the selector's scores are those of the merged answers. {count} "
    "other inputs decided that. The figures for other settings are for whole answers."
)
NO_GAIN = "A vote for each field did not clearly pay on {count} held-out inputs, so answers stay whole."
TOO_FEW = "Too few inputs could be scored to try a vote for each field, so answers stay whole."
UNDECLARED = (
    "No signature declares these structured answers, so no calls were planned for the metric to score a vote "
    "for each field. To try that vote, give the output a type such as dict or a pydantic model."
)
METRIC_RAISED = "The metric raised {error} on an answer that was merged field by field. {result}"
UNDER_A_BUDGET = "Under a budget, answers vote whole and not field by field."
NOT_FITTED = (
    "These answers stay whole: a vote for each field needs the predictions and their gold answers, which "
    "outcomes don't hold. To try it, compile again with that run_dir: its replies are not paid for twice."
)


class FieldVoting(Strategy):
    """The plan's strategy, with a vote for each field. It needs outcomes that hold their predictions.

    Attributes:
        deciding: The rows on which `pays` decided, which the report must not score.
    """

    def __init__(self, plan: Plan, runner: Runner) -> None:
        super().__init__(**{field.name: getattr(plan.strategy, field.name) for field in fields(Strategy)})
        self.plan, self.runner, self.vote = plan, runner, FieldVote.of(runner.reader, plan.student)
        self.deciding: list[int] = []
        self._decision: str | None = None
        self._calibration: Weights | None = None
        self._scores: dict[tuple[Any, ...], float] = {}  # Of merged answers, by their input and their voters.
        self._left = plan.merged_answers  # How many more a judge may be asked about.
        self._error: Exception | None = None

    def pays(self, table: OutcomeTable) -> bool:
        """Whether merging gains enough over whole answers to be worth its further calls."""
        if not any(cell.run and self.vote.is_structured(cell.run[1]) for row in table.rows for cell in row):
            return False
        with self.runner.reserving(self.plan.validation):
            self._decision = self._decide(table)
        if self._calibration is None:
            self.deciding, self._left = [], 0
        return self._calibration is not None

    def reserving(self) -> AbstractContextManager[None]:
        """Inside the block, the caps keep what the judge may still be asked."""
        return self.runner.reserving(Stage.total("", self.plan.costs.scoring(self._left)))

    def notes(self) -> Iterator[str]:
        """What the report should say about it."""
        if self._error:
            merges = self._calibration is not None
            result = "Such answers count as the worst score." if merges else "So answers stay whole."
            yield METRIC_RAISED.format(error=type(self._error).__name__, result=result)
        if self._decision:
            yield self._decision

    def policy(self, training: Training, *, reference: int | None = None, confidence: bool = True) -> Policy:
        """Up to `k` variants answer, until one whole answer has a clear lead."""
        single = self.at(k=1).policy(training, confidence=False)
        voting = counting(single, min(self.k, len(training.selectable)), training)
        return voting.with_calibration(self._calibration).changed(by_field=True, left_out=training.left_out)

    def replay(self, policy: Policy, table: OutcomeTable) -> Replay:
        """With the scores of the merged answers."""
        replayed = replay(policy, agreeing := self._agreeing_on_every_field(table))
        order = play_on(policy, agreeing).order
        scores, new = replayed.scores.copy(), {}
        for row in np.flatnonzero(replayed.known):
            columns = [j for j in order[row] if replayed.asked[row, j] and table.rows[row][j].run]
            if not (voters := [table.rows[row][j] for j in columns]):
                continue
            merge = self.vote.merge([voter.run[1] for voter in voters])
            scores[row] = voters[merge.place].score
            if merge.is_new:
                example = voters[0].run[0]
                new[row] = (digest(example.toDict()), *columns), (example, merge.prediction)

        self._score(dict(new.values()), worst=np.nanmin(table.scores, initial=0))
        for row, (name, _) in new.items():
            if name not in self._scores:
                scores[row:] = np.nan  # To keep the later rows that need no judge would favour the easy ones.
                break
            scores[row] = self._scores[name]
        return replayed._replace(scores=scores)

    def _decide(self, table: OutcomeTable) -> str | None:
        """The note on the decision. If merging pays, the confidence is calibrated too."""
        if self.share:
            return UNDER_A_BUDGET
        if self.plan.costs.metric_calls and not _is_declared(self.runner.reader, self.plan.student):
            return UNDECLARED
        deciding = table.groups < min(int(DECIDING_SHARE * len(table.distinct)), MOST_DECIDING)
        if not deciding.any() or np.isnan(table.scores[~deciding]).all():
            return TOO_FEW
        self.deciding = np.flatnonzero(deciding).tolist()
        training, test = self.train(table.take(np.flatnonzero(~deciding))), table.take(self.deciding)
        if len(training.selectable) < LEAST_FIELD_VOTERS:
            return None

        whole = replay(self.at(self.k).policy(training, confidence=False), test).by_input(test)
        policy = self.policy(training)
        merged_rows = self.replay(policy, test)
        merged, quality = merged_rows.by_input(test), training.score_range.quality
        if self._error:
            return None
        if (compared := (whole.known & merged.known).sum()) < MIN_SCORED:
            return TOO_FEW
        further_votes = (merged.asked - whole.asked).sum(axis=1)
        if estimated_lead(quality(merged.scores) - VOTE_GAIN * further_votes, quality(whole.scores)) <= 0:
            return NO_GAIN.format(count=compared)
        played = play_on(policy, self._agreeing_on_every_field(test).take(test.distinct))
        self._calibration = played.calibration(quality(merged_rows.scores[test.distinct]).clip(0, 1))
        return MERGED.format(count=len(test.distinct))

    def _agreeing_on_every_field(self, table: OutcomeTable) -> OutcomeTable:
        """The table with the votes that the running program counts."""

        def read(outcome: Outcome) -> Outcome:
            return replace(outcome, answer=self.vote.read(outcome.run[1])) if outcome.run else outcome

        return table.with_rows([list(map(read, row)) for row in table.rows])

    def _score(self, answers: dict[tuple[Any, ...], tuple[dspy.Example, Any]], worst: float) -> None:
        """Run the metric on the merged answers that have no score yet, as far as the estimate allows."""
        names = [name for name in answers if name not in self._scores]
        if self.plan.costs.metric_calls:
            names = names[: self._left]
            self._left -= len(names)
        for name, score in zip(names, self.runner.score([answers[name] for name in names]), strict=False):
            if isinstance(score, Exception):
                self._error, score = score, worst
            self._scores[name] = np.nan if score is None else score


def refit_notes(
    strategy: Strategy, reader: AnswerReader, student: dspy.Module, table: OutcomeTable
) -> list[str]:
    """What `fit` says where a compile would have tried a vote for each field."""
    holds_records = any((answer or "").startswith('{"') for row in table.answers for answer in row)
    if strategy.may_vote_by_field(reader) and (holds_records or _is_declared(reader, student)):
        return [UNDER_A_BUDGET if strategy.share else NOT_FITTED]
    return []


def _is_declared(reader: AnswerReader, student: dspy.Module) -> bool:
    """Whether the student's signatures promise structured answers."""
    return FieldVote.of(reader, student).is_declared(output_names(student))
