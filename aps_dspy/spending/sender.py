"""Get one reply from an endpoint: under the caps, at the server's pace, and with every retry counted."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import (
    LMError,
    LMInvalidRequestError,
    LMServerError,
    LMTransportError,
    LMUnexpectedError,
)

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import CallResult, PreparedCall
from aps_dspy.spending.billing import Charge, Endpoint
from aps_dspy.spending.faults import (
    UNREADABLE,
    EmptyReplyError,
    Fault,
    Halt,
    Stop,
    UnsupportedParameters,
    error_in,
    fault_of,
    flawed,
    is_empty,
    retyped,
    stated_wait,
    timed_out,
)
from aps_dspy.spending.interception import send_once
from aps_dspy.spending.journal import Journal
from aps_dspy.spending.ledger import CapReached, Ledger
from aps_dspy.spending.pace import LONGEST_WAIT, PAUSES, Pace
from aps_dspy.spending.serving import hurried_calls
from aps_dspy.spending.spend import money
from aps_dspy.spending.worst_case import Quote, Tries, WorstCase, parts_of, with_limit

FIRST_WAIT = 0.1  # Seconds. It doubles, so that the attempts after a passing fault span about 13 seconds.
ATTEMPTS = {Fault.THROTTLED: PAUSES + 1, Fault.PASSING: 8}  # Other faults get one.
BRIEF_ATTEMPTS = 2
FLAWED_ATTEMPTS = 5
LASTING_INPUTS = 5  # So many in a row must fail before the endpoint is suspected.
SLOW_FAILURE = 30.0  # Seconds. By then the model may have written a long reply, which a proxy gave up on.


class Reply(NamedTuple):
    """DSPy's result for one request, and the bill for it."""

    result: CallResult
    charge: Charge

    @property
    def response(self) -> Response:
        return self.result.responses[0]


@dataclass
class _Outage:
    """What has gone wrong at an endpoint since its last good reply."""

    failures: list[tuple[str | None, LMError]] = field(default_factory=list)  # With each request's key.
    down: bool = False  # Whether a request has used up its attempts.
    lost_inputs: set[str] = field(default_factory=set)  # Those whose requests were given up.


