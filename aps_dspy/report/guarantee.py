"""What a compile with `max_loss` has shown, and on how many inputs."""

from typing import NamedTuple

from pydantic import field_serializer

from aps_dspy.base.values import Frozen


class Disagreement(NamedTuple):
    """A held-out input on which the selector's answer is not the original's."""

    input: str
    original: str | None
    selector: str | None


class Guarantee(Frozen):
    """With `confidence`, the selector loses at most `bound` against the original, on inputs like the tested.

    It is `program.report.guarantee`. Losses are in the metric's units, or shares of the inputs on which the
    two disagree if there was no metric.

    Attributes:
        max_loss: The limit that was asked for.
        passed: Whether a cheaper policy passed its test. If not, the selector is the original.
        rows: The distinct inputs of that test, which nothing learned from.
        loss: What the selector lost on them. Below zero it gained.
        share: Its cost on them, as a share of the original's.
        seconds, original_seconds: The mean time of an input's LM calls, one after another. None is unknown.
        more_rows: If nothing passed, about how many more held-out inputs would settle it. None if no cheaper
            policy seems to be within the limit.
        agreement: There was no metric.
        differences: Some of the inputs on which the two differ.
        saves_differences: Whether the selector's file holds those. It does where it may hold examples.
    """

    max_loss: float
    confidence: float
    passed: bool
    rows: int
    loss: float = 0
    share: float = 1
    seconds: float | None = None
    original_seconds: float | None = None
    more_rows: int | None = None
    agreement: bool = False
    differences: tuple[Disagreement, ...] = ()
    saves_differences: bool = False

    @field_serializer("differences")
    def _saved(self, differences: tuple[Disagreement, ...]) -> tuple[Disagreement, ...]:
        return differences if self.saves_differences else ()

    @property
    def bound(self) -> float:
        """The most that is lost. The original loses nothing."""
        return self.max_loss if self.passed else 0

    def __str__(self) -> str:
        aim, seen = f"score within {self.max_loss:g} of the original", f"its loss was {self.loss:z.3g}"
        if self.agreement:
            aim = f"agree with the original at least {100 * (1 - self.max_loss):g}% of the time"
            seen = f"it agreed on {1 - self.loss:.1%}"
        tested = f"{self.rows:,} distinct held-out input{'s' * (self.rows != 1)}"
        if not self.passed:
            return f"On {tested}, nothing cheaper was shown to {aim}. So you get the original. {self._advice}"
        return (
            f"Guarantee: with {self.confidence:.0%} confidence, the selector will {aim}, on new inputs "
            f"like those tested. On {tested} {seen}, and it saved {1 - self.share:.0%} of the "
            f"original's cost.{self._time}"
        )

    @property
    def _time(self) -> str:
        if (ours := self.seconds) is None or (theirs := self.original_seconds) is None:
            return ""
        return f" An input's LM calls take {ours:.2f} s, and the original's {theirs:.2f} s."

    @property
    def _advice(self) -> str:
        if self.more_rows is None:
            return (
                "Nothing cheaper came near enough for more held-out inputs to settle it. Allow more loss, or "
                "give it more to learn from, a cheaper model or local=True."
            )
        return (
            f"About {self.more_rows:,} more held-out inputs would settle it. Give them as a valset, or three "
            "times as many for training, with a cap that pays for them."
        )
