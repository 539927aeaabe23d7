"""Every LM call of a compile: reused if a reply was kept, or else sent under the caps and kept."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import LMError

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest
from aps_dspy.dspy_internals import CallResult, PreparedCall, combine, request_to_dict
from aps_dspy.spending.billing import Charge, Endpoint
from aps_dspy.spending.faults import Halt, Stop, error_in, is_refusal, without_secrets
from aps_dspy.spending.interception import HANDLER, bound, intercepting
from aps_dspy.spending.journal import Journal
from aps_dspy.spending.ledger import Ledger
from aps_dspy.spending.logprobs import as_the_program_asked
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.reuse import KeptReplies, KeptReply, Keys
from aps_dspy.spending.sender import Reply, Sender
from aps_dspy.variants.predictor import current_call

Defer = Callable[[PreparedCall, str], NoReturn]  # Takes a call and its key in the journal.

NOT_BILLED = Charge(0, 0, 0.0, seconds=0.0)


@dataclass
class Run:
    """The LM calls of one run of the user's program: one input, under one variant. The meter fills it in.

    Attributes:
        charges: One for each request of the program or the metric that was answered or refused.
        last_exchange: The latest reply, after its request.
        cut_off_at: The token limit that a reply hit, if one did.
        failure: A fault that may pass, or a `Stop`. It is kept here because the program may swallow it.
        refusals: The errors of the requests that were refused. A program may go on by sending another.
        serving: The answer is wanted, and not a measurement. So a selector passes over a model that is down.
    """

    input_id: str = ""
    variant_key: str = ""
    serving: bool = False
    charges: list[Charge] = field(default_factory=list)
    last_exchange: tuple[Request, Response] | None = None
    cut_off_at: int | None = None
    failure: Exception | Stop | None = None
    refusals: list[Exception] = field(default_factory=list)
    _asked: Counter[str] = field(default_factory=Counter)

    def key(self, *question: Any) -> str:
        """Where the journal keeps an answer. Asking the same thing twice gets two entries."""
        key = digest(self.input_id, self._variant_in_use, *question)
        self._asked[key] += 1
        return f"{key}-{self._asked[key]}"

    def add(self, request: Request, response: Response, charge: Charge) -> None:
        """Note a call that was answered."""
        self.charges.append(charge._replace(prefix=hash((self._variant_in_use, str(request.system)))))
        self.last_exchange = request, response
        if response.finish_reason == "length":
            self.cut_off_at = request.config.max_tokens or charge.output_tokens

    def fail(self, error: Exception | Stop, charge: Charge | None = None) -> None:
        """Note a call that raised. A refusal is one of the run's calls, and a filtered reply has a bill."""
        if isinstance(error, Exception) and is_refusal(error):
            self.refusals.append(error)
            self.charges.append(charge or NOT_BILLED)
        else:
            self.failure = error

    def recover(self) -> None:
        """A stand-in has answered, so a request that failed leaves nothing missing."""
        if not isinstance(self.failure, Stop):
            self.failure = None

    @property
    def _variant_in_use(self) -> str:
        call = current_call()  # The program may be a selector, which applies variants of its own.
        return call.variant.key if call else self.variant_key

    def __deepcopy__(self, memo: dict[int, Any]) -> "Run":
        return self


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
        """One for all the calls that reach the same model in the same way."""
        engine = lm.engine if isinstance(lm.engine, str) else id(lm.engine or lm.async_engine)
        key = lm.model, engine, *_route(lm, options)
        with self._connecting:
            if key not in self._connections:
                endpoint = Endpoint(lm, self.prices, options)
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
        return any(each.sender.last_good for each in tuple(self._connections.values()))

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
        run.add(call.request, reply.response, reply.charge)
        return reply.result

    def _reply_or_halt(self, lm: dspy.BaseLM, call: PreparedCall, sample: int) -> Reply:
        """Our own errors halt the run, because the user's program might swallow them."""
        try:
            self.before_call()
            return self._reply(lm, call, sample)
        except APSError as error:
            self.halt.stop(error)
        except OSError as error:
            if not self.journal:
                raise
            self.halt.stop(APSError(f"{self.journal.folder} can't be written: {error}. Run again to resume."))

    def _reply(self, lm: dspy.BaseLM, call: PreparedCall, sample: int) -> Reply:
        connection, run = self.connection(lm, call.options), self.run
        # A stand-in meets only the inputs that were refused, so its failures in a row show no outage.
        input_id = None if run.serving and run.refusals else run.input_id
        if not (self.journal or call.cache):
            return connection.sender.send(lm, call, None, input_id)
        keys = self._keys(connection, lm, call, sample)
        if kept := connection.kept.find(keys):
            if connection.kept.needs_check(kept) and (reply := self._check(connection, lm, call, keys, kept)):
                return reply
            if connection.kept.is_current(kept):
                return self._reuse(connection, lm, call, keys, kept)
        if self.defer and keys.journal:
            self.defer(call, keys.journal)
        reply = connection.sender.send(lm, call, keys.journal, input_id)
        connection.kept.keep(keys, reply.response, reply.charge)
        return reply

    def _keys(self, connection: Connection, lm: dspy.BaseLM, call: PreparedCall, sample: int) -> Keys:
        """The journal keeps a reply for one step of one run. DSPy's cache gives it to every equal request."""
        route = [*_route(lm, call.options), call.rollout_id]
        request = request_to_dict(as_the_program_asked(call.request))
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
            connection.sender.last_good = lm, call, kept.charge
            if not (fresh := connection.sender.try_briefly(lm, call)):
                connection.kept.checked = True
                return None
            connection.kept.observe(fresh.response)
        if self.defer and keys.journal:  # A batch runs the program several times.
            self._prepaid.add(keys.journal)
        if connection.kept.is_current(kept):
            # Later requests may quote the kept reply, so a fresh sample would lose their kept replies.
            return _replayed(connection.endpoint, lm, call, kept)
        connection.kept.keep(keys, fresh.response, fresh.charge)
        return fresh

    def _reuse(
        self, connection: Connection, lm: dspy.BaseLM, call: PreparedCall, keys: Keys, kept: KeptReply
    ) -> Reply:
        """The ledger gets what was paid, perhaps in a batch. The outcome gets today's list price."""
        reply = _replayed(connection.endpoint, lm, call, kept)
        listed = reply.charge
        if self.ledger.caps_dollars:
            if kept.charge.dollars is None and listed.dollars is None:
                raise connection.endpoint.unpriced(call.request, kept.response)
            connection.sender.worst_case.note(call.request, kept.response, listed)
        if keys.journal not in self._prepaid:
            self.ledger.reuse(listed if kept.charge.dollars is None else kept.charge, kept.received)
        connection.kept.note_reused(kept)
        connection.sender.last_good = lm, call, listed
        return reply


def _route(lm: dspy.BaseLM, options: dict[str, Any]) -> list[Any]:
    settings = lm.kwargs | options
    return [lm.model_type, settings.get("api_base"), settings.get("base_url")]


def _replayed(endpoint: Endpoint, lm: dspy.BaseLM, call: PreparedCall, kept: KeptReply) -> Reply:
    """A kept reply as the answer to `call`, at today's list price."""
    logprobs = call.request.config.logprobs is not None
    result = CallResult.native(kept.response, model_type=lm.model_type, logprobs=logprobs)
    result.cache_hit, result.usage = True, {}  # As DSPy marks a reply from its own cache.
    return Reply(result, endpoint.bill(call.request, kept.response, kept.charge.seconds))
