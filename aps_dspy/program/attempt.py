"""One variant's try at one input, while a selector runs."""

from dataclasses import dataclass, field
from typing import Any

from aps_dspy.program.streaming import HeldStream
from aps_dspy.spending.serving import ServedCalls
from aps_dspy.variants.variant import Variant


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
