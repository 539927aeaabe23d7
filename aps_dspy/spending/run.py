"""The LM calls of one run of the user's program."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from dspy.lm15 import Request, Response

from aps_dspy.base.storage import digest
from aps_dspy.spending.ledger import Charge
from aps_dspy.spending.stopping import Stop
from aps_dspy.variants.call import current_call


@dataclass
class Run:
    """The meter fills this in while one input runs under one variant.

    Attributes:
        charges: One for each reply that the program or the metric was given, at list price.
        last_exchange: The latest of those replies, after its request.
        cut_off_at: The token limit that a reply hit, if one did.
        failure: What a call raised. It is kept here because the program may swallow it.
        too_long: The error of the latest request, if that was too long. A program may go on by sending less.
    """

    input_id: str = ""
    variant_key: str = ""
    charges: list[Charge] = field(default_factory=list)
    last_exchange: tuple[Request, Response] | None = None
    cut_off_at: int | None = None
    failure: Exception | Stop | None = None
    too_long: Exception | None = None
    _asked: Counter[str] = field(default_factory=Counter)

    def key(self, *question: Any) -> str:
        """Where the journal keeps an answer. Asking the same thing twice gets two entries."""
        call = current_call()  # The program may be a selector, which applies variants of its own.
        key = digest(self.input_id, call.variant.key if call else self.variant_key, *question)
        self._asked[key] += 1
        return f"{key}-{self._asked[key]}"

    def add(self, request: Request, response: Response, charge: Charge) -> None:
        self.charges.append(charge)
        self.last_exchange, self.too_long = (request, response), None
        if response.finish_reason == "length":
            self.cut_off_at = request.config.max_tokens or charge.output_tokens

    def __deepcopy__(self, memo: dict[int, Any]) -> "Run":
        return self
