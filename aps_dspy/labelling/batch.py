"""The runner for OpenAI's Batch API: rehearse to collect the requests, send them together, then replay."""

import importlib.util
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn

import dspy
from dspy.lm15 import Request
from dspy.utils.exceptions import LMServerError

from aps_dspy.base.errors import APSError
from aps_dspy.labelling.cell import Cell, Metric
from aps_dspy.labelling.probe import calls_made
from aps_dspy.labelling.runner import Rows, Runner
from aps_dspy.spending.faults import flawed, without_secrets
from aps_dspy.spending.ledger import CapReached, Ledger, Stop
from aps_dspy.spending.metered import Metered
from aps_dspy.spending.prices import BATCH_DISCOUNT
from aps_dspy.student.copying import holds_tools
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL

if TYPE_CHECKING:
    from aps_dspy.spending.batch_api import BatchAPI

ATTEMPTS = 3
ROUNDS = 6


def check_batch(bindings: Bindings, example: dspy.Example, metric: Metric, has_run_dir: bool) -> None:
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


@dataclass
class BatchRunner(Runner):
    """Requests to the prompt generator are few, and are sent at once as usual."""

    failures: Counter[str] = field(default_factory=Counter)

    def run(
        self,
        bindings: Bindings,
        examples: Sequence[dspy.Example],
        asked: Rows,
        keep: bool = True,
        title: str = "Labelling",
    ) -> list[list[Cell]]:
        import openai

        from aps_dspy.spending.batch_api import BatchAPI

        lm = self.meter.wrap(bindings.lms_of(ORIGINAL)[0])
        try:
            api = BatchAPI(lm, self.meter)
            self._receive(api, {}, Ledger(None))  # Batches that an earlier process left open.
            wanted, account = self._rehearse(bindings, examples, asked)
            for _ in range(ROUNDS):
                if not (wanted := self._affordable(lm, wanted, account)):
                    break
                api.submit(wanted)
                self._receive(api, wanted, account)
                wanted = self._rehearse(bindings, examples, asked)[0]
        except openai.OpenAIError as error:
            message = f"The Batch API failed: {error} Run again to resume; no batch is submitted twice."
            raise APSError(without_secrets(message, [lm])) from None
        self.meter.defer = self._unanswered
        try:
            cells = super().run(bindings, examples, asked, keep, title)
        finally:
            self.meter.defer = None
        # The replay only saw replies in the journal. The account saw what they and the failures cost.
        spend = self.meter.ledger.spend
        self.meter.ledger.spend = replace(
            account.spend, failed=spend.failed, bad_format=spend.bad_format, cut_off=spend.cut_off
        )
        return cells

    def _rehearse(
        self, bindings: Bindings, examples: Sequence[dspy.Example], asked: Rows
    ) -> tuple[dict[str, Request], Ledger]:
        """The requests that the journal can't answer, row by row, and the spend on those that it can."""
        meter, real, wanted = self.meter, self.meter.ledger, {}

        def collect(key: str, lm: Metered, request: Request) -> NoReturn:
            with meter.ledger.calling():
                wanted[key] = request
            raise Stop

        meter.ledger, meter.defer = copy(real), collect
        meter.ledger.spend = copy(real.spend)
        try:
            # One thread keeps the requests in order, so that a cap cuts whole rows from the end.
            rehearsal = Runner(meter, lambda *_: 0, replace(self.reader, extractor=None), 1, self.groups)
            rehearsal.run(bindings, examples, asked, keep=False, title="Preparing the batch")
            meter.ledger.spend.calls -= len(wanted)
            return {key: wanted[key] for key in wanted if self.failures[key] < ATTEMPTS}, meter.ledger
        finally:
            meter.ledger, meter.defer = real, None

    def _affordable(self, lm: Metered, wanted: dict[str, Request], account: Ledger) -> dict[str, Request]:
        """The leading requests whose worst cost fits the caps."""
        fitting: dict[str, Request] = {}
        dollars, purse = 0.0, self.meter.purse
        for key, request in wanted.items():
            dollars += BATCH_DISCOUNT * self.meter.most_dollars(lm, request)
            if not account.affords(len(fitting) + 1, dollars) or (purse and not purse.affords(0, dollars)):
                break
            fitting[key] = request
        return fitting

    def _receive(self, api: "BatchAPI", sent: dict[str, Request], account: Ledger) -> None:
        for key, response in api.collect():
            account.spend.calls += 1
            self.failures[key] += 1
            if response:
                charge = self.meter.bill(api.lm, sent.get(key, ""), response)
                charge = charge._replace(dollars=charge.dollars and BATCH_DISCOUNT * charge.dollars)
                account.charge(charge)
                if self.meter.purse:
                    self.meter.purse.charge(charge)
                if self.failures[key] == ATTEMPTS or not flawed(response, api.lm.kwargs.get("max_tokens")):
                    api.journal.put_reply(key, response, charge)

    def _unanswered(self, key: str, lm: Metered, request: Request) -> NoReturn:
        raise (
            LMServerError("The request failed in every batch.", model=lm.model)
            if self.failures[key]
            else CapReached
        )
