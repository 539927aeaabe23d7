"""The runner for OpenAI's Batch API: rehearse to collect the requests, send them together, then replay."""

import importlib.util
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import LMError

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import PreparedCall
from aps_dspy.labelling.cell import Cell, Metric
from aps_dspy.labelling.probe import calls_made
from aps_dspy.labelling.runner import Rows, Runner
from aps_dspy.spending.billing import Endpoint
from aps_dspy.spending.faults import Fault, Stop, error_in, fault_of, flawed, without_secrets
from aps_dspy.spending.ledger import CapReached, Ledger
from aps_dspy.spending.meter import Connection
from aps_dspy.spending.prices import BATCH_DISCOUNT
from aps_dspy.spending.reuse import Keys
from aps_dspy.spending.worst_case import LOW_LIMIT, USUAL_LIMIT, Tries, WorstCase, with_limit
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.student import holds_tools
from aps_dspy.variants.variant import ORIGINAL

if TYPE_CHECKING:  # It needs the openai package, which is optional.
    from aps_dspy.spending.batch_api import BatchRequest, BatchResult

ATTEMPTS = 3
ROUNDS = 12  # Each may take a day.


def check_batch(bindings: Bindings, example: dspy.Example, metric: Metric, has_run_dir: bool) -> None:
    """Refuse what the Batch API can't run, before any call."""
    if bindings.models or bindings.programs:
        raise APSError("batch_api is for one model and one program. Leave out models and programs.")
    lms = bindings.lms_of(ORIGINAL)
    lm = lms[0] if lms else None
    if len(lms) > 1 or holds_tools(bindings.student) or calls_made(bindings.student, example, metric) > 1:
        raise APSError("batch_api is for programs that make one LM call, with a metric that makes none.")
    if not importlib.util.find_spec("openai"):
        raise APSError("batch_api needs the openai package. Install aps-dspy[openai].")
    if not has_run_dir:
        raise APSError("batch_api needs a run_dir, so that a restart finds its batches.")
    if not lm or not lm.model.startswith("openai/") or not isinstance(lm.engine, str):
        raise APSError("batch_api needs an OpenAI model, named as in openai/gpt-4o-mini.")
    if Endpoint(lm).facts.get("mode") == "responses":
        raise APSError(f"batch_api sends chat completions, and {lm.model} only has the Responses API.")


class Unsent(NamedTuple):
    """A request that has no kept reply."""

    request: Request
    input_id: str


