"""Out-of-sample results, and what may be said about them."""

from aps_dspy.base.values import Frozen
from aps_dspy.report.intervals import Interval, score_text

UNCLEAR = "shows no significant difference from"


class Result(Frozen):
    """A score with the LM calls and output tokens that it took for each input."""

    score: Interval
    calls: float
    output_tokens: float


class Alternative(Result):
    """What to expect from the same outcomes under other settings."""

    k: int
    output_budget: float | None


class Assessment(Frozen):
    """The results are None when no input could be scored, and `original` when it was not a candidate."""

    inputs: int
    prompts: int
    informative_inputs: int
    scored_inputs: int = 0
    held_out: str = ""  # How the scored inputs were kept from training.
    percent: bool = True  # Scores lie between 0 and 1, and print as percentages.
    original: Result | None = None
    best_fixed: Result | None = None
    selector: Result | None = None
    gain_over_original: Interval | None = None
    gain_over_best_fixed: Interval | None = None
    alternatives: tuple[Alternative, ...] = ()

    @property
    def beats_original(self) -> bool:
        return self._claims(self.gain_over_original)

    @property
    def beats_best_fixed(self) -> bool:
        return self._claims(self.gain_over_best_fixed)

    @property
    def gain_claimed(self) -> bool:
        """Whether the verdict claims a gain over either."""
        return self.beats_original or self.beats_best_fixed

    @property
    def verdict(self) -> str:
        if not self.informative_inputs:
            kept = "the original program is kept" if self.original else "there is nothing to select"
            return f"No input separates the prompts, so {kept}."
        if self.selector is None:
            return "Too few inputs could be held out to tell whether selection helps."
        gains = {"the original": self.gain_over_original, "the best fixed prompt": self.gain_over_best_fixed}
        findings = " and ".join(self._finding(gain, rival) for rival, gain in gains.items() if gain)
        findings = findings.replace(f") and {UNCLEAR}", ") or") if findings.startswith(UNCLEAR) else findings
        calls = f"{self.selector.calls:.2f}".rstrip("0").rstrip(".")
        return f"At {calls} call{'' if calls == '1' else 's'} an input, the selector {findings}."

    def number(self, score: float, sign: str = "") -> str:
        return score_text(score, self.percent, sign)

    def _claims(self, gain: Interval | None) -> bool:
        return self.informative_inputs > 0 and gain is not None and gain.low > 0

    def _finding(self, gain: Interval, rival: str) -> str:
        mean, low, high = (self.number(value, "+") for value in (gain.mean, gain.low, gain.high))
        size = f"({mean}{' points' if self.percent else ''}, interval {low} to {high})"
        if gain.low > 0:
            return f"beats {rival} {size}"
        if gain.high < 0:
            return f"loses to {rival} {size}"
        return f"{UNCLEAR} {rival} {size}"
