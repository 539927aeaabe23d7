"""Tell failures that are down to single inputs from a fault that lasts."""

import threading

from dspy.utils.exceptions import LMError, LMTransportError

from aps_dspy.spending.faults import Fault, fault_of

FLAWED_ATTEMPTS = 5
LASTING_INPUTS = 5


class Health:
    """What has happened at one endpoint since its last good reply.

    Attributes:
        ever_succeeded: Whether it has given a good reply, in this run or a kept one.
        failures: Each failed attempt, with the journal's key for its request.
        down: Whether a request has used up its attempts.
        lost_inputs: The inputs whose requests were given up.
    """

    def __init__(self) -> None:
        self.ever_succeeded = False
        self.failures: list[tuple[str | None, LMError]] = []
        self.down = False
        self.lost_inputs: set[str] = set()
        self._flaws = {"passed": 0, "stayed": 0}
        self._lock = threading.Lock()

    def succeeded(self) -> None:
        if self.ever_succeeded and not (self.failures or self.lost_inputs or self.down):
            return
        with self._lock:
            self.ever_succeeded, self.down = True, False
            self.failures.clear()
            self.lost_inputs.clear()

    def seems_lasting(self, error: LMError, input_id: str, started_down: bool) -> bool:
        """Note a request that was given up. True if too many inputs in a row have now been lost."""
        with self._lock:
            retried = fault_of(error) in (Fault.THROTTLED, Fault.PASSING)
            self.down |= retried
            # Requests that were in flight together may all have met one short outage.
            if started_down or not retried:
                self.lost_inputs.add(input_id)
            never_reached = not self.ever_succeeded and (
                isinstance(error, LMTransportError) or error.status == 404
            )
            return never_reached or len(self.lost_inputs) >= LASTING_INPUTS

    def worth_asking_again(self, flawed: bool, attempt: int) -> bool:
        """Flawed replies are retried, until that has shown them to be the model's own doing."""
        if flawed and attempt + 1 < FLAWED_ATTEMPTS and self._flaws["stayed"] <= self._flaws["passed"]:
            return True
        if attempt:
            self._flaws["stayed" if flawed else "passed"] += 1
        return False
