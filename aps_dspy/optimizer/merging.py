"""Find out whether a vote for each field pays, and score it for the report.

The outcome table can't say what a merged answer is worth, so labelling keeps the predictions, and the
metric is run on their merges. A third of the inputs make the decision and calibrate the confidence, and the
others score the report.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import dspy
import numpy as np

from aps_dspy.answers.field_vote import FieldVote
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.inputs.near_duplicates import group_means
from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.judging import judge
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.plan import Plan
from aps_dspy.optimizer.task import Task
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.report import Assessment, assess
from aps_dspy.report.folds import MIN_SCORED
from aps_dspy.report.runs import Runs
from aps_dspy.selection import Policy, Replay, Strategy, replay
from aps_dspy.selection.best_score import VOTE_GAIN
from aps_dspy.selection.forecast import Forecast
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.replay import play_on
from aps_dspy.selection.training import Training
from aps_dspy.selection.tuning import calibration, counting, with_calibration
from aps_dspy.spending.spend import Stage
from aps_dspy.student.signatures import output_names

LEAST_VOTERS = 3  # With two, every disagreement is a tie.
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


class Kept(NamedTuple):
    """One run's prediction. Holding the outcome keeps its `id` from being used again."""

    outcome: Outcome
    example: dspy.Example
    prediction: Any


def _may_merge(strategy: Strategy, reader: AnswerReader) -> bool:
    """The paper's count is of whole answers, and an extractor makes one vote out of an answer."""
    return strategy.k >= LEAST_VOTERS and strategy.voting == "learned" and not reader.extractor


def _is_declared(reader: AnswerReader, student: dspy.Module) -> bool:
    """Whether the student's signatures promise structured answers."""
    return FieldVote.of(reader, student).is_declared(output_names(student))


def plans_to_merge(strategy: Strategy, task: Task) -> bool:
    """Whether it is known before any call that merged answers may have to be scored."""
    if not _may_merge(strategy, task.reader) or strategy.budget or strategy.output_budget:
        return False
    return _is_declared(task.reader, task.student)


def refit_notes(
    strategy: Strategy, reader: AnswerReader, student: dspy.Module, table: OutcomeTable
) -> list[str]:
    """What `fit` says where a compile would have tried a vote for each field."""
    if not _may_merge(strategy, reader):
        return []
    holds_records = any((answer or "").startswith('{"') for row in table.answers for answer in row)
    if not (holds_records or _is_declared(reader, student)):
        return []
    return [UNDER_A_BUDGET if strategy.budget or strategy.output_budget else NOT_FITTED]


