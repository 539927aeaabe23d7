"""Get one reply from a server, at its pace and with counted retries, or give up."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import LMError, is_retryable_lm_error

from aps_dspy.spending.faults import Health, about_the_request, flawed
from aps_dspy.spending.ledger import CapReached, Charge
from aps_dspy.spending.metered import Metered
from aps_dspy.spending.pace import Pace

if TYPE_CHECKING:
    from aps_dspy.spending.meter import Meter

ATTEMPTS = 8
FIRST_WAIT = 0.1  # Seconds. It doubles, so that the attempts span about 13 seconds.

Reply = tuple[Response, Charge]


class Sender:
    def __init__(self, meter: "Meter") -> None:
        self.meter, self.health, self.pace = meter, Health(), Pace()

    def send(self, lm: Metered, request: Request, options: dict[str, Any], key: str | None = None) -> Reply:
        meter, health = self.meter, self.health
        # A request that an earlier run gave up on says nothing about the server today.
        known_bad = bool(meter.journal and meter.journal.get(f"{key} failed"))
        started_down, failures, flaws = health.down, 0, 0
        while True:
            try:
                response, charge = self._attempt(lm, request, options)
            except LMError as error:
                if not is_retryable_lm_error(error) and not about_the_request(error):
                    meter.stop(error)
                if not known_bad:
                    health.failures.append((key, error))
                failures += 1
                if failures >= (2 if known_bad or started_down else ATTEMPTS) or about_the_request(error):
                    self._give_up(key)
                    if not known_bad and health.lasts(error, meter.run.input_id, started_down):
                        meter.stop(error)
                    raise
                meter.stopped.wait(FIRST_WAIT * 2 ** (failures - 1))
            else:
                if not health.worth_asking_again(flawed(response, request.config.max_tokens), flaws):
                    return response, charge
                flaws, options = flaws + 1, {**options, "cache": False}

    def _attempt(self, lm: Metered, request: Request, options: dict[str, Any]) -> Reply:
        meter, charge, from_cache = self.meter, None, False
        with self.pace.turn(meter.stopped):
            try:
                held = meter.admit(lm, request)
            except CapReached:
                self._stop_if_failures_ate_the_cap()
                raise
            try:
                # A cache hit keeps its token counts, but is not reported to a usage tracker.
                with dspy.track_usage() if lm.cache else nullcontext() as tracker:
                    response = lm.send(request, **options)
                charge = meter.bill(lm, request, response)
                from_cache = bool(tracker and not tracker.usage_data and response.usage.input_tokens)
            finally:
                meter.settle(held, charge, reused=from_cache)
        if not from_cache:
            self.health.succeeded()
        return response, charge

    def _give_up(self, key: str | None) -> None:
        if self.meter.journal:
            self.meter.journal.put(f"{key} failed", True)

    def _stop_if_failures_ate_the_cap(self) -> None:
        if len(failures := list(self.health.failures)) >= 2 * ATTEMPTS:
            for key in {key for key, _ in failures}:
                self._give_up(key)
            self.meter.stop(failures[-1][1])
