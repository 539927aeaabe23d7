"""The LM calls of one run of the user's program."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from dspy.lm15 import Request, Response

from aps_dspy.base.storage import digest
from aps_dspy.spending.faults import is_refusal
from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.stopping import Stop
from aps_dspy.variants.predictor import current_call

NOT_BILLED = Charge(0, 0, 0.0, seconds=0.0)


@dataclass
class Run:
    """The meter fills this in while one input runs under one variant.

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
        call = current_call()  # The program may be a selector, which applies variants of its own.
        key = digest(self.input_id, call.variant.key if call else self.variant_key, *question)
        self._asked[key] += 1
        return f"{key}-{self._asked[key]}"

    def add(self, request: Request, response: Response, charge: Charge) -> None:
        self.charges.append(charge)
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

    def __deepcopy__(self, memo: dict[int, Any]) -> "Run":
        return self
