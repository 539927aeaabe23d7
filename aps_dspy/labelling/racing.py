"""The order in which cells are run: a few inputs first, then only the variants that aren't hopeless."""

from collections.abc import Collection, Sequence

import dspy
import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.costs import Costs
from aps_dspy.labelling.runner import Runner
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL, Variant

CLEAR_LOSSES = 6  # Six losses and no win come by chance once in 64 times.
POOR = 0.25  # A score in this lowest share of the range is as good as none.
SECOND_CHANCES = 3  # Inputs that nothing solved, on which a dropped variant is tried again.


class Race:
    """Fills an outcome table from the top. The original runs on every input, as the report's reference.

    Args:
        runner: Makes the calls.
        bindings: What the variants refer to. Replace it when a later variant needs more.
        examples: In the order to label them.
        costs: Says how many calls a run is planned to take.
        planned_calls: What the estimate promised, by that count. None leaves the limit to the runner's caps.
    """

    def __init__(
        self,
        runner: Runner,
        bindings: Bindings,
        examples: Sequence[dspy.Example],
        costs: Costs,
        planned_calls: int | None,
    ) -> None:
        self.runner, self.bindings, self.examples = runner, bindings, examples
        self.costs, self.calls_left = costs, planned_calls
        self.table = OutcomeTable([])
        self.running: list[Variant] = []

    @property
    def rows(self) -> int:
        """How many inputs have been labelled."""
        return len(self.table.inputs)

    @property
    def dropped(self) -> list[Variant]:
        return [variant for variant in self.table.variants if variant not in self.running]

    def start(self, variants: Sequence[Variant], rows: int, keep: bool) -> list[list[Cell]]:
        """Run the first inputs under every variant. `keep` keeps their predictions and traces."""
        self.running = list(variants)
        return self._run(self.running, 0, rows, keep)

    def enter(self, variants: Sequence[Variant]) -> None:
        """Add variants, once they have caught up with the others."""
        behind = min((self._rows_run(variant) for variant in variants), default=self.rows)
        before = self.table
        if len(self._run(variants, behind, self.rows)) == self.rows - behind:
            self.running += variants
        else:
            self.table = before

    def advance(self, rows: int) -> None:
        """Go on to this many inputs, or as far as the caps allow. The original alone teaches nothing."""
        if len(self.running) > 1:
            self._run(self.running, self.rows, rows)

    def drop_hopeless(self, may_be_outclassed: Collection[Variant]) -> None:
        """Stop running the variants that have earned nothing where another has.

        Those in `may_be_outclassed` also go if they have never beaten the leader. Any other may be worth
        its low cost for the few inputs that it does solve. One that calls no LM always stays.
        """
        scores = self._scores(self.running)
        if not len(scores):
            return
        leader, poor = scores[:, scores.mean(axis=0).argmax()], _poor_score(scores)
        for variant, column in zip(list(self.running), scores.T, strict=True):
            useless = (column <= poor).all() and (scores > poor).any(axis=1).sum() >= CLEAR_LOSSES
            outclassed = variant in may_be_outclassed and (column < leader).sum() >= CLEAR_LOSSES
            always_runs = variant == ORIGINAL or self._is_free(variant)
            if not always_runs and (column <= leader).all() and (useless or outclassed):
                self.running.remove(variant)

    def recall_specialists(self, variants: Sequence[Variant]) -> None:
        """Try dropped variants on later inputs that nothing solved. One that solves any runs again."""
        scores = self.table.with_variants(self.running).scores
        poor = _poor_score(scores)
        for variant in variants:
            later = range(self._rows_run(variant), self.rows)
            unsolved = [self.examples[i] for i in later if (scores[i] <= poor).all()][-SECOND_CHANCES:]
            unsolved = unsolved[: self._affordable_rows([variant], len(unsolved))]
            # These inputs are no random sample, so their outcomes stay out of the table.
            tried = self.runner.label(self.bindings, unsolved, [variant], partial=True)
            self._deduct([variant], len(tried.inputs))
            if (tried.scores > poor).any():
                self.enter([variant])

    def _run(
        self, variants: Sequence[Variant], start: int, stop: int, keep: bool = False
    ) -> list[list[Cell]]:
        """Run these rows, as far as the planned calls go, and put their outcomes in the table."""
        examples = self.examples[start : start + self._affordable_rows(variants, max(stop - start, 0))]
        if not (examples and variants):
            return []
        cells = self.runner.run(self.bindings, examples, [variants] * len(examples), keep)
        self._deduct(variants, len(cells))
        self.table = self.table.extended(self.runner.table(self.bindings, examples, variants, cells), start)
        return cells

    def _affordable_rows(self, variants: Sequence[Variant], rows: int) -> int:
        each = self._calls_per_row(variants)
        return rows if self.calls_left is None or not each else min(rows, self.calls_left // each)

    def _deduct(self, variants: Sequence[Variant], rows: int) -> None:
        if self.calls_left is not None:
            self.calls_left -= rows * self._calls_per_row(variants)

    def _calls_per_row(self, variants: Sequence[Variant]) -> int:
        return self.costs.runs("", 1, variants).calls

    def _is_free(self, variant: Variant) -> bool:
        return not np.nansum(self.table.with_variants([variant]).calls)

    def _rows_run(self, variant: Variant) -> int:
        return int(self.table.with_variants([variant]).was_run.sum())

    def _scores(self, variants: Sequence[Variant]) -> Floats:
        """Inputs by variants, on the inputs where all of them have a score. Twins count once."""
        firsts = np.unique(self.table.ids, return_index=True)[1]  # The runner gives twins one id.
        scores = self.table.with_variants(variants).scores[firsts]
        return scores[~np.isnan(scores).any(axis=1)]


def _poor_score(scores: Floats) -> float:
    """The highest score that is as good as none."""
    known = scores[~np.isnan(scores)]
    low, high = known.min(initial=0), known.max(initial=0)
    return float(low + POOR * (high - low))
