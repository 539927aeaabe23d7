"""Every LM call of a compile: reused if a reply was kept, or else sent under the caps and kept."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, NoReturn

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import LMError

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest
from aps_dspy.dspy_internals import CallResult, PreparedCall, combine, request_to_dict
from aps_dspy.spending.endpoint import Endpoint
from aps_dspy.spending.faults import error_in, without_secrets
from aps_dspy.spending.interception import HANDLER, bound, intercepting
from aps_dspy.spending.journal import Journal
from aps_dspy.spending.ledger import Charge, Ledger
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.reuse import KeptReplies, KeptReply, Keys
from aps_dspy.spending.run import Run
from aps_dspy.spending.sender import Reply, Sender
from aps_dspy.spending.stopping import Halt, SharedCapReached, Stop
from aps_dspy.variants.predictor import current_call

Defer = Callable[[PreparedCall, str], NoReturn]  # Takes a call and its key in the journal.


class Connection(NamedTuple):
    """The two sources of one endpoint's replies."""

    endpoint: Endpoint
    kept: KeptReplies
    sender: Sender


class Meter:
    """Stands between a program and all of its LMs, for one compile or evaluation.

        meter = Meter(Ledger(max_calls=100, max_dollars=1.0))
        with meter.metering():
            program(question="...")
        print(meter.ledger.spend)

    A call that the caps can't pay for raises `CapReached`. A fault that lasts sets `halt` and raises `Stop`.

    Attributes:
        failures: Requests that got no reply, even after retries.
        before_call: A check that may raise `APSError`, which halts the run.
    """

    def __init__(self, ledger: Ledger, journal: Journal | None = None, prices: Prices | None = None) -> None:
        self.ledger, self.journal, self.prices = ledger, journal, prices
        self.halt = Halt()
        self.failures = 0
        self.before_call: Callable[[], None] = lambda: None
        self.defer: Defer | None = None
        self._prepaid: set[str] = set()
        self._outside_runs = Run()
        self._connections: dict[tuple[Any, ...], Connection] = {}
        self._connecting = threading.Lock()
        self._bound: dict[int, tuple[dspy.BaseLM, dspy.BaseLM]] = {}

    @property
    def run(self) -> Run:
        """The run of the program that the current call belongs to."""
        return dspy.settings.get("aps_run") or self._outside_runs

    @property
    def worth_resuming(self) -> bool:
        """Whether a request failed that another run may get a reply to."""
        return any(connection.sender.worth_resuming for connection in self._connections.values())

    def metering(self, lms: Iterable[dspy.BaseLM] = ()) -> AbstractContextManager[None]:
        """Meter the calls of every LM in this block, and those of `lms` on any thread."""
        return intercepting(self, lms)

    def wrap(self, lm: Any) -> Any:
        """A copy of an LM that is metered even on a thread without DSPy's context. Else `lm` itself."""
        if not isinstance(lm, dspy.BaseLM) or vars(lm).get(HANDLER) is self:
            return lm
        if id(lm) not in self._bound:
            self._bound[id(lm)] = lm, bound(lm, self)  # Holding `lm` keeps its id from being reused.
        return self._bound[id(lm)][1]

    def connection(self, lm: dspy.BaseLM, options: dict[str, Any]) -> Connection:
        key = Endpoint.key(lm, options)
        if key not in self._connections:
            with self._connecting:
                if key not in self._connections:
                    endpoint = Endpoint(lm, options, self.prices)
                    sender = Sender(endpoint, self.ledger, self.halt, self.journal, self._has_answered)
                    self._connections[key] = Connection(endpoint, KeptReplies(endpoint, self.journal), sender)
        return self._connections[key]

    @contextmanager
    def deferring(self, defer: Defer, ledger: Ledger | None = None) -> Iterator[None]:
        """In this block `defer` takes each call that has no kept reply, and `ledger` counts the others."""
        real = self.ledger
        self.defer, self.ledger = defer, ledger or real
        try:
            yield
        finally:
            self.defer, self.ledger = None, real

    def prepay(self, key: str, charge: Charge | None) -> None:
        """Count a request that a batch sent, so that its kept reply isn't counted again as reused."""
        self.ledger.count()
        if charge:
            self.ledger.charge(charge)
        self._prepaid.add(key)

    def explained(self, error: BaseException) -> BaseException:
        """The same error, with no key in it and with how to resume."""
        if isinstance(error, LMError):
            lms = [connection.endpoint.lm for connection in self._connections.values()]
            hint = "run again" if self.journal else "run again with a run_dir, which keeps what was paid for"
            where = f" to resume from {self.journal.folder}" if self.journal else ""
            error.message = without_secrets(error.message, lms)
            error.args = (f"{without_secrets(str(error), lms).rstrip('. ')}. Mend that and {hint}{where}.",)
            error.__cause__ = error.__context__ = None
        return error

    def __call__(self, lm: dspy.BaseLM, call: PreparedCall) -> CallResult:
        """Answer one LM call, which may ask for several samples."""
        if call.n == 1:
            return self._answer(lm, call, sample=0)
        results = [self._answer(lm, each, sample) for sample, each in enumerate(call.candidates())]
        return combine(results, model_type=lm.model_type)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Meter":
        return self

    def _has_answered(self) -> bool:
        return any(each.sender.health.ever_succeeded for each in tuple(self._connections.values()))

    def _answer(self, lm: dspy.BaseLM, call: PreparedCall, sample: int) -> CallResult:
        run, reply = self.run, None
        try:
            reply = self._reply_or_halt(lm, call, sample)
            if error := error_in(reply.response):
                raise error
        except (LMError, Stop) as error:
            self.failures += isinstance(error, LMError)
            run.fail(error, reply.charge if reply else None)
            raise
        asking = current_call()  # The program may be a selector, which applies variants of its own.
        prefix = hash((asking and asking.variant.key, str(call.request.system)))
        run.add(call.request, reply.response, reply.charge._replace(prefix=prefix))
        return reply.result

    def _reply_or_halt(self, lm: dspy.BaseLM, call: PreparedCall, sample: int) -> Reply:
        """Our own errors halt the run, because the user's program might swallow them."""
        try:
            self.before_call()
            return self._reply(lm, call, sample)
        except APSError as error:
            self.halt.stop(error)
        except SharedCapReached:
            self.halt.stop(APSError("The comparison reached max_dollars. Raise it and run again to resume."))
        except OSError as error:
            if not self.journal:
                raise
            self.halt.stop(APSError(f"{self.journal.folder} can't be written: {error}. Run again to resume."))

    def _reply(self, lm: dspy.BaseLM, call: PreparedCall, sample: int) -> Reply:
        connection = self.connection(lm, call.options)
        if not (self.journal or call.cache):
            return connection.sender.send(lm, call, self.run, None)
        keys = self._keys(connection, lm, call, sample)
        if kept := connection.kept.find(keys):
            if connection.kept.needs_check(kept) and (reply := self._check(connection, lm, call, keys, kept)):
                return reply
            if connection.kept.is_current(kept):
                return self._reuse(connection, lm, call, keys, kept)
        if self.defer and keys.journal:
            self.defer(call, keys.journal)
        reply = connection.sender.send(lm, call, self.run, keys.journal)
        connection.kept.keep(keys, reply.response, reply.charge)
        return reply

    def _keys(self, connection: Connection, lm: dspy.BaseLM, call: PreparedCall, sample: int) -> Keys:
        """The journal keeps a reply for one step of one run. DSPy's cache gives it to every equal request."""
        settings, request = {**lm.kwargs, **call.options}, request_to_dict(call.request)
        route = [lm.model_type, settings.get("api_base"), settings.get("base_url"), call.rollout_id]
        source = [connection.kept.engine, *route]
        cache = digest(source, request, sample) if call.cache else None
        if not self.journal:
            return Keys(None, cache)
        earlier = getattr(lm.engine, "version_1_identity", None)
        version_1 = None if earlier is None else self.run.key([earlier, *route], request)
        return Keys(self.run.key(source, request), cache, version_1)

    def _check(
        self, connection: Connection, lm: dspy.BaseLM, call: PreparedCall, keys: Keys, kept: KeptReply
    ) -> Reply | None:
        """Send one kept request again, to hear which model answers now. None if it wasn't sent."""
        with connection.kept.checking:
            if connection.kept.checked:
                return None
            connection.sender.note_good(lm, call, kept.charge)
            if not (fresh := connection.sender.try_briefly(lm, call)):
                connection.kept.checked = True
                return None
            connection.kept.observe(fresh.response)
        if self.defer and keys.journal:  # A batch runs the program several times.
            self._prepaid.add(keys.journal)
        if connection.kept.is_current(kept):
            # Later requests may quote the kept reply, so a fresh sample would lose their kept replies.
            return _as_reply(lm, call, kept.response, _listed(connection, call, kept))
        connection.kept.keep(keys, fresh.response, fresh.charge)
        return fresh

    def _reuse(
        self, connection: Connection, lm: dspy.BaseLM, call: PreparedCall, keys: Keys, kept: KeptReply
    ) -> Reply:
        """The ledger gets what was paid, perhaps in a batch. The outcome gets today's list price."""
        listed = _listed(connection, call, kept)
        if self.ledger.caps_dollars:
            if kept.charge.dollars is None and listed.dollars is None:
                raise connection.endpoint.unpriced(call.request, kept.response)
            connection.sender.worst_case.note(call.request, kept.response, listed)
        if keys.journal not in self._prepaid:
            self.ledger.reuse(listed if kept.charge.dollars is None else kept.charge, kept.received)
        connection.kept.note_reused(kept)
        connection.sender.note_good(lm, call, listed)
        return _as_reply(lm, call, kept.response, listed)


def _listed(connection: Connection, call: PreparedCall, kept: KeptReply) -> Charge:
    return connection.endpoint.bill(call.request, kept.response)._replace(seconds=kept.charge.seconds)


def _as_reply(lm: dspy.BaseLM, call: PreparedCall, kept: Response, charge: Charge) -> Reply:
    logprobs = call.request.config.logprobs is not None
    result = CallResult.native(kept, model_type=lm.model_type, logprobs=logprobs)
    result.cache_hit, result.usage = True, {}  # As DSPy marks a reply from its own cache.
    return Reply(result, charge)
