"""How a selector gets by without a model that is down: who shares its fate, when to give up, and its rest."""

import math
import threading
import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import dspy
import numpy as np

from aps_dspy.base.values import Mask
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import Variant

# A request is given up after this many times the slowest run of the compile, but never within a few seconds.
PATIENCE, SHORTEST_DEADLINE = 3, 5
FAILURES_BEFORE_REST = 2  # One failure is too common to send other inputs to a dearer model.
EMPTY_REPLIES_BEFORE_REST = 8  # A healthy model may have nothing to say to many inputs.
# A rest ends after this many seconds or inputs, whichever come first. Each further one is twice as long.
REST_SECONDS, REST_INPUTS, MOST_DOUBLINGS = 2, 8, 5


def deadlines(table: OutcomeTable) -> dict[str, float]:
    """By `source`, the seconds to wait for a reply while a stand-in is at hand. Unknown times give none."""
    slowest: dict[str, float] = {}
    for variant, seconds in zip(table.variants, np.nan_to_num(table.seconds).max(axis=0), strict=True):
        slowest[variant.source] = max(slowest.get(variant.source, 0), seconds)
    return {
        name: max(math.ceil(PATIENCE * most), SHORTEST_DEADLINE) for name, most in slowest.items() if most
    }


def sharing_a_server(
    lms: Iterable[dspy.BaseLM | None], variants: Sequence[Variant], bindings: Bindings
) -> Mask:
    """For each variant, whether it calls one of these models."""
    servers, one_of_each = _servers(lms), {variant.source: variant for variant in variants}
    shares = {name: bool(servers & _servers(bindings.lms_of(one))) for name, one in one_of_each.items()}
    return np.array([shares[variant.source] for variant in variants])


def _servers(lms: Iterable[dspy.BaseLM | None]) -> set[Hashable]:
    """Two `dspy.LM` objects may stand for one model at one address."""
    return {
        (lm.model, lm.kwargs.get("api_base"), None if isinstance(lm.engine, str) else id(lm.engine))
        for lm in lms
        if lm
    }


@dataclass
class _Breaker:
    error: str = ""
    failures: int = 0
    rests: int = 0
    ends_at: float = 0
    inputs_left: int = 0

    @property
    def is_resting(self) -> bool:
        return self.inputs_left > 0 and time.monotonic() < self.ends_at

    def rest(self) -> None:
        length, self.rests = 2 ** min(self.rests, MOST_DOUBLINGS), self.rests + 1
        self.ends_at, self.inputs_left = time.monotonic() + length * REST_SECONDS, length * REST_INPUTS


class Rests:
    """A circuit breaker for each `source` of a selector's variants, shared by all of its calls."""

    def __init__(self) -> None:
        self._breakers: dict[str, _Breaker] = {}
        self._lock = threading.Lock()

    def excuse(self, source: str) -> str | None:
        """Its latest error if this input should go elsewhere, and None if it may be asked."""
        with self._lock:
            if not ((breaker := self._breakers.get(source)) and breaker.rests):
                return None
            if breaker.is_resting:
                breaker.inputs_left -= 1
                return breaker.error
            breaker.rest()  # This input tries it, and the others keep away until it has answered.
            return None

    def failed(self, source: str, error: str, was_empty: bool) -> None:
        with self._lock:
            breaker = self._breakers.setdefault(source, _Breaker())
            breaker.error, breaker.failures = error, breaker.failures + 1
            enough = EMPTY_REPLIES_BEFORE_REST if was_empty else FAILURES_BEFORE_REST
            if breaker.failures >= enough and not breaker.rests:
                breaker.rest()

    def answered(self, source: str) -> None:
        with self._lock:
            self._breakers.pop(source, None)
