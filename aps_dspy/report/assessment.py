"""Out-of-sample results, and what may be said about them. Costs are means for one input."""

from aps_dspy.base.statistics import Interval, score_text
from aps_dspy.base.values import Frozen
from aps_dspy.selection.cost_model import Unit

UNCLEAR = "shows no significant difference from"
VALIDATION = "from the validation set"
EQUAL_WITHIN = 0.01  # Of the range of scores: a smaller loss still counts as "as good".
SAME_COST = 0.02  # A smaller difference is lost in the tables' rounding.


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


class Alternative(Result):
    """What to expect of a selector that is fitted to the same outcomes with these settings of `APS`."""

    k: int
    budget: float | None = None
    output_budget: float | None = None
    max_loss: float | None = None

    @property
    def setting(self) -> str:
        """As one would type it: `k=4, budget=0.5`."""
        shares = {"budget": self.budget, "output_budget": self.output_budget, "max_loss": self.max_loss}
        return ", ".join([f"k={self.k}", *(f"{name}={share:g}" for name, share in shares.items() if share)])


class VariantResult(Frozen):
    """One variant: how it does alone, and how much the selector uses it."""

    name: str
    alone: Result | None  # None if it has a score on too few inputs.
    asked: float  # The share of inputs on which the selector asks it.


class ConfidenceBand(Frozen):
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


class CostBenefit(Frozen):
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
    singles: tuple[VariantResult, ...]
    surest: tuple[ConfidenceBand, ...] = ()
    over_original: Saving | None = None
    over_best: Saving | None = None
    reference: str | None = None
    over_reference: Saving | None = None
    labelling_cost: float = 0
    if_failures_recur: Saving | None = None


