"""Step 2: label. Every variant runs on the first inputs, and then only those that aren't hopeless."""

from collections.abc import Iterator, Sequence

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.base.note import Note
from aps_dspy.base.values import Floats
from aps_dspy.evaluators.gaps import known_mean
from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.score_check import CHECK_THE_METRIC
from aps_dspy.optimizer.plan import Plan
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.proposers.kinds import OwnRuns, Proposer
from aps_dspy.proposers.local import LocalClassifier
from aps_dspy.selection.estimates import estimates, is_hopeless
from aps_dspy.selection.voting import ScoreRange
from aps_dspy.variants.variant import ORIGINAL, Variant

CHECKPOINTS = (0.5, 0.75)  # Shares of the planned inputs at which a dropped variant may come back.
POOR = 0.25  # A score in this lowest share of the range is as good as none.
SECOND_CHANCES = 3  # Inputs that nothing solved, on which a dropped variant is tried again.
PLAN_TOLERANCE = 0.9  # Labelling fewer than this share of the planned inputs is worth a word.

WITHOUT_LOGPROBS = (
    "The kept replies have no token probabilities. If your provider gives them, a compile in a new run_dir "
    "may save more."
)


class Race:
    """Fills an outcome table from the top. The original runs on every input, as the report's reference."""

    def __init__(self, plan: Plan, proposer: Proposer) -> None:
        self.plan, self.proposer, self.runner = plan, proposer, proposer.runner
        self.examples = proposer.sample.to_label
        self.table = OutcomeTable([])
        self.running: list[Variant] = []
        # Under a dollar cap the plan rests on guessed lengths of reply, so the cap itself decides.
        self._calls_left = None if plan.max_dollars else plan.labelling.calls
        self._calls_taken = 0

    def label(self, variants: Sequence[Variant]) -> OutcomeTable:
        """Run the first round's `variants`, and those that the plan adds in the second."""
        plan, score_check = self.plan, self.runner.score_check
        if plan.racing:
            score_check.expect(plan.inputs)
        self.running, waiting = list(variants), [kind for kind in plan.kinds if kind.waits]
        keep = plan.awaits_examples or plan.trains_classifier
        self.proposer.runs = self._run(variants, 0, plan.first_round_inputs, keep)
        if not self.rows:
            raise APSError("The cap was reached before one input had been run under every variant. Raise it.")
        if not plan.racing:
            self._enter(self.proposer.make(waiting))
            return self.table

        if score_check.gives_up:  # Only what learns the form of an answer from the examples may still help.
            waiting = [kind for kind in waiting if isinstance(kind, OwnRuns | LocalClassifier)]
        self.proposer.leader = self._best([v for v in variants if v.source == plan.base.source])
        self.proposer.scores = dict(zip(variants, known_mean(self._quality(variants), axis=0), strict=True))
        second_round = self.proposer.make(waiting)
        self._drop_hopeless()
        self._enter(second_round)
        for share in CHECKPOINTS:
            self._drop_hopeless()
            self._advance(int(share * plan.inputs))
            self._recall_specialists()
        self._advance(len(self.examples))
        return self.table

    @property
    def rows(self) -> int:
        """How many inputs have been labelled."""
        return len(self.table.inputs)

    @property
    def dropped(self) -> list[Variant]:
        return [variant for variant in self.table.variants if variant not in self.running]

    def notes(self) -> Iterator[str]:
        """What the report should say of how labelling went."""
        plan, has_examples = self.plan, bool(self.proposer.bindings.demos)
        yield from (on_examples := list(plan.notes_on_examples(has_examples)))
        if nothing_scored := self.runner.score_check.note:
            lacks_examples = on_examples and not has_examples
            advice = (
                "With no example, the model may not know what to write."
                if lacks_examples
                else CHECK_THE_METRIC
            )
            yield nothing_scored.replace(CHECK_THE_METRIC, advice, 1)
            return
        has_tokens = any(one.from_tokens for row in self.table.certainties for one in row)
        if self.runner.wants_logprobs and self.runner.spend.reused_calls and not has_tokens:
            yield WITHOUT_LOGPROBS
        if self.dropped:
            names = ", ".join(variant.name for variant in self.dropped)
            yield Note(f"Dropped as hopeless after their first inputs: {names}.", "routine")
        if self.rows < PLAN_TOLERANCE * plan.inputs and len(self.running) > 1:
            planned = plan.labelling.calls / plan.inputs / len([v for v in plan.placeholders if not v.local])
            taken = (
                self._calls_taken / self.table.was_run[:, [not v.local for v in self.table.variants]].sum()
            )
            reason = "Runs cost more than was planned"
            if taken * PLAN_TOLERANCE > planned:
                reason = f"A run took {taken:.1f} calls where {planned:.1f} were planned"
            yield f"{reason}, so the cap paid for {self.rows} of the {plan.inputs} planned inputs."

    def _enter(self, variants: Sequence[Variant]) -> None:
        """Add variants, once they have caught up with the others."""
        behind = min((self._rows_run(variant) for variant in variants), default=self.rows)
        before = self.table
        if len(self._run(variants, behind, self.rows)) == self.rows - behind:
            self.running += variants
        else:
            self.table = before

    def _advance(self, rows: int) -> None:
        """Go on to this many inputs, or as far as the caps allow. The original alone teaches nothing."""
        if len(self.running) > 1 and not self.runner.score_check.gives_up:
            self._run(self.running, self.rows, rows)

    def _drop_hopeless(self) -> None:
        """Stop running the variants that are far behind the leader, and never did better.

        One of the user's own, another model, or any under a budget may be worth its low cost for the few
        inputs that it does solve, so it goes only if it solves none. One that calls no LM always stays.
        """
        quality = dict(zip(self.running, self._quality(self.running).T, strict=True))
        leader = quality[self._best(self.running)]
        for variant, own in quality.items():
            may_be_cheap = variant in self.plan.given or variant.model or self.plan.strategy.saves
            stays = variant == ORIGINAL or self._is_free(variant) or (may_be_cheap and (own > POOR).any())
            if not stays and is_hopeless(own, leader):
                self.running.remove(variant)

    def _recall_specialists(self) -> None:
        """Try the user's dropped variants on inputs that nothing solved. One that solves any runs again.

        A written prompt has met its own cluster by now, but what the user's own suit is unknown.
        """
        for variant in [variant for variant in self.dropped if variant in self.plan.given]:
            limits, scores = self._score_range, self.table.with_variants(self.running).scores
            later = range(self._rows_run(variant), self.rows)
            unsolved = [self.examples[i] for i in later if (limits.quality(scores[i]) <= POOR).all()]
            unsolved = unsolved[::-1][: self._affordable_rows([variant], SECOND_CHANCES)]
            # These inputs are no random sample, so their outcomes stay out of the table.
            tried = self.runner.label(self.proposer.bindings, unsolved, [variant], partial=True)
            self._deduct([variant], len(tried.inputs))
            if (limits.quality(tried.scores) > POOR).any():
                self._enter([variant])

    def _run(
        self, variants: Sequence[Variant], start: int, stop: int, keep: bool = False
    ) -> list[list[Cell]]:
        """Run these rows, as far as the planned calls go, and put their outcomes in the table."""
        examples = self.examples[start : start + self._affordable_rows(variants, max(stop - start, 0))]
        if not (examples and variants):
            return []
        runner, bindings, calls_before = self.runner, self.proposer.bindings, self.runner.spend.calls
        cells = runner.run(bindings, examples, [variants] * len(examples), keep)
        self._calls_taken += runner.spend.calls - calls_before
        self._deduct(variants, len(cells))
        self.table = self.table.extended(runner.table(bindings, examples, variants, cells), start)
        return cells

    def _affordable_rows(self, variants: Sequence[Variant], rows: int) -> int:
        each = self.plan.costs.runs("", 1, self.plan.paid(variants)).calls
        return rows if self._calls_left is None or not each else min(rows, self._calls_left // each)

    def _deduct(self, variants: Sequence[Variant], rows: int) -> None:
        if self._calls_left is not None:
            self._calls_left -= self.plan.costs.runs("", rows, self.plan.paid(variants)).calls

    def _is_free(self, variant: Variant) -> bool:
        return not np.nansum(self.table.with_variants([variant]).calls)

    def _rows_run(self, variant: Variant) -> int:
        return int(self.table.with_variants([variant]).was_run.sum())

    def _best(self, variants: Sequence[Variant]) -> Variant:
        return variants[int(estimates(self._quality(variants), variants).argmax())]

    def _quality(self, variants: Sequence[Variant]) -> Floats:
        """Distinct inputs by these variants."""
        return self._score_range.quality(self.table.by_input(self.table.with_variants(variants).scores))

    @property
    def _score_range(self) -> ScoreRange:
        """From 0 at most, so that the worst of several good scores doesn't pass for none."""
        return ScoreRange.of(np.append(self.table.scores, 0))