class Merging:
    """One compile's trial of a vote for each field. It does nothing for plain answers.

    Make it before labelling, then call `fit` and `assess` in place of the strategy's and the report's.

    Attributes:
        notes: What the report should say about it.
    """

    def __init__(self, strategy: Strategy, plan: Plan, runner: Runner) -> None:
        self.strategy, self.runner, self.costs = strategy, runner, plan.task.costs
        self.vote = FieldVote.of(plan.task.reader, plan.task.student)
        self.validation = plan.validation
        self.notes: list[str] = []
        self._kept: dict[int, Kept] = {}  # By the id of the outcome, which a table and its folds share.
        self._structured = False
        self._scores: dict[tuple[int, ...], float] = {}  # Of merged answers, by their voters' outcomes.
        self._deciding: list[int] = []
        self._left = plan.merged_answers  # How many more a judge may be asked about.
        self._error: Exception | None = None
        self._planned = plan.merges
        self._calibration: Weights | None = None
        self._forecast: Forecast | None = None
        if _may_merge(strategy, plan.task.reader):
            runner.watch = self._keep

    @property
    def reserve(self) -> Stage:
        """The most that it may still spend."""
        return Stage.total("", self.costs.scoring(self._left))

    def fit(self, table: OutcomeTable) -> Policy:
        """The policy that merges, if that pays, and otherwise the strategy's own."""
        with self.runner.reserving(self.validation):
            pays = self._structured and self._pays(table)
        if pays:
            return self.policy(self.strategy.train(table))
        self._left = 0
        policy, self._forecast = self.strategy.fit_with_forecast(table)
        return policy

    def assess(
        self, policy: Policy, table: OutcomeTable, unscored: Collection[int], validation: OutcomeTable | None
    ) -> Assessment:
        """The report's figures. Those of a policy that merges leave out the inputs that decided so."""
        if not policy.by_field:
            return assess(
                self.strategy,
                policy,
                table,
                unscored=unscored,
                validation=validation,
                forecast=self._forecast,
            )
        if validation:
            self.runs(policy, validation)  # It gives the verdict, so it is paid for first.
        unscored = {*unscored, *self._deciding}
        found = assess(self.strategy, policy, table, unscored=unscored, validation=validation, merger=self)
        if self._error:
            result = "Such answers count as the worst score."
            self.notes.append(METRIC_RAISED.format(error=type(self._error).__name__, result=result))
        return found

    def policy(self, training: Training) -> Policy:
        """Up to `k` variants answer, until one whole answer leads by two."""
        single = replace(self.strategy, k=1).policy(training, confidence=False)
        k = min(self.strategy.k, len(training.selectable))
        return with_calibration(counting(single, k, training), self._calibration).changed(by_field=True)

    def runs(self, policy: Policy, table: OutcomeTable) -> Runs:
        """What a policy that merges would have scored and spent."""
        return Runs(*(group_means(values, table.groups) for values in self._replay(policy, table)))

    def _replay(self, policy: Policy, table: OutcomeTable) -> Replay:
        replayed = replay(policy, agreeing := self._agreeing_on_every_field(table))
        order = play_on(policy, agreeing).order
        scores, merged = replayed.scores.copy(), {}
        for row in np.flatnonzero(~np.isnan(scores)):
            asked = [table.rows[row][column] for column in order[row] if replayed.asked[row, column]]
            if not (voters := [self._kept[id(one)] for one in asked if id(one) in self._kept]):
                continue
            merge = self.vote.merge([voter.prediction for voter in voters])
            scores[row] = voters[merge.place].outcome.score
            if merge.is_new:
                merged[row] = (
                    tuple(id(voter.outcome) for voter in voters),
                    voters[0].example,
                    merge.prediction,
                )

        self._score(merged.values(), worst=np.nanmin(table.scores, initial=0))
        for row, (name, _, _) in merged.items():
            if name not in self._scores:
                scores[row:] = np.nan  # To keep the later rows that need no judge would favour the easy ones.
                break
            scores[row] = self._scores[name]
        return replayed._replace(scores=scores)

    def _calibrate(self, policy: Policy, table: OutcomeTable) -> Weights:
        """On inputs that `policy` did not learn from, and whose merged answers have been scored."""
        scores, limits = self._replay(policy, table).scores, policy.voting.score_range
        is_first = np.isin(np.arange(len(scores)), np.unique(table.groups, return_index=True)[1])
        quality = np.where(is_first, (scores - limits.low) / limits.span, np.nan).clip(0, 1)
        return calibration(play_on(policy, self._agreeing_on_every_field(table)), quality)

    def _keep(self, example: dspy.Example, cell: Cell) -> None:
        if cell.error is None:
            self._structured = self._structured or self.vote.is_structured(cell.prediction)
            self._kept[id(cell.outcome)] = Kept(cell.outcome, example, cell.prediction)

    def _pays(self, table: OutcomeTable) -> bool:
        """Whether merging beats the strategy by a standard error, and by enough for its further calls."""
        if self.strategy.budget or self.strategy.output_budget:
            return self._decline(UNDER_A_BUDGET)
        if self.costs.metric_calls and not self._planned:
            return self._decline(UNDECLARED)
        groups = list(dict.fromkeys(table.groups))
        deciding = np.isin(table.groups, groups[: min(int(DECIDING_SHARE * len(groups)), MOST_DECIDING)])
        if not deciding.any() or np.isnan(table.scores[~deciding]).all():
            return self._decline(TOO_FEW)
        self._deciding = np.flatnonzero(deciding).tolist()
        training, test = (
            self.strategy.train(table.take(np.flatnonzero(~deciding))),
            table.take(self._deciding),
        )
        if len(training.selectable) < LEAST_VOTERS:
            return False

        whole = Runs.of_policy(self.strategy.policy(training, confidence=False), test)
        policy = self.policy(training)
        merged = self.runs(policy, test)
        both = whole.known & merged.known
        if self._error:
            result = "So answers stay whole."
            return self._decline(METRIC_RAISED.format(error=type(self._error).__name__, result=result))
        if both.sum() < MIN_SCORED:
            return self._decline(TOO_FEW)
        gains = (merged.scores - whole.scores)[both] / training.score_range.span
        further_votes = (merged.asked - whole.asked)[both].sum()
        if gains.sum() <= max(np.linalg.norm(gains), VOTE_GAIN * further_votes):
            return self._decline(NO_GAIN.format(count=both.sum()))
        self._calibration = self._calibrate(policy, test)
        self.notes.append(MERGED.format(count=len(both)))
        return True

    def _decline(self, note: str) -> bool:
        self.notes.append(note)
        return False

    def _agreeing_on_every_field(self, table: OutcomeTable) -> OutcomeTable:
        """The table with the votes that the running program counts."""

        def read(outcome: Outcome) -> Outcome:
            kept = self._kept.get(id(outcome))
            return replace(outcome, answer=self.vote.read(kept.prediction)) if kept else outcome

        return table.with_rows([list(map(read, row)) for row in table.rows])

    def _score(self, merged: Iterable[tuple[tuple[int, ...], dspy.Example, Any]], worst: float) -> None:
        """Run the metric on the merged answers that have no score yet, as far as the estimate allows."""
        new = [
            (name, (example, prediction)) for name, example, prediction in merged if name not in self._scores
        ]
        if self.costs.metric_calls:
            new = new[: self._left]
            self._left -= len(new)
        for (name, _), score in zip(new, judge(self.runner, [answer for _, answer in new]), strict=False):
            if isinstance(score, Exception):
                self._error, score = score, worst
            self._scores[name] = np.nan if score is None else score
