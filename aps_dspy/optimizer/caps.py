"""How many inputs a method's caps pay for."""

from collections.abc import Sequence
from dataclasses import dataclass

from aps_dspy.base.errors import APSError
from aps_dspy.labelling.costs import Costs
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.variant import Variant

MIN_INPUTS = 10  # Fewer can't tell candidates apart.
PROMPT_GROWTH = 1.2  # The number of prompts is this times the fourth root of the runs.
MIN_RUNS_PER_PROMPT = 12
MAX_PROMPTS = 16


@dataclass(frozen=True)
class Caps:
    """The most that a compile may spend."""

    calls: int
    dollars: float | None = None

    def runs(self, costs: Costs) -> int:
        """How many runs of the student they pay for."""
        runs = self.calls // costs.calls_per_run
        price = costs.runs("", 1).dollars
        return min(runs, int(self.dollars / price)) if self.dollars and price else runs

    def inputs(self, costs: Costs, setup: Stage, variants: Sequence[Variant], available: int) -> int:
        """How many inputs can be run under every variant after `setup`. Refuses too few to learn from."""
        least, row = min(MIN_INPUTS, available), costs.runs("", 1, variants)
        if (needed := setup.calls + least * row.calls) > self.calls:
            raise APSError(
                f"max_calls={self.calls} is too small to learn anything. The smallest that works is "
                f"{needed}: {len(variants)} candidates on {least} inputs"
                + (f", after {setup.calls} other calls." if setup.calls else ".")
            )
        inputs = min(available, (self.calls - setup.calls) // row.calls) if row.calls else available
        if not (self.dollars and row.dollars):
            return inputs
        # Replies may be shorter than assumed, so only the requests are certain to be paid for.
        if (costs.runs("", least, variants, replies=False).dollars or 0) > self.dollars:
            raise APSError(
                f"max_dollars={self.dollars:g} is too small to learn anything: {len(variants)} candidates on "
                f"{least} inputs cost about ${(setup.dollars or 0) + least * row.dollars:.4f}."
            )
        return min(inputs, max(least, int((self.dollars - (setup.dollars or 0)) / row.dollars)))


def prompt_count(runs: int) -> int:
    """How many prompts to try, the user's own included: 5 for 300 runs, 7 for 1,000 and 9 for 3,000.

    On recorded tables a few prompts find most of the gain, and choosing among them needs many inputs.
    """
    count = round(PROMPT_GROWTH * runs**0.25)
    return max(min(count, runs // MIN_RUNS_PER_PROMPT, MAX_PROMPTS), 2)