class Sender:
    """Sends the requests for one endpoint, at that endpoint's own pace.

    A request that keeps failing raises its `LMError`, and its outcome is missing. A fault that would hit
    every request halts the whole run.

    Attributes:
        others_answer: Whether any endpoint of the run has given a good reply.
        last_good: The latest request that had a good reply, in this run or a kept one, and its bill.
        worth_resuming: Whether a request was given up for the first time, and might succeed in another run.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        ledger: Ledger,
        halt: Halt,
        journal: Journal | None,
        others_answer: Callable[[], bool],
    ) -> None:
        self.endpoint, self.ledger, self.halt, self.journal = endpoint, ledger, halt, journal
        self.others_answer = others_answer
        self.pace, self.worst_case = Pace(FIRST_WAIT), WorstCase(endpoint)
        self.last_good: tuple[dspy.BaseLM, PreparedCall, Charge] | None = None
        self.worth_resuming = False
        self._outage = _Outage()
        self._unsupported = UnsupportedParameters()
        self._flaws_mended = self._flaws_lasting = 0  # Requests that were sent again for a flawed reply.
        self._billed_kinds: set[frozenset[str]] = set()
        self._alone, self._testing = threading.Lock(), threading.Lock()

    def send(self, lm: dspy.BaseLM, call: PreparedCall, key: str | None, input_id: str | None) -> Reply:
        """Send a request until it has a reply, or is given up.

        Args:
            key: The journal's for this request.
            input_id: The input that it is for. None if its failure would say nothing about the endpoint.
        """
        # A request that an earlier run gave up on says nothing about the server today.
        known_bad = bool(self.journal and self.journal.get(f"{key} failed"))
        started_down, failures, flaws = self._outage.down, 0, 0
        has_stand_in = hurried_calls() is not None  # Then a failure ends neither the run nor the input.
        while True:
            sent = self._unsupported.avoided(lm, call)
            try:
                reply = self._attempt(*sent)
            except CapReached:
                self._stop_if_failures_ate_the_cap()
                raise
            except LMError as error:
                if self._unsupported.learn(*sent, error):
                    continue
                if has_stand_in:
                    raise
                fault, failures = fault_of(error), failures + 1
                if fault is Fault.FATAL or (fault is Fault.THROTTLED and stated_wait(error) > LONGEST_WAIT):
                    self.halt.stop(error)
                if not known_bad and (fault is not Fault.BAD_INPUT or not self.last_good):
                    self._outage.failures.append((key, error))
                if failures < self._attempts(fault, brief=known_bad or started_down):
                    if fault is Fault.PASSING:  # After throttling, the pace does the waiting.
                        self.halt.wait(FIRST_WAIT * 2 ** (failures - 1))
                    continue
                self._note_failed(key)
                if not known_bad:
                    self.worth_resuming |= fault in ATTEMPTS
                    self._stop_if_lasting(error, input_id, started_down)
                raise
            if has_stand_in:
                if is_empty(reply.response):
                    raise EmptyReplyError(lm)
                return reply
            if filtered := error_in(reply.response):
                self._stop_if_lasting(filtered, input_id, started_down)
            if not self._worth_asking_again(flawed(reply.response, call.request.config.max_tokens), flaws):
                return reply
            flaws += 1

    def try_briefly(self, lm: dspy.BaseLM, call: PreparedCall) -> Reply | None:
        """For a request that the run can do without. None if it fails, or if the caps can't pay for it."""
        with suppress(CapReached):
            for _ in range(BRIEF_ATTEMPTS):
                try:
                    return self._attempt(*self._unsupported.avoided(lm, call))
                except LMError as error:
                    if fault_of(error) not in ATTEMPTS or stated_wait(error) > LONGEST_WAIT:
                        break
        return None

    # When to try again, and when to halt.

    def _attempts(self, fault: Fault, brief: bool) -> int:
        if fault not in ATTEMPTS or (fault is Fault.THROTTLED and self.pace.out_of_patience):
            return 1
        return BRIEF_ATTEMPTS if brief else ATTEMPTS[fault]

    def _worth_asking_again(self, is_flawed: bool, earlier_flaws: int) -> bool:
        """Flawed replies are retried, until that has shown them to be the model's own doing."""
        if is_flawed and earlier_flaws + 1 < FLAWED_ATTEMPTS and self._flaws_lasting <= self._flaws_mended:
            return True
        if earlier_flaws:
            self._flaws_lasting += is_flawed
            self._flaws_mended += not is_flawed
        return False

    def _stop_if_lasting(self, error: LMError, input_id: str | None, started_down: bool) -> None:
        """Even an error that blames its input may hit every request, as for a suspended account."""
        fault, outage = fault_of(error), self._outage
        if input_id is None:
            return
        if fault is Fault.BAD_INPUT and not self.last_good and self.others_answer():
            return  # A model beside those that work may be too small for most inputs.
        if fault in ATTEMPTS:
            outage.down = True
        # Requests that were in flight together may all have met one short outage.
        if started_down or fault not in ATTEMPTS:
            outage.lost_inputs.add(input_id)
        never_reached = not self.last_good and (isinstance(error, LMTransportError) or error.status == 404)
        if (never_reached or len(outage.lost_inputs) >= LASTING_INPUTS) and not self._still_answers():
            self.halt.stop(error)

    def _still_answers(self) -> bool:
        """Whether a request that succeeded before still does. If so, the others failed on their inputs."""
        with self._testing:
            if not self.last_good:
                return False
            if not self._outage.lost_inputs:  # Another thread has had a good reply since.
                return True
            lm, call, _ = self.last_good
            reply = self.try_briefly(lm, call)
            return reply is not None and not error_in(reply.response)

    def _stop_if_failures_ate_the_cap(self) -> None:
        """An outage that uses up the cap must not pass for a finished run."""
        failures = list(self._outage.failures)
        if len(failures) >= (2 * ATTEMPTS[Fault.PASSING] if self.last_good else 1):
            for key in {key for key, _ in failures}:
                self._note_failed(key)
            self.halt.stop(failures[-1][1])

    def _note_failed(self, key: str | None) -> None:
        if self.journal:
            self.journal.put(f"{key} failed", True)

    # One attempt: at the server's pace, and within the caps.

    def _attempt(self, lm: dspy.BaseLM, call: PreparedCall) -> Reply:
        started = self.pace.wait_for_turn(self.halt)
        try:
            reply = self._within_caps(lm, call)
            # A filtered reply was paid for and would be filtered again, so the meter keeps it.
            filtered = reply.response.finish_reason == "content_filter"
            if not filtered and (error := error_in(reply.response)):
                raise error
            self.pace.speed_up()
        except LMError as error:
            if fault_of(error) is Fault.THROTTLED:
                self.pace.slow_down(started, stated_wait(error))
            raise
        finally:
            self.pace.end_turn()
        if not filtered:
            self.last_good, self._outage = (lm, call, reply.charge), _Outage()
        return reply

    def _within_caps(self, lm: dspy.BaseLM, call: PreparedCall) -> Reply:
        if not self.ledger.caps_dollars:
            held = self._admit(0, 0)
            try:
                return self._request(lm, call)
            finally:
                self.ledger.release(held)
        # The first request of each kind goes alone, so that its bill can correct the bound for the others.
        kind = frozenset(part.type for part in parts_of(call.request))
        if kind not in self._billed_kinds or self._wants_test(call):
            with self._alone:
                if self._wants_test(call) and (reply := self._test_limit(lm, call)):
                    return reply
                if kind not in self._billed_kinds:
                    reply = self._bounded(lm, call)
                    self._billed_kinds.add(kind)
                    return reply
        return self._bounded(lm, call)

    def _wants_test(self, call: PreparedCall) -> bool:
        return bool(self._billed_kinds) and self.worst_case.wants_test(call.request, self.ledger.dollars_left)

    def _test_limit(self, lm: dspy.BaseLM, call: PreparedCall) -> Reply | None:
        """Send a request with a tiny limit. The reply is returned only if it is whole all the same."""
        worst_case, request = self.worst_case, with_limit(call.request, self.worst_case.test_limit)
        reply = None
        # To refuse a limit is to read it.
        with suppress(LMInvalidRequestError), _without_advice_on_limits(), self._holding(call, Tries()):
            reply = self._request(lm, replace(call, request=request))
        passed_limit = reply and worst_case.passed_limit(request, reply.response, reply.charge)
        worst_case.keeps_limits = not passed_limit
        if not reply or worst_case.may_be_cut_by_test(reply.response):
            return None
        worst_case.note(request, reply.response, reply.charge)
        return reply

    def _bounded(self, lm: dspy.BaseLM, call: PreparedCall) -> Reply:
        """Send a request with its worst case held, and again if a limit that we added got in the way."""
        tries = Tries()
        while True:
            limit = None
            try:
                with self._holding(call, tries) as (quote, held):
                    limit = quote.limit_within(held)
                    request = with_limit(call.request, limit)
                    reply = self._request(lm, replace(call, request=request))
                    self.worst_case.note(request, reply.response, reply.charge)
                    self.worst_case.learn(quote, reply.charge, tries)
            except LMError as error:
                if limit is None or call.request.config.max_tokens or not tries.gets_round(error, limit):
                    raise
                continue
            if not quote.was_cut_by(limit, reply.response, reply.charge):
                return reply
            tries.cut_at = limit or 0

    @contextmanager
    def _holding(self, call: PreparedCall, tries: Tries) -> Iterator[tuple[Quote, float]]:
        """The request's quote, and the dollars that are held for it in this block."""
        quote = self.worst_case.quote(call.request, self.ledger.dollars_left, tries)
        cap, one_call = self.ledger.max_dollars, quote.dollars(quote.least)
        if cap is not None and one_call > cap and not (self.last_good or tries.cut_at):
            raise APSError(
                f"max_dollars is too small: one call to {self.endpoint.lm.model} may cost {money(one_call)}, "
                "with any attachments and thinking budget. Raise it."
            )
        while True:
            held = self._admit(*quote.to_hold)
            # The calls that this one waited for may have shown it to be dearer.
            quote = self.worst_case.quote(call.request, self.ledger.dollars_left, tries)
            if quote.to_hold[1] <= held:
                break
            self.ledger.withdraw(held)
        started = time.monotonic()
        try:
            yield quote, held
        except LMError as error:
            worst = min(held, max(quote.dollars(quote.most), quote.to_hold[1]))
            self.ledger.set_aside(self._possible_bill(error, worst, time.monotonic() - started))
            raise
        finally:
            self.ledger.release(held)

    def _possible_bill(self, error: LMError, worst: float, seconds: float) -> float:
        """For a request that brought no reply. Those that time out tend to be the longest."""
        if seconds > SLOW_FAILURE or timed_out(error):
            return worst
        if isinstance(error, LMTransportError) and self.last_good:
            return min(self.last_good[2].dollars or 0, worst)
        return 0

    def _admit(self, most: float, least: float) -> float:
        if self.halt.is_set():
            raise Stop
        held = self.ledger.admit(most, least)
        if self.halt.is_set():  # It was set while this call waited for dollars.
            self.ledger.release(held)
            raise Stop
        return held

    def _request(self, lm: dspy.BaseLM, call: PreparedCall) -> Reply:
        """One request on the wire, and its entry in the ledger."""
        started, hurried = time.monotonic(), hurried_calls()
        try:
            result = hurried.in_time(send_once, lm, call) if hurried else send_once(lm, call)
        except LMError as error:
            if isinstance(partial := getattr(error, "partial", None), Response):
                self.ledger.charge(self.endpoint.bill(call.request, partial))
            # From a custom engine this is a bug. From DSPy's own, it is a body of the wrong shape.
            if type(error) is LMUnexpectedError and isinstance(lm.engine, str):
                raise LMServerError(f"{UNREADABLE}: {error.message}", model=lm.model) from None
            raise retyped(error) from error.__cause__
        charge = self.endpoint.bill(call.request, result.responses[0], round(time.monotonic() - started, 6))
        self.ledger.charge(charge)
        if charge.dollars is None and self.ledger.caps_dollars:
            self.halt.stop(self.endpoint.unpriced(call.request, result.responses[0]))
        return Reply(result, charge)


@contextmanager
def _without_advice_on_limits() -> Iterator[None]:
    """DSPy would tell the user to raise a limit that is ours."""

    def is_other(record: logging.LogRecord) -> bool:
        return "truncated" not in record.getMessage()

    logger = logging.getLogger("dspy.clients.lm")
    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)
