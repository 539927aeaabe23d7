"""What a prediction says about how it was made."""

from dataclasses import dataclass
from typing import NamedTuple

from aps_dspy.variants.variant import Variant


class Failure(NamedTuple):
    """A variant that gave no prediction, and why. Keys are removed from the text."""

    variant: Variant
    error: str


@dataclass(frozen=True)
class Details:
    """A prediction's `.aps`.

    Attributes:
        variant: The one whose prediction was returned, or is nearest to a merged one.
        variants: Those that were asked, in order.
        votes: The answer of each. None abstained.
        calls: The LM calls of all of them together.
        dollars: What those calls cost at list price, or None where a price is unknown.
        confidence: The expected score of the returned answer, or None if the selector has learned none.
        failures: The variants that raised, such as those on a model that is down.
        merged: The answer was put together field by field, and no one variant gave all of it.
    """

    variant: Variant
    variants: list[Variant]
    votes: list[str | None]
    calls: int
    dollars: float | None
    confidence: float | None
    failures: list[Failure]
    merged: bool = False

    @property
    def prompt(self) -> str:
        """The prompt of `variant`."""
        return self.variant.prompt

    @property
    def prompts(self) -> list[str]:
        """The prompt of each of `variants`."""
        return [variant.prompt for variant in self.variants]