class Assessment(Frozen):
    """How the selector did on inputs that it did not learn from, beside the original and the best variant.

    Every count is of distinct inputs. A result or a gain is None if too few inputs have the outcomes for it.
    A gain is the selector's, over the inputs where both have a score.
    """

    inputs: int  # In training.
    repeats: int = 0  # Further training rows, which repeat one of those or nearly do.
    prompts: int  # The number of variants.
    only_prompts: bool = True  # No variant has examples, a model or a program of its own.
    informative_inputs: int  # Training inputs on which the variants' scores differ.
    scored_inputs: int = 0
    left_out_inputs: int = 0  # Held out, but the selector might ask a variant that has no score on them.
    held_out: str = ""  # How the scored inputs were kept from training.
    percent: bool = True  # Scores lie between 0 and 1, and print as percentages.
    agreement: bool = False  # There was no metric, so a score is the agreement with the original.
    span: float = 1  # From the lowest score to the highest.
    cheapest_used: bool = False  # No input separates the variants, and a cheaper one replaces the original.
    by_field: bool = False  # The selector merges answers, so it may gain where the variants all score alike.
    unpaired: bool = False  # The variants were run on different inputs, and their means differ.
    unproven: tuple[str, ...] = ()  # Programs that the selector asks, and that may know the training answers.
    fallen: tuple[FallenClass, ...] = ()
    original: Result | None = None
    best_fixed: Result | None = None  # Chosen afresh in each fold, as the selector is.
    best_fixed_name: str | None = None  # The best on all the training inputs.
    selector: Result | None = None
    gain_over_original: Interval | None = None
    gain_over_best_fixed: Interval | None = None
    alternatives: tuple[Alternative, ...] = ()  # Always from the training inputs.
    alternatives_held_out: str = "held out in turn"
    trade: CostBenefit | None = None  # None in files of version 1.

    @property
    def noun(self) -> str:
        """What the report calls the variants."""
        return "prompts" if self.only_prompts else "variants"

    @property
    def measure(self) -> str:
        """What the report calls a score."""
        return "agreement" if self.agreement else "score"

    @property
    def best_fixed_title(self) -> str:
        """What the report calls the best of them."""
        return "best fixed prompt" if self.only_prompts else "best single variant"

    @property
    def beats_original(self) -> bool:
        """Whether the whole interval of that gain is above zero."""
        return self._claims(self.gain_over_original)

    @property
    def beats_best_fixed(self) -> bool:
        """Whether the whole interval of that gain is above zero."""
        return self._claims(self.gain_over_best_fixed)

    @property
    def gain_claimed(self) -> bool:
        """Whether the verdict claims a gain over either."""
        return self.beats_original or self.beats_best_fixed

    @property
    def as_good_for_less(self) -> bool:
        """Whether the intervals rule out a loss of a point to the best variant, and show a lower cost."""
        trade, gain = self.trade, self.gain_over_best_fixed
        if not (trade and trade.unit and trade.over_best and gain and self.selector and self.best_fixed):
            return False
        cheaper = self.selector.cost(trade.unit) < self.best_fixed.cost(trade.unit)
        return cheaper and trade.over_best.amount.low > 0 and self._holds(gain.low)

    def score_held(self, gain: Interval | None) -> bool:
        """Whether the selector lost under a point in this comparison, and no loss has been shown."""
        return gain is not None and gain.high >= 0 and self._holds(gain.mean)

    @property
    def verdict(self) -> str:
        """One sentence on whether selection helped."""
        if self.agreement and self.selector:
            score = self.selector.score
            mean, low, high = map(self.number, (score.mean, score.low, score.high))
            agrees = f"agrees with the original on {mean}% of inputs (interval {low} to {high})"
            return f"{self._calls}, the selector {agrees}{self._cost}."
        if self._rests_on_memory:
            return (
                f"No gain is claimed until a valset bears it out: {', '.join(self.unproven)} is all but "
                "perfect on the training inputs, as a program that has learned from them would be."
            )
        if not self._has_choice:
            kept = "the original program is kept" if self.original else "there is nothing to select"
            kept = "the cheapest is used" if self.cheapest_used else kept
            has_budget = self.trade and (self.trade.own.budget or self.trade.own.output_budget)
            return f"No input separates the {self.noun}, so {kept}{self._cost if has_budget else ''}."
        gains = {
            "the original": self.gain_over_original,
            f"the {self.best_fixed_title}": self.gain_over_best_fixed,
        }
        findings = [self._finding(gain, rival) for rival, gain in gains.items() if gain]
        if self.selector is None or not findings:
            return "Too few inputs could be held out to tell whether selection helps."
        if all(finding.startswith(UNCLEAR) for finding in findings):
            said = f"{UNCLEAR} " + " or ".join(finding.removeprefix(f"{UNCLEAR} ") for finding in findings)
        else:
            said = " and ".join(findings)
        return f"{self._calls}, the selector {said}{self._cost}."

    def number(self, score: float, sign: str = "") -> str:
        """A score as the report prints it. With `sign="+"` it always has a sign."""
        return score_text(score, self.percent, sign)

    def _holds(self, gain: float) -> bool:
        return gain > -EQUAL_WITHIN * self.span and not self._rests_on_memory

    def _claims(self, gain: Interval | None) -> bool:
        return self._has_choice and not self._rests_on_memory and gain is not None and gain.low > 0

    @property
    def _has_choice(self) -> bool:
        return self.informative_inputs > 0 or self.by_field or self.unpaired

    @property
    def _rests_on_memory(self) -> bool:
        return bool(self.unproven) and self.held_out != VALIDATION

    @property
    def _calls(self) -> str:
        """The start of the verdict."""
        calls = f"{self.selector.calls if self.selector else 0:.2f}".rstrip("0").rstrip(".")
        where = " on the validation set" if self.held_out == VALIDATION else ""
        return f"At {calls} call{'' if calls == '1' else 's'} an input{where}"

    @property
    def _cost(self) -> str:
        """The end of the verdict, unless the selector costs what the original does."""
        if not (self.trade and (saving := self.trade.over_original)) or abs(saving.share - 1) < SAME_COST:
            return ""
        return f", for {saving.share:.0%} of the original's {self.trade.unit}"

    def _finding(self, gain: Interval, rival: str) -> str:
        mean, low, high = (self.number(value, "+") for value in (gain.mean, gain.low, gain.high))
        size = f"({mean}{' points' if self.percent else ''}, interval {low} to {high})"
        if gain.low > 0:
            return f"beats {rival} {size}"
        if gain.high < 0:
            return f"loses to {rival} {size}"
        return f"{UNCLEAR} {rival} {size}"
