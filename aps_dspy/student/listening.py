"""Give a callback to LM calls alone.

One ordinary callback doubles DSPy's own time for a call, because DSPy then reports every module and adapter.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback


class Listening(list[BaseCallback]):
    """The current `callbacks` setting, plus a callback for the LMs that it `wants`."""

    def __init__(
        self, callback: BaseCallback, wants: Callable[[dspy.BaseLM], bool] = lambda lm: True
    ) -> None:
        self.outer, self.callback, self.wants = dspy.settings.callbacks, callback, wants
        super().__init__([*self.outer, callback])

    def __iter__(self) -> Iterator[BaseCallback]:
        # DSPy reads the list in a function whose `instance` is being called. Any other reader gets all of it.
        instance = sys._getframe(1).f_locals.get("instance")
        return super().__iter__() if instance is None else iter(self._for(instance))

    def _for(self, instance: Any) -> list[BaseCallback]:
        outer = self.outer._for(instance) if isinstance(self.outer, Listening) else self.outer
        return (
            [*outer, self.callback] if isinstance(instance, dspy.BaseLM) and self.wants(instance) else outer
        )
