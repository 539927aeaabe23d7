"""The figures that a report is made of. Costs are means for one input."""

from aps_dspy.base.statistics import Interval
from aps_dspy.base.values import Frozen
from aps_dspy.selection.costs import Unit


class Result(Frozen):
    """A score, with what it took for each input."""

    score: Interval
    calls: float
    output_tokens: float
    input_tokens: float | None = None  # None in files of version 1.
    dollars: float | None = None  # None where a price is unknown.
    inputs: int | None = None  # How many it rests on. In files of version 1, all that were scored.

    def cost(self, unit: Unit) -> float:
        """For one input."""
        if unit == "dollars":
            return self.dollars or 0
        return self.output_tokens + ((self.input_tokens or 0) if unit == "tokens" else 0)


class Setting(Frozen):
    """The settings of `APS` that trade score for cost."""

    k: int
    budget: float | None = None
    output_budget: float | None = None

    @property
    def setting(self) -> str:
        """As one would type it: `k=4, budget=0.5`."""
        shares = {"budget": self.budget, "output_budget": self.output_budget}
        return ", ".join([f"k={self.k}", *(f"{name}={share:g}" for name, share in shares.items() if share)])


class Alternative(Result, Setting):
    """What to expect of a selector that is fitted to the same outcomes with these settings."""


class Single(Frozen):
    """One variant: how it does alone, and how much the selector uses it."""

    name: str
    alone: Result | None  # None if it has a score on too few inputs.
    asked: float  # The share of inputs on which the selector asks it.


class Surest(Frozen):
    """The selector's score on the inputs where it has most confidence."""

    share: float  # Of the inputs.
    score: Interval
    confidence: float  # The lowest among them.


class Saving(Frozen):
    """What the selector saves on one input against a rival. Below zero, it costs more."""

    amount: Interval
    rival_cost: float

    @property
    def share(self) -> float:
        """The selector's cost as a share of the rival's."""
        return 1 - self.amount.mean / self.rival_cost


class FallenClass(Frozen):
    """One of a closed set of answers, on whose held-out inputs the selector scores less than the original."""

    name: str
    inputs: int
    original: float
    selector: float


class Trade(Frozen):
    """What the selector gives for what it costs.

    Attributes:
        unit: Of the savings and of `labelling_cost`. None if the variants' costs can't be compared.
        own: The selector at its own settings. It is from the training inputs, as `singles`' scores are.
        over_original, over_best: The savings against the original, and against the best single variant.
        reference, over_reference: What a budget is a share of, if not that best one, and the saving.
        if_failures_recur: The saving against the original, should the failed requests fail in use too.
        labelling_cost: What the outcomes cost that the selector learned from.
    """

    unit: Unit | None
    own: Alternative
    singles: tuple[Single, ...]
    surest: tuple[Surest, ...] = ()
    over_original: Saving | None = None
    over_best: Saving | None = None
    reference: str | None = None
    over_reference: Saving | None = None
    labelling_cost: float = 0
    if_failures_recur: Saving | None = None
