"""One variant's try at one input, and what a prediction, a stream and a trace are told of it.

DSPy tells its callbacks, MLflow's among them, of each module that is called and of its inputs. So the steps
that a trace should show are modules, and their facts are passed as inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dspy
from dspy.streaming import StatusMessage

from aps_dspy.spending.serving import ServedCalls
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
        seconds: How long the whole call took.
        strange: The input is unlike the training inputs. So no classifier answered, and there is no
            confidence. About one ordinary input in a hundred is taken for strange. Many more mean drift.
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
    seconds: float = field(default=0, compare=False)
    strange: bool = False

    @property
    def prompt(self) -> str:
        """The prompt of `variant`."""
        return self.variant.prompt

    @property
    def prompts(self) -> list[str]:
        """The prompt of each of `variants`."""
        return [variant.prompt for variant in self.variants]


class HeldStream:
    """Stands in for DSPy's stream during one attempt.

    A `live` attempt is sure to be the answer, so its text goes out as it comes. Any other's is held until
    the attempt has won. Status messages always go out at once.
    """

    def __init__(self, stream: Any, live: bool) -> None:
        self.stream, self.live = stream, live
        self.held: list[Any] = []
        self.has_sent_text = False

    async def send(self, message: Any) -> None:
        if self.live or isinstance(message, StatusMessage):
            self.has_sent_text |= hasattr(message, "choices")
            await self.stream.send(message)
        else:
            self.held.append(message)

    async def release(self) -> None:
        for message in self.held:
            await self.stream.send(message)


@dataclass(eq=False)
class Attempt:
    """With both an error and a prediction, the program has swallowed a failure and apologised."""

    index: int  # The variant's place in the policy.
    variant: Variant
    calls: ServedCalls
    prediction: Any = None
    error: Exception | None = None
    vote: str | None = None
    trace: list[Any] = field(default_factory=list)
    stream: HeldStream | None = None
    merged: bool = False  # It stands for the merge of several attempts, and has no trace or stream.


class AskVariant(dspy.Module):
    """One variant's try at an input. The program's own steps lie inside it."""

    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__()
        self.work = work

    def forward(self, variant: str) -> Any:
        return self.work()

    async def aforward(self, variant: str) -> Any:
        return await self.work()


class ChosenVariant(dspy.Module):
    """The last step of a selector's call. Its inputs say whose prediction is returned."""

    def forward(self, **facts: Any) -> None:
        """Being called is all that it does."""


def trace_choice(prediction: Any) -> Any:
    """Tell the callbacks how `prediction` was chosen, and return it."""
    details = getattr(prediction, "aps", None)
    if dspy.settings.callbacks and isinstance(details, Details):
        ChosenVariant()(
            variant=details.variant.name,
            prompt=details.prompt,
            asked=[variant.name for variant in details.variants],
            confidence=details.confidence,
            **({"merged": True} if details.merged else {}),
            **({"strange": True} if details.strange else {}),
            dollars=details.dollars,
        )
    return prediction
