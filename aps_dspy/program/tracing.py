"""Two steps that put variants in a trace.

DSPy tells its callbacks, MLflow's among them, of each module that is called and of its inputs. So these are
modules, and what a trace should show is passed to them as inputs.
"""

from collections.abc import Callable
from typing import Any

import dspy

from aps_dspy.program.details import Details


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
            dollars=details.dollars,
        )
    return prediction
