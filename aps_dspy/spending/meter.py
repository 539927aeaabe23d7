"""One LM call of a compile: reused from the journal, or else counted under the caps and recorded."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import ContextWindowExceededError, LMError

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import request_to_dict
from aps_dspy.spending.faults import without_secrets
from aps_dspy.spending.journal import Journal
from aps_dspy.spending.ledger import CapReached, Charge, Ledger, Stop
from aps_dspy.spending.metered import Metered, OtherCalls, metered
from aps_dspy.spending.prices import Prices, parts_text, price_of, request_text, rough_tokens
from aps_dspy.spending.run import Run
from aps_dspy.spending.sender import Reply, Sender

ASSUMED_REPLY_LIMIT = 4096  # Tokens held under the dollar cap for a request that sets no limit.


class Meter:
    def __init__(self, ledger: Ledger, journal: Journal | None = None, prices: Prices | None = None) -> None:
        self.ledger, self.journal, self.prices = ledger, journal, prices
        self.stopped = threading.Event()
        self.cause: BaseException | None = None
        self.failures = 0  # Requests that got no reply, even after retries.
        self.defer: Callable[[str, Metered, Request], NoReturn] | None = None  # Takes calls for a batch.
        self.before_call: Callable[[], None] = lambda: None
        self._sender, self._other_calls = Sender(self), OtherCalls(self)
        self._outside_runs = Run()
        self.purse: Ledger | None = dspy.settings.get("aps_purse")  # Shared by a whole comparison.
        self._copies: dict[int, tuple[dspy.BaseLM, Metered]] = {}

    @property
    def run(self) -> Run:
        return dspy.settings.get("aps_run") or self._outside_runs

    def wrap(self, lm: Any) -> Any:
        """The metered copy of an LM. Anything else is returned as it is."""
        if not isinstance(lm, dspy.BaseLM) or getattr(lm, "meter", None) is self:
            return lm
        if id(lm) not in self._copies:
            self._copies[id(lm)] = lm, metered(lm, self)  # Holding `lm` keeps its id from being reused.
        return self._copies[id(lm)][1]

    def watching(self) -> AbstractContextManager[None]:
        callbacks = [*dspy.settings.callbacks, self._other_calls]
        return dspy.context(lm=self.wrap(dspy.settings.lm), callbacks=callbacks)

    def call(self, lm: Metered, request: Request, options: dict[str, Any]) -> Response:
        run = self.run
        self.before_call()
        try:
            response, charge = self._reply(lm, request, options)
        except (LMError, Stop) as error:
            self.failures += isinstance(error, LMError)
            if not isinstance(error, ContextWindowExceededError):  # A program may go on by sending less.
                run.failure = error
            raise
        run.add(charge, cut_off=response.finish_reason == "length")
        return response

    def admit(self, lm: dspy.BaseLM, request: Request | str) -> float:
        """Count a call. Returns the dollars held for it until `settle`."""
        if self.stopped.is_set():
            raise Stop
        held = self.most_dollars(lm, request)
        self.ledger.admit(held)
        try:
            if self.purse:
                self.purse.admit(held)
        except CapReached:
            self.ledger.release(held)
            self.stop(APSError("The comparison reached max_dollars. Raise it and run again to resume."))
        return held

    def settle(self, held: float, charge: Charge | None, reused: bool = False) -> None:
        """`charge` is None if the request failed."""
        if charge:
            self.ledger.charge(charge, reused)
        self.ledger.release(held)
        if self.purse:
            if charge and not reused:
                self.purse.charge(charge)
            self.purse.release(held)

    def most_dollars(self, lm: dspy.BaseLM, request: Request | str) -> float:
        if self.ledger.max_dollars is None and not self.purse:
            return 0
        if not (price := price_of(lm, self.prices)):
            self.stop(
                APSError(f"max_dollars needs a price for {lm.model}. Give one with `prices` or --price.")
            )
        limit = request.config.max_tokens if isinstance(request, Request) else lm.kwargs.get("max_tokens")
        # No tokenizer makes more than one token of a byte. The constant covers the chat template.
        return price.of(len(request_text(request).encode()) + 50, limit or ASSUMED_REPLY_LIMIT)

    def bill(self, lm: dspy.BaseLM, request: Request | str, reply: Any) -> Charge:
        """The server's token counts, or a guess from the length of the text where it gives none."""
        usage = getattr(reply, "usage", None)
        read = (usage and usage.input_tokens) or rough_tokens(request_text(request))
        written = (usage and usage.output_tokens) or rough_tokens(
            parts_text(reply.message) if usage else str(reply)
        )
        price = price_of(lm, self.prices)
        return Charge(read, written, price.of(read, written) if price else None, lm.model)

    def stop(self, cause: BaseException) -> NoReturn:
        """End every run. The runner raises `cause` once the calls in flight are recorded."""
        self.cause = self.cause or cause
        self.stopped.set()
        raise Stop

    def explained(self, error: BaseException) -> BaseException:
        """The same error, with no key in it and with how to resume."""
        if isinstance(error, LMError):
            lms = [lm for lm, _ in self._copies.values()]
            hint = "run again" if self.journal else "run again with a run_dir, which keeps what was paid for"
            where = f" to resume from {self.journal.folder}" if self.journal else ""
            error.message = without_secrets(error.message, lms)
            error.args = (f"{without_secrets(str(error), lms).rstrip('. ')}. Mend that and {hint}{where}.",)
            error.__cause__ = error.__context__ = None
        return error

    def __deepcopy__(self, memo: dict[int, Any]) -> "Meter":
        return self

    def _reply(self, lm: Metered, request: Request, options: dict[str, Any]) -> Reply:
        if not self.journal:
            return self._sender.send(lm, request, options)
        key = self.run.key(_identity(lm, options), request_to_dict(request))
        if kept := self.journal.get_reply(key):
            response, charge = kept[0], kept[1]._replace(model=lm.model)
            if charge.dollars is None:  # The price may have been given since.
                self.most_dollars(lm, request)
                charge = self.bill(lm, request, response)
            with self.ledger.calling(charge.dollars or 0):
                self.ledger.charge(charge, reused=True)
            self._sender.health.ever_succeeded = True
            return response, charge
        if self.defer:
            self.defer(key, lm, request)
        reply = self._sender.send(lm, request, options, key)
        try:
            self.journal.put_reply(key, *reply)
        except OSError as error:
            self.stop(APSError(f"{self.journal.folder} can't be written: {error}. Run again to resume."))
        return reply


def _identity(lm: dspy.BaseLM, options: dict[str, Any]) -> list[Any]:
    """What decides a reply besides the request. DSPy's own cache leaves out the server and the engine."""
    settings = {**lm.kwargs, **options}
    engine = (
        lm.engine if isinstance(lm.engine, str) else getattr(lm.engine, "identity", type(lm.engine).__name__)
    )
    return [engine, lm.model_type, *(settings.get(name) for name in ("api_base", "base_url", "rollout_id"))]
