"""The outcome table: what happened when each input was run under each variant."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from aps_dspy.answers.certainty import Certainty
from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Floats, Indices, Mask
from aps_dspy.inputs.duplicates import duplicate_groups, group_means
from aps_dspy.outcomes.outcome import NOT_RUN, Outcome, Prices, Status, worst_score
from aps_dspy.variants.variant import ORIGINAL, Variant, as_variant


class OutcomeTable:
    """`rows[i][j]` is the outcome of `inputs[i]` under `variants[j]`. It may have gaps.

    Args:
        inputs: The text of each input.
        prompts: The columns, where each is just a prompt. "" is the program as it was given.
        rows: For each input, one `Outcome` for each column.
        ids: Rows with one id count as one input. So do rows with nearly the same text.
        variants: The columns as `Variant` values, in place of `prompts`.
        gold_answers: Each input's right answer. Where they are a closed set, the report looks at each class.
        grouped: `ids` already tell which rows are near duplicates, so the texts are not compared.

    Example:
        >>> table = OutcomeTable(["2 + 2"], ["", "Be brief."], [[Outcome(1.0), Outcome(None)]])
        >>> table.scores
        array([[ 1., nan]])
    """

    def __init__(
        self,
        inputs: Sequence[str],
        prompts: Sequence[str] = (),
        rows: Sequence[Sequence[Outcome]] = (),
        ids: Sequence[str] = (),
        *,
        variants: Sequence[Variant] = (),
        gold_answers: Sequence[str] = (),
        grouped: bool = False,
    ) -> None:
        self.inputs, self.rows, self.ids = list(inputs), list(rows), list(ids)
        self.gold_answers, self.grouped = list(gold_answers), grouped
        self.variants = (*map(as_variant, prompts), *map(as_variant, variants))
        if len(self.rows) != len(self.inputs) or any(len(row) != len(self.variants) for row in self.rows):
            raise APSError("An outcome table needs one row for each input and one outcome for each prompt.")
        for name, given in (("ids", self.ids), ("gold_answers", self.gold_answers)):
            if given and len(given) != len(self.inputs):
                raise APSError(f"An outcome table has {len(given)} {name} for {len(self.inputs)} inputs.")

    @property
    def prompts(self) -> list[str]:
        """Each column as text: its prompt, after the names of anything else that it changes."""
        return [variant.description for variant in self.variants]

    @property
    def original(self) -> int | None:
        """The column of the program as it was given, if it has one."""
        return self.variants.index(ORIGINAL) if ORIGINAL in self.variants else None

    @cached_property
    def groups(self) -> Indices:
        """A number for each row. Rows that share one are one input, asked again or in other words."""
        if self.grouped:
            numbers: dict[str, int] = {}
            return np.array([numbers.setdefault(name, len(numbers)) for name in self.ids], dtype=np.intp)
        return duplicate_groups(self.inputs, self.ids, () if self.ids else self.gold_answers)

    @cached_property
    def distinct(self) -> Indices:
        """The first row of each group. Fitted apart, twins would count twice and predict each other."""
        return np.unique(self.groups, return_index=True)[1]

    def by_input(self, values: Floats) -> Floats:
        """Values for the rows as one for each group: their mean, without the gaps."""
        return group_means(values, self.groups)

    @cached_property
    def scores(self) -> Floats:
        """Inputs by variants, NaN where there is no score. So are the other grids."""
        return self._grid("score")

    @cached_property
    def input_tokens(self) -> Floats:
        return self._grid("input_tokens")

    @cached_property
    def output_tokens(self) -> Floats:
        return self._grid("output_tokens")

    @cached_property
    def calls(self) -> Floats:
        return self._grid("calls")

    @cached_property
    def models(self) -> frozenset[str]:
        """The names of the LMs that were called, where the outcomes record them."""
        return frozenset(used.model for row in self.rows for cell in row for used in cell.usage)

    @cached_property
    def prices(self) -> Prices:
        """Those that the user gave for the models, where the outcomes record them."""
        parts = (
            part for row in self.rows for cell in row for part in zip(cell.usage, cell.bills, strict=False)
        )
        return {used.model: bill.price for used, bill in parts if bill.price}

    @cached_property
    def dollars(self) -> Floats:
        """Also NaN where a price is unknown."""
        return self._grid("dollars")

    @cached_property
    def seconds(self) -> Floats:
        """Also NaN where the time is unknown."""
        return self._grid("seconds")

    @property
    def has_score(self) -> Mask:
        """For each row, whether any of its cells has one."""
        return (~np.isnan(self.scores)).sum(axis=1) > 0

    @cached_property
    def was_run(self) -> Mask:
        """True for a failed request too."""
        return np.array([[cell.was_run for cell in row] for row in self.rows], bool).reshape(
            self.scores.shape
        )

    @cached_property
    def answers(self) -> list[list[str | None]]:
        return [[cell.answer for cell in row] for row in self.rows]

    @cached_property
    def certainties(self) -> list[list[Certainty]]:
        return [[cell.certainty for cell in row] for row in self.rows]

    def rows_of(self, ids: Collection[str]) -> list[int]:
        """The numbers of the rows that have one of these ids."""
        return [row for row, name in enumerate(self.ids) if name in ids]

    def take(self, rows: Sequence[int] | Indices) -> "OutcomeTable":
        """The table of these rows. They keep their groups."""
        columns = {name: getattr(self, name) for name in ("inputs", "rows", "ids", "gold_answers")}
        taken = self._changed(
            **{name: [values[i] for i in rows] for name, values in columns.items() if values}
        )
        # Two rows may be twins only through a third, which is now left out.
        taken.groups = np.unique(self.groups[np.asarray(rows, dtype=np.intp)], return_inverse=True)[1]
        return taken

    def with_variants(self, variants: Sequence[Variant]) -> "OutcomeTable":
        """The table of these columns. One that is new has not been run."""
        columns = [self.variants.index(v) if v in self.variants else None for v in variants]
        rows = [[NOT_RUN if j is None else row[j] for j in columns] for row in self.rows]
        return self._changed(rows=rows, variants=variants)

    def with_rows(self, rows: Sequence[Sequence[Outcome]]) -> "OutcomeTable":
        """The same inputs and variants, with other outcomes."""
        changed = self._changed(rows=rows)
        changed.groups = self.groups
        return changed

    def floored(self, *others: "OutcomeTable") -> "OutcomeTable":
        """The table in which a run with no prediction has the lowest score that it or `others` hold."""
        worst = worst_score(cell for table in (self, *others) for row in table.rows for cell in row)
        return self.with_rows([[cell.floored(worst) for cell in row] for row in self.rows])

    def with_failures_as_refusals(self) -> "OutcomeTable":
        """The table as it would be if each request that failed always did, so that another model is asked."""
        refused = Outcome(0, status=Status.REFUSED, dollars=0, answered=False, passed_over="model")
        rows = [[refused if cell.status is Status.FAILED else cell for cell in row] for row in self.rows]
        return self.with_rows(rows).floored()

    def extended(self, more: "OutcomeTable", start: int) -> "OutcomeTable":
        """This table with the cells that `more` has run. The first row of `more` is row `start` here."""
        variants = list(dict.fromkeys([*self.variants, *more.variants]))
        rows = [list(row) for row in self.with_variants(variants).rows]
        for i, row in enumerate(more.with_variants(variants).rows, start):
            if i < len(rows):
                rows[i] = [new if new.was_run else old for old, new in zip(rows[i], row, strict=True)]
            else:
                rows.append(list(row))
        known = len(self.rows) - start
        return more._changed(
            inputs=self.inputs + more.inputs[known:],
            rows=rows,
            ids=self.ids + more.ids[known:],
            variants=variants,
            gold_answers=self.gold_answers + more.gold_answers[known:],
        ).floored()

    def priced(self, prices: Prices, usual: Prices | None = None) -> "OutcomeTable":
        """The table at other prices: by model name, dollars for a million input and output tokens.

        Other models cost what they did. Where an outcome doesn't record that, it is taken from `usual`.
        """
        return self.with_rows([[cell.priced(prices, usual or {}) for cell in row] for row in self.rows])

    def __repr__(self) -> str:
        return f"<OutcomeTable of {len(self.inputs)} inputs and {len(self.variants)} variants>"

    def _changed(self, **changes: Any) -> "OutcomeTable":
        names = "inputs", "rows", "ids", "variants", "gold_answers", "grouped"
        return OutcomeTable(**{name: getattr(self, name) for name in names} | changes)

    def _grid(self, name: str) -> Floats:
        cells = [None if cell.score is None else getattr(cell, name) for row in self.rows for cell in row]
        return np.array(cells, dtype=float).reshape(len(self.inputs), len(self.variants))