@dataclass
class BatchRunner(Runner):
    """Runs the program once without sending anything, to learn its requests, and again on their replies.

    Requests to the prompt generator are few, and are sent at once as usual.
    """

    _sent: Counter[str] = field(default_factory=Counter)
    _errors: dict[str, LMError] = field(default_factory=dict)
    _tries: defaultdict[str, Tries] = field(default_factory=lambda: defaultdict(Tries))

    def run(
        self,
        bindings: Bindings,
        examples: Sequence[dspy.Example],
        asked: Rows,
        keep: bool = True,
        title: str = "Labelling",
    ) -> list[list[Cell]]:
        import openai

        lm = bindings.lms_of(ORIGINAL)[0]
        assert lm
        failed_before = set(self._errors)
        try:
            self._send_in_rounds(
                self.meter.connection(lm, {}), lambda: self._rehearse(bindings, examples, asked)
            )
        except openai.OpenAIError as error:
            message = f"The Batch API failed: {error} Run again to resume; no batch is submitted twice."
            raise APSError(without_secrets(message, [lm])) from None
        with self.meter.deferring(self._unanswered):
            cells = super().run(bindings, examples, asked, keep, title)
        if errors := [error for key, error in self._errors.items() if key not in failed_before]:
            message = f"{len(errors)} requests failed in their batches. One said: {errors[0]}"
            warnings.warn(message, stacklevel=2)
        return cells

    def _send_in_rounds(
        self, connection: Connection, rehearse: Callable[[], tuple[dict[str, Unsent], Ledger]]
    ) -> None:
        """Failed requests, and those that the dollar cap held back, go into the next round."""
        from aps_dspy.spending.batch_api import BatchAPI

        assert self.meter.journal
        api = BatchAPI(connection.endpoint, self.meter.journal, self.meter.halt)
        thinks = connection.endpoint.facts.get("supports_reasoning")
        # A whole batch is in flight at once, so its added limits are lower than a single call's.
        worst_case = WorstCase(connection.endpoint, USUAL_LIMIT * (4 if thinks else 1), LOW_LIMIT)
        self._receive(connection, worst_case, api.resume(), sent={})
        for _ in range(ROUNDS):
            if not (requests := self._affordable(worst_case, *rehearse())):
                break
            self._receive(connection, worst_case, api.send(requests), requests)

    def _rehearse(
        self, bindings: Bindings, examples: Sequence[dspy.Example], asked: Rows
    ) -> tuple[dict[str, Unsent], Ledger]:
        """The requests to send, row by row, and the account as it will be once kept replies are counted."""
        wanted: dict[str, Unsent] = {}
        account = self.meter.ledger.draft()

        def collect(call: PreparedCall, key: str) -> NoReturn:
            if self._worth_sending(key):
                wanted[key] = Unsent(call.request, self.meter.run.input_id)
            raise Stop if account.affords(len(wanted)) else CapReached

        # One thread keeps the requests in order, so that a cap cuts rows from the end.
        rehearsal = Runner(self.meter, lambda *_: 1, replace(self.reader, extractor=None), 1, self.groups)
        with self.meter.deferring(collect, account):
            rehearsal.run(bindings, examples, asked, keep=False, title="Preparing the batch")
        return wanted, account

    def _worth_sending(self, key: str) -> bool:
        if key not in self._errors:
            return True
        return self._sent[key] < ATTEMPTS and fault_of(self._errors[key]) in (Fault.PASSING, Fault.THROTTLED)

    def _affordable(
        self, worst_case: WorstCase, wanted: dict[str, Unsent], account: Ledger
    ) -> dict[str, "BatchRequest"]:
        """The leading requests whose worst case fits the caps."""
        from aps_dspy.spending.batch_api import BatchRequest

        fitting: dict[str, BatchRequest] = {}
        dollars = 0.0
        for key, (request, input_id) in wanted.items():
            added_limit = None
            if account.caps_dollars:
                quote = worst_case.quote(request, account.dollars_left / len(wanted), self._tries[key])
                dollars += BATCH_DISCOUNT * quote.dollars(quote.most)
                request = with_limit(request, quote.most if quote.needs_limit else None)
                added_limit = quote.most if quote.most < quote.ceiling else None
            if not account.affords(len(fitting) + 1) or dollars > account.dollars_left:
                # Half of a new row would be paid for and never used.
                return {k: r for k, r in fitting.items() if wanted[k].input_id != input_id or self._sent[k]}
            fitting[key] = BatchRequest(request, added_limit)
        return fitting

    def _receive(
        self,
        connection: Connection,
        worst_case: WorstCase,
        results: Iterable["BatchResult"],
        sent: Mapping[str, "BatchRequest"],
    ) -> None:
        """Charge and keep each reply. Those of an earlier process are counted later, as reused."""
        fatal: Exception | None = None
        for key, reply, added_limit in results:
            request, charge = sent[key].request if key in sent else None, None
            if isinstance(reply, Response):
                charge = connection.endpoint.bill(request, reply)
                worst_case.note(request, reply, charge)
                if charge.dollars is None and self.meter.ledger.caps_dollars:
                    fatal = connection.endpoint.unpriced(request, reply)
                charge = charge._replace(dollars=charge.dollars and BATCH_DISCOUNT * charge.dollars)
            if key in sent:
                self._sent[key] += 1
                self.meter.prepay(key, charge)
            self._errors.pop(key, None)
            if isinstance(reply, LMError):
                self._errors[key] = reply
                fatal = fatal or (reply if fault_of(reply) is Fault.FATAL else None)
            elif (error := error_in(reply)) and fault_of(error) is Fault.PASSING:
                self._errors[key] = error
            elif added_limit and reply.finish_reason == "length":
                self._tries[key].cut_at = added_limit
            elif self._sent[key] >= ATTEMPTS or not flawed(reply, request and request.config.max_tokens):
                assert charge
                connection.kept.keep(Keys(journal=key, cache=None), reply, charge)
        if fatal:
            raise self.meter.explained(fatal)

    def _unanswered(self, call: PreparedCall, key: str) -> NoReturn:
        """A request without an error was never sent, or never sent again, for want of room under the caps."""
        raise self._errors.get(key) or CapReached
